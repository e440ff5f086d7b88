//! `cupo explain`.

use serde_json::Value;

use crate::harness::{Cupo, repo_file, run};

const EDGE: &str = "examples/edge.yaml";

#[test]
fn each_descriptor_is_walked_to_its_rule_or_to_what_came_nearest() {
    let out = run(&["explain", "--rules", EDGE, "edge", "tenant=acme,route=/users/7?a", "tenat=\\x1b[2J"]).ok();
    let (matched, unmatched) = out.split_once("\n\n").unwrap();
    assert!(matched.contains("read as /users/{id} -> `route` at examples/edge.yaml:"), "{out}");
    assert!(matched.contains("Limit `per-route`: 30 per minute"), "{out}");
    assert!(unmatched.contains("tenat=\\x1B[2J") && unmatched.contains("did you mean `tenant`?"), "{out}");
}

#[test]
fn json_has_an_object_for_each_descriptor() {
    let out = run(&["explain", "--json", "--rules", EDGE, "edge", "ip=::ffff:192.0.2.1", "tenant=a"]).ok();
    let json: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(json[0]["counter"], "ip=192.0.2.1");
    assert_eq!(json[0]["limits"][0]["name"], "per-address");
    assert_eq!(json[1]["outcome"], "no_limit");
}

#[test]
fn bad_rules_and_descriptors_are_named() {
    let ran = run(&["explain", "--rules", "absent.yaml", "edge", "ip=192.0.2.1"]);
    assert!(ran.code == 1 && ran.err.contains("absent.yaml: cannot be read"), "{ran:?}");
    let ran = run(&["explain", "--rules", EDGE, "edge", "ip"]);
    assert!(ran.code == 2 && ran.err.contains("`ip` is not key=value"), "{ran:?}");
}

#[tokio::test]
async fn a_server_adds_usage_and_the_source_of_the_number() {
    // A year, so that the window does not end during the test.
    let rules = repo_file(EDGE).replace("unit: minute", "unit: year");
    let mut server = Cupo::start(&rules).await;
    server.client().await.repeat(2, "edge", &["ip=192.0.2.1"]).await;
    server.run(&["override", "set", "edge", "per-address", "ip=192.0.2.1", "--limit", "500"]).ok();
    std::fs::write(server.path("edited.yaml"), rules.replace("unit: 60", "unit: 61")).unwrap();

    let out = server.run(&["explain", "--rules", "rules.yaml", "edge", "ip=192.0.2.1", "ip=192.0.2.2", "a=b"]).ok();
    let words = out.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("500/year override 2 498") && words.contains("60/year file 0 60"), "{out}");
    assert!(out.ends_with("On the server: no limit\n") && !out.contains("differ"), "{out}");

    let args = ["explain", "--json", "--rules", "edited.yaml", "edge", "ip=192.0.2.2"];
    let json: Value = serde_json::from_str(&server.run(&args).ok()).unwrap();
    assert_eq!(json[0]["usage"]["limits"][0]["rule"], "per-address");
    assert_eq!(json[0]["server_differs"], true);

    server.stop(rustix::process::Signal::TERM).await;
    let ran = server.run(&args);
    assert!(ran.code == 1 && ran.out.contains("61 per year") && ran.err.starts_with("error: "), "{ran:?}");
}

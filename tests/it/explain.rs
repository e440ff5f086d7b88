//! `cupo explain`.

use serde_json::Value;

use crate::harness::run;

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

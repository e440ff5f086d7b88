//! `cupo simulate`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use cupo::proto::ratelimit::rate_limit_response::Code;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::harness::{BINARY, InProcess, NOON, Ran, header, repo_file, run};

/// Runs in a folder that holds the files. The one named `stdin` is standard input.
fn simulate(files: &[(&str, &[u8])], args: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [("stdin", &b""[..])].iter().chain(files) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let stdin = File::open(folder.path().join("stdin")).unwrap();
    Ran::of(Command::new(BINARY).arg("simulate").args(args.split(' ')).current_dir(&folder).stdin(stdin))
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn combined(address: &str, agent: &str) -> String {
    format!("{address} - - [15/Jan/2027:12:00:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"{agent}\"\n")
}

fn by_address(amount: u64) -> String {
    let rule = format!("{{key: ip, rate_limit: {{unit: minute, requests_per_unit: {amount}}}}}");
    format!(
        "domain: d\nkeys: {{ip: {{type: ip}}}}\nfrom_request: {{descriptors: ['ip=${{client_ip}}']}}\ndescriptors: [{rule}]\n"
    )
}

const MIXED: &str = "
domain: d
keys: {ip: {type: ip}, route: {type: route, templates: ['/users/{id}']}}
from_request: {descriptors: ['ip=${client_ip}', 'tenant=${header.x-tenant},route=${path}', 'route=${path}']}
descriptors:
  - key: ip
    rate_limits:
      - {name: bucket, algorithm: token_bucket, unit: second, requests_per_unit: 2, burst: 3}
      - {name: fixed, window: 10s, requests_per_unit: 17}
  - key: tenant
    descriptors:
      - {key: route, rate_limit: {name: sliding, algorithm: sliding_window, window: 3s, requests_per_unit: 6, cost: 2}}
  - {key: route, value: /health, exempt: true}
  - {key: route, shadow_mode: true, rate_limit: {name: trial, unit: second, requests_per_unit: 3}}
";

#[tokio::test]
async fn verdicts_are_those_of_the_server_for_the_same_calls_at_the_same_times() {
    for (seed, charge) in (0..).zip(["auto", "in_order", "always"]) {
        let rules = format!("charge: {charge}{MIXED}");
        let server = InProcess::start(&rules).await;
        let (client, mut random, mut time) = (server.client().await, fastrand::Rng::with_seed(seed), NOON);
        let mut calls = Vec::new();
        for _ in 0..400 {
            time += random.u64(1..300);
            let ip = random.choice(["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"]).unwrap();
            let path = random.choice(["/users/1", "/users/2?a", "/search", "/health"]).unwrap();
            let tenant = random.choice([Some("a"), Some("b"), None]).unwrap();
            let by_tenant = tenant.map(|tenant| format!("tenant={tenant},route={path}"));
            let descriptors = [Some(format!("ip={ip}")), by_tenant, Some(format!("route={path}"))];
            server.clock.set(time);
            let reply = client.ask("d", &descriptors.iter().flatten().map(String::as_str).collect::<Vec<_>>()).await;
            calls.push((
                json!({"ts": time, "remote_addr": ip, "method": "GET", "path": path, "x_tenant": tenant}),
                reply,
            ));
        }
        calls.chunks_mut(7).for_each(|lines| random.shuffle(lines));

        let mut expected = Vec::new();
        for (line, (_, reply)) in (1..).zip(&calls) {
            let shadow = reply.overall_code() == Code::Ok;
            let key = if shadow { "shadow_refused_by" } else { "refused_by" };
            let rule = reply.dynamic_metadata.as_ref().and_then(|metadata| metadata.fields.get(key)?.kind.as_ref());
            if let Some(prost_types::value::Kind::StringValue(rule)) = rule {
                let wait = header(reply, "retry-after").map(|seconds| seconds.parse::<u64>().unwrap());
                expected.push(json!([line, rule, shadow, wait]));
            }
        }
        for rule in ["bucket", "fixed", "sliding", "trial"].into_iter().filter(|_| charge == "always") {
            assert!(expected.iter().any(|refusal| refusal[1] == rule), "{rule} refused nothing");
        }
        let log: String = calls.iter().map(|(line, _)| format!("{line}\n")).collect();
        let files = [("rules", rules.as_bytes()), ("log", log.as_bytes())];
        let listed = simulate(&files, "--rules rules --refusals --json log").ok();
        let fields = |it: Value| json!([it["line"], it["rule"], it["shadow"], it["retry_after"]]);
        let mut listed: Vec<_> = listed.lines().map(parse).map(fields).collect();
        listed.sort_by_key(|refusal| refusal[0].as_u64());
        assert_eq!(listed, expected, "{charge}");

        let report = parse(&simulate(&files, "--rules rules --json log").ok());
        let count = |shadow: bool| expected.iter().filter(|refusal| refusal[2] == shadow).count();
        assert!(count(false) > 20, "{charge}");
        assert_eq!([&report["refused"], &report["shadow_refused"]], [count(false), count(true)]);
    }
}

#[test]
fn the_manual_shows_the_true_report_of_the_example() {
    let ran = run(&["simulate", "--rules", "examples/edge.yaml", "examples/access.log"]);
    assert_eq!(ran.err, "");
    let out = ran.ok();
    assert!(out.contains("ip=203.0.113.66") && repo_file("docs/simulate.md").contains(&out), "{out}");
}

#[test]
fn gzip_and_standard_input_give_the_same_report_and_a_cut_is_an_error() {
    let (rules, log) = (repo_file("examples/edge.yaml"), repo_file("examples/access.log"));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(log.as_bytes()).unwrap();
    let zipped = encoder.finish().unwrap();
    let files = [
        ("rules", rules.as_bytes()),
        ("log", log.as_bytes()),
        ("stdin", &zipped),
        ("cut", &zipped[..zipped.len() - 4]),
    ];
    let plain = simulate(&files, "--rules rules log").ok();
    assert_eq!(simulate(&files, "--rules rules -").ok(), plain);
    assert_eq!(simulate(&files, "--rules rules").ok(), plain);
    let cut = simulate(&files, "--rules rules cut");
    assert!(cut.code == 1 && cut.out == plain && cut.err.contains("cut: cannot be read to its end"), "{cut:?}");
}

#[test]
fn against_names_who_gains_and_who_loses() {
    let log = combined("192.0.2.1", "-").repeat(5) + &combined("192.0.2.2", "-").repeat(3);
    let (strict, lax) = (by_address(2), by_address(4));
    let files = [("strict", strict.as_bytes()), ("lax", lax.as_bytes()), ("stdin", log.as_bytes())];
    let tighter = parse(&simulate(&files, "--rules strict --against lax --json").ok())["against"].take();
    assert_eq!(
        [&tighter["refused"], &tighter["newly_refused"]["calls"], &tighter["newly_admitted"]["calls"]],
        [1, 3, 0]
    );
    let first = &tighter["newly_refused"]["clients"][0];
    assert_eq!(json!([first["descriptor"], first["calls"], first["line"]]), json!(["ip=192.0.2.1", 2, 3]));
    let looser = simulate(&files, "--rules lax --against strict").ok();
    let (_, admitted) = looser.split_once("Newly refused: 0 calls\n\nNewly admitted: 3 calls").unwrap();
    assert!(admitted.contains("ip=192.0.2.2"), "{looser}");
}

#[test]
fn values_are_masked_unless_shown_and_stay_text() {
    let rules = "domain: d\nfrom_request: {descriptors: ['agent=${header.user-agent}']}\n\
                 descriptors: [{key: agent, rate_limit: {unit: day, requests_per_unit: 0}}]\n";
    let shown = format!("{rules}keys: {{agent: {{show: true}}}}");
    let log = combined("192.0.2.1", "secret\\x1B[2J");
    let files = [("masked", rules.as_bytes()), ("shown", shown.as_bytes()), ("stdin", log.as_bytes())];
    for args in ["--rules masked", "--rules masked --json", "--rules masked --against shown"] {
        let out = simulate(&files, args).ok();
        assert!(out.contains("agent=") && !out.contains("secret"), "{out}");
    }
    assert!(simulate(&files, "--rules shown").ok().contains("agent=secret\\x1B[2J"));
}

#[test]
fn what_is_left_out_is_said() {
    let line = combined("192.0.2.1", "-");
    let (rules, log) = (repo_file("examples/edge.yaml"), format!("{line}\nnonsense\n{line}{{\n"));
    let files = [("rules", rules.as_bytes()), ("log", log.as_bytes()), ("stdin", b"nonsense")];
    let ran = simulate(&files, "--rules rules log");
    assert!(ran.err.contains("2 unreadable lines; the first is line 3: not in common"), "{ran:?}");
    assert!(ran.err.contains("no line has the header `x-tenant`"), "{ran:?}");
    assert!(ran.ok().starts_with("edge: 2 calls, 0 refused\n"));
    let ran = simulate(&files, "--rules rules");
    assert!(ran.code == 1 && ran.err.contains("standard input: no line can be read; line 1:"), "{ran:?}");
}

#[test]
fn the_domain_is_chosen_or_the_error_says_how() {
    let bare = "domain: bare\ndescriptors: []\n";
    let one = format!("{bare}---\n{}", by_address(1));
    let two = format!("{one}---\n{}", by_address(1).replace("domain: d", "domain: e"));
    let files = [("bare", bare.as_bytes()), ("one", one.as_bytes()), ("two", two.as_bytes())];
    assert!(simulate(&files, "--rules one").ok().starts_with("d: 0 calls"));
    assert!(simulate(&files, "--rules two --domain e").ok().starts_with("e: 0 calls"));
    for (args, message) in [
        ("--rules bare", "bare:1:1: the domain has no `from_request`"),
        ("--rules one --against bare", "--against: bare:1:1: the domain has no `from_request`"),
        ("--rules two", "choose one of `d`, `e` with --domain"),
        ("--rules two --domain f", "no domain `f`; they have `bare`, `d`, `e`"),
        ("--rules one absent.log", "absent.log: No such file"),
    ] {
        let ran = simulate(&files, args);
        assert!(ran.code == 1 && ran.err.contains(message), "{ran:?}");
    }
}

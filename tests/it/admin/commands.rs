//! Plans, overrides, usage and reset, through the commands and the JSON form.

use std::process::Command;

use cupo::clock::{HOUR, MINUTE};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cupo, InProcess, Ran, admin, admin_ok};

const RULES: &str = "
domain: d
keys: {ip: {type: ip}}
descriptors:
  - key: account
    descriptors:
      - {key: api_key, rate_limit: {name: calls, window: 36500d, requests_per_unit: 2, plans: {pro: 4, max: 5}}}
  - key: ip
    rate_limits:
      - {name: burst, unit: minute, requests_per_unit: 1}
      - {name: daily, unit: day, requests_per_unit: 9, algorithm: sliding_window}
  - {key: ip, value: '2001:db8:1::7', rate_limit: {name: office, unit: minute, requests_per_unit: 3}}
  - {key: file, value: 'img/*', rate_limit: {name: images, unit: minute, requests_per_unit: 3}}
  - {key: job, rate_limit: {name: jobs, algorithm: concurrency, max_in_flight: 1}}
  - {key: free, rate_limit: {name: open, unlimited: true}}
  - {key: wallet, rate_limit: {name: credit, algorithm: balance}}
  - {key: health, exempt: true}
";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[tokio::test]
async fn plans_overrides_and_resets_apply_to_the_next_call_and_survive_a_crash() {
    let mut cupo = Cupo::start(RULES).await;
    let client = cupo.client().await;
    cupo.run(&words("plan set d account=a pro")).ok();
    assert_eq!(client.repeat(5, "d", &["account=a,api_key=1"]).await, "OK*4 OVER");
    assert_eq!(client.repeat(3, "d", &["account=b,api_key=2"]).await, "OK*2 OVER");
    let usage = cupo.run(&words("usage d account=a,api_key=1")).ok();
    assert!(usage.contains("4/36500d  plan pro  4     0") && usage.trim_end().ends_with("over"), "{usage}");

    // This write takes the counters to the disk, so the second reset has a saved count to undo.
    cupo.run(&words("reset d account=a,api_key=9")).ok();
    cupo.run(&words("override set d calls account=a --limit 6")).ok();
    cupo.run(&words("reset d account=b,api_key=2")).ok();
    cupo.restart(Signal::KILL).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(3, "d", &["account=b,api_key=2"]).await, "OK*2 OVER");
    assert_eq!(client.repeat(7, "d", &["account=a,api_key=3"]).await, "OK*6 OVER");

    cupo.run(&words("override remove d calls account=a")).ok();
    assert_eq!(client.repeat(5, "d", &["account=a,api_key=4"]).await, "OK*4 OVER");
    cupo.run(&words("plan remove d account=a")).ok();
    cupo.restart(Signal::KILL).await;
    assert_eq!(cupo.client().await.repeat(3, "d", &["account=a,api_key=5"]).await, "OK*2 OVER");
    assert_eq!(cupo.run(&["export"]).ok(), "");
}

#[tokio::test]
async fn the_subject_with_most_entries_wins_and_an_override_ends_on_time() {
    let server = InProcess::start(RULES).await;
    let call = async |method, body| admin_ok(&server.addresses, method, body).await;
    let limit = async |descriptor: &str| {
        let limit = &call("Usage", json!({"domain": "d", "descriptor": descriptor})).await["limits"][0];
        format!("{} {}", limit["limit"].as_str().unwrap(), limit["source"].as_str().unwrap())
    };
    call("SetPlan", json!({"domain": "d", "subject": "account=a", "plan": "pro"})).await;
    call("SetPlan", json!({"domain": "d", "subject": "api_key=1,account=a", "plan": "max"})).await;
    assert_eq!([limit("account=a,api_key=1").await, limit("account=a,api_key=2").await], ["5 PLAN", "4 PLAN"]);

    let request = json!({"domain": "d", "rule": "calls", "subject": "account=a", "limit": 0, "ttl": "3600s"});
    assert_eq!(call("SetOverride", request).await["expiresAt"], "2027-01-15T13:00:00Z");
    server.clock.advance(HOUR - 1);
    assert_eq!([limit("account=a,api_key=1").await, limit("account=b,api_key=1").await], ["0 OVERRIDE", "2 FILE"]);
    assert_eq!(server.client().await.repeat(1, "d", &["account=a,api_key=1"]).await, "OVER");
    server.clock.advance(1);
    assert_eq!(limit("account=a,api_key=1").await, "5 PLAN");
    assert_eq!(call("ListOverrides", json!({})).await["overrides"], json!([]));
}

#[tokio::test]
async fn usage_charges_nothing_and_reset_clears_what_it_is_asked_to() {
    let server = InProcess::start(RULES).await;
    let (client, call) = (server.client().await, async |method, body| admin_ok(&server.addresses, method, body).await);
    let used = |usage: Value| [0, 1].map(|position| usage["limits"][position]["used"].clone());
    let about = |descriptor: &str| json!({"domain": "d", "descriptor": descriptor});

    assert_eq!(client.repeat(2, "d", &["ip=2001:db8::1"]).await, "OK OVER");
    server.clock.advance(MINUTE / 4);
    for _ in 0..2 {
        let usage = call("Usage", about("ip=2001:DB8::2")).await;
        assert_eq!([&usage["descriptor"], &usage["limits"][0]["resetsIn"]], ["ip=2001:db8::/64", "45s"]);
        assert_eq!([&usage["limits"][0]["over"], &usage["limits"][1]["over"]], [true, false]);
        assert_eq!(used(usage), ["1", "1"]);
    }
    let only_burst = json!({"domain": "d", "descriptor": "ip=2001:db8::3", "rule": "burst"});
    assert_eq!(used(call("Reset", only_burst).await), ["0", "1"]);
    assert_eq!(used(call("Reset", about("ip=2001:db8::3")).await), ["0", "0"]);

    for (descriptor, sent) in [("job=x", "job=x"), ("other=x", "other=x;limit=1/hour")] {
        assert_eq!(client.repeat(2, "d", &[sent]).await, "OK OVER");
        call("Reset", about(descriptor)).await;
        assert_eq!(client.repeat(2, "d", &[sent]).await, "OK OVER");
    }
    for (descriptor, found) in [("free=x", "UNLIMITED"), ("health=x", "EXEMPT"), ("account=a", "UNMATCHED")] {
        assert_eq!(call("Usage", about(descriptor)).await["match"], found);
    }
}

#[tokio::test]
async fn mistakes_are_refused_with_what_would_be_valid() {
    let cupo = Cupo::start(RULES).await;
    let large = format!("plan set d account={} pro", "a".repeat(3000));
    for (line, cause) in [
        ("usage e account=a", "no domain `e`; choose from d"),
        ("plan set d account=a gold", "no plan `gold`; choose from max, pro"),
        ("plan set d acount=a pro", "they look like `account=...,api_key=...`"),
        ("plan set d account=a,account=b pro", "no descriptor that meets"),
        ("plan remove d account=a", "`account=a` has no plan"),
        ("override set d call account=a --limit 1", "choose from burst, calls, credit, daily, images, jobs"),
        ("override set d calls ip=192.0.2.1 --limit 1", "no descriptor that meets the rule `calls`"),
        ("override set d office ip=192.0.2.1 --limit 1", "they look like `ip=2001:db8:1::7`"),
        ("override set d images file=doc/a --limit 1", "they look like `file=img/*`"),
        ("override set d images file=img/* --limit 1", "no descriptor that meets"),
        ("override set d burst ip=192.0.2 --limit 1", "is not one address"),
        ("override set d burst ip=10.0.0.0/8 --limit 1", "is not one address"),
        ("override set d open free=a --limit 1", "is unlimited"),
        ("override set d credit wallet=a --limit 1", "no allowance"),
        ("override set d calls account=a --notify-below 1", "has no `notify`"),
        ("reset d account=a", "no rule gives `account=a` a limit"),
        ("reset d ip=192.0.2.1 --rule calls", "choose from burst, daily"),
        ("balance add d account=a 5", "look like `wallet=...`"),
        ("balance add d wallet=a 0", "at least 1"),
        (&large, "2048 bytes"),
    ] {
        let ran = cupo.run(&words(line));
        assert!(ran.code == 1 && ran.err.contains(cause), "{line}: {ran:?}");
    }
    assert_eq!(cupo.run(&["export"]).ok(), "");

    for line in ["override set d office ip=2001:db8:1::/64 --limit 1", "override set d images file=img/a --limit 1"] {
        cupo.run(&words(line)).ok();
    }
    assert_eq!(cupo.client().await.ask("d", &["ip=2001:db8:1::7"]).await.statuses[0].limit_remaining, 0);
}

#[tokio::test]
async fn bad_json_is_named() {
    let server = InProcess::start(RULES).await;
    let set = |extra: &str, value| json!({"domain": "d", "rule": "calls", "subject": "account=a", extra: value});
    for (method, body, status, cause) in [
        ("Nothing", json!({}), 404, "Usage, Reset"),
        ("Usage", json!({"domain": "d"}), 400, "is missing"),
        ("Usage", json!({"domain": "d", "descriptor": "a"}), 400, "not key=value"),
        ("SetOverride", set("limt", json!(1)), 400, "limt"),
        ("SetOverride", set("limit", json!(-1)), 400, "bad SetOverrideRequest"),
        ("SetOverride", set("ttl", json!("-1s")), 400, "the ttl must be"),
        ("SetOverride", set("ttl", json!("1s")), 400, "needs a limit"),
        ("ListPlans", json!({"pageToken": "7.x"}), 400, "page token"),
    ] {
        let answer = admin(&server.addresses, method, body).await;
        assert!(answer.status == status && answer.json()["message"].as_str().unwrap().contains(cause), "{answer:?}");
    }
}

#[tokio::test]
async fn pages_cover_each_subject_once_and_filter() {
    let server = InProcess::start(RULES).await;
    let call = async |method, body| admin_ok(&server.addresses, method, body).await;
    let plan = |number| json!({"plan": {"domain": "d", "subject": format!("account={number:02}"), "plan": "pro"}});
    call("Import", json!({"settings": (0..25).map(plan).collect::<Vec<_>>()})).await;
    let (mut subjects, mut token, mut pages) = (Vec::new(), json!(""), 0);
    while pages == 0 || token != "" {
        let page = call("ListPlans", json!({"pageSize": 10, "pageToken": token})).await;
        subjects.extend(page["plans"].as_array().unwrap().iter().map(|plan| plan["subject"].to_string()));
        (token, pages) = (page["nextPageToken"].clone(), pages + 1);
    }
    subjects.sort();
    assert_eq!((pages, subjects), (3, (0..25).map(|number| format!("\"account={number:02}\"")).collect()));
    let found = call("ListPlans", json!({"domain": "d", "containing": "account=07", "pageSize": 1})).await;
    assert_eq!(found["plans"], json!([plan(7)["plan"]]));
}

#[tokio::test]
async fn a_domain_has_a_bounded_number_of_shapes() {
    let rules = "{domain: d, descriptors: [{key: 'k*', rate_limit: {unit: day, requests_per_unit: 1, plans: {p: 2}}}]}";
    let server = InProcess::start(rules).await;
    let plan = |number| json!({"domain": "d", "subject": format!("k{number}=a"), "plan": "p"});
    let settings: Vec<_> = (0..70).map(|number| json!({"plan": plan(number)})).collect();
    let done = admin_ok(&server.addresses, "Import", json!({"settings": settings})).await;
    assert_eq!([&done["imported"], &done["rejected"], &done["rejections"][0]["position"]], [64, 6, 64]);
    assert_eq!(admin(&server.addresses, "SetPlan", plan(64)).await.json()["code"], "RESOURCE_EXHAUSTED");
    admin_ok(&server.addresses, "RemovePlan", json!({"domain": "d", "subject": "k0=a"})).await;
    admin_ok(&server.addresses, "SetPlan", plan(64)).await;
}

#[tokio::test]
async fn what_the_rules_have_dropped_can_be_listed_and_removed() {
    let mut cupo = Cupo::start(RULES).await;
    cupo.run(&words("override set d burst ip=2001:db8::1 --limit 6")).ok();
    cupo.run(&words("plan set d account=a pro")).ok();
    std::fs::write(cupo.path("rules.yaml"), "{domain: e, descriptors: []}").unwrap();
    cupo.restart(Signal::TERM).await;
    assert!(cupo.run(&words("override list d")).ok().contains("burst  ip=2001:db8::/64  6"));
    cupo.run(&words("override remove d burst ip=2001:db8::/64")).ok();
    cupo.run(&words("plan remove d account=a")).ok();
    assert_eq!(cupo.run(&["export"]).ok(), "");
}

#[tokio::test]
async fn writes_are_logged_with_who_and_what_and_a_reset_hides_the_key() {
    let mut cupo = Cupo::start(RULES).await;
    cupo.run(&words("override set d calls account=a --limit 6 --actor support-desk")).ok();
    let line: Value = serde_json::from_str(&cupo.program.wait_for_line("override set").await).unwrap();
    assert_eq!([&line["subject"], &line["rule"], &line["limit"]], [&json!("d account=a"), &json!("calls"), &json!(6)]);
    let by = line["by"].as_str().unwrap();
    assert!(by.starts_with("127.0.0.1:") && by.contains("support-desk"), "{by}");

    cupo.run(&words("reset d account=a,api_key=sk_live_77")).ok();
    assert!(cupo.program.wait_for_line("\"reset\"").await.contains("api_key="));
    assert!(!cupo.program.output().contains("sk_live_77"));
}

#[tokio::test]
async fn a_subject_cannot_drive_the_terminal() {
    let cupo = Cupo::start(RULES).await;
    cupo.run(&["plan", "set", "d", "account=\x1b[2J\\xFF\\,b", "pro"]).ok();
    assert!(cupo.run(&["plan", "list"]).ok().contains(r"account=\x1B[2J\xFF\,b"));
    let listed: Value = serde_json::from_str(&cupo.run(&["plan", "list", "--json"]).ok()).unwrap();
    cupo.run(&["plan", "remove", "d", listed["plans"][0]["subject"].as_str().unwrap()]).ok();
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_needs_no_proto_files() {
    let cupo = Cupo::start_with(RULES, &["--admin-token", "t0ken"]).await;
    let (address, plan) = (cupo.addresses.admin.to_string(), r#"{"domain":"d","subject":"account=a","plan":"pro"}"#);
    let flags = ["-plaintext", "-H", "authorization: Bearer t0ken", "-d", plan, &address, "cupo.v1.Admin/SetPlan"];
    Ran::of(Command::new("grpcurl").args(flags)).ok();
    assert_eq!(cupo.client().await.repeat(5, "d", &["account=a,api_key=1"]).await, "OK*4 OVER");
}

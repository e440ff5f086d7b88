//! Prometheus, StatsD, the log of refusals, and the dashboard and alerts that are shipped.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::time::Duration;

use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::cupo::{ReserveRequest, SettleRequest};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cupo, Ran, eventually, get, http, repo_file, request, run};

const RULES: &str = "
domain: api
keys: {ip: {type: ip}}
descriptors:
  - {key: ip, rate_limit: {name: per-address, window: 36500d, requests_per_unit: 5}}
  - {key: trial, shadow_mode: true, rate_limit: {window: 36500d, requests_per_unit: 1}}
  - {key: job, rate_limit: {algorithm: concurrency, max_in_flight: 1}}
  - {key: health, exempt: true}
  - key: tenant
    descriptors:
      - {key: route, detailed_metric: true, rate_limit: {window: 36500d, requests_per_unit: 100}}
";

async fn scrape(cupo: &Cupo) -> String {
    get(&cupo.addresses.http, "/metrics").await.body
}

#[track_caller]
fn assert_has(text: &str, lines: &str) {
    for wanted in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        assert!(text.lines().any(|line| line == wanted), "no `{wanted}` in\n{text}");
    }
}

/// Makes calls of every kind, so that every metric has a series.
async fn exercise(cupo: &Cupo) {
    let client = cupo.client().await;
    assert_eq!(client.repeat(7, "api", &["ip=192.0.2.1"]).await, "OK*5 OVER*2");
    client.repeat(2, "api", &["trial=sk-secret"]).await;
    for descriptor in ["health=1", "nothing=1;limit=3/none", "job=1;refund=1", "user=sk-secret;limit=3/day"] {
        client.ask("api", &[descriptor]).await;
    }
    client.ask("api", &[r#"tenant=a,route="\\\x0A\xFF"#]).await;
    client.ask("api", &["ip=192.0.2.2"; 1025]).await;
    client.ask("typo", &["ip=192.0.2.1"]).await;
    client.send(request("", &["a=b"])).await.unwrap_err();

    let mut holds = HoldsClient::new(client.0);
    let (domain, descriptors) = ("api".to_owned(), request("api", &["tenant=a,route=b"]).descriptors);
    let reserve = ReserveRequest { domain: domain.clone(), descriptors, cost: 4, ..Default::default() };
    let hold_id = holds.reserve(reserve).await.unwrap().into_inner().hold_id;
    holds.settle(SettleRequest { domain, hold_id, ..Default::default() }).await.unwrap();
}

#[tokio::test]
async fn every_kind_of_call_is_counted() {
    let cupo = Cupo::start(RULES).await;
    assert_has(&scrape(&cupo).await, r#"cupo_rule_refusals_total{domain="api",rule="per-address"} 0"#);
    exercise(&cupo).await;
    let metrics = scrape(&cupo).await;
    let expected = r#"
        ratelimit_service_rate_limit_total_hits{domain="api",key1="ip"} 7
        ratelimit_service_rate_limit_within_limit{domain="api",key1="ip"} 5
        ratelimit_service_rate_limit_near_limit{domain="api",key1="ip"} 1
        ratelimit_service_rate_limit_over_limit{domain="api",key1="ip"} 2
        ratelimit_service_rate_limit_shadow_mode{domain="api",key1="trial"} 1
        ratelimit_service_rate_limit_total_negative_hits{domain="api",key1="job"} 1
        ratelimit_service_rate_limit_total_hits{domain="api",key1="user"} 1
        ratelimit_service_rate_limit_total_hits{domain="api",key1="tenant_a",key2="route_b"} 4
        ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 17
        ratelimit_service_response_time_seconds_count{grpc_method="ShouldRateLimit"} 17
        ratelimit_service_total_requests{grpc_method="Reserve"} 1
        ratelimit_service_should_rate_limit_error{err_type="service_error"} 1
        ratelimit_service_config_load_success 1
        cupo_calls_total{verdict="admitted"} 13
        cupo_calls_total{verdict="refused"} 3
        cupo_calls_total{verdict="exempt"} 1
        cupo_rule_refusals_total{domain="api",rule="per-address"} 2
        cupo_rule_calls_total{domain="api",rule="call_override"} 1
        cupo_rule_shadow_refusals_total{domain="api",rule="trial"} 1
        cupo_fault_refusals_total{fault="too_many_descriptors"} 1
        cupo_unmatched_descriptors_total{domain="api"} 1
        cupo_unknown_domain_calls_total{domain="typo"} 1
        cupo_ignored_overrides_total 1
        cupo_refunds_without_id_total 1
        cupo_holds_settled_total 1
        cupo_store_healthy{store="local"} 1
        cupo_rules_limits 4"#;
    assert_has(&metrics, expected);
    // A sample's number, such as a time, may hold any digits.
    let mut names_and_labels =
        metrics.lines().map(|line| line.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'));
    assert!(names_and_labels.all(|line| !line.contains("sk-secret") && !line.contains("192")), "{metrics}");
}

#[tokio::test]
async fn a_refused_reload_shows_until_it_is_mended() {
    let cupo = Cupo::start(RULES).await;
    cupo.client().await.ask("api", &["ip=192.0.2.1"]).await;
    for (rules, state) in [("domain: [", "cupo_rules_load_ok 0"), (RULES, "cupo_rules_load_ok 1")] {
        fs::write(cupo.path("rules.yaml"), rules).unwrap();
        eventually(state, async || scrape(&cupo).await.contains(&format!("\n{state}\n")).then_some(())).await;
    }
    let expected = r#"
        ratelimit_service_config_load_success 2
        ratelimit_service_config_load_error 1
        cupo_rule_calls_total{domain="api",rule="per-address"} 1"#;
    assert_has(&scrape(&cupo).await, expected);
}

#[tokio::test]
async fn a_hundred_thousand_overrides_leave_series_and_memory_bounded() {
    let cupo = Cupo::start_with(RULES, &["--store", "memory", "--max-counters", "10000"]).await;
    let client = cupo.client().await;
    let mut memory = 0;
    for call in 0..100 {
        if call == 20 {
            memory = cupo.program.resident_memory();
        }
        let descriptors: Vec<_> = (0..1000).map(|number| format!("key{call}x{number}=v;limit=1/day")).collect();
        client.ask("api", &descriptors.iter().map(String::as_str).collect::<Vec<_>>()).await;
        if call % 5 == 0 {
            scrape(&cupo).await;
        }
    }
    assert!(cupo.program.resident_memory() < memory + (16 << 20));
    let metrics = scrape(&cupo).await;
    assert!((8_000..8_300).contains(&metrics.lines().count()), "{} lines", metrics.lines().count());
    assert_has(&metrics, r#"ratelimit_service_rate_limit_total_hits{domain="api",key1="call_override"} 98000"#);
}

#[tokio::test]
async fn a_listener_for_metrics_serves_nothing_else() {
    let mut cupo = Cupo::start_with(RULES, &["--metrics", "127.0.0.1:0", "--metrics-path", "/stats"]).await;
    let line: Value = serde_json::from_str(&cupo.program.wait_for_line("listener of their own").await).unwrap();
    let address = line["metrics"].as_str().unwrap();
    let answer = get(address, "/stats").await;
    assert_eq!(answer.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert_has(&answer.body, "cupo_rules_domains 1");
    assert_eq!(http::<&str>(address, "POST /stats", &[], "").await.status, 405);
    assert_eq!(get(address, "/json").await.status, 404);
}

#[tokio::test]
async fn statsd_gets_the_last_counts_at_shutdown() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    let mut cupo = Cupo::start_with(RULES, &["--statsd", &url, "--statsd-interval", "1h"]).await;
    exercise(&cupo).await;
    assert!(cupo.stop(Signal::TERM).await.success());
    listener.set_nonblocking(true).unwrap();
    let mut text = String::new();
    listener.accept().unwrap().0.read_to_string(&mut text).unwrap();
    let expected = "
        ratelimit.service.rate_limit.api.ip.total_hits:7|c
        ratelimit.service.rate_limit.api.ip.over_limit:2|c
        ratelimit.service.rate_limit.api.tenant_a.route_b.within_limit:4|c
        ratelimit.service.rate_limit.typo.domain_not_found:1|c
        ratelimit.service.call.should_rate_limit.service_error:1|c
        ratelimit_server.ShouldRateLimit.total_requests:17|c
        cupo.calls.refused:3|c
        cupo.store_healthy.local:1|g";
    assert_has(&text, expected);
    assert!(text.contains("ratelimit_server.ShouldRateLimit.response_time:"));
}

#[tokio::test]
async fn dogstatsd_gets_tagged_datagrams() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let url = format!("udp://{}", socket.local_addr().unwrap());
    let flags = ["--statsd", &url, "--statsd-interval", "100ms", "--dogstatsd", "--statsd-tags", "zone=b,env=a"];
    let cupo = Cupo::start_with(RULES, &flags).await;
    cupo.client().await.ask("api", &["ip=192.0.2.1"]).await;
    eventually("the hit arrived", async || {
        let mut datagram = [0; 2000];
        let length = socket.recv(&mut datagram).ok()?;
        assert!(length <= 1432);
        let mut lines = str::from_utf8(&datagram[..length]).unwrap().lines();
        lines.any(|line| line == "ratelimit.service.rate_limit.api.ip.total_hits:1|c|#env:a,zone:b").then_some(())
    })
    .await;
}

#[tokio::test]
async fn refusals_are_logged_by_rule_within_a_bound_and_without_values() {
    let mut cupo = Cupo::start_with(RULES, &["--log-refusals", "2"]).await;
    let descriptors: Vec<_> = (0..200).map(|number| format!("ip=192.0.2.{number};cost=6")).collect();
    cupo.client().await.ask("api", &descriptors.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let line: Value = serde_json::from_str(&cupo.program.wait_for_line(r#""refused""#).await).unwrap();
    assert_eq!((&line["domain"], &line["rule"], &line["calls"]), (&"api".into(), &"per-address".into(), &1.into()));
    assert!(line["descriptor"].as_str().unwrap().starts_with("ip=•"));
    cupo.stop(Signal::TERM).await;
    let log = cupo.program.output();
    assert_eq!(log.matches(r#""refused""#).count(), 2);
    assert!(!log.contains("192.0.2"));
}

#[test]
fn bad_flags_name_their_cause() {
    for (flag, value, cause) in [
        ("--statsd", "localhost:8125", "udp://HOST:PORT"),
        ("--otlp", "localhost:4317", "http://"),
        ("--trace-sampling", "5", "from 0 to 1"),
        ("--metrics-path", "stats", "starts with /"),
    ] {
        let ran = run(&["serve", "--rules", "none", flag, value]);
        assert!(ran.code == 2 && ran.err.contains(cause), "{ran:?}");
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let prefixes = ["cupo_", "ratelimit_service_", "process_"];
    words.filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)) && !word.ends_with('_')).collect()
}

#[tokio::test]
async fn the_dashboard_alerts_and_manual_name_the_metrics_that_exist() {
    let cupo = Cupo::start(RULES).await;
    exercise(&cupo).await;
    let metrics = scrape(&cupo).await;
    let only = |prefix| metrics.lines().filter(|line| line.starts_with(prefix)).collect::<Vec<_>>().join("\n");
    let served = metric_names(&metrics);
    for path in ["deploy/grafana/cupo.json", "deploy/prometheus/alerts.yaml", "docs/monitoring.md"] {
        let text = repo_file(path);
        let named = metric_names(&text);
        assert!(named.len() > 10 && named.is_subset(&served), "{path}: {:?}", named.difference(&served));
    }
    let (manual, families) = (repo_file("docs/monitoring.md"), only("# TYPE"));
    let undocumented: Vec<_> = metric_names(&families).difference(&metric_names(&manual)).copied().collect();
    assert!(undocumented.is_empty(), "{undocumented:?}");
}

fn promtool(args: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.args(args).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let cupo = Cupo::start(RULES).await;
    exercise(&cupo).await;
    fs::write(cupo.path("metrics"), scrape(&cupo).await).unwrap();
    Ran::of(promtool(&["check", "metrics"]).stdin(File::open(cupo.path("metrics")).unwrap())).ok();
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alerts_and_the_dashboards_queries() {
    Ran::of(&mut promtool(&["check", "rules", "deploy/prometheus/alerts.yaml"])).ok();
    Ran::of(&mut promtool(&["test", "rules", "deploy/prometheus/alerts.test.yaml"])).ok();

    let dashboard: Value = serde_json::from_str(&repo_file("deploy/grafana/cupo.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        serde_json::json!({"record": format!("query{number}"), "expr": query})
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, serde_json::json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    Ran::of(promtool(&["check", "rules"]).arg(file.path())).ok();
}

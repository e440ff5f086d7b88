//! Which counter a descriptor reaches.

use super::{Backend, Stage, on_every_store};

on_every_store!(
    exact_values_come_before_wildcards_in_file_order_and_then_the_key,
    values_that_join_to_the_same_text_stay_apart,
    calls_that_match_nothing_pass,
    an_override_in_the_call_replaces_windows_only,
    a_replaced_limit_goes_uncounted,
    addresses_are_grouped_and_blocks_chosen_by_longest_prefix,
    a_route_has_one_counter_however_it_is_spelled,
);

async fn exact_values_come_before_wildcards_in_file_order_and_then_the_key(backend: Backend) {
    let rules = r#"
        descriptors:
          - {key: p, rate_limit: {unit: hour, requests_per_unit: 9}}
          - {key: p, value: "/a/*", rate_limit: {unit: hour, requests_per_unit: 2}}
          - {key: p, value: "/a/b/*", rate_limit: {unit: hour, requests_per_unit: 5}}
          - {key: p, value: /a/free, rate_limit: {unlimited: true}}
          - {key: p, value: "/f/*/x", share_threshold: true, rate_limit: {unit: hour, requests_per_unit: 2}}"#;
    let stage = Stage::new(backend, rules).await;
    let reply = stage.ask(&["p=/a/b/c", "p=/a/d", "p=/z", "p=/a/free"]).await;
    assert_eq!(reply.statuses(), ["OK 1/2", "OK 1/2", "OK 8/9", "OK"]);
    assert_eq!(reply.0.statuses[3].limit_remaining, u32::MAX);
    stage.expect(&["p=/f/1/x"], "OK").await;
    stage.expect(&["p=/f/2/x"], "OK OVER").await;
}

async fn values_that_join_to_the_same_text_stay_apart(backend: Backend) {
    let rules = "descriptors: [{key: a, descriptors: [{key: b, rate_limit: {unit: hour, requests_per_unit: 1}}]}]";
    let stage = Stage::new(backend, rules).await;
    for descriptor in ["a=x_b_y,b=z", "a=x,b=y_b_z", "a=x\\x01b\\x01y,b=", "a=x,b=y\\x01b\\x00"] {
        stage.expect(&[descriptor], "OK OVER").await;
    }
}

async fn calls_that_match_nothing_pass(backend: Backend) {
    let stage = Stage::new(backend, "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 0}}]").await;
    assert_eq!(stage.ask(&["k=a,extra=1", "", "other=a", "cupo.hold=h"]).await.statuses(), ["OK"; 4]);
    assert_eq!(stage.client.repeat(2, "elsewhere", &["k=a;limit=1/day"]).await, "OK*2");
}

async fn an_override_in_the_call_replaces_windows_only(backend: Backend) {
    let rules = "
        descriptors:
          - {key: k, rate_limit: {unit: hour, requests_per_unit: 3}}
          - {key: slots, rate_limit: {algorithm: concurrency, max_in_flight: 1}}";
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["k=a;limit=1/day"], "OK OVER").await;
    stage.expect(&["k=a;limit=5/minute"], "OK*5 OVER").await;
    stage.expect(&["k=a;limit=5/unknown"], "OK*3 OVER").await;
    stage.expect(&["no_rule=a;limit=2/day"], "OK*2 OVER").await;
    stage.expect(&["slots=a;limit=9/day"], "OK OVER").await;
}

async fn a_replaced_limit_goes_uncounted(backend: Backend) {
    let rules = "
        descriptors:
          - {key: user, rate_limit: {name: general, unit: hour, requests_per_unit: 1}}
          - {key: vip, rate_limit: {unlimited: true, replaces: [{name: general}]}}";
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["user=a", "vip=a"], "OK*3").await;
    assert_eq!(stage.ask(&["user=a", "vip=a"]).await.statuses(), ["OK", "OK"]);
    stage.expect(&["user=a"], "OK OVER").await;
}

async fn addresses_are_grouped_and_blocks_chosen_by_longest_prefix(backend: Backend) {
    let rules = "
        keys: {ip: {type: ip}}
        descriptors:
          - {key: ip, rate_limit: {unit: hour, requests_per_unit: 2}}
          - {key: ip, value: 100.64.0.0/10, rate_limit: {unit: hour, requests_per_unit: 5}}
          - {key: ip, value: 100.64.1.0/24, exempt: true}
          - {key: ip, value: 10.0.0.0/8, share_threshold: true, rate_limit: {unit: hour, requests_per_unit: 2}}
          - {key: tenant, rate_limit: {unit: hour, requests_per_unit: 0}}";
    let stage = Stage::new(backend, rules).await;
    for [one, same] in [
        ["2001:db8::1", "[2001:DB8:0::2]:443"],
        ["2001:db8:0:1::1", "2001:db8:0:1::1"],
        ["192.0.2.7", "::ffff:192.0.2.7"],
        ["10.1.1.1", "10.2.2.2"],
        ["nonsense", "more nonsense"],
    ] {
        stage.expect(&[&format!("ip={one}")], "OK").await;
        stage.expect(&[&format!("ip={same}")], "OK OVER").await;
    }
    stage.expect(&["ip=100.64.9.9"], "OK*5 OVER").await;
    assert_eq!(stage.ask(&["ip=100.64.1.9", "tenant=t", "ip=100.64.9.8"]).await.statuses(), ["OK"; 3]);
    assert_eq!(stage.remaining("ip=100.64.9.8").await, 5);
}

async fn a_route_has_one_counter_however_it_is_spelled(backend: Backend) {
    let rules = r#"
        keys: {route: {type: route, templates: ["GET /v1/verify/:id", "GET /v1/verify/list"]}}
        descriptors: [{key: route, value: "GET /v1/verify/:id", rate_limit: {unit: hour, requests_per_unit: 3}}]"#;
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["route=GET /v1/verify/a?x=1"], "OK").await;
    stage.expect(&["route=HEAD //v1/x/../verify/b/"], "OK").await;
    stage.expect(&["route=GET /v1/%76erify/c"], "OK OVER").await;
    assert_eq!(stage.ask(&["route=GET /v1/verify/list"]).await.statuses(), ["OK"]);
}

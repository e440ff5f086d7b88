//! What a call is charged, in each mode.

use futures_util::future::join_all;

use super::{Backend, Stage, on_every_store};
use crate::harness::request;

on_every_store!(
    a_window_belongs_to_one_value_and_resets_on_the_clock,
    a_refused_call_drains_nothing_else,
    always_drains_every_descriptor,
    in_order_charges_only_the_layers_before_the_refusal,
    a_stated_cost_is_recorded_even_when_it_overshoots,
    an_oversized_call_costs_nothing_under_admitted,
    huge_costs_saturate,
    refunds_stop_at_the_limit_and_ignore_the_verdict,
    a_descriptor_sent_twice_costs_twice,
    a_limit_has_its_own_default_cost,
    parallel_calls_never_overshoot,
    a_spent_shadow_rule_changes_nothing_else,
    quota_rules_refuse_only_together,
    a_repeat_is_free_ten_times_for_a_day_and_only_where_the_limit_says,
    an_allowance_is_never_overdrawn_nor_spent_by_a_refused_call,
);

async fn two_limits(backend: Backend, charge: &str) -> Stage {
    let rules = format!(
        "
        charge: {charge}
        descriptors:
          - {{key: tenant, rate_limit: {{unit: hour, requests_per_unit: 10}}}}
          - {{key: ip, rate_limit: {{unit: hour, requests_per_unit: 3}}}}"
    );
    Stage::new(backend, &rules).await
}

async fn a_window_belongs_to_one_value_and_resets_on_the_clock(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    stage.wait(3_599_300);
    stage.expect(&["ip=a"], "OK*3 OVER").await;
    assert_eq!(stage.ask(&["ip=a"]).await.retry_after(), Some(1));
    assert_eq!(stage.ask(&["ip=b"]).await.statuses(), ["OK 2/3"]);
    stage.wait(700);
    stage.expect(&["ip=a"], "OK*3 OVER").await;
}

async fn a_refused_call_drains_nothing_else(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    stage.expect(&["tenant=t", "ip=a", "tenant=u;cost=0"], "OK*3 OVER*5").await;
    assert_eq!(stage.ask(&["tenant=t", "ip=a"]).await.statuses(), ["OK 7/10", "OVER 0/3"]);
}

async fn always_drains_every_descriptor(backend: Backend) {
    let stage = two_limits(backend, "always").await;
    stage.expect(&["tenant=t", "ip=a"], "OK*3 OVER*2").await;
    stage.expect(&["tenant=t"], "OK*5 OVER").await;
}

async fn in_order_charges_only_the_layers_before_the_refusal(backend: Backend) {
    let stage = two_limits(backend, "in_order").await;
    stage.expect(&["tenant=t", "ip=a"], "OK*3 OVER*7").await;
    assert_eq!(stage.ask(&["tenant=t", "ip=b"]).await.statuses(), ["OVER 0/10", "OK"]);
    assert_eq!(stage.remaining("ip=b").await, 3);
}

async fn a_stated_cost_is_recorded_even_when_it_overshoots(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    stage.expect(&["tenant=t;cost=0"], "OK*3").await;
    stage.expect(&["tenant=t;cost=12"], "OVER").await;
    stage.expect(&["tenant=t;cost=0"], "OVER").await;
    let by_request = |hits_addend| cupo::proto::ratelimit::RateLimitRequest { hits_addend, ..request("d", &["ip=a"]) };
    assert_eq!(stage.client.send(by_request(4)).await.unwrap().statuses[0].limit_remaining, 0);
}

async fn an_oversized_call_costs_nothing_under_admitted(backend: Backend) {
    let stage = two_limits(backend, "admitted").await;
    let refused = stage.ask(&["tenant=t;cost=11"]).await;
    assert_eq!((refused.statuses(), refused.retry_after()), (vec!["OVER 10/10".into()], None));
    assert_eq!(stage.ask(&["tenant=t;cost=4"]).await.statuses(), ["OK 6/10"]);
}

async fn huge_costs_saturate(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    stage.expect(&["ip=a;cost=18446744073709551615"; 2], "OVER*3").await;
    stage.expect(&["ip=a"], "OVER").await;
}

async fn refunds_stop_at_the_limit_and_ignore_the_verdict(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    stage.expect(&["ip=a"], "OK*3 OVER").await;
    assert_eq!(stage.ask(&["ip=a;refund=2", "tenant=t;cost=99"]).await.statuses(), ["OK 2/3", "OVER 0/10"]);
    assert_eq!(stage.ask(&["ip=a;refund=100"]).await.statuses(), ["OK 3/3"]);
    stage.expect(&["ip=a"], "OK*3 OVER").await;
}

async fn a_descriptor_sent_twice_costs_twice(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    assert_eq!(stage.ask(&["ip=a", "ip=a"]).await.statuses(), ["OK 1/3", "OK 1/3"]);
    assert_eq!(stage.ask(&["ip=a", "ip=a"]).await.statuses(), ["OK 1/3", "OVER 1/3"]);
    let many: Vec<_> = (0..200).map(|n| format!("ip={}", n % 100)).collect();
    stage.expect(&many.iter().map(String::as_str).collect::<Vec<_>>(), "OK OVER").await;
}

async fn a_limit_has_its_own_default_cost(backend: Backend) {
    let stage =
        Stage::new(backend, "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 10, cost: 4}}]");
    let stage = stage.await;
    stage.expect(&["k=a"], "OK*2 OVER").await;
    stage.expect(&["k=a;cost=1"], "OK*2 OVER").await;
}

async fn parallel_calls_never_overshoot(backend: Backend) {
    let stage = two_limits(backend, "auto").await;
    let descriptors: Vec<_> = (0..300).map(|n| format!("ip={}", n % 7)).collect();
    let replies = join_all(descriptors.iter().map(async |ip| stage.ask(&[ip, "tenant=t"]).await)).await;
    assert_eq!(replies.iter().filter(|reply| reply.admitted()).count(), 10);
}

async fn a_spent_shadow_rule_changes_nothing_else(backend: Backend) {
    let rules = "
        headers: ratelimit
        descriptors:
          - {key: s, shadow_mode: true, rate_limit: {name: trial, unit: hour, requests_per_unit: 1}}
          - {key: e, rate_limit: {unit: hour, requests_per_unit: 3}}";
    let stage = Stage::new(backend, rules).await;
    assert_eq!(stage.ask(&["s=a", "e=a"]).await.metadata("shadow_refused_by"), None);
    let reply = stage.ask(&["s=a", "e=a"]).await;
    assert_eq!(reply.statuses(), ["OK", "OK 1/3"]);
    assert_eq!(
        (reply.metadata("shadow_refused_by"), reply.header("ratelimit-policy")),
        (Some("trial"), Some("3;w=3600"))
    );
    stage.expect(&["s=a", "e=a"], "OK OVER*2").await;
}

async fn quota_rules_refuse_only_together(backend: Backend) {
    let rules = "
        descriptors:
          - {key: small, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
          - {key: large, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 3}}";
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["small=a", "large=a", "unmatched=a"], "OK*3 OVER").await;
    assert_eq!(stage.ask(&["small=a", "large=a"]).await.retry_after(), Some(60));

    let on_trial = rules.replace("key: large,", "key: large, shadow_mode: true,");
    Stage::new(backend, &on_trial).await.expect(&["small=a", "large=a"], "OK*5").await;

    let ordinary = rules.replace("quota_mode: true, ", "");
    let stage = Stage::with(backend, &ordinary, |settings| settings.decisions.quota_mode = true).await;
    stage.expect(&["small=a", "large=a", "unmatched=a"], "OK*3 OVER").await;
}

async fn a_repeat_is_free_ten_times_for_a_day_and_only_where_the_limit_says(backend: Backend) {
    let rules = "
        descriptors:
          - key: k
            rate_limits:
              - {name: jobs, unit: month, requests_per_unit: 100, idempotent: true}
              - {name: calls, unit: minute, requests_per_unit: 1000}";
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["k=a;cost=5", "cupo.idempotency_key=x"], "OK*11").await;
    assert_eq!(stage.remaining("k=a").await, 95);
    for (call, left) in [("cost=5", 90), ("cost=4", 86), ("cost=4", 86)] {
        stage.expect(&[&format!("k=a;{call}"), "cupo.idempotency_key=x"], "OK").await;
        assert_eq!(stage.remaining("k=a").await, left);
    }
    stage.expect(&["k=a", "cupo.idempotency_key="], "OK*2").await;
    stage.wait(cupo::clock::DAY);
    stage.expect(&["k=a;cost=4", "cupo.idempotency_key=x"], "OK").await;
    assert_eq!(stage.remaining("k=a").await, 80);

    let stage = Stage::new(backend, &rules.replace("1000", "2")).await;
    stage.expect(&["k=a", "cupo.idempotency_key=x"], "OK*2 OVER").await;
}

async fn an_allowance_is_never_overdrawn_nor_spent_by_a_refused_call(backend: Backend) {
    let rules = "
        charge: always
        descriptors:
          - {key: account, rate_limit: {algorithm: balance, unit: day, requests_per_unit: 10}}
          - {key: closed, rate_limit: {unit: hour, requests_per_unit: 0}}";
    let stage = Stage::new(backend, rules).await;
    stage.expect(&["account=a;cost=3", "closed=x"], "OVER").await;
    stage.expect(&["account=a;cost=4"], "OK*2 OVER").await;
    stage.expect(&["account=a;refund=4"], "OK").await;
    let probe = stage.ask(&["account=a;cost=0"]).await;
    assert_eq!((probe.statuses(), probe.retry_after()), (vec!["OVER 2/10".into()], Some(12 * 3600)));
    stage.wait(12 * cupo::clock::HOUR);
    assert_eq!(stage.ask(&["account=a;cost=0"]).await.statuses(), ["OK 10/10"]);
}

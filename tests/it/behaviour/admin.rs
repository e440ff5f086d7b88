//! Plans, overrides and top-ups, made through the admin service.

use cupo::clock::{DAY, HOUR};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Backend, Stage, on_every_store};
use crate::harness::{admin, admin_ok};

on_every_store!(
    a_plan_applies_to_the_next_call_of_its_subject_alone,
    an_override_beats_the_plan_until_it_ends_or_is_removed,
    a_top_up_counts_once_and_is_spent_after_the_allowance,
    a_low_limit_does_not_refill_a_bucket_that_it_shares,
    a_lowered_bucket_owes_one_burst_and_a_limit_of_nothing_closes_it,
);

const RULES: &str = "
    descriptors:
      - {key: k, rate_limit: {name: calls, unit: day, requests_per_unit: 2, plans: {pro: 4}}}
      - {key: account, rate_limit: {algorithm: balance, unit: day, requests_per_unit: 3}}";

impl Stage {
    async fn admin(&self, method: &str, mut body: Value) -> Value {
        body["domain"] = "d".into();
        admin_ok(&self.server.addresses, method, body).await
    }
}

async fn a_plan_applies_to_the_next_call_of_its_subject_alone(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.expect(&["k=a"], "OK*2 OVER").await;
    stage.admin("SetPlan", json!({"subject": "k=a", "plan": "pro"})).await;
    stage.expect(&["k=a"], "OK*2 OVER").await;
    stage.expect(&["k=b"], "OK*2 OVER").await;
    let listed = stage.admin("ListPlans", json!({})).await;
    assert_eq!(listed["plans"], json!([{"domain": "d", "subject": "k=a", "plan": "pro"}]));

    stage.wait(DAY);
    assert_eq!(stage.remaining("k=a").await, 4);
    stage.admin("RemovePlan", json!({"subject": "k=a"})).await;
    stage.expect(&["k=a"], "OK*2 OVER").await;
    assert_eq!(stage.admin("ListPlans", json!({})).await["plans"], json!([]));
}

async fn an_override_beats_the_plan_until_it_ends_or_is_removed(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.admin("SetPlan", json!({"subject": "k=a", "plan": "pro"})).await;
    stage.admin("SetOverride", json!({"rule": "calls", "subject": "k=a", "limit": 1, "ttl": "3600s"})).await;
    stage.admin("SetOverride", json!({"rule": "calls", "subject": "k=b", "limit": 9})).await;
    stage.wait(HOUR - 1);
    stage.expect(&["k=a"], "OK OVER").await;
    stage.wait(1);
    stage.expect(&["k=a"], "OK*3 OVER").await;

    assert_eq!(stage.ask(&["k=b"]).await.statuses(), ["OK 8/9"]);
    stage.admin("RemoveOverride", json!({"rule": "calls", "subject": "k=b"})).await;
    stage.expect(&["k=b"], "OK OVER").await;
    assert_eq!(stage.admin("ListOverrides", json!({})).await["overrides"], json!([]));
}

async fn a_top_up_counts_once_and_is_spent_after_the_allowance(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    let payment = |amount| json!({"domain": "d", "descriptor": "account=a", "amount": amount, "idempotencyKey": "p"});
    let credit = async || stage.admin("GetBalance", json!({"descriptor": "account=a"})).await["credit"].take();
    stage.expect(&["account=a;cost=5"], "OVER").await;
    let replies = join_all((0..8).map(|_| stage.admin("AddCredit", payment(10)))).await;
    assert_eq!(replies.iter().filter(|reply| reply["repeated"] == false).count(), 1);
    assert_eq!(admin(&stage.server.addresses, "AddCredit", payment(11)).await.status, 409);
    assert_eq!(credit().await, "10");

    stage.expect(&["account=a;cost=5"], "OK").await;
    assert_eq!(credit().await, "8");
    stage.expect(&["account=b"], "OK*3 OVER").await;
    stage.wait(DAY);
    stage.expect(&["account=a"], "OK*11 OVER").await;
    assert_eq!(credit().await, "0");
}

async fn a_lowered_bucket_owes_one_burst_and_a_limit_of_nothing_closes_it(backend: Backend) {
    let rules = "
    descriptors:
      - {key: k, rate_limit: {algorithm: token_bucket, unit: hour, requests_per_unit: 10, plans: {pro: 100000}}}
      - {key: b, rate_limit: {name: bursty, algorithm: token_bucket, unit: hour, requests_per_unit: 10, burst: 50}}";
    let stage = Stage::new(backend, rules).await;
    stage.admin("SetPlan", json!({"subject": "k=a", "plan": "pro"})).await;
    stage.expect(&["k=a;cost=90000"], "OK").await;
    stage.admin("RemovePlan", json!({"subject": "k=a"})).await;
    assert_eq!(stage.ask(&["k=a;cost=2"]).await.retry_after(), Some(2 * 3600));
    stage.wait(2 * HOUR);
    stage.expect(&["k=a"], "OK").await;

    stage.admin("SetOverride", json!({"rule": "bursty", "subject": "b=a", "limit": 0})).await;
    stage.expect(&["b=a"], "OVER").await;
}

async fn a_low_limit_does_not_refill_a_bucket_that_it_shares(backend: Backend) {
    let limit = "{name: shared, algorithm: token_bucket, unit: hour, requests_per_unit: 100}";
    let rules = format!("descriptors: [{{key: k, value: 'a*', share_threshold: true, rate_limit: {limit}}}]");
    let stage = Stage::new(backend, &rules).await;
    stage.expect(&["k=a1;cost=100"], "OK").await;
    for limit in [1, 0] {
        stage.admin("SetOverride", json!({"rule": "shared", "subject": "k=a2", "limit": limit})).await;
        stage.expect(&["k=a2;cost=2"], "OVER").await;
        stage.expect(&["k=a1"], "OVER").await;
    }
}

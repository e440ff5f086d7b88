//! examples/llm.yaml.

use std::sync::Arc;

use cupo::clock::{DAY, MINUTE};
use cupo::proto::cupo::SettleRequest;
use cupo::proto::cupo::holds_client::HoldsClient;
use futures_util::future::join_all;
use http::Response;
use tokio::sync::Notify;

use super::{ACME, Example, GLOBEX, reserve, rules};
use crate::harness::{Backend, Client, InProcess, header};

const TENANT: &str = "tenant=acme";

async fn settle(client: &Client, hold_id: String, cost: u64) -> Vec<u64> {
    let request = SettleRequest { domain: "llm".into(), hold_id, cost: Some(cost), ..Default::default() };
    let reply = HoldsClient::new(client.0.clone()).settle(request).await.unwrap().into_inner();
    reply.settlements.iter().map(|settlement| settlement.remaining).collect()
}

#[tokio::test]
async fn parallel_calls_cannot_reserve_the_same_tokens_and_pay_what_they_used() {
    let cupo = InProcess::start(&rules("llm")).await;
    let client = cupo.client().await;
    let replies = join_all((0..20).map(|_| reserve(&client, "llm", TENANT, 5000))).await;
    let mut holds: Vec<_> = replies.into_iter().map(|reply| reply.hold_id).filter(|id| !id.is_empty()).collect();
    assert_eq!(holds.len(), 4);
    assert_eq!(settle(&client, holds.remove(0), 1200).await, [3800, 983_800]);
    assert_eq!(settle(&client, holds.remove(0), 6000).await, [2800, 982_800]);
    // What was not used goes back to the month, but not to a later minute.
    cupo.clock.advance(MINUTE);
    assert_eq!(settle(&client, holds.remove(0), 0).await, [20_000, 987_800]);
}

#[tokio::test]
async fn the_month_runs_out_and_renews_on_the_first() {
    let cupo = InProcess::start(&rules("llm")).await;
    let client = cupo.client().await;
    for _ in 0..50 {
        assert_ne!(reserve(&client, "llm", TENANT, 20_000).await.hold_id, "");
        cupo.clock.advance(MINUTE);
    }
    let refusal = reserve(&client, "llm", TENANT, 1).await.decision.unwrap();
    assert_eq!(header(&refusal, "x-ratelimit-rule"), Some("tokens-per-month"));
    let until_february = 16 * DAY + (11 * 60 + 10) * MINUTE;
    assert_eq!(header(&refusal, "retry-after"), Some(&*(until_february / 1000).to_string()));
    cupo.clock.advance(until_february);
    assert_ne!(reserve(&client, "llm", TENANT, 1).await.hold_id, "");
}

/// The model's reply depends on the path. `/hang` tells `hanging` and never answers.
async fn start(hanging: Arc<Notify>) -> Example {
    let model = Backend::start(move |request| {
        let hanging = Arc::clone(&hanging);
        async move {
            let (content_type, body) = match request.uri().path() {
                _ if request.headers().contains_key("accept-encoding") => ("application/json", "compressed"),
                "/whole" => ("application/json", r#"{"choices":[],"usage":{"total_tokens":9000}}"#),
                "/stream" => (
                    "text/event-stream; charset=utf-8",
                    "data: {\"usage\":null}\n\ndata: {\"usage\":{\"total_tokens\":7000}}\n\ndata: [DONE]\n\n",
                ),
                "/silent" => ("text/event-stream", "data: {\"usage\":null}\n\ndata: [DONE]\n\n"),
                _ => {
                    hanging.notify_one();
                    std::future::pending().await
                }
            };
            Response::builder().header("content-type", content_type).body(body.into()).unwrap()
        }
    });
    Example::start_before("llm", &model.await).await
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_alone_reports_tokens_when_the_stream_ends() {
    let api = start(Arc::default()).await;
    let headers = [ACME, ("accept-encoding", "gzip"), ("x-tenant", "globex")];
    for (target, left) in [("POST /whole", 11_000), ("POST /stream", 4000), ("POST /whole", 0)] {
        assert_eq!(api.send(target, &headers, r#"{"usage":{"total_tokens":1}}"#).await.status, 200);
        api.wait_until_remaining("llm", TENANT, left).await;
    }
    let refused = api.send("POST /whole", &[ACME], "").await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("60")));
    assert_eq!(refused.json()["error"]["message"], "The budget tokens-per-minute is spent.");
    assert_eq!(api.repeat(1, "POST /whole", &[GLOBEX]).await, "OK");
    api.wait_until_remaining("llm", "tenant=globex", 11_000).await;

    // The month has all 25,000, the overshoot included, and nothing for the refusal.
    api.cupo.clock.advance(MINUTE);
    assert_eq!(api.client.remaining("llm", TENANT).await, 20_000);
    let hold = reserve(&api.client, "llm", TENANT, 1).await.hold_id;
    assert_eq!(settle(&api.client, hold, 0).await, [20_000, 975_000]);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_call_whose_usage_never_arrives_is_not_free() {
    let hanging = Arc::<Notify>::default();
    let api = start(Arc::clone(&hanging)).await;
    assert_eq!(api.repeat(1, "POST /silent", &[ACME]).await, "OK");
    api.wait_until_remaining("llm", TENANT, 16_000).await;
    tokio::select! {
        answer = api.send("POST /hang", &[ACME], "") => panic!("{answer:?}"),
        () = hanging.notified() => {}
    }
    api.wait_until_remaining("llm", TENANT, 12_000).await;
}

//! Headers, bodies and metadata. They do not depend on the store.

use cupo::decision::HeaderNames;
use prost_types::value::Kind;
use serde_json::{Value, json};

use super::{Backend, Stage};
use crate::harness::request;

const LIMITS: &str = "
descriptors:
  - key: k
    rate_limits:
      - {name: burst, unit: second, requests_per_unit: 2}
      - {name: daily, unit: day, requests_per_unit: 1000}";

/// The headers of an admitted call and of a refused one.
async fn headers(dialect: &str) -> [Vec<String>; 2] {
    let stage = Stage::new(Backend::Memory, &format!("headers: {dialect}{LIMITS}")).await;
    [stage.ask(&["k=a"]).await.headers(), stage.ask(&["k=a", "k=a"]).await.headers()]
}

#[tokio::test]
async fn each_dialect_has_its_headers() {
    assert_eq!(headers("none").await.concat(), [""; 0]);
    assert_eq!(headers("retry_after").await.concat(), ["Retry-After: 1"]);

    let [admitted, refused] = headers("ratelimit").await;
    let figures = ["RateLimit-Limit: 2", "RateLimit-Remaining: 1", "RateLimit-Reset: 1"];
    assert_eq!(admitted, [&figures[..], &["RateLimit-Policy: 2;w=1, 1000;w=86400"]].concat());
    assert_eq!(refused[..3], figures);
    assert_eq!(refused[4..], ["RateLimit-Rule: burst", "Retry-After: 1"]);

    let prefixed =
        [admitted, refused].map(|all| all.iter().map(|it| it.replace("RateLimit", "X-RateLimit")).collect::<Vec<_>>());
    assert_eq!(headers("x_ratelimit").await, prefixed);

    let policy = r#"RateLimit-Policy: "burst";q=2;w=1, "daily";q=1000;w=86400"#;
    assert_eq!(headers("ietf").await[0], [r#"RateLimit: "burst";r=1;t=1"#, policy]);
}

#[tokio::test]
async fn the_references_headers_can_be_renamed_and_forwarded() {
    let stage = Stage::with(Backend::Memory, LIMITS, |settings| {
        settings.decisions.response_headers = Some(HeaderNames { limit: "Cap".into(), ..HeaderNames::default() });
        settings.decisions.request_headers = Some(HeaderNames::default());
    });
    let reply = stage.await.ask(&["k=a"]).await;
    assert_eq!(reply.headers(), ["Cap: 2", "RateLimit-Remaining: 1", "RateLimit-Reset: 1"]);
    assert_eq!(reply.0.request_headers_to_add.len(), 3);
}

#[tokio::test]
async fn a_body_is_sent_only_on_a_refusal_and_keeps_the_callers_text_as_text() {
    let rules = r#"
        refusal: {body: '{"id":"${request_id}","rule":"${rule}","limit":${limit},"wait":${retry_after}}'}
        descriptors:
          - {key: k, rate_limit: {name: per-key, unit: minute, requests_per_unit: 1}}
          - {key: page, rate_limit: {unit: day, requests_per_unit: 0, refusal: {content_type: text/html, body: '<p>${request_id}'}}}"#;
    let stage = Stage::new(Backend::Memory, rules).await;
    let admitted = stage.ask(&["k=a"]).await;
    assert_eq!((admitted.headers().len(), admitted.0.raw_body.len()), (0, 0));

    let body = |reply: &super::stage::Reply| serde_json::from_slice::<Value>(&reply.0.raw_body).unwrap();
    let refused = stage.ask(&["k=a", "cupo.request_id=a\"b"]).await;
    assert_eq!(body(&refused), json!({"id": "a\"b", "rule": "per-key", "limit": 1, "wait": 60}));
    assert_eq!(refused.header("content-type"), Some("application/json"));
    let hopeless = body(&stage.ask(&["k=a;cost=2"]).await);
    assert_eq!((&hopeless["wait"], hopeless["id"].as_str().unwrap().len()), (&Value::Null, 32));

    let mut call = tonic::Request::new(request("d", &["page=a"]));
    call.metadata_mut().insert("x-request-id", "<script>".parse().unwrap());
    let channel = stage.client.0.clone();
    let mut client = cupo::proto::ratelimit::rate_limit_service_client::RateLimitServiceClient::new(channel);
    assert_eq!(client.should_rate_limit(call).await.unwrap().into_inner().raw_body, "<p>&lt;script&gt;");
}

#[tokio::test]
async fn server_wide_shadow_mode_changes_only_the_overall_code() {
    let stage = Stage::with(Backend::Memory, LIMITS, |settings| settings.decisions.shadow_mode = true).await;
    stage.expect(&["k=a"], "OK*3").await;
    let reply = stage.ask(&["k=a"]).await;
    assert_eq!((reply.statuses(), reply.retry_after()), (vec!["OVER 0/2".into()], None));
    assert_eq!((reply.metadata("refused_by"), reply.metadata("shadow_refused_by")), (None, Some("burst")));
}

#[tokio::test]
async fn the_metadata_of_passing_rules_is_merged_afresh_for_each_call() {
    let rules = "
        descriptors:
          - {key: a, detailed_metric: true, metadata: {m: {x: a}}, rate_limit: {unit: day, requests_per_unit: 9}}
          - {key: b, metadata: {m: {x: b, y: b}}, rate_limit: {unit: day, requests_per_unit: 1}}";
    let stage = Stage::with(Backend::Memory, rules, |settings| settings.decisions.response_metadata = true).await;
    for expected in [&["x=a", "y=b"][..], &["x=a"]] {
        let reply = stage.ask(&["a=1", "b=1"]).await;
        assert_eq!(reply.metadata("domain"), Some("d"));
        let fields = |value: &prost_types::Value| match &value.kind {
            Some(Kind::StructValue(inner)) => inner.fields.clone(),
            other => panic!("{other:?}"),
        };
        let merged = fields(&fields(&reply.0.dynamic_metadata.unwrap().fields["metadata"])["m"]);
        let pair = |text: &&str| (text[..1].to_owned(), text[2..].to_owned().into());
        assert_eq!(merged, expected.iter().map(pair).collect());
    }
}

#[tokio::test]
async fn new_keys_share_an_overflow_counter_when_only_blocked_clients_are_left() {
    let rules = "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 2}}]";
    let stage = Stage::with(Backend::Memory, rules, |settings| settings.table.max_counters = 20).await;
    for number in 0..20 {
        stage.expect(&[&format!("k={number}")], "OK*2 OVER").await;
    }
    for (descriptor, expected) in [("k=x", "OK"), ("k=y", "OK"), ("k=z", "OVER"), ("k=0", "OVER")] {
        stage.expect(&[descriptor], expected).await;
    }
    stage.wait(cupo::clock::HOUR);
    stage.expect(&["k=z"], "OK*2 OVER").await;
}

#[tokio::test]
async fn questions_and_refunds_reach_the_overflow_counter() {
    let rules = "
    descriptors:
      - {key: k, rate_limit: {unit: hour, requests_per_unit: 2}}
      - {key: slot, rate_limit: {algorithm: concurrency, max_in_flight: 1}}";
    let stage = Stage::with(Backend::Memory, rules, |settings| settings.table.max_counters = 20).await;
    for number in 0..20 {
        stage.expect(&[&format!("k={number}")], "OK*2 OVER").await;
    }
    for (descriptors, expected) in [
        (&["slot=x", "cupo.request_id=1"][..], "OK"),
        (&["slot=x", "cupo.request_id=2"], "OVER"),
        (&["slot=x;refund=1", "cupo.request_id=1"], "OK"),
        (&["slot=x", "cupo.request_id=2"], "OK"),
        (&["k=x;cost=0"], "OK"),
        (&["k=x;cost=500"], "OVER"),
        (&["k=x;cost=0"], "OVER"),
    ] {
        stage.expect(descriptors, expected).await;
    }
}

#[tokio::test]
async fn repeats_within_one_call_are_free_ten_times_too() {
    let rules = "descriptors: [{key: k, rate_limit: {unit: hour, requests_per_unit: 100, idempotent: true}}]";
    let stage = Stage::new(Backend::Memory, rules).await;
    stage.expect(&["k=a", "cupo.idempotency_key=1"], "OK").await;
    stage.expect(&[&["k=a"; 15][..], &["cupo.idempotency_key=1"]].concat(), "OK").await;
    assert_eq!(stage.remaining("k=a").await, 94);
}

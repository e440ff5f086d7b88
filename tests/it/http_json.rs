//! `POST /json`.

use cupo::proto::ratelimit::RateLimitResponse;
use cupo::proto_json;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Answer, Cupo, InProcess, connect_from, http, request};

const RULES: &str = r#"
domain: d
descriptors:
  - {key: k, rate_limit: {unit: minute, requests_per_unit: 2}}
  - {key: wide, rate_limit: {unit: hour, requests_per_unit: 10000000000}}
"#;

async fn post(server: &InProcess, body: &str) -> Answer {
    http::<&str>(&server.addresses.http, "POST /json", &[], body).await
}

#[tokio::test]
async fn it_answers_200_then_429_in_camel_case_without_defaults() {
    let server = InProcess::start(RULES).await;
    let call = r#"{"domain":"d","descriptors":[{"entries":[{"key":"k","value":"a"}]},{"entries":[{"key":"x"}]}]}"#;
    let first = post(&server, call).await;
    assert_eq!((first.status, first.header("content-type")), (200, Some("application/json")));
    let limit = json!({"requestsPerUnit": 2, "unit": "MINUTE"});
    let status = json!({"code": "OK", "currentLimit": limit, "limitRemaining": 1, "durationUntilReset": "60s"});
    assert_eq!(first.json(), json!({"overallCode": "OK", "statuses": [status, {"code": "OK"}]}));

    assert_eq!(server.client().await.repeat(1, "d", &["k=a"]).await, "OK");
    let refused = post(&server, call).await;
    assert_eq!((refused.status, &refused.json()["overallCode"]), (429, &json!("OVER_LIMIT")));
    let status = json!({"code": "OVER_LIMIT", "currentLimit": limit, "durationUntilReset": "60s"});
    assert_eq!(refused.json()["statuses"][0], status);
}

#[tokio::test]
async fn costs_refunds_and_overrides_are_read_in_either_spelling() {
    let server = InProcess::start(RULES).await;
    for (fields, remaining) in [
        (r#""hitsAddend":"9999999990""#, 10),
        (r#""hits_addend":3"#, 7),
        (r#""hits_addend":"1","isNegativeHits":true"#, 8),
        (r#""limit":{"requests_per_unit":50,"unit":"SECOND"}"#, 49),
        (r#""limit":{"requestsPerUnit":"50","unit":1}"#, 48),
    ] {
        let call = format!(r#"{{"domain":"d","descriptors":[{{"entries":[{{"key":"wide"}}],{fields}}}]}}"#);
        assert_eq!(post(&server, &call).await.json()["statuses"][0]["limitRemaining"], remaining, "{fields}");
    }
}

#[tokio::test]
async fn a_reply_is_the_grpc_reply() {
    let rules = r#"
domain: d
headers: ratelimit
refusal: {body: '{"rule":"${rule}?>"}'}
descriptors:
  - key: k
    metadata: {text: "a\"b", whole: 5, part: 0.5, truth: true, nothing: null, list: [1, {deep: x}]}
    rate_limit: {name: named, window: 5m, requests_per_unit: 1}
  - {key: brief, rate_limit: {window: 500ms, requests_per_unit: 0}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: week, requests_per_unit: 0}}
"#;
    let start = || {
        InProcess::start_with(rules, |settings| {
            settings.decisions.response_metadata = true;
            settings.decisions.request_headers = Some(Default::default());
        })
    };
    let (by_json, by_grpc) = (start().await, start().await);
    let descriptor = |name| proto_json::descriptor(&format!("envoy.service.ratelimit.v3.RateLimit{name}"));
    for call in [&["k=a", "free=a", "trial=a", "other=a"][..], &["k=a"], &["brief=a"], &["k=b;limit=3/day;cost=2"]] {
        let call = request("d", call);
        let answer = post(&by_json, &proto_json::to_json(descriptor("Request"), &call).unwrap()).await;
        let read: RateLimitResponse = proto_json::from_json(descriptor("Response"), answer.body.as_bytes()).unwrap();
        assert_eq!(read, by_grpc.client().await.send(call).await.unwrap());
        assert!(!answer.body.contains("5.0"), "{answer:?}");
    }
}

#[tokio::test]
async fn a_bad_call_gets_a_short_plain_400_that_names_the_cause() {
    let server = InProcess::start(RULES).await;
    let long = format!(r#"{{"{}":1}}"#, "x".repeat(100_000));
    for (body, cause) in [
        ("", "EOF"),
        ("{\"domain\":", "EOF"),
        (r#"{"domain":"d","descriptor":[]}"#, "unknown field `descriptor`"),
        (r#"{"\u001b[2J":1}"#, r"unknown field `\x1B[2J`"),
        (r#"{"domain":"d","hitsAddend":4294967296}"#, "32 bits"),
        (r#"{"descriptors":[{"limit":{"unit":"FORTNIGHT"}}]}"#, "SECOND, MINUTE"),
        (r#"{"descriptors":[{}]}"#, "domain must not be empty"),
        (r#"{"domain":"d"}"#, "at least one descriptor"),
        (&long, "unknown field"),
    ] {
        let answer = post(&server, body).await;
        assert_eq!((answer.status, answer.header("content-type")), (400, Some("text/plain; charset=utf-8")));
        assert!(answer.body.contains(cause) && answer.body.len() < 2000, "{answer:?}");
    }
}

#[tokio::test]
async fn an_oversized_call_is_refused() {
    let server = InProcess::start(RULES).await;
    let answer = post(&server, &format!(r#"{{"domain":"d","descriptors":[{}{{}}]}}"#, "{},".repeat(5000))).await;
    assert_eq!((answer.status, &answer.json()["dynamicMetadata"]["refused_by"]), (429, &json!("too_many_descriptors")));

    let (mut stream, mut reply) = (connect_from("127.0.0.1", &server.addresses.http).await, [0; 12]);
    stream.write_all(b"POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 5000000\r\n\r\n").await.unwrap();
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 413");
}

#[tokio::test]
async fn a_store_failure_is_a_503_here_and_at_check() {
    let silent_store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rules = format!("{RULES}on_store_failure: error\nfrom_request: {{descriptors: [k=a]}}\n");
    let url = format!("redis://{}", silent_store.local_addr().unwrap());
    let cupo = Cupo::start_with(&rules, &["--store", &url]).await;
    for target in ["POST /json", "POST /check/d"] {
        let call = r#"{"domain":"d","descriptors":[{"entries":[{"key":"k"}]}]}"#;
        assert_eq!(http::<&str>(&cupo.addresses.http, target, &[], call).await.status, 503, "{target}");
    }
}

//! `/check/{domain}`, called as each gateway calls it.

use serde_json::json;

use crate::harness::{Answer, InProcess, http, http_from};

const RULES: &str = r#"
domain: d
headers: ratelimit
refusal: {body: '{"rule":"${rule}","id":"${request_id}"}'}
keys: {ip: {type: ip}, route: {type: route}}
from_request:
  trusted_proxies: [127.0.0.1]
  descriptors: ["route=${method} ${path}", "ip=${client_ip}"]
descriptors:
  - {key: route, value: GET /health, exempt: true}
  - {key: route, value: "OPTIONS *", exempt: true}
  - {key: route, value: "* /closed", rate_limit: {name: closed, unit: minute, requests_per_unit: 0}}
  - {key: route, value: DELETE /item, rate_limit: {name: delete, unit: minute, requests_per_unit: 0}}
  - {key: ip, rate_limit: {name: address, unit: minute, requests_per_unit: 2}}
---
domain: by key
from_request: {descriptors: ["key=${header.x-key}"]}
descriptors: [{key: key, rate_limit: {unit: minute, requests_per_unit: 0}}]
---
domain: grpc-only
"#;

async fn check(server: &InProcess, target: &str, headers: &[(&str, &str)]) -> Answer {
    http(&server.addresses.http, target, headers, "").await
}

#[tokio::test]
async fn it_answers_200_then_429_with_headers_and_body() {
    let server = InProcess::start(RULES).await;
    for remaining in ["1", "0"] {
        let answer = check(&server, "GET /check/d", &[]).await;
        assert_eq!((answer.status, answer.header("ratelimit-remaining"), &*answer.body), (200, Some(remaining), ""));
    }
    let answer = check(&server, "GET /check/d", &[("x-request-id", "a\"b")]).await;
    assert_eq!((answer.status, answer.header("retry-after")), (429, Some("60")));
    assert_eq!(answer.header("content-type"), Some("application/json"));
    assert_eq!(answer.json(), json!({"rule": "address", "id": "a\"b"}));
    let for_nginx = check(&server, "GET /check/d?deny_status=403", &[]).await;
    assert_eq!((for_nginx.status, for_nginx.header("retry-after")), (403, Some("60")));
}

#[tokio::test]
async fn with_no_descriptor_left_it_answers_200() {
    let server = InProcess::start(RULES).await;
    assert_eq!(check(&server, "GET /check/by%20key", &[]).await.status, 200);
    assert_eq!(check(&server, "GET /check/by%20key", &[("x-key", "k")]).await.status, 429);
}

#[tokio::test]
async fn a_mistake_in_the_gateway_is_named() {
    let server = InProcess::start(RULES).await;
    for (target, status, cause) in [
        ("GET /check/other%1B", 404, r"no domain `other\x1B`"),
        ("GET /check/", 404, "no domain ``"),
        ("GET /check/grpc-only", 400, "`from_request`"),
        ("GET /check/d?deny_status=200", 400, "from 400 to 599"),
        ("GET /check/d?deny_status=no", 400, "from 400 to 599"),
    ] {
        let answer = check(&server, target, &[]).await;
        assert!(answer.status == status && answer.body.contains(cause), "{answer:?}");
    }
    let metrics = check(&server, "GET /metrics", &[]).await.body;
    assert!(metrics.contains("cupo_calls_total{verdict=\"invalid\"} 5\n"), "{metrics}");
    assert!(metrics.contains("cupo_unknown_domain_calls_total{domain=\"other"), "{metrics}");
}

#[tokio::test]
async fn shadow_mode_admits_even_headers_that_contradict_each_other() {
    let server = InProcess::start_with(RULES, |settings| settings.decisions.shadow_mode = true).await;
    let headers = [("x-forwarded-uri", "/a"), ("x-original-uri", "/b")];
    assert_eq!(check(&server, "GET /check/d", &headers).await.status, 200);
}

#[tokio::test]
async fn a_path_in_the_query_of_a_url_without_one_is_not_exempt() {
    let server = InProcess::start(RULES).await;
    let answer = check(&server, "GET /check/d", &[("x-original-url", "https://a?next=/health")]).await;
    assert_eq!(answer.header("ratelimit-remaining"), Some("1"));
}

#[tokio::test]
async fn only_a_trusted_proxy_names_the_client() {
    let server = InProcess::start(RULES).await;
    let remaining = async |source, forwarded_for| {
        let answer =
            http_from(source, &server.addresses.http, "GET /check/d", &[("x-forwarded-for", forwarded_for)]).await;
        answer.header("ratelimit-remaining").unwrap().to_owned()
    };
    assert_eq!(remaining("127.0.0.1", "198.51.100.1, 192.0.2.1").await, "1");
    assert_eq!(remaining("127.0.0.1", "198.51.100.2, 192.0.2.1").await, "0");
    assert_eq!(remaining("127.0.0.2", "192.0.2.2").await, "1");
    assert_eq!(remaining("127.0.0.2", "192.0.2.3").await, "0");
    assert_eq!(remaining("127.0.0.1", "192.0.2.2").await, "1");
}

#[tokio::test]
async fn each_gateways_way_of_naming_the_request_is_read() {
    let server = InProcess::start(RULES).await;
    for (target, headers) in [
        ("GET /check/d", &[("x-forwarded-method", "DELETE"), ("x-forwarded-uri", "/item?a=b")][..]),
        ("GET /check/d", &[("x-original-method", "DELETE"), ("x-original-uri", "//item/")]),
        ("GET /check/d", &[("x-original-method", "DELETE"), ("x-original-url", "https://example.com/item")]),
        ("DELETE /check/d", &[("x-original-uri", "/item"), ("x-forwarded-uri", "/item")]),
        ("DELETE /check/d/item?a=b", &[]),
    ] {
        assert_eq!(check(&server, target, headers).await.header("ratelimit-rule"), Some("delete"), "{headers:?}");
    }
}

#[tokio::test]
async fn what_a_gateway_passes_on_from_the_client_opens_nothing() {
    let server = InProcess::start(RULES).await;
    let (nginx, traefik) = (("x-original-uri", "/closed"), ("x-forwarded-uri", "/closed"));
    for (target, headers, status) in [
        ("GET /check/d", &[traefik, ("x-original-uri", "/health")][..], 429),
        ("GET /check/d", &[traefik, ("x-original-url", "http://a/health")], 429),
        ("GET /check/d", &[traefik, ("x-original-method", "OPTIONS")], 429),
        ("GET /check/d", &[("x-forwarded-uri", "/health"), traefik], 429),
        ("GET /check/d?deny_status=403", &[nginx, ("x-forwarded-uri", "/health")], 403),
        ("GET /check/d?deny_status=403", &[nginx, ("x-forwarded-uri", "/health?deny_status=403")], 403),
        ("GET /check/d?deny_status=403", &[nginx, ("x-forwarded-method", "OPTIONS")], 403),
        ("GET /check/d?deny_status=403", &[nginx, traefik, ("x-forwarded-method", "OPTIONS")], 403),
        ("GET /check/d?deny_status=403", &[("x-original-uri", "/closed?deny_status=403")], 403),
        // Caddy, when it appends the client's query.
        ("GET /check/d?deny_status=418", &[("x-forwarded-uri", "/closed?deny_status=418")], 429),
        ("GET /check/d?deny_status=200", &[("x-forwarded-uri", "/closed?deny_status=200#x")], 429),
        ("GET /check/d?deny_status=503", &[("x-forwarded-uri", "/closed?deny_status=503"), nginx], 429),
        // Envoy, even if it passes every header.
        ("GET /check/d/closed?deny_status=503", &[("x-forwarded-uri", "/health")], 429),
        ("GET /check/d/../grpc-only/../closed", &[], 429),
    ] {
        assert_eq!(check(&server, target, headers).await.status, status, "{target} {headers:?}");
    }
    let answer = check(&server, "GET /check/d", &[traefik, ("x-original-uri", "/health")]).await;
    assert!(answer.body.contains("x-forwarded-uri and x-original-uri"), "{answer:?}");
}

//! examples/api-keys.yaml.

use cupo::clock::{DAY, SECOND};
use http::Response;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{Example, Headers, rules};
use crate::harness::{Answer, Backend, InProcess, connect_from, eventually, http, run};

const LIVE: (&str, &str) = ("x-api-key", "ck_live_acme_1");
const OTHER_LIVE: (&str, &str) = ("x-api-key", "ck_live_acme_2");
const TEST: (&str, &str) = ("x-api-key", "ck_test_acme");
const GLOBEX: (&str, &str) = ("x-api-key", "ck_live_globex");
const LIST: &str = "GET /v1/documents";

async fn start() -> Example {
    Example::start("api-keys").await
}

async fn batch(api: &Example, headers: Headers<'_>, documents: usize) -> Answer {
    api.send("POST /v1/batch", headers, &"a document\n".repeat(documents)).await
}

async fn credits(api: &Example) -> u32 {
    api.client.remaining("documents", "account=acme").await
}

/// Runs an admin command.
fn admin(api: &Example, command: &str) -> String {
    let address = api.cupo.addresses.admin.to_string();
    run(&command.split(' ').chain(["--admin", &address]).collect::<Vec<_>>()).ok()
}

/// Bought credit and the remaining allowance.
fn balance(api: &Example) -> [u64; 2] {
    let shown: Value = serde_json::from_str(&admin(api, "balance show documents account=acme --json")).unwrap();
    ["credit", "allowanceRemaining"].map(|field| shown[field].to_string().trim_matches('"').parse().unwrap())
}

/// Every line of the four headers.
fn figures(answer: &Answer) -> [String; 4] {
    ["limit", "remaining", "reset", "policy"].map(|name| {
        let lines = answer.headers.get_all(format!("ratelimit-{name}")).into_iter().map(|line| line.to_str().unwrap());
        lines.collect::<Vec<_>>().join(", ")
    })
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn each_key_has_ten_in_each_second_of_the_clock() {
    let api = start().await;
    api.cupo.clock.advance(999);
    for key in [LIVE, OTHER_LIVE, TEST] {
        assert_eq!(api.repeat(11, LIST, &[key]).await, "OK*10 OVER");
    }
    for respelled in [&[("x-api-key", "Bearer ck_live_acme_1")][..], &[("x-api-key", "other"), LIVE], &[]] {
        assert_eq!(api.send(LIST, respelled, "").await.status, 401);
    }
    api.cupo.clock.advance(1);
    assert_eq!(api.repeat(11, LIST, &[LIVE]).await, "OK*10 OVER");
    assert_eq!(credits(&api).await, 1000);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn every_reply_shows_the_rate_to_browsers_and_a_429_spends_no_credit() {
    let api = start().await;
    let headers = [LIVE, ("origin", "https://app.example.com")];
    let preflight = api.send("OPTIONS /v1/batch", &[headers[1], ("access-control-request-method", "POST")], "").await;
    assert!(preflight.header("access-control-allow-headers").unwrap().contains("x-api-key"));
    for sent in 1..=11 {
        let answer = batch(&api, &headers, 1).await;
        assert_eq!(figures(&answer), ["10", &10_u32.saturating_sub(sent).to_string(), "1", "10;w=1"]);
        assert_eq!(answer.header("access-control-allow-origin"), Some("https://app.example.com"));
        let exposed = "RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, RateLimit-Policy, Retry-After";
        assert_eq!(answer.header("access-control-expose-headers"), Some(exposed));
        assert_eq!(
            (answer.status, answer.header("retry-after")),
            if sent <= 10 { (200, None) } else { (429, Some("1")) }
        );
    }
    let refused = batch(&api, &headers, 1).await;
    assert_eq!(refused.header("content-type"), Some("application/json"));
    let error = &refused.json()["error"];
    assert_eq!([&error["type"], &error["code"]], ["rate_limited"; 2]);
    assert!(error["message"].is_string() && error["request_id"].as_str().unwrap().len() == 36, "{error}");
    assert_eq!(credits(&api).await, 990);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_batch_is_one_request_and_a_credit_for_each_document_unless_it_is_a_test() {
    let api = start().await;
    let answer = batch(&api, &[LIVE, ("x-account", "globex"), ("x-documents", "1")], 100).await;
    assert_eq!((answer.status, answer.header("ratelimit-remaining")), (200, Some("9")));
    assert_eq!(credits(&api).await, 900);
    assert_eq!(batch(&api, &[TEST], 5000).await.status, 200);
    assert_eq!(batch(&api, &[GLOBEX], 100).await.status, 200);
    assert_eq!(credits(&api).await, 900);
}

#[tokio::test]
async fn the_rate_and_the_credit_can_share_one_call() {
    let cupo = InProcess::start(&rules("api-keys")).await;
    let client = cupo.client().await;
    let call = ["account=acme,api_key=ck_live_acme_1", "account=acme;cost=50"];
    assert_eq!(client.repeat(12, "documents", &call).await, "OK*10 OVER*2");
    assert_eq!(client.remaining("documents", "account=acme").await, 500);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_retry_is_charged_once_and_other_documents_under_its_key_are_no_retry() {
    let api = start().await;
    let send = async |target, key, body: &str| {
        api.cupo.clock.advance(SECOND);
        assert_eq!(api.send(target, &[LIVE, ("idempotency-key", key)], body).await.status, 200);
        credits(&api).await
    };
    assert_eq!(send("POST /v1/batch", "k1", "a\nb").await, 998);
    assert_eq!(send("POST /v1/batch", "k1", "a\nb").await, 998);
    assert_eq!(send("POST /v1/batch", "k1", "a\nc").await, 996);
    assert_eq!(send("POST /v1/other", "k1", "a\nb").await, 994);
    assert_eq!(send("POST /v1/batch", "k2", "a\nb").await, 992);

    // The key that Envoy sent is the client's in base64 and the request's SHA-256, at each length of padding.
    for (sent, length) in (1..=70).chain([500_000]).enumerate() {
        let body = "é".repeat(length / 2) + &"x".repeat(length % 2);
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("POST /v1/batch\n{body}").as_bytes());
        let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        api.client.ask("documents", &["account=acme;cost=1", &format!("cupo.idempotency_key=a2V5:{digest}")]).await;
        assert_eq!(send("POST /v1/batch", "key", &body).await, 991 - sent as u32);
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn running_out_is_a_402_with_its_own_body() {
    let api = start().await;
    assert_eq!(batch(&api, &[LIVE], 900).await.status, 200);
    let refused = batch(&api, &[OTHER_LIVE], 101).await;
    assert_eq!((refused.status, refused.header("content-type")), (402, Some("application/json")));
    assert_eq!(figures(&refused), ["10", "9", "1", "10;w=1"]);
    let error = &refused.json()["error"];
    assert_eq!([&error["type"], &error["code"]], ["insufficient_credits"; 2]);
    assert_eq!(credits(&api).await, 100);
    assert_eq!(api.repeat(1, LIST, &[LIVE]).await, "OK");
    assert_eq!(batch(&api, &[TEST], 101).await.status, 200);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn while_cupo_is_away_documents_are_not_free() {
    let Example { cupo, envoy, .. } = start().await;
    drop(cupo);
    let refused = async || (http(&envoy.address, "POST /v1/batch", &[LIVE], "a").await.status == 503).then_some(());
    eventually("a batch is refused", refused).await;
    assert_eq!(http(&envoy.address, LIST, &[LIVE], "").await.status, 200);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn an_accounts_plan_or_override_shows_for_each_of_its_keys() {
    let api = start().await;
    admin(&api, "plan set documents account=acme pro");
    for key in [LIVE, OTHER_LIVE, TEST] {
        assert_eq!(figures(&batch(&api, &[key], 1).await), ["100", "99", "1", "100;w=1"]);
    }
    assert_eq!(api.repeat(100, LIST, &[LIVE]).await, "OK*99 OVER");
    assert_eq!(api.repeat(11, LIST, &[GLOBEX]).await, "OK*10 OVER");
    admin(&api, "override set documents per-key account=acme --limit 25");
    for key in [OTHER_LIVE, TEST] {
        assert_eq!(figures(&batch(&api, &[key], 1).await), ["25", "23", "1", "25;w=1"]);
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn the_months_allowance_is_spent_before_bought_credit() {
    let api = start().await;
    admin(&api, "balance add documents account=acme 500");
    for (documents, status, left) in [(900, 200, [500, 100]), (300, 200, [300, 0]), (301, 402, [300, 0])] {
        assert_eq!((batch(&api, &[LIVE], documents).await.status, balance(&api)), (status, left));
    }
    admin(&api, "balance add documents account=acme 101");
    assert_eq!((batch(&api, &[LIVE], 301).await.status, balance(&api)), (200, [100, 0]));
    api.cupo.clock.advance(17 * DAY);
    assert_eq!((batch(&api, &[LIVE], 10).await.status, balance(&api)), (200, [100, 990]));
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_low_balance_sends_one_webhook_until_the_next_top_up() {
    let (sender, mut hooks) = mpsc::unbounded_channel();
    let backend = Backend::start(move |request| {
        if request.uri() == "/hooks/low-balance" {
            sender.send(serde_json::from_slice::<Value>(request.body()).unwrap()).unwrap();
        }
        async { Response::default() }
    });
    let api = Example::start_before("api-keys", &backend.await).await;
    for (batches, remaining) in [([900, 10, 10, 80], 90), ([400, 30, 10, 10], 70)] {
        for documents in batches {
            assert_eq!(batch(&api, &[LIVE], documents).await.status, 200);
        }
        let hook = eventually("the webhook arrives", async || hooks.try_recv().ok()).await;
        assert_eq!((&hook["descriptor"], &hook["remaining"]), (&Value::from("account=acme"), &Value::from(remaining)));
        admin(&api, "balance add documents account=acme 500");
    }
    assert!(hooks.is_empty());
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn an_oversized_batch_is_refused_before_it_has_all_arrived() {
    let api = start().await;
    let (mut stream, mut reply) = (connect_from("127.0.0.1", &api.envoy.address).await, [0; 12]);
    let head = "POST /v1/batch HTTP/1.1\r\nhost: a\r\nx-api-key: ck_live_acme_1\r\ncontent-length: 20000000\r\n\r\n";
    // Envoy may hang up before the write ends.
    _ = stream.write_all((head.to_owned() + &"x".repeat(1_200_000)).as_bytes()).await;
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!((&reply, credits(&api).await), (b"HTTP/1.1 413", 1000));
}

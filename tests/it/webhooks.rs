//! Webhooks, to a receiver on a real socket.

use std::future::pending;
use std::time::Duration;

use cupo::clock::{DAY, HOUR, MINUTE, SECOND};
use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::cupo::{ReserveRequest, SettleRequest};
use http::{Request, Response};
use ring::hmac;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::harness::{Backend, Cupo, InProcess, NOON, admin, admin_ok, request, soon};

struct Receiver {
    rules: String,
    arrived: mpsc::UnboundedReceiver<Request<String>>,
}

impl Receiver {
    /// Answers with `status`, or with none never answers.
    async fn start(status: Option<u16>) -> Self {
        let (report, arrived) = mpsc::unbounded_channel();
        let backend = Backend::start(move |request| {
            _ = report.send(request.map(|body| String::from_utf8(body.into()).unwrap()));
            async move {
                let Some(status) = status else { return pending().await };
                Response::builder().status(status).header("location", "/elsewhere").body("".into()).unwrap()
            }
        });
        let url = format!("http://127.0.0.1:{}/hook", backend.await.port);
        let rules = format!(
            "domain: d\ndescriptors:
  - {{key: account, rate_limit: {{name: credit, algorithm: balance, notify: {{below: 5, url: '{url}'}}}}}}
  - {{key: user, rate_limit: {{name: daily, unit: day, requests_per_unit: 6, notify: {{below: 5, url: '{url}'}}}}}}"
        );
        Self { rules, arrived }
    }

    async fn next(&mut self) -> Request<String> {
        soon(self.arrived.recv()).await.unwrap()
    }

    async fn next_event(&mut self) -> Value {
        serde_json::from_str(self.next().await.body()).unwrap()
    }

    /// Whether nothing comes in the time that the sender takes to look at its outboxes twice.
    async fn is_quiet(&mut self) -> bool {
        timeout(Duration::from_millis(600), self.arrived.recv()).await.is_err()
    }
}

/// As docs/credits.md tells receivers to. Gives the signed time.
fn verify(request: &Request<String>, secret: &str) -> Option<u64> {
    let header = request.headers()["cupo-signature"].to_str().unwrap();
    let (time, given) = header.strip_prefix("t=")?.split_once(",v1=")?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let tag = hmac::sign(&key, format!("{time}.{}", request.body()).as_bytes());
    let expected: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    (given == expected).then(|| time.parse().unwrap())
}

#[tokio::test]
async fn a_low_balance_is_signed_and_sent_once_until_the_next_top_up_even_across_a_crash() {
    let mut receiver = Receiver::start(Some(204)).await;
    let mut cupo = Cupo::start(&receiver.rules).await;
    let secret = cupo.run(&["webhook-secret"]).ok();
    cupo.run(&["balance", "add", "d", "account=a", "7"]).ok();
    assert_eq!(cupo.client().await.repeat(4, "d", &["account=a"]).await, "OK*4");
    let first = receiver.next().await;
    assert!(verify(&first, secret.trim()).is_some() && verify(&first, "other").is_none());
    let event: Value = serde_json::from_str(first.body()).unwrap();
    assert_eq!([&event["descriptor"], &event["rule"]], ["account=a", "credit"]);
    assert_eq!([&event["below"], &event["remaining"]], [5, 4]);
    cupo.program.wait_for_line("webhook delivered").await;

    cupo.restart(Signal::KILL).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(4, "d", &["account=a"]).await, "OK*3 OVER");
    assert!(receiver.is_quiet().await);
    cupo.run(&["balance", "add", "d", "account=a", "5"]).ok();
    assert_eq!(client.repeat(1, "d", &["account=a"]).await, "OK");
    let second = receiver.next().await;
    assert!(verify(&second, secret.trim()).is_some());
    assert_ne!(second.headers()["cupo-event-id"], first.headers()["cupo-event-id"]);
}

#[tokio::test]
async fn a_webhook_that_failed_is_sent_again_after_a_crash() {
    let (mut failing, mut working) = (Receiver::start(Some(500)).await, Receiver::start(Some(200)).await);
    let mut cupo = Cupo::start(&failing.rules).await;
    cupo.run(&["balance", "add", "d", "account=a", "5"]).ok();
    assert_eq!(cupo.client().await.repeat(1, "d", &["account=a"]).await, "OK");
    let event = failing.next_event().await;
    cupo.program.wait_for_line("500 Internal Server Error").await;
    cupo.stop(Signal::KILL).await;
    std::fs::write(cupo.path("rules.yaml"), &working.rules).unwrap();
    cupo.resume().await;
    assert_eq!(working.next_event().await, event);
}

#[tokio::test]
async fn a_new_window_arms_it_again_and_below_can_be_overridden_beside_the_limit() {
    let mut receiver = Receiver::start(Some(200)).await;
    let server = InProcess::start_with(&receiver.rules, |settings| settings.webhook_secret = Some("s".into())).await;
    let client = server.client().await;
    assert_eq!(client.repeat(7, "d", &["user=a"]).await, "OK*6 OVER");
    assert_eq!(verify(&receiver.next().await, "s"), Some(NOON / SECOND));
    assert_eq!(admin(&server.addresses, "GetWebhookSecret", json!({})).await.status, 400);

    for (field, number) in [("limit", 8), ("notifyBelow", 2)] {
        let body = json!({"domain": "d", "rule": "daily", "subject": "user=a", field: number});
        admin_ok(&server.addresses, "SetOverride", body).await;
    }
    assert!(receiver.is_quiet().await);
    server.clock.advance(DAY);
    assert_eq!(client.repeat(9, "d", &["user=a"]).await, "OK*8 OVER");
    let event = receiver.next_event().await;
    assert_eq!([&event["below"], &event["remaining"]], [2, 1]);
    assert!(receiver.is_quiet().await);
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_retries_are_bounded() {
    let mut receiver = Receiver::start(Some(307)).await;
    let server = InProcess::start(&receiver.rules).await;
    server.client().await.ask("d", &["user=a;cost=2"]).await;
    let (first, mut attempts) = (receiver.next().await, 1);
    assert!(receiver.is_quiet().await, "it backs off");
    // A step that comes before the failure is recorded brings nothing, so the end is two of those in a row.
    let mut empty_steps = 0;
    while empty_steps < 2 || attempts < 9 {
        server.clock.advance(3 * HOUR);
        let Ok(Some(again)) = timeout(Duration::from_millis(600), receiver.arrived.recv()).await else {
            empty_steps += 1;
            assert!(empty_steps < 50, "only {attempts} attempts");
            continue;
        };
        assert_eq!((again.uri().path(), again.body()), ("/hook", first.body()));
        (attempts, empty_steps) = (attempts + 1, 0);
        assert!(attempts <= 9);
    }
}

#[tokio::test]
async fn a_receiver_that_hangs_holds_up_no_call_and_gets_a_bounded_number_at_once() {
    let mut receiver = Receiver::start(None).await;
    let server = InProcess::start(&receiver.rules).await;
    let client = server.client().await;
    for user in 0..40 {
        assert_eq!(client.repeat(1, "d", &[&format!("user={user};cost=2")]).await, "OK");
    }
    for _ in 0..32 {
        receiver.next().await;
    }
    server.clock.advance(MINUTE);
    assert!(receiver.is_quiet().await);
}

#[tokio::test]
async fn settling_sends_it_for_a_balance_and_leaves_it_to_the_next_call_for_a_window() {
    let mut receiver = Receiver::start(Some(200)).await;
    let server = InProcess::start(&receiver.rules).await;
    admin_ok(&server.addresses, "AddCredit", json!({"domain": "d", "descriptor": "account=a", "amount": 9})).await;
    let mut holds = HoldsClient::new(server.client().await.0);
    for (descriptor, rule, remaining) in [("account=a;cost=0", "credit", 3), ("user=a;cost=1", "daily", 0)] {
        let (domain, hold_id, descriptors) = ("d".to_owned(), rule.to_owned(), request("d", &[descriptor]).descriptors);
        let reserve =
            ReserveRequest { domain: domain.clone(), hold_id: hold_id.clone(), descriptors, ..Default::default() };
        holds.reserve(reserve).await.unwrap();
        holds.settle(SettleRequest { domain, hold_id, cost: Some(6), ..Default::default() }).await.unwrap();
        if rule == "daily" {
            assert_eq!(server.client().await.repeat(1, "d", &["user=a"]).await, "OVER");
        }
        let event = receiver.next_event().await;
        assert_eq!((&event["rule"], &event["remaining"]), (&json!(rule), &json!(remaining)));
    }
}

#[tokio::test]
async fn a_long_descriptor_is_cut() {
    let mut receiver = Receiver::start(Some(200)).await;
    let server = InProcess::start(&receiver.rules).await;
    let descriptor = format!("user={};cost=3", "x".repeat(60_000));
    assert_eq!(server.client().await.repeat(1, "d", &[&descriptor]).await, "OK");
    assert_eq!(receiver.next_event().await["entries"][0]["value"], "x".repeat(2048 - "user".len()));
}

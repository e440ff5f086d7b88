//! `cupo.v1.Holds` on the real binary, across restarts.

use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::cupo::{ReserveRequest, SettleRequest, SettleResponse};
use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::join_all;
use rustix::process::Signal;

use crate::harness::{Cupo, request};

const RULES: &str = "
domain: d
descriptors:
  - {key: ip, rate_limit: {window: 36500d, requests_per_unit: 10, idempotent: true}}
  - {key: account, rate_limit: {algorithm: balance}}
";

async fn reserve(cupo: &Cupo, descriptor: &str, cost: u64, id: &str) -> bool {
    let descriptors = request("d", &[descriptor]).descriptors;
    let request = ReserveRequest { domain: "d".into(), descriptors, cost, hold_id: id.into(), ttl: None };
    let held = HoldsClient::new(cupo.client().await.0).reserve(request).await.unwrap().into_inner();
    held.decision.unwrap().overall_code() == Code::Ok
}

async fn settle(cupo: &Cupo, id: &str, cost: Option<u64>) -> SettleResponse {
    let request = SettleRequest { domain: "d".into(), hold_id: id.into(), cost, ..SettleRequest::default() };
    HoldsClient::new(cupo.client().await.0).settle(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn a_hold_on_a_balance_and_its_settlement_survive_kill_9() {
    let mut cupo = Cupo::start(RULES).await;
    cupo.run(&["balance", "add", "d", "account=a", "100"]).ok();
    assert!(reserve(&cupo, "account=a", 60, "job").await);
    assert_eq!(cupo.client().await.repeat(1, "d", &["account=a;cost=25", "cupo.hold=job"]).await, "OK");

    cupo.restart(Signal::KILL).await;
    assert!(reserve(&cupo, "account=a", 60, "job").await, "a repeat charges nothing");
    assert!(!reserve(&cupo, "account=a", 41, "other").await);
    let settled = settle(&cupo, "job", None).await;
    assert_eq!((settled.settlements[0].cost, settled.settlements[0].remaining, settled.repeated), (25, 75, false));

    cupo.restart(Signal::KILL).await;
    let again = settle(&cupo, "job", Some(0)).await;
    assert_eq!((again.settlements[0].remaining, again.repeated), (75, true));
    assert!(reserve(&cupo, "account=a", 5, "dear").await);
    let dear = settle(&cupo, "dear", Some(80)).await;
    assert_eq!((dear.settlements[0].remaining, dear.shortfall), (0, 5));
}

#[tokio::test]
async fn a_hold_and_an_idempotency_record_on_a_window_survive_a_restart() {
    let mut cupo = Cupo::start(RULES).await;
    let keyed = ["ip=a;cost=6", "cupo.idempotency_key=k"];
    assert!(reserve(&cupo, "ip=a", 4, "flow").await);
    assert_eq!(cupo.client().await.repeat(1, "d", &keyed).await, "OK");
    assert_eq!(cupo.client().await.repeat(1, "d", &["ip=a", "cupo.hold=flow"]).await, "OK");

    cupo.restart(Signal::TERM).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(1, "d", &["ip=a"]).await, "OVER");
    assert_eq!(client.repeat(4, "d", &["ip=a", "cupo.hold=flow"]).await, "OK*3 OVER");
    assert_eq!(client.repeat(11, "d", &keyed).await, "OK*10 OVER");
}

#[tokio::test]
async fn parallel_holds_cannot_share_the_last_credit() {
    let cupo = Cupo::start(RULES).await;
    cupo.run(&["balance", "add", "d", "account=a", "100"]).ok();
    let held = join_all((0..20).map(|_| reserve(&cupo, "account=a", 30, ""))).await;
    assert_eq!(held.into_iter().filter(|held| *held).count(), 3);
}

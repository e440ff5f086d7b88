//! Reserving, drawing and settling.

use cupo::clock::MINUTE;
use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::cupo::{ReserveRequest, SettleRequest, SettleResponse};
use futures_util::future::join_all;
use tonic::Code;

use super::stage::Reply;
use super::{Backend, Stage, on_every_store};
use crate::harness::request;

on_every_store!(
    a_hold_is_all_or_nothing_and_calls_draw_on_it_until_it_is_spent,
    a_cost_above_what_the_hold_has_left_takes_only_the_rest_from_the_counter,
    a_call_draws_on_every_part_that_covers_its_counter,
    a_hold_on_a_balance_with_a_webhook_is_settled_like_any_other,
    settling_returns_or_charges_the_difference_once,
    nothing_goes_back_to_a_later_window_or_from_an_expired_hold,
    a_balance_pays_what_it_can_and_reports_the_rest,
    parallel_holds_cannot_spend_the_same_tokens,
);

const RULES: &str = "
    descriptors:
      - {key: k, rate_limit: {unit: minute, requests_per_unit: 10}}
      - {key: day, rate_limit: {unit: day, requests_per_unit: 100}}
      - {key: account, rate_limit: {algorithm: balance, unit: day, requests_per_unit: 10}}";

impl Stage {
    pub async fn reserve(&self, id: &str, descriptors: &[&str]) -> Result<Reply, Code> {
        let descriptors = request("d", descriptors).descriptors;
        let message = ReserveRequest { domain: "d".into(), descriptors, hold_id: id.into(), ..Default::default() };
        let response =
            HoldsClient::new(self.client.0.clone()).reserve(message).await.map_err(|status| status.code())?;
        let response = response.into_inner();
        let reply = Reply(response.decision.unwrap());
        assert_eq!(reply.admitted(), !response.hold_id.is_empty() && response.expires_at.is_some());
        Ok(reply)
    }

    pub async fn settle(&self, id: &str, cost: Option<u64>) -> Result<SettleResponse, Code> {
        let message = SettleRequest { domain: "d".into(), hold_id: id.into(), cost, ..Default::default() };
        let response = HoldsClient::new(self.client.0.clone()).settle(message).await;
        response.map(tonic::Response::into_inner).map_err(|status| status.code())
    }
}

async fn a_hold_is_all_or_nothing_and_calls_draw_on_it_until_it_is_spent(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    assert_eq!(stage.reserve("h", &["k=a;cost=8"]).await.unwrap().statuses(), ["OK 2/10"]);
    assert!(stage.reserve("h", &["k=a;cost=8"]).await.unwrap().admitted());
    assert_eq!(stage.reserve("h", &["k=a;cost=1"]).await, Err(Code::AlreadyExists));
    let refused = stage.reserve("other", &["day=a;cost=8", "k=a;cost=8"]).await.unwrap();
    assert_eq!((refused.statuses(), refused.retry_after()), (vec!["OK 100/100".into(), "OVER 2/10".into()], Some(60)));

    stage.expect(&["k=a", "cupo.hold=unknown"], "OK*2 OVER").await;
    stage.expect(&["k=b", "cupo.hold=h"], "OK*10 OVER").await;
    stage.expect(&["k=a", "day=a", "cupo.hold=h"], "OK*8 OVER").await;
    assert_eq!(stage.remaining("day=a").await, 92);
}

async fn a_cost_above_what_the_hold_has_left_takes_only_the_rest_from_the_counter(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.reserve("h", &["k=a;cost=5", "account=a;cost=5"]).await.unwrap();
    stage.expect(&["account=a;cost=11", "cupo.hold=h"], "OVER").await;
    let reply = stage.ask(&["k=a;cost=7", "account=a;cost=7", "cupo.hold=h"]).await;
    assert_eq!(reply.statuses(), ["OK 3/10", "OK 3/10", "OK"]);
    stage.expect(&["k=a", "account=a", "cupo.hold=h"], "OK").await;
    let settled = stage.settle("h", Some(8)).await.unwrap();
    assert!(settled.settlements.iter().all(|part| (part.reserved, part.remaining) == (8, 2)), "{settled:?}");
}

async fn a_call_draws_on_every_part_that_covers_its_counter(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.reserve("h", &["day=a;cost=50", "day=a;cost=50"]).await.unwrap();
    stage.expect(&["day=a;cost=60", "cupo.hold=h"], "OK").await;
    let settled = stage.settle("h", None).await.unwrap();
    assert_eq!(settled.settlements.iter().map(|part| part.cost).collect::<Vec<_>>(), [50, 10]);
    assert_eq!(stage.remaining("day=a").await, 40);
}

async fn settling_returns_or_charges_the_difference_once(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.reserve("drawn", &["k=a;cost=8"]).await.unwrap();
    stage.expect(&["k=a", "cupo.hold=drawn"], "OK*3").await;
    for repeated in [false, true] {
        let settled = stage.settle("drawn", None).await.unwrap();
        assert_eq!((settled.repeated, settled.settlements[0].cost, settled.settlements[0].remaining), (repeated, 3, 7));
    }
    assert_eq!(stage.ask(&["k=a", "cupo.hold=drawn"]).await.statuses(), ["OK 6/10", "OK"]);

    stage.reserve("low", &["day=a;cost=5"]).await.unwrap();
    stage.settle("low", Some(30)).await.unwrap();
    assert_eq!(stage.remaining("day=a").await, 70);
    assert_eq!(stage.settle("never", None).await, Err(Code::NotFound));
}

async fn nothing_goes_back_to_a_later_window_or_from_an_expired_hold(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    stage.reserve("h", &["k=a;cost=8", "day=a;cost=8"]).await.unwrap();
    stage.reserve("left", &["day=b;cost=8"]).await.unwrap();
    stage.wait(MINUTE);
    stage.expect(&["k=a"], "OK*4").await;
    stage.settle("h", Some(1)).await.unwrap();
    assert_eq!((stage.remaining("k=a").await, stage.remaining("day=a").await), (6, 99));
    stage.wait(4 * MINUTE);
    assert_eq!(stage.settle("left", Some(0)).await, Err(Code::NotFound));
    assert_eq!(stage.ask(&["day=b", "cupo.hold=left"]).await.statuses(), ["OK 91/100", "OK"]);
}

async fn a_balance_pays_what_it_can_and_reports_the_rest(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    assert!(!stage.reserve("large", &["account=a;cost=11"]).await.unwrap().admitted());
    stage.expect(&["account=a;cost=0"], "OK").await;
    stage.reserve("h", &["account=a;cost=4"]).await.unwrap();
    let settled = stage.settle("h", Some(13)).await.unwrap();
    assert_eq!((settled.shortfall, settled.settlements[0].remaining), (3, 0));
}

async fn parallel_holds_cannot_spend_the_same_tokens(backend: Backend) {
    let stage = Stage::new(backend, RULES).await;
    let replies = join_all((0..20).map(|_| stage.reserve("", &["day=a;cost=30", "account=a;cost=1"]))).await;
    assert_eq!(replies.iter().filter(|reply| reply.as_ref().unwrap().admitted()).count(), 3);
    assert_eq!(stage.remaining("account=a").await, 7);
}

async fn a_hold_on_a_balance_with_a_webhook_is_settled_like_any_other(backend: Backend) {
    let limit =
        "{algorithm: balance, unit: day, requests_per_unit: 10, notify: {below: 1, url: 'http://127.0.0.1:1/'}}";
    let stage = Stage::new(backend, &format!("descriptors: [{{key: k, rate_limit: {limit}}}]")).await;
    stage.reserve("h", &["k=a;cost=2"]).await.unwrap();
    assert_eq!(stage.settle("h", Some(6)).await.unwrap().settlements[0].remaining, 4);
}

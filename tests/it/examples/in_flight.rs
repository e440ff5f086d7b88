//! examples/in-flight.yaml.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Response;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::{ACME, Example, GLOBEX};
use crate::harness::{Backend, eventually, http};

/// A backend that holds each request for `/report` until it is let go.
struct Reports {
    api: Example,
    /// Has a permit for each request that reached the backend.
    arrived: Arc<Semaphore>,
    let_go: Arc<Semaphore>,
}

/// Every id that a client could hope to choose is the same for all of its requests.
const SAME_IDS: [(&str, &str); 3] = [ACME, ("x-request-id", "mine"), ("x-slot-id", "mine")];

impl Reports {
    async fn start() -> Self {
        let gates = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let (arrived, let_go) = gates.clone();
        let backend = Backend::start(move |request| {
            let (arrived, let_go) = gates.clone();
            async move {
                if request.uri() == "/report" {
                    arrived.add_permits(1);
                    let_go.acquire().await.unwrap().forget();
                }
                Response::default()
            }
        });
        let api = Example::start_before("in-flight", &backend.await).await;
        Self { api, arrived, let_go }
    }

    async fn begin(&self) -> JoinHandle<u16> {
        let (address, before) = (self.api.envoy.address.clone(), self.arrived.available_permits());
        let request = tokio::spawn(async move { http(address, "GET /report", &SAME_IDS, "").await.status });
        eventually("the backend has it", async || (self.arrived.available_permits() > before).then_some(())).await;
        request
    }

    async fn refuses_a_crowd(&self) {
        for _ in 0..10 {
            let crowd = (0..10).map(|_| self.api.repeat(1, "GET /quick", &SAME_IDS));
            assert_eq!(join_all(crowd).await, ["OVER"; 10]);
        }
    }

    async fn wait_for_free_slots(&self, slots: u32) {
        self.api.wait_until_remaining("reports", "tenant=acme", slots).await;
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_third_request_never_runs_however_many_are_refused() {
    let reports = Reports::start().await;
    let (first, second) = (reports.begin().await, reports.begin().await);
    reports.refuses_a_crowd().await;
    assert_eq!(reports.api.repeat(1, "GET /quick", &[ACME, ("x-tenant", "globex")]).await, "OVER");
    assert_eq!(reports.api.repeat(1, "GET /quick", &[GLOBEX]).await, "OK");

    reports.let_go.add_permits(1);
    assert_eq!(first.await.unwrap(), 200);
    reports.wait_for_free_slots(1).await;
    let third = reports.begin().await;
    reports.refuses_a_crowd().await;

    reports.let_go.add_permits(2);
    assert_eq!((second.await.unwrap(), third.await.unwrap()), (200, 200));
    reports.wait_for_free_slots(2).await;
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_client_that_hangs_up_frees_its_slot() {
    let reports = Reports::start().await;
    let request = reports.begin().await;
    reports.wait_for_free_slots(1).await;
    request.abort();
    reports.wait_for_free_slots(2).await;
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn refunds_give_nothing_back_to_the_window() {
    let reports = Reports::start().await;
    for left in (0..100).rev() {
        assert_eq!(reports.api.repeat(1, "GET /quick", &SAME_IDS).await, "OK");
        reports.wait_for_free_slots(left.min(2)).await;
    }
    reports.refuses_a_crowd().await;
}

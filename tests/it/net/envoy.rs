//! The transport behind a real Envoy.

use std::sync::atomic::Ordering::SeqCst;

use cupo::net::{Event, Limits, Protocol};
use futures_util::future::join_all;

use super::support::{SHORT, Server, until};
use crate::harness::{Envoy, get, repo_file, soon};

async fn start(server: &Server, cluster: &str, domain: &str) -> Envoy {
    let config = repo_file("tests/fixtures/envoy-transport.yaml").replace("CLUSTER", cluster).replace("DOMAIN", domain);
    Envoy::start(&config, &server.address).await
}

/// 429 if the service refused, and 500 if the call failed.
async fn status(envoy: &Envoy, path: &str) -> u16 {
    soon(get(&envoy.address, path)).await.status
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_is_served_under_cluster_names_that_are_not_authorities() {
    for cluster in ["outbound|8081||ratelimit.default.svc.cluster.local", "extension/edge/ratelimit", "|||"] {
        let server = Server::start(Protocol::Grpc);
        let envoy = start(&server, cluster, "edge").await;
        for _ in 0..200 {
            assert_eq!(status(&envoy, "/patient").await, 429, "{cluster}");
        }
        assert!(server.counters.total(Event::AuthorityRepaired) >= 1);
        assert_eq!(server.counters.total(Event::ConnectionOpened), 1);
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_keeps_its_connection_through_timeouts_and_idleness() {
    let server = Server::limited(Protocol::Grpc, Limits { ping_interval: 5 * SHORT, ..Default::default() });
    let envoy = start(&server, "cupo", "wait").await;
    for _ in 0..5 {
        assert_eq!(join_all((0..100).map(|_| status(&envoy, "/hasty"))).await, [500; 100]);
    }
    assert!(server.script.started.load(SeqCst) > 0);
    server.script.permits.add_permits(500 + 1);
    until(|| server.script.waiting() == 0).await;

    tokio::time::sleep(15 * SHORT).await;
    assert_eq!(status(&envoy, "/patient").await, 429);
    assert_eq!(server.counters.total(Event::ConnectionOpened), 1);
}

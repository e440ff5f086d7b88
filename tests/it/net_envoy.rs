//! The transport behind a real Envoy.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use cupo::net::{Address, Event, Limits, Protocol};
use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::net_support::{SHORT, Server, soon, until};

/// Answers 429 if the service refused, and 500 if the call failed.
struct Envoy {
    process: Child,
    folder: TempDir,
}

impl Envoy {
    async fn start(server: &Server, cluster: &str, domain: &str, timeout: &str) -> Self {
        let Address::Tcp { host, port } = &server.address else { panic!("not TCP") };
        let folder = tempfile::tempdir().unwrap();
        let (socket, config_path) = (folder.path().join("envoy.sock"), folder.path().join("envoy.json"));
        let filter = |name: &str| format!("type.googleapis.com/envoy.extensions.filters.{name}");
        let manager = json!({
            "@type": filter("network.http_connection_manager.v3.HttpConnectionManager"),
            "stat_prefix": "test",
            "route_config": {"virtual_hosts": [{
                "name": "all",
                "domains": ["*"],
                "routes": [{"match": {"prefix": "/"}, "route": {"cluster": cluster}}],
                "rate_limits": [{"actions": [{"generic_key": {"descriptor_value": "a"}}]}],
            }]},
            "http_filters": [
                {"name": "ratelimit", "typed_config": {
                    "@type": filter("http.ratelimit.v3.RateLimit"),
                    "domain": domain,
                    "timeout": timeout,
                    "failure_mode_deny": true,
                    "rate_limit_service": {"grpc_service": {"envoy_grpc": {"cluster_name": cluster}}},
                }},
                {"name": "router", "typed_config": {"@type": filter("http.router.v3.Router")}},
            ],
        });
        let endpoint = json!({"endpoint": {"address": {"socket_address": {"address": host, "port_value": port}}}});
        let config = json!({"static_resources": {
            "listeners": [{
                "address": {"pipe": {"path": socket}},
                "filter_chains": [{"filters": [{"name": "manager", "typed_config": manager}]}],
            }],
            "clusters": [{
                "name": cluster,
                // A small table, so that entries are evicted and a miscounted one would show.
                "http2_protocol_options": {"hpack_table_size": 700},
                "load_assignment": {"cluster_name": cluster, "endpoints": [{"lb_endpoints": [endpoint]}]},
            }],
        }});
        fs::write(&config_path, config.to_string()).unwrap();
        let process = Command::new("envoy")
            .args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "-c"])
            .arg(config_path)
            .stdin(Stdio::null())
            .spawn()
            .expect("envoy is on PATH");
        let envoy = Self { process, folder };
        until(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
        envoy
    }

    async fn status(&self) -> String {
        let mut socket = UnixStream::connect(self.folder.path().join("envoy.sock")).await.unwrap();
        socket.write_all(b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await.unwrap();
        let mut reply = String::new();
        soon(socket.read_to_string(&mut reply)).await.unwrap();
        reply.split(' ').nth(1).unwrap().to_owned()
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_is_served_under_cluster_names_that_are_not_authorities() {
    for cluster in ["outbound|8081||ratelimit.default.svc.cluster.local", "extension/edge/ratelimit", "|||"] {
        let server = Server::start(Protocol::Grpc);
        let envoy = Envoy::start(&server, cluster, "edge", "20s").await;
        for _ in 0..200 {
            assert_eq!(envoy.status().await, "429", "{cluster}");
        }
        assert!(server.counters.total(Event::AuthorityRepaired) >= 1);
        assert_eq!(server.counters.total(Event::ConnectionOpened), 1);
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_keeps_its_connection_through_timeouts_and_idleness() {
    let server = Server::limited(Protocol::Grpc, Limits { ping_interval: 5 * SHORT, ..Default::default() });
    let envoy = Envoy::start(&server, "cupo", "wait", "0.2s").await;
    for _ in 0..5 {
        assert_eq!(join_all((0..100).map(|_| envoy.status())).await, ["500"; 100]);
    }
    assert!(server.script.started.load(SeqCst) > 0);
    until(|| server.script.waiting() == 0).await;

    tokio::time::sleep(15 * SHORT).await;
    server.script.permits.add_permits(1);
    assert_eq!(envoy.status().await, "429");
    assert_eq!(server.counters.total(Event::ConnectionOpened), 1);
}

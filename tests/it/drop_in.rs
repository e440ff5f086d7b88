//! The binary in the reference's place, with the variables that real deployments set.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cupo::net::connect;
use rustix::process::Signal;

use crate::harness::{
    BINARY, Ca, Client, Envoy, Management, Ratelimit, Valkey, eventually, free_port, get, repo_file, request, resource,
    yearly_rule,
};

fn rules(limit: u32) -> String {
    format!("domain: edge\ndescriptors:\n- key: PATH\n  rate_limit: {{unit: year, requests_per_unit: {limit}}}\n")
}

/// Lays out, or updates, a ConfigMap's volume as the kubelet does.
fn mount_rules(root: &Path, limit: u32) {
    let (folder, version) = (root.join("ratelimit/config"), format!("..version_{limit}"));
    fs::create_dir_all(folder.join(&version)).unwrap();
    fs::write(folder.join(&version).join("config.yaml"), rules(limit)).unwrap();
    symlink(&version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    if !folder.join("config.yaml").exists() {
        symlink("..data/config.yaml", folder.join("config.yaml")).unwrap();
    }
}

/// Waits until a new path gets `limit` requests through and is then refused, with its count in Redis. It may take
/// several paths, since a Redis that a busy machine holds up for 10 ms is answered for from memory.
async fn assert_enforced(envoy: &Envoy, redis: &Valkey, limit: usize) {
    let attempt = async || {
        let (path, keys) = (format!("/{}", fastrand::u64(..)), redis.query::<usize>("DBSIZE"));
        let mut answers = Vec::new();
        for _ in 0..=limit {
            answers.push(get(&envoy.address, &path).await);
        }
        assert!(answers.iter().all(|answer| matches!(answer.status, 200 | 429)), "{answers:?}");
        let exact = answers.iter().position(|answer| answer.status == 429) == Some(limit);
        answers.pop().filter(|_| exact && redis.query::<usize>("DBSIZE") > keys)
    };
    let refusal = eventually("the limit was enforced", attempt).await;
    assert_eq!(refusal.header("x-ratelimit-remaining"), Some("0"));
    assert!(refusal.header("retry-after").is_some());
}

#[tokio::test]
#[ignore = "needs envoy and valkey-server"]
async fn istio_s_variables_serve_envoy() {
    let (data, redis) = (tempfile::tempdir().unwrap(), Valkey::start().await);
    mount_rules(data.path(), 2);
    let variables = format!(
        "LOG_LEVEL=debug REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{} USE_STATSD=false RUNTIME_ROOT={}
         RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true",
        redis.port,
        data.path().display()
    );
    let cupo = Ratelimit::start(BINARY, data.path(), &variables).await;
    assert_eq!(get(&cupo.http, "/healthcheck").await.body, "OK");
    let config = repo_file("tests/fixtures/envoy-drop-in.yaml");
    let config = config.replace("ratelimit_cluster", "outbound|8081||ratelimit.default.svc.cluster.local");
    let envoy = Envoy::start(&config, &cupo.grpc).await;
    assert_enforced(&envoy, &redis, 2).await;
    mount_rules(data.path(), 4);
    assert_enforced(&envoy, &redis, 4).await;
    assert!(!data.path().join("cupo-data").exists());
}

#[tokio::test]
#[ignore = "needs envoy and valkey-server"]
async fn envoy_gateway_s_variables_serve_envoy() {
    let (ca, redis, empty) = (Ca::new(), Valkey::start().await, tempfile::tempdir().unwrap());
    let (own, proxy, control) = (ca.issue("envoy-ratelimit"), ca.issue("envoy"), ca.issue("localhost"));
    let files =
        cupo::net::TlsFiles { cert: control.cert, key: control.key, client_ca: Some(ca.path()), client_san: None };
    let (xds_port, metrics_port, ca_path) = (free_port(), free_port(), ca.folder.path().join("plain.crt"));
    fs::write(&ca_path, ca.pem()).unwrap();
    let (cert, key, ca_path) = (own.cert.display(), own.key.display(), ca_path.display());
    let mut management = Management::start(xds_port, Some(files));
    let variables = format!(
        "RUNTIME_ROOT=data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false
         LOG_LEVEL=info USE_STATSD=false CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=localhost:{xds_port}
         CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT={cert}
         GRPC_SERVER_TLS_KEY={key} GRPC_SERVER_TLS_CA_CERT={ca_path} CONFIG_GRPC_XDS_SERVER_USE_TLS=true
         CONFIG_GRPC_XDS_CLIENT_TLS_CERT={cert} CONFIG_GRPC_XDS_CLIENT_TLS_KEY={key}
         CONFIG_GRPC_XDS_SERVER_TLS_CACERT={ca_path} FORCE_START_WITHOUT_INITIAL_CONFIG=true
         REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{} USE_PROMETHEUS=true PROMETHEUS_ADDR=:{metrics_port}
         PROMETHEUS_MAPPER_YAML=statsd-exporter/conf.yaml",
        redis.port
    );
    let cupo = Ratelimit::start(BINARY, empty.path(), &variables).await;
    assert_eq!(get(&cupo.http, "/healthcheck").await.body, "OK");
    let transport = format!(
        r#"
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificates: [{{certificate_chain: {{filename: {}}}, private_key: {{filename: {}}}}}]
            validation_context: {{trusted_ca: {{filename: {ca_path}}}}}
"#,
        proxy.cert.display(),
        proxy.key.display()
    );
    let envoy = Envoy::start(&(repo_file("tests/fixtures/envoy-drop-in.yaml") + &transport), &cupo.grpc).await;
    assert_eq!(get(&envoy.address, "/").await.status, 500);

    let (mut stream, subscription) = management.accept().await;
    assert_eq!(subscription.node.unwrap().id, "envoy-ratelimit");
    stream.install("1", vec![resource("edge", vec![yearly_rule("PATH", 3)])]).await;
    assert_enforced(&envoy, &redis, 3).await;

    let metrics = get(format!("127.0.0.1:{metrics_port}"), "/metrics").await.body;
    assert!(metrics.contains(r#"ratelimit_service_rate_limit_over_limit{domain="edge",key1="PATH""#), "{metrics}");
    let anonymous = cupo::net::ClientTls { server_name: Some("envoy-ratelimit".into()), ..ca.client(None) };
    if let Ok(channel) = connect(&cupo.grpc, Some(&anonymous)).await {
        assert!(Client(channel).send(request("edge", &["PATH=/"])).await.is_err());
    }
    assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
}

const FILES: &str = "RUNTIME_ROOT=. RUNTIME_SUBDIRECTORY=ratelimit USE_STATSD=false";

#[tokio::test]
async fn without_redis_counts_survive_a_restart() {
    let data = tempfile::tempdir().unwrap();
    mount_rules(data.path(), 2);
    for expected in ["OK*2 OVER", "OVER*3"] {
        let mut cupo = Ratelimit::start(BINARY, data.path(), FILES).await;
        assert_eq!(cupo.client().await.repeat(3, "edge", &["PATH=/"]).await, expected);
        assert!(cupo.program.output().contains("replicas share no limits"));
        cupo.program.signal(Signal::TERM);
        assert!(cupo.program.wait_for_exit().await.success());
    }
}

#[tokio::test]
async fn health_can_wait_for_a_domain() {
    let data = tempfile::tempdir().unwrap();
    fs::create_dir_all(data.path().join("ratelimit/config")).unwrap();
    let variables = format!("{FILES} HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true");
    let cupo = Ratelimit::start(BINARY, data.path(), &variables).await;
    assert_eq!(get(&cupo.http, "/healthcheck").await.status, 500);
    mount_rules(data.path(), 1);
    health_becomes(&cupo, 200).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn health_can_follow_redis() {
    let (data, mut redis) = (tempfile::tempdir().unwrap(), Valkey::start_with("requirepass open").await);
    mount_rules(data.path(), 1);
    let variables = format!(
        "{FILES} REDIS_HEALTH_CHECK_ACTIVE_CONNECTION=true REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{} REDIS_AUTH=open",
        redis.port
    );
    let cupo = Ratelimit::start(BINARY, data.path(), &variables).await;
    health_becomes(&cupo, 200).await;
    redis.kill().await;
    health_becomes(&cupo, 500).await;
    redis.resume().await;
    health_becomes(&cupo, 200).await;
}

async fn health_becomes(cupo: &Ratelimit, status: u16) {
    let reached = async || (get(&cupo.http, "/healthcheck").await.status == status).then_some(());
    eventually(&format!("/healthcheck gave {status}"), reached).await;
}

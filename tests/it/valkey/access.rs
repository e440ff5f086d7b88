//! Logging in to the server: ACL users, password files, TLS and Unix sockets.

use std::fs;

use crate::harness::{Ca, Cluster, Cupo, LONG_TIMEOUT, Ran, Valkey, eventually, free_port, repo_file, request, text};

/// Calls fail unless the server answered them.
const RULES: &str = "
domain: d
on_store_failure: error
descriptors:
  - {key: k, rate_limit: {name: k, window: 36500d, requests_per_unit: 1000}}
  - {key: credit, rate_limit: {algorithm: balance}}
";

async fn start(flags: &[&str]) -> Cupo {
    Cupo::start_with(RULES, &[flags, &LONG_TIMEOUT].concat()).await
}

async fn counts(cupo: &Cupo) -> bool {
    cupo.client().await.send(request("d", &["k=a"])).await.is_ok()
}

/// The user that the manual tells operators to make.
fn documented_user() -> String {
    let manual = repo_file("docs/scaling.md");
    let command = manual.lines().skip_while(|line| !line.starts_with("ACL SETUSER")).take_while(|line| *line != "```");
    command.collect::<Vec<_>>().join(" ").replace("PASSWORD", "first-secret")
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn the_documented_user_suffices_and_its_password_can_change() {
    let (server, cluster) = (Valkey::start().await, Cluster::start().await);
    for (url, nodes) in [(server.url() + "/3", std::slice::from_ref(&server)), (cluster.url(), &cluster.nodes)] {
        nodes.iter().for_each(|node| node.order(&documented_user()));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "first-secret\r\n").unwrap();
        let mut cupo =
            start(&["--store", &url, "--store-user", "cupo", "--store-password-file", text(file.path())]).await;
        assert!(counts(&cupo).await);
        cupo.run(&["balance", "add", "d", "credit=a", "5"]).ok();
        cupo.run(&["override", "set", "d", "k", "k=a", "--limit", "7"]).ok();
        cupo.run(&["override", "list", "d"]).ok();
        cupo.run(&["override", "remove", "d", "k", "k=a"]).ok();
        assert!(nodes.iter().all(|node| node.query::<Vec<redis::Value>>("ACL LOG").is_empty()));

        for node in nodes {
            node.order("ACL SETUSER cupo resetpass >second-secret");
            node.order("CLIENT KILL USER cupo");
        }
        cupo.program.wait_for_line("WRONGPASS").await;
        assert!(!counts(&cupo).await);
        fs::write(&file, "second-secret").unwrap();
        eventually("it logged in again", async || counts(&cupo).await.then_some(())).await;
        assert!(!cupo.program.output().contains("-secret"));
    }
    assert!(server.query::<String>("INFO keyspace").contains("db3:"));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn sentinels_have_their_own_password() {
    let master = Valkey::start_with("requirepass for-data").await;
    let sentinel = Valkey::sentinel(&master, "sentinel auth-pass main for-data\nrequirepass for-sentinel").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "for-sentinel\n").unwrap();
    let url = format!("redis+sentinel://:for-data@127.0.0.1:{}/main", sentinel.port);
    let cupo = start(&["--store", &url, "--store-sentinel-password-file", text(file.path())]).await;
    assert!(counts(&cupo).await);
    assert!(!cupo.program.output().contains("for-"));

    let mut lost = start(&["--store", &(url + "e"), "--store-sentinel-password-file", text(file.path())]).await;
    lost.program.wait_for_line("Sentinel knows no master named").await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn tls_checks_the_signer_and_the_name_and_shows_a_certificate() {
    let (ca, stranger) = (Ca::new(), Ca::new());
    let (own, client) = (ca.issue("localhost"), ca.issue("cupo.test"));
    let (trusted, untrusted) = (ca.path(), stranger.path());
    let config = |port: u16| {
        let [cert, key, ca] = [&own.cert, &own.key, &trusted].map(|path| text(path));
        format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}")
    };
    let port = free_port();
    let _server = Valkey::start_with(&config(port)).await;
    let cluster = Cluster::start_with(|| config(free_port()) + "\ntls-cluster yes").await;
    let (_, cluster_port): (String, u16) = cluster.nodes[0].query("CONFIG GET tls-port");

    let identity = ["--store-tls-cert", text(&client.cert), "--store-tls-key", text(&client.key)];
    let any_name = [&identity[..], &["--store-tls-skip-hostname-verification"]].concat();
    for (url, ca, flags, works) in [
        (format!("rediss://localhost:{port}"), &trusted, &identity[..], true),
        (format!("rediss://localhost:{port}"), &trusted, &[], false),
        (format!("rediss://127.0.0.1:{port}"), &trusted, &identity, false),
        (format!("rediss://127.0.0.1:{port}"), &trusted, &any_name, true),
        (format!("rediss://127.0.0.1:{port}"), &untrusted, &any_name, false),
        (format!("rediss+cluster://127.0.0.1:{cluster_port}"), &trusted, &any_name, true),
        (format!("rediss+cluster://127.0.0.1:{cluster_port}"), &trusted, &identity, false),
    ] {
        let cupo = start(&[&["--store", &url, "--store-tls-ca", text(ca)], flags].concat()).await;
        assert_eq!(counts(&cupo).await, works, "{url} {flags:?}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_unix_socket_and_a_prefix_are_used_and_another_format_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("valkey.sock");
    let server = Valkey::start_with(&format!("unixsocket {}", text(&socket))).await;
    let url = format!("redis+unix://{}", text(&socket));
    assert!(counts(&start(&["--store", &url, "--store-prefix", "eu/"]).await).await);
    assert_eq!(server.query::<Vec<String>>("KEYS eu/w:*").len(), 1);
    assert!(server.query::<Vec<String>>("KEYS cupo:*").is_empty());

    server.order("HSET eu/meta format 2");
    let mut cupo = start(&["--store", &url, "--store-prefix", "eu/"]).await;
    cupo.program.wait_for_line("its data has format 2").await;
    assert!(!counts(&cupo).await);
}

#[test]
fn faulty_store_flags_stop_the_start_and_show_no_password() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
    let at = |scheme: &str| format!("{scheme}://:hunter2@127.0.0.1:{}", free_port());
    for (url, flags, cause) in [
        (at("memcached"), &[][..], "local, memory or a URL"),
        (at("redis") + "/first", &[], "the database is a number"),
        (at("redis"), &["--store-tls-ca", "ca.pem"], "need a URL that starts with rediss"),
        (at("rediss"), &["--store-tls-ca", "ca.pem"], "cannot read ca.pem"),
        (at("redis"), &["--store-password-file", "absent"], "cannot read the password file absent"),
        (at("redis+cluster"), &["--store-prefix", "{a}"], "cannot contain braces"),
    ] {
        let ran = Ran::of(Cupo::command(folder.path()).args(["--store", &url]).args(flags));
        assert!(ran.code != 0 && ran.err.contains(cause) && !ran.err.contains("hunter2"), "{ran:?}");
    }
}

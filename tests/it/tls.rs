//! The TLS flags of `serve` and of the client commands.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;

use cupo::net::{ClientTls, connect};
use futures_util::future::join_all;
use tonic::transport::Channel;

use crate::harness::{Ca, Client, Cupo, eventually, request, text};

const LIMIT: u32 = 1_000_000;

fn rules() -> String {
    format!("{{domain: edge, descriptors: [{{key: ip, rate_limit: {{window: 36500d, requests_per_unit: {LIMIT}}}}}]}}")
}

/// Whether any server answers: only the gRPC listener knows the method, but each replies with a status.
async fn answers(channel: Result<Channel, impl std::error::Error>) -> bool {
    let Ok(channel) = channel else { return false };
    let reply = Client(channel).send(request("edge", &["ip=a"])).await;
    reply.is_ok() || reply.is_err_and(|status| std::error::Error::source(&status).is_none())
}

#[tokio::test]
async fn each_listener_has_its_own_certificate_and_clients() {
    let cas = [Ca::new(), Ca::new(), Ca::new()];
    let mut flags = Vec::new();
    for (listener, ca) in ["grpc", "http", "admin"].into_iter().zip(&cas) {
        let files = ca.server_files();
        for (flag, path) in [("cert", files.cert), ("key", files.key), ("client-ca", ca.path())] {
            flags.push(format!("--{listener}-tls-{flag}={}", path.display()));
        }
        flags.push(format!("--{listener}-tls-client-name=spiffe://mesh/gateway"));
    }
    let cupo = Cupo::start_with(&rules(), &flags.iter().map(String::as_str).collect::<Vec<_>>()).await;
    for (address, ca) in [&cupo.addresses.grpc, &cupo.addresses.http, &cupo.addresses.admin].into_iter().zip(&cas) {
        let stranger = Ca::new();
        for (identity, admitted) in [
            (Some(ca.issue("spiffe://mesh/gateway")), true),
            (Some(ca.issue("spiffe://mesh/other")), false),
            (Some(stranger.issue("spiffe://mesh/gateway")), false),
            (None, false),
        ] {
            let tls = ca.client(identity);
            assert_eq!(answers(connect(address, Some(&tls)).await).await, admitted, "{address} {tls:?}");
        }
        assert!(!answers(connect(address, None).await).await);
    }
}

#[tokio::test]
async fn ask_shows_its_certificate() {
    let ca = Ca::new();
    let (server, client, trusted) = (ca.server_files(), ca.issue("client.test"), ca.path());
    let flags = ["--grpc-tls-cert", text(&server.cert), "--grpc-tls-key", text(&server.key)];
    let cupo = Cupo::start_with(&rules(), &[&flags[..], &["--grpc-tls-client-ca", text(&trusted)]].concat()).await;
    let ask = ["ask", "edge", "ip=a", "--tls-ca", text(&trusted), "--tls-server-name", "cupo.test"];
    let anonymous = cupo.run(&ask);
    assert!(anonymous.code == 1 && anonymous.err.contains("--tls-cert"), "{anonymous:?}");
    let identity = ["--tls-cert", text(&client.cert), "--tls-key", text(&client.key)];
    assert!(cupo.run(&[&ask[..], &identity].concat()).ok().starts_with("OK"));
}

#[test]
fn half_a_configuration_is_refused() {
    for (flag, missing) in [("--http-tls-cert", "--http-tls-key"), ("--admin-tls-client-ca", "--admin-tls-cert")] {
        let ran = crate::harness::run(&["serve", "--rules", "a.yaml", flag, "a.pem"]);
        assert!(ran.code == 2 && ran.err.contains(missing), "{ran:?}");
    }
}

/// The files are swapped as Kubernetes swaps a Secret's, by renaming a link over the one to their folder.
#[tokio::test]
async fn a_certificate_swap_under_load_drops_no_call() {
    let (cas, mount) = ([Ca::new(), Ca::new(), Ca::new()], tempfile::tempdir().unwrap());
    let (current, bundle) = (mount.path().join("..data"), mount.path().join("bundle.crt"));
    let mount_files_of = |ca: &Ca| {
        ca.server_files();
        symlink(ca.folder.path(), mount.path().join("next")).unwrap();
        fs::rename(mount.path().join("next"), &current).unwrap();
    };
    mount_files_of(&cas[0]);
    fs::write(&bundle, cas.each_ref().map(Ca::pem).concat()).unwrap();
    let (cert, key) = (current.join("cupo.test.crt"), current.join("cupo.test.key"));
    let cupo = Cupo::start_with(&rules(), &["--grpc-tls-cert", text(&cert), "--grpc-tls-key", text(&key)]).await;
    let (address, trusting_all) = (&cupo.addresses.grpc, ClientTls { ca: Some(bundle), ..cas[0].client(None) });
    let open = async |tls: &ClientTls| Client(connect(address, Some(tls)).await.unwrap());

    let (calls, swapping) = (Cell::new(0), Cell::new(true));
    // It trusts only the first certificate, so it fails if its connection is ever made anew.
    let lasting = open(&cas[0].client(None)).await;
    let load = async |reconnects: bool| {
        while swapping.get() {
            let client = if reconnects { open(&trusting_all).await } else { lasting.clone() };
            for _ in 0..10 {
                client.ask("edge", &["ip=a"]).await;
                calls.set(calls.get() + 1);
            }
        }
    };
    let swap = async {
        for ca in &cas[1..] {
            mount_files_of(ca);
            eventually("the new certificate is shown", async || connect(address, Some(&ca.client(None))).await.ok())
                .await;
        }
        swapping.set(false);
    };
    tokio::join!(join_all([false, false, false, true, true].map(|reconnects| load(reconnects))), swap);
    println!("{} calls were made across two swaps", calls.get());
    assert_eq!(lasting.ask("edge", &["ip=a"]).await.statuses[0].limit_remaining, LIMIT - calls.get() - 1);
}

//! TLS, client certificates and their renewal.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cupo::net::{ClientTls, Event, Limits, Protocol, ServeOptions, ServerTls, TlsFiles, connect};

use super::support::{PROTOCOLS, SHORT, Server, ask, assert_served, until};
use crate::harness::{Ca, soon};

fn serve(protocol: Protocol, files: TlsFiles) -> Server {
    let tls = Some(ServerTls::load(files).unwrap());
    Server::with("127.0.0.1:0", 1, ServeOptions { protocol, tls, ..Default::default() })
}

/// What the handler saw of the client, or why there was no answer.
async fn peer_seen(server: &Server, tls: &ClientTls) -> Result<String, String> {
    let channel = connect(&server.address, Some(tls)).await.map_err(|error| error.to_string())?;
    let reply = ask(&channel, "a").await.map_err(|status| status.to_string())?;
    Ok(reply.metadata().get("peer").unwrap().to_str().unwrap().to_owned())
}

#[tokio::test]
async fn clients_check_the_server_and_say_what_is_wrong() {
    for protocol in PROTOCOLS {
        let ca = Ca::new();
        let server = serve(protocol, ca.server_files());
        assert_eq!(peer_seen(&server, &ca.client(None)).await.unwrap(), "Some(127.0.0.1) false");
        let channel = connect(&server.address, Some(&ca.client(None))).await.unwrap();
        assert_eq!(ask(&channel, vec![b'x'; 3 << 20]).await.unwrap().get_ref().raw_body.len(), 3 << 20);

        let stranger = Ca::new();
        for (tls, cause) in [
            (stranger.client(None), "invalid peer certificate"),
            (ClientTls { server_name: None, ..ca.client(None) }, "not valid for name \"127.0.0.1\""),
            (ClientTls { ca: Some(ca.folder.path().join("absent.crt")), ..ca.client(None) }, "absent.crt"),
        ] {
            let error = peer_seen(&server, &tls).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        until(|| server.counters.total(Event::HandshakeFailed) == 2).await;
    }
}

#[tokio::test]
async fn a_client_ca_admits_only_its_own_clients_with_the_required_name() {
    let (ca, stranger) = (Ca::new(), Ca::new());
    for name in ["envoy.test", "spiffe://cluster.local/ns/edge/sa/envoy"] {
        let files = TlsFiles { client_ca: Some(ca.path()), client_san: Some(name.into()), ..ca.server_files() };
        let server = serve(Protocol::Grpc, files);
        assert_eq!(peer_seen(&server, &ca.client(Some(ca.issue(name)))).await.unwrap(), "Some(127.0.0.1) true");
        for identity in [None, Some(stranger.issue(name)), Some(ca.issue("other.test"))] {
            assert!(peer_seen(&server, &ca.client(identity)).await.is_err());
        }
        // A rejected channel may try again.
        until(|| server.counters.total(Event::HandshakeFailed) >= 3).await;
        assert_eq!(server.script.started.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_swap_drops_no_call_and_a_half_written_pair_is_ignored() {
    let (old, new) = (Ca::new(), Ca::new());
    let (live, renewed) = (old.server_files(), new.server_files());
    let server = serve(Protocol::Grpc, live.clone());
    let channel = connect(&server.address, Some(&old.client(None))).await.unwrap();
    let (reply, ()) = tokio::join!(ask(&channel, "wait"), async {
        let certificate = fs::read(&renewed.cert).unwrap();
        for written in [&certificate[..100], &certificate] {
            fs::write(&live.cert, written).unwrap();
            for _ in 0..8 {
                tokio::time::sleep(Duration::from_millis(100)).await;
                peer_seen(&server, &old.client(None)).await.unwrap();
            }
        }
        fs::copy(&renewed.key, &live.key).unwrap();
        soon(async {
            while peer_seen(&server, &new.client(None)).await.is_err() {
                assert_served(&channel).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
        server.script.permits.add_permits(1);
    });
    assert!(reply.is_ok());
    assert_served(&channel).await;
}

#[tokio::test]
async fn a_channel_reads_its_files_again_when_it_reconnects() {
    let (old, new) = (Ca::new(), Ca::new());
    let socket = format!("unix:{}", old.folder.path().join("cupo.sock").display());
    let start = |ca: &Ca| {
        let tls = Some(ServerTls::load(ca.server_files()).unwrap());
        Server::with(&socket, 1, ServeOptions { tls, ..Default::default() })
    };
    let first = start(&old);
    let channel = connect(&first.address, Some(&old.client(None))).await.unwrap();
    assert_served(&channel).await;
    drop(first);
    let _second = start(&new);
    fs::copy(new.path(), old.path()).unwrap();
    soon(async { while ask(&channel, "a").await.is_err() {} }).await;
}

#[tokio::test]
async fn a_stalled_handshake_is_closed() {
    let tls = Some(ServerTls::load(Ca::new().server_files()).unwrap());
    let limits = Limits { handshake_timeout: SHORT, ..Default::default() };
    let server = Server::with("127.0.0.1:0", 1, ServeOptions { tls, limits, ..Default::default() });
    server.exchange(b"\x16\x03\x01").await;
    until(|| server.counters.total(Event::HandshakeFailed) == 1).await;
}

#[test]
fn bad_files_are_named_at_load() {
    let ca = Ca::new();
    let good = ca.server_files();
    for (files, cause) in [
        (TlsFiles { cert: ca.folder.path().join("absent.crt"), ..good.clone() }, "absent.crt: No such file"),
        (TlsFiles { cert: good.key.clone(), ..good.clone() }, "cupo.test.key holds no usable PEM certificate"),
        (TlsFiles { key: good.cert.clone(), ..good.clone() }, "cupo.test.crt holds no usable PEM private key"),
        (TlsFiles { key: ca.issue("other").key, ..good.clone() }, "other.key with the certificate"),
        (TlsFiles { client_san: Some("envoy".into()), ..good.clone() }, "only together with a client CA"),
    ] {
        let error = ServerTls::load(files).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

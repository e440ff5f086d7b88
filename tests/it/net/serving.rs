//! Listeners, threads and calls when clients behave.

use std::collections::BTreeMap;
use std::time::Duration;

use cupo::net::{Address, Event, Listener, MAX_MESSAGE_BYTES, Protocol, ServeOptions, connect};
use futures_util::StreamExt;
use futures_util::future::join_all;
use prost_reflect::{DescriptorPool, Kind};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use super::support::{Outcome, PROTOCOLS, RawClient, SHORT, Server, ask, assert_served, until};
use crate::harness::soon;

#[tokio::test]
async fn invalid_utf8_decodes_although_the_schema_says_string() {
    let pool = DescriptorPool::decode(cupo::proto::DESCRIPTOR_SET).unwrap();
    let entry = pool.get_message_by_name("envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry").unwrap();
    assert_eq!(entry.fields().map(|field| field.kind()).collect::<Vec<_>>(), [Kind::String, Kind::String]);
    for protocol in PROTOCOLS {
        let server = Server::start(protocol);
        let reply = ask(&server.channel().await, &b"\xff\xfe"[..]).await.unwrap();
        assert_eq!(reply.get_ref().raw_body, &b"\xff\xfe"[..]);
        assert_eq!(reply.metadata().get("peer").unwrap(), "Some(127.0.0.1) false");
    }
}

#[tokio::test]
async fn messages_larger_than_the_windows_pass_both_ways() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol);
        let domain = vec![b'x'; MAX_MESSAGE_BYTES - 16];
        assert!(ask(&server.channel().await, domain.clone()).await.unwrap().get_ref().raw_body == domain);
    }
}

#[tokio::test]
async fn parallel_calls_each_get_their_own_reply() {
    let server = Server::start(Protocol::Grpc);
    let channel = server.channel().await;
    let domains: Vec<_> = (0..3000).map(|number| format!("{number:0width$}", width = number % 2500)).collect();
    let replies = join_all(domains.iter().map(|domain| ask(&channel, domain.clone()))).await;
    for (domain, reply) in domains.iter().zip(replies) {
        assert_eq!(reply.unwrap().get_ref().raw_body, domain);
    }
}

#[tokio::test]
async fn waiting_calls_and_streams_hold_up_nothing() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol);
        let channel = server.channel().await;
        let mut watch = HealthClient::new(channel.clone()).watch(HealthCheckRequest::default()).await.unwrap();
        assert!(soon(watch.get_mut().message()).await.unwrap().is_some());
        let list = ServerReflectionRequest {
            message_request: Some(MessageRequest::ListServices(String::new())),
            ..Default::default()
        };
        let never_ending = futures_util::stream::iter([list]).chain(futures_util::stream::pending());
        let mut reflection = ServerReflectionClient::new(channel.clone());
        let mut listing = reflection.server_reflection_info(never_ending).await.unwrap();
        assert!(format!("{:?}", soon(listing.get_mut().message()).await).contains("RateLimitService"));

        let (slow, ()) = tokio::join!(ask(&channel, "wait"), async {
            until(|| server.script.waiting() == 1).await;
            assert_served(&channel).await;
            server.script.permits.add_permits(1);
        });
        assert_eq!(slow.unwrap().get_ref().raw_body, "wait");
    }
}

#[tokio::test]
async fn http1_keeps_alive_and_reads_both_kinds_of_body() {
    let server = Server::start(Protocol::Auto);
    let requests = "POST /length HTTP/1.1\r\ncontent-length: 3\r\n\r\nabc\
        POST /length HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n3\r\ncde\r\n0\r\n\r\n\
        GET /length HTTP/1.1\r\nconnection: close\r\n\r\n";
    let replies = server.exchange(requests.as_bytes()).await;
    let lengths: Vec<_> = replies.split("\r\n\r\nlength ").skip(1).map(|rest| &rest[..1]).collect();
    assert_eq!(lengths, ["3", "5", "0"], "{replies}");
}

#[tokio::test]
async fn connections_go_to_the_least_loaded_thread() {
    let server = Server::with("127.0.0.1:0", 3, ServeOptions::default());
    let open = async || {
        let channel = server.channel().await;
        let reply = ask(&channel, "a").await.unwrap();
        (reply.metadata().get("thread").unwrap().to_str().unwrap().to_owned(), channel)
    };
    let mut by_thread = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..6 {
        let (thread, channel) = open().await;
        by_thread.entry(thread).or_default().push(channel);
    }
    assert_eq!(by_thread.values().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2]);

    let (emptied, _) = by_thread.pop_last().unwrap();
    until(|| server.counters.open_connections() == 4).await;
    let (first, second) = (open().await, open().await);
    assert_eq!([first.0, second.0], [emptied.as_str(); 2]);
}

#[tokio::test]
async fn shutdown_stops_accepting_and_finishes_open_calls() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol);
        let (busy, idle) = (server.channel().await, server.channel().await);
        assert_served(&idle).await;
        let Server { workers, address, script, counters } = server;
        let (reply, ()) = tokio::join!(ask(&busy, "wait"), async {
            until(|| script.waiting() == 1).await;
            let stopped = tokio::task::spawn_blocking(|| workers.shutdown(Duration::from_secs(3600)));
            until(|| counters.open_connections() == 1).await;
            assert!(connect(&address, None).await.is_err());
            script.permits.add_permits(1);
            soon(stopped).await.unwrap();
        });
        assert_eq!(reply.unwrap().get_ref().raw_body, "wait");
    }
}

#[tokio::test]
async fn shutdown_ends_calls_that_outlast_the_grace_period() {
    let server = Server::start(Protocol::Grpc);
    let channel = server.channel().await;
    let (reply, ()) = tokio::join!(ask(&channel, "wait"), async {
        until(|| server.script.waiting() == 1).await;
        soon(tokio::task::spawn_blocking(|| server.workers.shutdown(SHORT))).await.unwrap();
    });
    assert!(reply.is_err());
    assert_eq!(server.script.waiting(), 0);
}

#[tokio::test]
async fn an_old_connection_is_replaced_without_losing_its_call() {
    let server = Server::with("127.0.0.1:0", 1, ServeOptions { max_connection_age: Some(SHORT), ..Default::default() });
    let channel = server.channel().await;
    let (reply, ()) = tokio::join!(ask(&channel, "wait"), async {
        until(|| server.script.waiting() == 1).await;
        while server.counters.total(Event::ConnectionOpened) == 1 {
            tokio::time::sleep(SHORT).await;
            // tonic may fail the call that meets the GOAWAY.
            let _ = ask(&channel, "a").await;
        }
        server.script.permits.add_permits(1);
    });
    assert_eq!(reply.unwrap().get_ref().raw_body, "wait");
}

#[tokio::test]
async fn an_illegal_authority_is_served_even_a_byte_at_a_time() {
    let server = Server::start(Protocol::Grpc);
    let mut client = RawClient::connect(&server).await;
    client.socket.set_nodelay(true).unwrap();
    client.assert_served().await;
    assert_eq!(server.counters.total(Event::AuthorityRepaired), 0);

    client.authority = "outbound|8081||ratelimit.default.svc.cluster.local";
    client.assert_served().await;
    client.authority = "namespace/ratelimit";
    let stream = client.call("slowly", "1H");
    for byte in std::mem::take(&mut client.queued) {
        client.queued.push(byte);
        client.flush().await;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(client.outcome(stream).await, Outcome::Answered("slowly".into()));
    assert_eq!(server.counters.total(Event::AuthorityRepaired), 2);
}

#[tokio::test]
async fn a_unix_socket_replaces_only_a_stale_socket_and_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cupo.sock");
    let address = Address::Unix(path.clone());
    let bind_error = || Listener::bind(&address).unwrap_err().to_string();

    std::fs::write(&path, "precious").unwrap();
    assert!(bind_error().contains("is not a socket"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
    std::fs::remove_file(&path).unwrap();

    // Bound but never listening, so that no process forked by another test can keep it alive.
    let stale = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    stale.bind(&socket2::SockAddr::unix(&path).unwrap()).unwrap();
    let server = Server::with(&address.to_string(), 1, ServeOptions::default());
    assert!(bind_error().contains("another process is listening"));
    let reply = ask(&server.channel().await, "a").await.unwrap();
    assert_eq!(reply.metadata().get("peer").unwrap(), "None false");

    drop(server);
    assert!(!path.exists());
    let error = connect(&address, None).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot connect to {address}: No such file")), "{error}");
}

#[test]
fn a_taken_port_is_named() {
    let first = Listener::bind(&"localhost:0".parse().unwrap()).unwrap();
    assert!(first.is_local());
    let error = Listener::bind(first.address()).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot listen on {}: Address", first.address())), "{error}");
}

//! Clients that are impatient, slow, greedy or gone.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;

use cupo::net::{Event, Limits, MAX_MESSAGE_BYTES, Protocol};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;

use super::support::{
    DATA, END_HEADERS, HEADERS, Outcome, PROTOCOLS, RawClient, SHORT, Server, ask, assert_served, prefix,
    read_until_closed, until,
};
use crate::harness::runs_alone;

#[tokio::test]
async fn a_storm_of_resets_leaves_the_connection_open() {
    let server = Server::start(Protocol::Grpc);
    let mut client = RawClient::connect(&server).await;
    for _ in 0..20_000 {
        let stream = client.call("wait", "20m");
        client.reset(stream);
    }
    client.assert_served().await;
    // A call starts only if a read ends between it and its reset.
    assert!(server.counters.total(Event::CallShed) > 19_000);
}

#[tokio::test]
async fn waiting_calls_end_with_their_connection_and_grpc_calls_outlast_a_reset() {
    for protocol in PROTOCOLS {
        let server = Server::start(protocol);
        let mut client = RawClient::connect(&server).await;
        let streams: Vec<_> = (0..1000).map(|_| client.call("wait", "1H")).collect();
        client.flush().await;
        until(|| server.script.waiting() == 1000).await;
        streams[1..].iter().for_each(|&stream| client.reset(stream));
        client.assert_served().await;
        if protocol == Protocol::Grpc {
            // One whose body came in a later read than its head does not.
            assert!(server.script.waiting() > 900);
        } else {
            until(|| server.script.waiting() == 1).await;
        }
        drop(client);
        until(|| server.script.waiting() == 0 && server.counters.open_connections() == 0).await;
    }
}

#[tokio::test]
async fn calls_that_expired_in_the_queue_are_shed() {
    let server = Server::start(Protocol::Grpc);
    let mut client = RawClient::connect(&server).await;
    client.call("block", "1H");
    let expired: Vec<_> = (0..20).map(|_| client.call("late", "20m")).collect();
    assert_eq!(client.outcome(expired[19]).await, Outcome::Error);
    // The clock is first read for the eighth call.
    assert_eq!((server.script.started.load(SeqCst), server.counters.total(Event::CallShed)), (7, 14));

    client.call("block", "1H");
    client.assert_served().await;
}

#[tokio::test]
async fn calls_beyond_the_stream_limit_are_refused() {
    let server = Server::start(Protocol::Grpc);
    let mut client = RawClient::connect(&server).await;
    let streams: Vec<_> = (0..1025).map(|_| client.call("wait", "1H")).collect();
    assert_eq!(client.outcome(streams[1024]).await, Outcome::Reset);
    until(|| server.script.waiting() == 1024).await;
    client.reset(streams[0]);
    client.assert_served().await;
}

#[tokio::test]
async fn silent_and_stalled_handshakes_are_closed() {
    for protocol in PROTOCOLS {
        let server = Server::limited(protocol, Limits { handshake_timeout: SHORT, ..Default::default() });
        tokio::join!(server.exchange(b""), server.exchange(b"PRI * HT"), server.exchange(b"GET / HTTP/1.1\r\nhost"));
        let event = if protocol == Protocol::Grpc { Event::HandshakeFailed } else { Event::ConnectionTimedOut };
        until(|| server.counters.total(event) == 3).await;
    }
}

#[tokio::test]
async fn an_http_connection_that_stalls_after_a_request_is_closed() {
    let limits = Limits { handshake_timeout: 5 * SHORT, idle_timeout: SHORT, ..Default::default() };
    let server = Server::limited(Protocol::Auto, limits);
    let replies = server.exchange(b"GET /length HTTP/1.1\r\n\r\nGET /length HTTP/1.1\r\nhost").await;
    assert_eq!(replies.matches("200 OK").count(), 1);
}

#[tokio::test]
async fn idle_clients_stay_while_they_answer_pings_and_busy_ones_stay_too() {
    let period = 4 * SHORT;
    let limits =
        Limits { ping_interval: period, idle_timeout: period, handshake_timeout: period, ..Default::default() };
    let (grpc, auto) = (Server::limited(Protocol::Grpc, limits), Server::limited(Protocol::Auto, limits));
    let (idle, busy) = (grpc.channel().await, auto.channel().await);
    let (reply, ()) = tokio::join!(ask(&busy, "wait"), async {
        let (mut mute, mut mid_frame) = (RawClient::connect(&grpc).await, RawClient::connect(&grpc).await);
        mid_frame.frame(HEADERS, END_HEADERS, 1, &[0x83; 100]);
        mid_frame.queued.truncate(50);
        mid_frame.flush().await;
        read_until_closed(&mut mute.socket).await;
        read_until_closed(&mut mid_frame.socket).await;
        tokio::time::sleep(period).await;
        auto.script.permits.add_permits(1);
    });
    assert!(reply.is_ok());
    assert_served(&idle).await;
    assert_eq!((grpc.counters.total(Event::ConnectionOpened), grpc.counters.total(Event::ConnectionTimedOut)), (3, 2));
}

#[tokio::test]
async fn a_body_that_never_ends_fails_its_call_alone() {
    for protocol in PROTOCOLS {
        let server = Server::limited(protocol, Limits { body_timeout: SHORT, ..Default::default() });
        let mut client = RawClient::connect(&server).await;
        let stream = client.open("1H");
        client.frame(DATA, 0, stream, &prefix(100));
        assert_eq!(client.outcome(stream).await, Outcome::Error);
        client.assert_served().await;
        if protocol == Protocol::Auto {
            let reply = server.exchange(b"POST /length HTTP/1.1\r\ncontent-length: 9\r\n\r\nabc").await;
            assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
        }
    }
}

#[tokio::test]
async fn a_reply_that_is_never_read_is_abandoned() {
    let server = Server::limited(Protocol::Grpc, Limits { body_timeout: 3 * SHORT, ..Default::default() });
    let mut client = RawClient::connect(&server).await;
    let stream = client.call(&"x".repeat(100_000), "1H");
    assert_eq!(client.outcome(stream).await, Outcome::Reset);
    assert_eq!(server.script.started.load(SeqCst), 1);
}

#[tokio::test]
async fn oversized_messages_are_refused_before_they_arrive() {
    let patient = Limits { body_timeout: std::time::Duration::from_secs(3600), ..Default::default() };
    for protocol in PROTOCOLS {
        let server = Server::limited(protocol, patient);
        let mut client = RawClient::connect(&server).await;
        let stream = client.open("1H");
        client.frame(DATA, 0, stream, &prefix(MAX_MESSAGE_BYTES + 1));
        assert_eq!(client.outcome(stream).await, Outcome::Error);
        client.assert_served().await;

        let channel = server.channel().await;
        let status = ask(&channel, vec![b'x'; MAX_MESSAGE_BYTES]).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::OutOfRange, "{status}");
        assert_served(&channel).await;
    }
}

#[tokio::test]
async fn oversized_http_requests_are_refused() {
    let server = Server::start(Protocol::Auto);
    let announced = server.exchange(b"POST /length HTTP/1.1\r\ncontent-length: 5000000\r\n\r\n").await;
    assert!(announced.starts_with("HTTP/1.1 413"), "{announced}");

    let size = MAX_MESSAGE_BYTES + 1;
    let head = format!("POST /length HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{size:x}\r\n");
    let chunked = server.exchange(&[head.into_bytes(), vec![b'x'; size]].concat()).await;
    assert!(chunked.starts_with("HTTP/1.1 413"), "{chunked}");

    let long_head = server.exchange(format!("GET /length HTTP/1.1\r\nx: {}", "x".repeat(66_000)).as_bytes()).await;
    assert!(long_head.starts_with("HTTP/1.1 431"), "{long_head}");
}

#[tokio::test]
async fn unfinished_requests_share_a_budget_that_shuts_nobody_out() {
    let limits = Limits { max_buffered_bytes: 200_000, ..Default::default() };
    let server = Server::limited(Protocol::Grpc, limits);
    let mut greedy = RawClient::connect(&server).await;
    for _ in 0..50 {
        let stream = greedy.open("1H");
        greedy.frame(DATA, 0, stream, &[prefix(1 << 20), vec![0; 16_000]].concat());
    }
    greedy.assert_served().await;
    until(|| server.counters.total(Event::CallRefused) >= 40).await;

    let mut other = RawClient::connect(&server).await;
    (0..25).for_each(|_| _ = other.call("wait", "1H"));
    other.assert_served().await;
    assert_eq!(server.script.waiting(), 25, "half of the budget is kept for complete requests");
    (0..100).for_each(|_| _ = other.call("wait", "1H"));
    other.assert_served().await;
    assert!(server.script.waiting() < 60, "{}", server.script.waiting());

    let channel = server.channel().await;
    let before = server.script.waiting();
    let (reply, ()) = tokio::join!(ask(&channel, "wait"), async {
        until(|| server.script.waiting() > before).await;
        server.script.permits.add_permits(before + 1);
    });
    assert!(reply.is_ok(), "every connection has a share of its own");
    assert_eq!(ask(&channel, vec![b'x'; 2 << 20]).await.unwrap_err().code(), tonic::Code::Unavailable);

    drop((greedy, other));
    until(|| server.counters.open_connections() == 1).await;
    let mut client = RawClient::connect(&server).await;
    (0..50).for_each(|_| _ = client.call("wait", "1H"));
    client.assert_served().await;
    assert_eq!(server.script.waiting(), 50, "the budget is free again");
}

#[tokio::test]
async fn connections_beyond_the_limit_are_closed() {
    let server = Server::limited(Protocol::Grpc, Limits { max_connections: 2, ..Default::default() });
    let (mut first, second) = (RawClient::connect(&server).await, RawClient::connect(&server).await);
    assert_eq!(server.exchange(b"").await, "");
    until(|| server.counters.total(Event::ConnectionRefused) == 1).await;
    first.assert_served().await;
    drop(second);
    until(|| server.counters.open_connections() == 1).await;
    assert_served(&server.channel().await).await;
}

/// The limit is the whole process's, so the test runs itself again in a process of its own.
#[tokio::test]
async fn running_out_of_file_descriptors_only_delays_new_connections() {
    if !runs_alone("net::limits::running_out_of_file_descriptors_only_delays_new_connections", &[]) {
        return;
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(128) }).unwrap();
    let server = Server::start(Protocol::Auto);
    assert_eq!(getrlimit(Resource::Nofile).current, Some(128));
    let established = server.channel().await;
    assert_served(&established).await;

    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    let mut queued = socket.connect(server.address.to_string().parse().unwrap()).await.unwrap();
    queued.write_all(b"GET /length HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
    until(|| server.counters.total(Event::AcceptFailed) >= 2).await;
    assert_served(&established).await;

    drop(hoard);
    assert!(read_until_closed(&mut queued).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn long_replies_that_nobody_reads_share_the_budget() {
    let server = Server::limited(Protocol::Auto, Limits { max_buffered_bytes: 1_000_000, ..Default::default() });
    let (client, connection) = h2::client::Builder::new()
        .initial_window_size(0)
        .handshake::<_, bytes::Bytes>(server.socket().await)
        .await
        .unwrap();
    tokio::spawn(connection);
    let mut unread = Vec::new();
    for _ in 0..10 {
        let request = http::Request::get("http://test/long").body(()).unwrap();
        let (reply, _) = client.clone().ready().await.unwrap().send_request(request, true).unwrap();
        unread.extend(reply.await);
    }
    assert_eq!((unread.len(), server.counters.total(Event::CallRefused)), (3, 7));
}

//! The real binary under bad clients, bad files and shortages: another caller is served, and memory stays under a cap.

#![cfg(target_os = "linux")]

use std::fs;
use std::pin::pin;
use std::time::Duration;

use cupo::net::{Address, MAX_MESSAGE_BYTES};
use cupo::proto::common::RateLimitDescriptor;
use cupo::proto::ratelimit::RateLimitRequest;
use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::{join, join_all};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{Client, Cupo, eventually, get, http, request, soon};
use crate::net::support::{DATA, Outcome, RawClient, prefix, read_until_closed};

const MIB: u64 = 1 << 20;
const LIMIT: u32 = 1_000_000;
const RULES: &str = "
domain: d
descriptors:
  - {key: hit, rate_limit: {window: 36500d, requests_per_unit: 1000000}}
  - {key: few, rate_limit: {window: 36500d, requests_per_unit: 3}}
  - {key: spend, rate_limit: {algorithm: balance, window: 36500d, requests_per_unit: 1000000}}
";

async fn start(flags: &[&str]) -> Cupo {
    // On one thread, the other caller shares it with the fault.
    Cupo::start_with(RULES, &[&["--threads", "1"], flags].concat()).await
}

/// Another caller must be counted exactly before, during and after `fault`, which may add at most `cap` bytes.
async fn withstand<T>(cupo: &Cupo, cap: u64, fault: impl Future<Output = T>) -> T {
    let (client, mut calls) = (cupo.client().await, 0);
    let mut call = async || {
        calls += 1;
        assert_eq!(soon(client.ask("d", &["hit=bystander"])).await.statuses[0].limit_remaining, LIMIT - calls);
    };
    call().await;
    let before = cupo.program.resident_memory();
    let mut fault = pin!(fault);
    let result = loop {
        if let (Ok(result), ()) = join(tokio::time::timeout(Duration::from_millis(20), &mut fault), call()).await {
            break result;
        }
    };
    call().await;
    let grown = cupo.program.peak_memory().saturating_sub(before);
    assert!(grown < cap, "memory grew by {} MiB", grown / MIB);
    result
}

async fn socket(address: &Address) -> TcpStream {
    TcpStream::connect(address.to_string()).await.unwrap()
}

/// Returns what comes back until the server closes the connection, which it may do before it has read everything.
async fn send_and_wait(address: &Address, bytes: &[u8]) -> String {
    let mut socket = socket(address).await;
    _ = soon(socket.write_all(bytes)).await;
    read_until_closed(&mut socket).await
}

/// Each descriptor is `hit=N`, for a thousand values of N.
async fn hit_thousand(client: &Client, thousand: usize, suffix: &str) -> Vec<u32> {
    let descriptors: Vec<_> = (0..1000).map(|number| format!("hit={}{suffix}", 1000 * thousand + number)).collect();
    let reply = client.ask("d", &descriptors.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert_eq!(reply.overall_code(), Code::Ok);
    reply.statuses.iter().map(|status| LIMIT - status.limit_remaining).collect()
}

/// It takes the 10 s that the server waits.
#[tokio::test]
async fn slow_silent_and_half_closed_connections_are_ended() {
    let cupo = start(&[]).await;
    let (grpc, web) = (&cupo.addresses.grpc, &cupo.addresses.http);
    let starts = [(grpc, ""), (grpc, "PRI * HT"), (web, ""), (web, "GET /healthcheck HTTP/1.1\r\nhost: ")];
    let stalled = starts.into_iter().cycle().take(100).map(|(address, start)| send_and_wait(address, start.as_bytes()));
    let half_closed = [grpc, web].into_iter().cycle().take(20).map(async |address| {
        let mut socket = socket(address).await;
        socket.shutdown().await.unwrap();
        read_until_closed(&mut socket).await
    });
    // 240 MB in all, and none of them whole.
    let upload = [&b"POST /json HTTP/1.1\r\ncontent-length: 4000001\r\n\r\n"[..], &vec![b' '; 4_000_000]].concat();
    let uploads = (0..60).map(|_| send_and_wait(web, &upload));
    let unfinished_call = async {
        let mut client = RawClient::over(socket(grpc).await).await;
        let stream = client.open("1H");
        client.frame(DATA, 0, stream, &prefix(100));
        client.outcome(stream).await
    };
    let idle = cupo.client().await;

    let fault = async { tokio::join!(join_all(stalled), join_all(half_closed), join_all(uploads), unfinished_call) };
    let (_, _, uploads, unfinished_call) = withstand(&cupo, 128 * MIB, fault).await;
    assert!(uploads.iter().any(|reply| reply.starts_with("HTTP/1.1 408")), "{uploads:?}");
    assert_eq!(unfinished_call, Outcome::Error);
    assert_eq!(idle.repeat(1, "d", &["hit=idle"]).await, "OK");
}

#[tokio::test]
async fn a_reset_storm_on_any_listener_harms_no_other_caller() {
    let cupo = start(&[]).await;
    let storm = async |address| {
        let mut client = RawClient::over(socket(address).await).await;
        for _ in 0..30_000 {
            let stream = client.open("1H");
            client.reset(stream);
        }
        // The HTTP listeners may hang up on it.
        let (mut reader, mut writer) = client.socket.into_split();
        let write = async move { _ = writer.write_all(&client.queued).await };
        _ = soon(join(write, tokio::io::copy(&mut reader, &mut tokio::io::sink()))).await;
    };
    let listeners = [&cupo.addresses.grpc, &cupo.addresses.http, &cupo.addresses.admin];
    withstand(&cupo, 64 * MIB, join_all(listeners.map(storm))).await;
    assert_eq!(get(&cupo.addresses.http, "/healthcheck").await.status, 200);
}

#[tokio::test]
async fn oversized_messages_and_bodies_are_refused() {
    let cupo = start(&[]).await;
    let call = RateLimitRequest { domain: vec![b'x'; 4 * MAX_MESSAGE_BYTES].into(), ..Default::default() };
    let body = vec![b' '; 16 * MAX_MESSAGE_BYTES];
    let head = format!("POST /json HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len());
    let chunked = [head.into_bytes(), body].concat();
    let fault = async {
        for _ in 0..5 {
            assert_eq!(cupo.client().await.send(call.clone()).await.unwrap_err().code(), tonic::Code::OutOfRange);
            let announced = b"POST /json HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n";
            assert!(send_and_wait(&cupo.addresses.http, announced).await.starts_with("HTTP/1.1 413"));
            // A server that closes with bytes unread resets the connection, which can overtake its reply.
            let reply = send_and_wait(&cupo.addresses.http, &chunked).await;
            assert!(reply.is_empty() || reply.starts_with("HTTP/1.1 413"), "{reply}");
        }
    };
    withstand(&cupo, 48 * MIB, fault).await;
}

#[tokio::test]
async fn a_message_of_two_million_empty_parts_is_refused_without_being_unpacked() {
    let cupo = start(&[]).await;
    let many_entries = RateLimitDescriptor { entries: vec![Default::default(); 2_000_000], ..Default::default() };
    let fault = async {
        for descriptors in [vec![RateLimitDescriptor::default(); 2_000_000], vec![many_entries]] {
            let reply = cupo.client().await.send(RateLimitRequest { descriptors, ..request("d", &[]) }).await;
            assert_eq!(reply.unwrap().overall_code(), Code::OverLimit);
        }
    };
    withstand(&cupo, 48 * MIB, fault).await;
}

#[tokio::test]
async fn a_json_body_of_a_million_empty_parts_is_refused_without_being_unpacked() {
    let cupo = start(&[]).await;
    let parts = "{},".repeat(1_300_000) + "{}";
    let fault = async {
        for descriptors in [parts.clone(), format!(r#"{{"entries":[{parts}]}}"#)] {
            let body = format!(r#"{{"domain":"d","descriptors":[{descriptors}]}}"#);
            assert_eq!(http::<&str>(&cupo.addresses.http, "POST /json", &[], &body).await.status, 429);
        }
    };
    withstand(&cupo, 48 * MIB, fault).await;
}

#[tokio::test]
async fn an_alias_bomb_and_deep_nesting_are_refused_as_a_reload() {
    let cupo = start(&[]).await;
    let head = "domain: d\ndescriptors:\n- key: k\n  metadata:\n    a0: &a0 {x: y}\n";
    let level = |level| format!("    a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    let bomb = head.to_owned() + &(1..40).map(level).collect::<String>();
    let deep = format!("{head}    deep:\n      {}x\n", "- ".repeat(500_000));
    let fault = async {
        for (text, cause) in [(bomb, "aliases expand to more than"), (deep, "levels deep")] {
            fs::write(cupo.path("next"), text).unwrap();
            fs::rename(cupo.path("next"), cupo.path("rules.yaml")).unwrap();
            eventually(cause, async || cupo.program.output().contains(cause).then_some(())).await;
        }
    };
    withstand(&cupo, 32 * MIB, fault).await;
}

#[tokio::test]
async fn without_file_descriptors_saving_goes_on_until_it_needs_a_file_and_then_recovers() {
    let mut cupo = start(&[]).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(1, "d", &["spend=a"]).await, "OK");
    let (pid, usual) = (cupo.program.pid(), getrlimit(Resource::Nofile));
    prlimit(Some(pid), Resource::Nofile, Rlimit { current: Some(3), ..usual }).unwrap();
    assert_eq!(client.repeat(2, "d", &["spend=a"]).await, "OK*2");

    // A volume is full after about 150 of these.
    let mut thousands = 0;
    while !cupo.program.output().contains("saving failed") {
        assert!(thousands < 1000, "no new file was needed");
        hit_thousand(&client, thousands, "").await;
        thousands += 1;
    }
    assert!(cupo.program.wait_for_line("saving failed").await.contains("Too many open files"));
    assert_eq!(client.repeat(4, "d", &["few=a"]).await, "OK*3 OVER");
    assert_eq!(client.repeat(1, "d", &["spend=a"]).await, "OVER");

    prlimit(Some(pid), Resource::Nofile, usual).unwrap();
    cupo.program.wait_for_line("saving works again").await;
    assert_eq!(cupo.client().await.repeat(1, "d", &["spend=a"]).await, "OK");
    cupo.restart(Signal::KILL).await;
    let client = cupo.client().await;
    assert_eq!(client.remaining("d", "spend=a").await, LIMIT - 4);
    assert_eq!(client.repeat(1, "d", &["few=a"]).await, "OVER");
    for thousand in [0, thousands - 1] {
        assert_eq!(hit_thousand(&client, thousand, ";cost=0").await, [1; 1000]);
    }
}

#[tokio::test]
async fn a_flood_past_max_counters_drops_idle_keys_and_frees_no_blocked_client() {
    let mut cupo = start(&["--max-counters", "5000"]).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(4, "d", &["few=blocked"]).await, "OK*3 OVER");
    for thousand in 0..50 {
        hit_thousand(&client, thousand, "").await;
    }

    for restarted in [false, true] {
        if restarted {
            cupo.restart(Signal::TERM).await;
        }
        let (client, mut kept) = (cupo.client().await, 0);
        for thousand in 0..50 {
            kept += hit_thousand(&client, thousand, ";cost=0").await.iter().sum::<u32>();
        }
        assert!((1000..=5000).contains(&kept), "{kept} counters were kept");
        assert_eq!(client.repeat(1, "d", &["few=blocked"]).await, "OVER");
        assert_eq!(client.repeat(4, "d", &[&format!("few={restarted}")]).await, "OK*3 OVER");
    }
}

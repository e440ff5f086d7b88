//! A server with a scripted handler, and a client that writes HTTP/2 frames by hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use cupo::net::{
    Address, Body, Counters, Handler, Limits, Listener, Peer, Protocol, ServeOptions, Workers, call_service, connect,
};
use cupo::proto::ratelimit::rate_limit_response::Code;
use cupo::proto::ratelimit::rate_limit_service_client::RateLimitServiceClient;
use cupo::proto::ratelimit::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use cupo::proto::ratelimit::{RateLimitRequest, RateLimitResponse};
use http_body_util::Full;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::transport::Channel;

use crate::harness::{eventually, soon};

/// A server timeout that a test means to reach.
pub const SHORT: Duration = Duration::from_millis(200);
pub const PROTOCOLS: [Protocol; 2] = [Protocol::Grpc, Protocol::Auto];

pub async fn until(condition: impl Fn() -> bool) {
    eventually("the condition held", async || condition().then_some(())).await;
}

/// Refuses every call, with its domain as the body. The domain `wait` waits for a permit first, and `block` stalls
/// the thread.
pub struct Script {
    pub started: AtomicUsize,
    pub permits: Semaphore,
    /// Each waiting call holds a clone.
    waiters: Arc<()>,
}

impl Script {
    pub fn waiting(&self) -> usize {
        Arc::strong_count(&self.waiters) - 1
    }
}

#[tonic::async_trait]
impl RateLimitService for Script {
    async fn should_rate_limit(
        &self,
        request: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        self.started.fetch_add(1, SeqCst);
        let domain = request.into_inner().domain;
        if domain == "wait" {
            let _waiter = Arc::clone(&self.waiters);
            self.permits.acquire().await.unwrap().forget();
        } else if domain == "block" {
            std::thread::sleep(Duration::from_millis(30));
        }
        Ok(RateLimitResponse { overall_code: Code::OverLimit.into(), raw_body: domain, ..Default::default() }.into())
    }
}

struct Routes(RateLimitServiceServer<Script>);

impl Handler for Routes {
    type Body = tonic::body::Body;

    async fn handle(&self, request: http::Request<Body>, peer: &Peer) -> http::Response<Self::Body> {
        let text = |status, text: String| {
            http::Response::builder().status(status).body(Self::Body::new(Full::<Bytes>::from(text))).unwrap()
        };
        let path = request.uri().path();
        if path == "/length" {
            return match request.into_body().bytes().await {
                Ok(body) => text(http::StatusCode::OK, format!("length {}", body.len())),
                Err(error) => text(error.http_status(), error.to_string()),
            };
        }
        if path == "/long" {
            return text(http::StatusCode::OK, "x".repeat(150_000));
        }
        let mut response = if path.starts_with("/grpc.health") {
            let (reporter, health) = tonic_health::server::health_reporter();
            call_service(&health, request).await.map(|body| {
                // A watch ends when its reporter is dropped.
                Self::Body::new(http_body_util::BodyExt::map_err(body, move |error| (&reporter, error).1))
            })
        } else if path.starts_with("/grpc.reflection") {
            let reflection = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(cupo::proto::DESCRIPTOR_SET);
            call_service(&reflection.build_v1().unwrap(), request).await
        } else {
            call_service(&self.0, request).await
        };
        let seen = format!("{:?} {}", peer.address.map(|address| address.ip()), peer.verified);
        response.headers_mut().insert("peer", seen.parse().unwrap());
        response.headers_mut().insert("thread", std::thread::current().name().unwrap().parse().unwrap());
        response
    }
}

pub struct Server {
    pub workers: Workers,
    pub address: Address,
    pub counters: Counters,
    pub script: Arc<Script>,
}

impl Server {
    pub fn start(protocol: Protocol) -> Self {
        Self::limited(protocol, Limits::default())
    }

    pub fn limited(protocol: Protocol, limits: Limits) -> Self {
        Self::with("127.0.0.1:0", 1, ServeOptions { protocol, limits, ..Default::default() })
    }

    pub fn with(address: &str, threads: usize, options: ServeOptions) -> Self {
        let listener = Listener::bind(&address.parse().unwrap()).unwrap();
        let address = listener.address().clone();
        let script = Arc::new(Script { started: 0.into(), permits: Semaphore::new(0), waiters: Arc::default() });
        let workers = Workers::start(threads).unwrap();
        workers.serve(listener, options, Routes(RateLimitServiceServer::from_arc(Arc::clone(&script))));
        Self { counters: workers.counters(), workers, address, script }
    }

    pub async fn channel(&self) -> Channel {
        connect(&self.address, None).await.unwrap()
    }

    pub async fn socket(&self) -> TcpStream {
        TcpStream::connect(self.address.to_string()).await.unwrap()
    }

    /// Sends raw bytes, and returns all that comes back before the server closes the connection.
    pub async fn exchange(&self, request: &[u8]) -> String {
        let mut socket = self.socket().await;
        socket.write_all(request).await.unwrap();
        read_until_closed(&mut socket).await
    }
}

pub async fn read_until_closed(socket: &mut TcpStream) -> String {
    let mut reply = Vec::new();
    // A reset is as good as a close.
    let _ = soon(socket.read_to_end(&mut reply)).await;
    String::from_utf8_lossy(&reply).into_owned()
}

pub async fn ask(channel: &Channel, domain: impl Into<Bytes>) -> Result<tonic::Response<RateLimitResponse>, Status> {
    let request = RateLimitRequest { domain: domain.into(), ..Default::default() };
    soon(RateLimitServiceClient::new(channel.clone()).should_rate_limit(request)).await
}

pub async fn assert_served(channel: &Channel) {
    assert_eq!(ask(channel, "hello").await.unwrap().get_ref().raw_body, "hello");
}

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
const METHOD_PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// Frames are queued, then sent together by `flush`. It answers no pings and grants no window.
pub struct RawClient {
    pub socket: TcpStream,
    pub queued: Vec<u8>,
    pub authority: &'static str,
    next_stream: u32,
}

impl RawClient {
    pub async fn connect(server: &Server) -> Self {
        Self::over(server.socket().await).await
    }

    /// Returns once the server's settings are acknowledged and its larger window has arrived.
    pub async fn over(socket: TcpStream) -> Self {
        let queued = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let mut client = Self { socket, queued, authority: "cupo", next_stream: 1 };
        client.frame(SETTINGS, 0, 0, &[]);
        client.flush().await;
        assert_eq!(client.read_frame().await.0, SETTINGS);
        client.frame(SETTINGS, 1, 0, &[]);
        client.flush().await;
        while client.read_frame().await.0 != WINDOW_UPDATE {}
        client
    }

    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.queued.extend([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    /// Queues a call's headers, and returns its stream.
    pub fn open(&mut self, timeout: &str) -> u32 {
        let mut block = vec![0x83, 0x86];
        for (name, value) in [(":path", METHOD_PATH), (":authority", self.authority), ("grpc-timeout", timeout)] {
            block.extend([&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
        }
        let stream = self.next_stream;
        self.next_stream += 2;
        self.frame(HEADERS, END_HEADERS, stream, &block);
        stream
    }

    pub fn call(&mut self, domain: &str, timeout: &str) -> u32 {
        let stream = self.open(timeout);
        let message = RateLimitRequest { domain: domain.to_owned().into(), ..Default::default() }.encode_to_vec();
        let body = [prefix(message.len()), message].concat();
        let chunks = body.chunks(16_384);
        let last = chunks.len() - 1;
        for (index, chunk) in chunks.enumerate() {
            self.frame(DATA, if index == last { END_STREAM } else { 0 }, stream, chunk);
        }
        stream
    }

    /// With the code that Envoy uses when a call times out.
    pub fn reset(&mut self, stream: u32) {
        self.frame(RST_STREAM, 0, stream, &2u32.to_be_bytes());
    }

    pub async fn flush(&mut self) {
        soon(self.socket.write_all(&std::mem::take(&mut self.queued))).await.unwrap();
    }

    async fn read_frame(&mut self) -> (u8, u8, u32, Vec<u8>) {
        let mut head = [0; 9];
        soon(self.socket.read_exact(&mut head)).await.expect("the connection is open");
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        soon(self.socket.read_exact(&mut payload)).await.unwrap();
        (head[3], head[4], u32::from_be_bytes(head[5..].try_into().unwrap()), payload)
    }

    /// Flushes, and reads until `stream` ends, dropping the frames of other streams.
    pub async fn outcome(&mut self, stream: u32) -> Outcome {
        self.flush().await;
        let mut body = Vec::new();
        loop {
            match self.read_frame().await {
                (GOAWAY, _, _, payload) => panic!("GOAWAY: {}", payload.escape_ascii()),
                (_, _, other, _) if other != stream => {}
                (RST_STREAM, ..) => return Outcome::Reset,
                (DATA, _, _, payload) => body.extend(payload),
                (HEADERS, flags, ..) if flags & END_STREAM != 0 => break,
                _ => {}
            }
        }
        let Some(message) = body.get(5..) else { return Outcome::Error };
        Outcome::Answered(RateLimitResponse::decode(message).unwrap().raw_body)
    }

    pub async fn assert_served(&mut self) {
        let stream = self.call("hello", "1H");
        assert_eq!(self.outcome(stream).await, Outcome::Answered("hello".into()));
    }
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Answered(Bytes),
    /// A gRPC status and no message.
    Error,
    Reset,
}

/// What goes before a gRPC message of `length` bytes.
pub fn prefix(length: usize) -> Vec<u8> {
    [&[0], &(length as u32).to_be_bytes()[..]].concat()
}

//! How a listener is served.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::ServerTls;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 only, with calls run in the connection's own task. Idle connections stay open.
    #[default]
    Grpc,
    /// HTTP/1.1 or HTTP/2, whichever the client speaks.
    Auto,
}

#[derive(Clone, Default)]
pub struct ServeOptions {
    pub protocol: Protocol,
    pub tls: Option<ServerTls>,
    /// Clients are asked to reconnect after about this long, which spreads them over new replicas.
    pub max_connection_age: Option<Duration>,
    pub limits: Limits,
}

/// What the clients of one listener may tie up, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Further connections are closed at once.
    pub max_connections: usize,
    /// Bytes held for unfinished calls, at most half of them while waiting for clients. Once they are spent, each
    /// connection may still hold a small share.
    pub max_buffered_bytes: usize,
    /// For the TLS handshake, and again for the HTTP/2 preface or the first request's headers.
    pub handshake_timeout: Duration,
    /// For the whole of a request's body, and for a client to make room for more of a gRPC reply.
    pub body_timeout: Duration,
    /// HTTP/2 clients are pinged this often, and must answer before the next ping is due.
    pub ping_interval: Duration,
    /// [`Protocol::Auto`] only: a connection is closed after one to two such periods without a complete request head.
    pub idle_timeout: Duration,
    /// For open calls to finish once their connection has been asked to close.
    pub close_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        // No listener may take the file descriptors that the others and the store need.
        let share_of_files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) / 4;
        Self {
            max_connections: share_of_files.min(10_000) as usize,
            max_buffered_bytes: 64 << 20,
            handshake_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(10),
            ping_interval: Duration::from_secs(30),
            // Longer than proxies keep idle connections (nginx 60 s, Traefik 90 s, Caddy 120 s), so they close first.
            idle_timeout: Duration::from_secs(130),
            close_timeout: Duration::from_secs(30),
        }
    }
}

/// The most that one request's headers may take.
pub(super) const MAX_HEADER_BYTES: u32 = 64 * 1024;
/// Calls open at once on one HTTP/2 connection. Envoy opens another connection when it needs more.
pub(super) const MAX_STREAMS: u32 = 1024;
/// Request bytes that an HTTP/2 client may send ahead of their being read, on one stream and on all together.
pub(super) const WINDOW_BYTES: u32 = 1 << 20;

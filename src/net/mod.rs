//! Sockets, TLS and HTTP connections. Nothing here knows about rate limits.
//!
//! [`Workers`] accept connections from a [`Listener`] and pass each request to a [`Handler`]. A connection stays on
//! one thread for life, so a call never moves between threads.

mod address;
mod body;
mod budget;
mod client;
mod connection;
mod counters;
mod grpc;
mod handler;
mod listener;
mod options;
mod session;
mod tls;
mod web;
mod workers;

pub use address::{Address, AddressError};
pub use body::{Body, BodyError, GRPC_PREFIX_BYTES, MAX_MESSAGE_BYTES};
pub use client::{ConnectError, connect, root_cause};
pub use counters::{Counters, Event};
pub use grpc::StepAside;
pub use handler::{Handler, Peer, call_service};
pub use listener::{BindError, Listener};
pub use options::{Limits, Protocol, ServeOptions};
pub use tls::{ClientIdentity, ClientTls, ServerTls, TlsError, TlsFiles, crypto_provider, read_pem};
pub use workers::Workers;

use tokio::io::{AsyncRead, AsyncWrite};

/// A connected byte stream: TCP or Unix, plain or TLS.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

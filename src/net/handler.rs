//! What the application provides.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use tonic::codegen::StdError;
use tower_service::Service;

use super::Body;

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// `None` on a Unix socket. IPv4 clients of an IPv6 listener have IPv4 addresses.
    pub address: Option<SocketAddr>,
    /// Whether it showed a certificate that the listener's client CA signed.
    pub verified: bool,
}

/// Answers requests.
///
/// The future stays on the connection's thread, so it need not be `Send` and must not block. It is dropped wherever
/// it is waiting if the connection ends or the server runs out of room for waiting calls. A client that gives up has it
/// dropped too, except for a gRPC call that arrived whole.
pub trait Handler: Send + Sync + 'static {
    type Body: http_body::Body<Data = Bytes, Error: Into<StdError>> + Unpin + 'static;

    fn handle(&self, request: Request<Body>, peer: &Peer) -> impl Future<Output = Response<Self::Body>>;
}

impl<H: Handler> Handler for Arc<H> {
    type Body = H::Body;

    fn handle(&self, request: Request<Body>, peer: &Peer) -> impl Future<Output = Response<Self::Body>> {
        H::handle(self, request, peer)
    }
}

/// Passes a request to a generated tonic server. Those are always ready, so `poll_ready` is skipped.
pub fn call_service<S>(service: &S, request: Request<Body>) -> impl Future<Output = S::Response> + use<S>
where
    S: Service<Request<Body>, Error = Infallible> + Clone,
{
    service.clone().call(request).map(|Ok(response)| response)
}

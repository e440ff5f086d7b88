//! `GET /metrics`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http::header::{ALLOW, CONTENT_LENGTH};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};

use super::{Reply, reply, text};
use crate::net::{Body, Handler, Peer};
use crate::server::app::App;

/// With many rules the text runs to megabytes, and calls on the same thread must not wait until it is all written.
const PIECE_BYTES: usize = 64 * 1024;

type Pieces = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// Serves the metrics at one path, and leaves the others to `rest`.
pub(in crate::server) struct WithMetrics<H> {
    app: Arc<App>,
    path: String,
    rest: H,
}

impl<H> WithMetrics<H> {
    pub fn new(app: &Arc<App>, path: &str, rest: H) -> Self {
        Self { app: Arc::clone(app), path: path.into(), rest }
    }
}

impl<H: Handler> Handler for WithMetrics<H> {
    type Body = Either<H::Body, Pieces>;

    async fn handle(&self, request: Request<Body>, peer: &Peer) -> Response<Self::Body> {
        if request.uri().path() != self.path {
            return self.rest.handle(request, peer).await.map(Either::Left);
        }
        let mut reply = if matches!(*request.method(), Method::GET | Method::HEAD) {
            let metrics = self.app.report(|observer, store| observer.prometheus(store)).await;
            reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics)
        } else {
            let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            reply
        };
        let body = std::mem::take(reply.body_mut()).into_inner().unwrap_or_default();
        reply.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        let pieces = stream::unfold(body, |mut rest| async move {
            tokio::task::yield_now().await;
            let piece = rest.split_to(rest.len().min(PIECE_BYTES));
            (!piece.is_empty()).then(|| (Ok(Frame::data(piece)), rest))
        });
        reply.map(|_| Either::Right(StreamBody::new(pieces.boxed_local())))
    }
}

/// The rest of a listener that is only for metrics.
pub(in crate::server) struct NothingElse;

impl Handler for NothingElse {
    type Body = Full<Bytes>;

    async fn handle(&self, _: Request<Body>, _: &Peer) -> Reply {
        text(StatusCode::NOT_FOUND, "not found\n")
    }
}

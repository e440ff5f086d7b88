//! The HTTP listener's endpoints.

mod check;
mod json;
pub(super) mod metrics;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;

use super::app::App;
use crate::decision::CallError;
use crate::net::{Body, Handler, Peer};

pub(super) type Reply = Response<Full<Bytes>>;

pub(super) fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

/// The text may quote the caller, so browsers are told not to take it for anything else.
pub(super) fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = reply(status, "text/plain; charset=utf-8", body);
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

fn call_failure(error: &CallError) -> Reply {
    let status = match error {
        CallError::EmptyDomain | CallError::NoDescriptors => StatusCode::BAD_REQUEST,
        CallError::NoRules | CallError::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    text(status, format!("{error}\n"))
}

pub(super) struct HttpRouter {
    app: Arc<App>,
}

impl HttpRouter {
    pub fn new(app: &Arc<App>) -> Self {
        Self { app: Arc::clone(app) }
    }
}

impl Handler for HttpRouter {
    type Body = Full<Bytes>;

    async fn handle(&self, request: Request<Body>, peer: &Peer) -> Reply {
        match request.uri().path() {
            "/json" => json::answer(&self.app, request).await,
            path if path.starts_with(check::PREFIX) => check::answer(&self.app, request.into_parts().0, peer).await,
            "/healthcheck" if self.app.is_serving() => text(StatusCode::OK, "OK"),
            "/healthcheck" => text(StatusCode::INTERNAL_SERVER_ERROR, ""),
            _ => text(StatusCode::NOT_FOUND, "not found\n"),
        }
    }
}

//! HTTP/1.1 and HTTP/2 through hyper, for the listeners that serve more than gRPC.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::time::{sleep, timeout};
use tonic::codegen::StdError;

use super::body::{Body, BodyError, Source};
use super::budget::{Awaiting, footprint};
use super::options::{MAX_HEADER_BYTES, MAX_STREAMS, WINDOW_BYTES};
use super::session::{Failure, Session};
use super::{Handler, Limits, Stream};

const LONGEST_UNRESERVED_REPLY: usize = 4096;

pub(super) async fn serve<H: Handler>(
    stream: Box<dyn Stream>,
    session: Session,
    handler: Arc<H>,
) -> Result<(), Failure> {
    let shared = Rc::new(Shared { session, handler, open: Cell::new(0), active: Cell::new(false) });
    let builder = builder(&shared.session.limits);
    let service = service_fn(|request| OpenRequest::new(&shared).answer(request));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let grace = tokio::select! {
        biased;
        outcome = &mut connection => return outcome.map_err(Failure::Transport),
        () = shared.idleness() => return Err(Failure::TimedOut),
        grace = shared.session.retirement() => grace,
    };
    connection.as_mut().graceful_shutdown();
    timeout(grace, connection).await.map_err(|_| Failure::TimedOut)?.map_err(Failure::Transport)
}

fn builder(limits: &Limits) -> Builder<SameThread> {
    let mut builder = Builder::new(SameThread);
    // `Shared::idleness` stands in for hyper's header timeout, which sets a timer for every request.
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES as usize).writev(false);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits.ping_interval)
        .keep_alive_timeout(limits.ping_interval)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(8 * MAX_STREAMS as usize)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);
    builder
}

/// What a connection shares with its requests.
struct Shared<H> {
    session: Session,
    handler: Arc<H>,
    /// Requests whose replies are not yet complete.
    open: Cell<usize>,
    /// Whether a request has finished since `idleness` last looked.
    active: Cell<bool>,
}

impl<H> Shared<H> {
    /// Waits for a whole period without a request. A request head that trickles in does not count as one.
    async fn idleness(&self) {
        sleep(self.session.limits.handshake_timeout).await;
        while self.active.take() || self.open.get() > 0 {
            sleep(self.session.limits.idle_timeout).await;
        }
    }
}

/// Counts a request as open until dropped.
struct OpenRequest<H>(Rc<Shared<H>>);

impl<H: Handler> OpenRequest<H> {
    fn new(shared: &Rc<Shared<H>>) -> Self {
        shared.open.update(|open| open + 1);
        Self(Rc::clone(shared))
    }

    async fn answer(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<impl http_body::Body<Data = Bytes, Error = StdError>>, BodyError> {
        let Shared { session, handler, .. } = &*self.0;
        let request = if request.body().is_end_stream() {
            request.map(|_| Body::from(Bytes::new()))
        } else {
            let overhead = footprint(&request);
            request.map(|body| session.body(Source::Hyper(body), overhead))
        };
        let response = H::handle(handler, request, &session.peer).await;
        // A client may ask for many long replies and read none. An error here ends the stream or the connection.
        let stated = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let length = response.body().size_hint().exact().or_else(stated).unwrap_or(0) as usize;
        let mut reservation = (length > LONGEST_UNRESERVED_REPLY).then(|| session.account.reservation());
        reservation.iter_mut().try_for_each(|reservation| reservation.grow_to(length, Awaiting::Client))?;
        Ok(response.map(|body| {
            body.map_err(move |error| {
                // The body owns this closure, so a streamed reply stays open until it ends.
                let _open = (&self, &reservation);
                error.into()
            })
        }))
    }
}

impl<H> Drop for OpenRequest<H> {
    fn drop(&mut self) {
        self.0.open.update(|open| open - 1);
        self.0.active.set(true);
    }
}

#[derive(Clone, Copy)]
struct SameThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for SameThread {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

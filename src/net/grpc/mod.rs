//! gRPC directly on an `h2` connection.
//!
//! The connection's task works in turns: it reads what has arrived, runs every call, and writes the replies together.
//! Each call overlaps the next (see [`StepAside`]). One that must wait longer is polled in later turns.

mod authority;
mod call;
mod intake;
mod reply;
mod step_aside;
mod waiting;

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::server::{Builder, Connection};
use h2::{Ping, PingPong};
use tokio::time::{Instant, sleep, timeout};

use self::call::{Arrival, Starter};
use self::intake::{Intake, TURN_BYTES, Valve};
pub use self::step_aside::StepAside;
use self::waiting::Waiting;
use super::options::{MAX_HEADER_BYTES, MAX_STREAMS, WINDOW_BYTES};
use super::session::{Failure, Session};
use super::{Body, Handler, Stream};

/// A HEADERS frame and a RST_STREAM frame take at least this much.
const SMALLEST_RESET_CALL_BYTES: usize = 9 + 13;

pub(super) async fn serve<H: Handler>(stream: Box<dyn Stream>, session: &Session, handler: &H) -> Result<(), Failure> {
    let valve = Valve::default();
    let intake = Intake::new(stream, &valve, &session.counters);
    let mut handshake = builder().handshake(intake);
    let mut connection = session
        .handshake(poll_fn(|cx| {
            valve.open();
            pin!(&mut handshake).poll(cx)
        }))
        .await?;
    let mut pings = pin!(unanswered_ping(connection.ping_pong(), session));
    let mut driver = Driver {
        connection,
        valve: &valve,
        arrivals: Vec::new(),
        starter: Starter::new(session, |request| handler.handle(request, &session.peer)),
        waiting: FuturesUnordered::new(),
    };
    let grace = tokio::select! {
        biased;
        outcome = poll_fn(|cx| driver.turn(cx)) => return outcome,
        () = &mut pings => return Err(Failure::TimedOut),
        grace = session.retirement() => grace,
    };
    driver.connection.graceful_shutdown();
    timeout(grace, poll_fn(|cx| driver.turn(cx))).await.map_err(|_| Failure::TimedOut)?
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        // Envoy resets every call that times out, and h2 hangs up when too many are reset before they are accepted.
        // Each turn accepts all that it read, so this many is never reached.
        .max_pending_accept_reset_streams(2 * TURN_BYTES / SMALLEST_RESET_CALL_BYTES);
    builder
}

/// Pings until the client fails to answer. This also ends a client that stalls inside a frame or stops reading.
async fn unanswered_ping(pings: Option<PingPong>, session: &Session) {
    let mut pings = pings.expect("the ping handle is taken once");
    sleep(session.limits.ping_interval).await;
    while pings.send_ping(Ping::opaque()).is_ok() {
        sleep(session.limits.ping_interval).await;
        if pings.poll_pong(&mut Context::from_waker(Waker::noop())).is_pending() {
            return;
        }
    }
}

struct Driver<'a, S, F, B> {
    connection: Connection<Intake<'a>, Bytes>,
    valve: &'a Valve,
    arrivals: Vec<Arrival>,
    starter: Starter<'a, S, F>,
    waiting: FuturesUnordered<Waiting<F, B>>,
}

impl<S, F, B> Driver<'_, S, F, B>
where
    S: Fn(http::Request<Body>) -> F,
    F: Future<Output = http::Response<B>>,
    B: http_body::Body<Data = Bytes> + Unpin,
{
    /// Ready when the connection has ended.
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.valve.open();
        if let Poll::Ready(outcome) = self.exchange(cx) {
            return Poll::Ready(outcome);
        }
        while !(self.arrivals.is_empty() && self.waiting.is_empty()) {
            let read_at = Instant::now();
            self.starter.run(self.arrivals.drain(..), read_at, |call| self.waiting.push(call));
            while let Poll::Ready(Some(())) = self.waiting.poll_next_unpin(cx) {}
            if let Poll::Ready(outcome) = self.exchange(cx) {
                return Poll::Ready(outcome);
            }
            if self.arrivals.is_empty() {
                break;
            }
        }
        Poll::Pending
    }

    /// Writes queued replies and gathers new calls. Running a call between two accepts would cost a write for each.
    fn exchange(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        loop {
            match std::task::ready!(self.connection.poll_accept(cx)) {
                Some(Ok(arrival)) => self.arrivals.push(arrival),
                Some(Err(error)) => return Poll::Ready(Err(Failure::Transport(error.into()))),
                None => return Poll::Ready(Ok(())),
            }
        }
    }
}

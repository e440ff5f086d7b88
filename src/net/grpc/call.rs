//! Starts the calls that have arrived, and finishes those that need not wait.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use tokio::time::Instant;
use tonic::Status;

use super::reply::Reply;
use super::waiting::{Slot, Stage, Waiting, poll_slot, refuse};
use crate::net::body::{Body, Source};
use crate::net::budget::{Awaiting, footprint};
use crate::net::counters::Event;
use crate::net::session::Session;

/// Deadlines are not even read until a call has queued this long.
const SHORTEST_QUEUE_TO_SHED: Duration = Duration::from_millis(1);
/// So a few calls may still run after their deadline, which costs less than reading the clock for each.
const CALLS_PER_CLOCK_READING: usize = 8;

pub(super) type Arrival = (Request<RecvStream>, SendResponse<Bytes>);

pub(super) struct Starter<'a, S, F> {
    session: &'a Session,
    handle: S,
    /// At most two.
    free_slots: Vec<Slot<F>>,
}

/// A call whose handler is in its slot.
struct Begun<F> {
    slot: Slot<F>,
    respond: SendResponse<Bytes>,
    /// Bytes held for the request.
    held: usize,
    awaiting: Awaiting,
}

impl<'a, S, F, B> Starter<'a, S, F>
where
    S: Fn(Request<Body>) -> F,
    F: Future<Output = Response<B>>,
    B: http_body::Body<Data = Bytes> + Unpin,
{
    pub fn new(session: &'a Session, handle: S) -> Self {
        Self { session, handle, free_slots: Vec::new() }
    }

    /// Runs calls as far as they go without waiting, and gives what is left of each to `wait`. The caller must poll
    /// those promptly, since nothing wakes them yet.
    pub fn run(
        &mut self,
        arrivals: impl Iterator<Item = Arrival>,
        read_at: Instant,
        mut wait: impl FnMut(Waiting<F, B>),
    ) {
        let mut previous = None;
        let mut queued = Duration::ZERO;
        for (position, arrival) in (1_usize..).zip(arrivals) {
            if position.is_multiple_of(CALLS_PER_CLOCK_READING) {
                queued = read_at.elapsed();
            }
            let current = self.begin(arrival, queued).and_then(|call| self.advance(call, &mut wait));
            self.resume(std::mem::replace(&mut previous, current), &mut wait);
        }
        self.resume(previous, &mut wait);
    }

    /// `None` if the call is shed.
    fn begin(&mut self, (request, mut respond): Arrival, queued: Duration) -> Option<Begun<F>> {
        let cx = &mut Context::from_waker(Waker::noop());
        if respond.poll_reset(cx).is_ready() {
            self.session.counters.count(Event::CallShed);
            return None;
        }
        if queued >= SHORTEST_QUEUE_TO_SHED && grpc_timeout(request.headers()).is_some_and(|limit| queued >= limit) {
            self.session.counters.count(Event::CallShed);
            refuse(respond, Status::deadline_exceeded("the deadline passed before the call could start"));
            return None;
        }

        let (mut held, mut awaiting) = (footprint(&request), Awaiting::Client);
        let request = request.map(|mut stream| match stream.poll_data(cx) {
            Poll::Ready(Some(Ok(whole))) if stream.is_end_stream() => {
                held += whole.len();
                awaiting = Awaiting::Handler;
                Body::from(whole)
            }
            Poll::Ready(Some(Ok(first))) => self.session.body(Source::H2 { first: Some(first), stream }, 0),
            _ => self.session.body(Source::H2 { first: None, stream }, 0),
        });
        let mut slot = self.free_slots.pop().unwrap_or_else(|| Box::pin(None));
        slot.set(Some((self.handle)(request)));
        Some(Begun { slot, respond, held, awaiting })
    }

    /// Polls the handler once, and returns the call unless that finished it.
    fn advance(&mut self, mut call: Begun<F>, wait: &mut impl FnMut(Waiting<F, B>)) -> Option<Begun<F>> {
        let cx = &mut Context::from_waker(Waker::noop());
        let Poll::Ready(response) = poll_slot(&mut call.slot, cx) else { return Some(call) };
        self.free_slots.push(call.slot);
        let mut reply = Reply::begin(&mut call.respond, response)?;
        if reply.poll_send(cx, self.session.limits.body_timeout).is_pending() {
            wait(Waiting::new(self.session, Stage::Replying(reply), call.held, call.awaiting));
        }
        None
    }

    fn resume(&mut self, call: Option<Begun<F>>, wait: &mut impl FnMut(Waiting<F, B>)) {
        if let Some(Begun { slot, respond, held, awaiting }) = call.and_then(|call| self.advance(call, wait)) {
            wait(Waiting::new(self.session, Stage::Handling(slot, respond), held, awaiting));
        }
    }
}

/// Reads `grpc-timeout`: a number, then a letter for its unit.
fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    // Envoy takes a timeout of 0 to mean none.
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?).filter(|limit| !limit.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_are_read_and_nonsense_means_none() {
        let read = |text: &str| {
            grpc_timeout(&HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())]))
        };
        assert_eq!(read("20m"), Some(Duration::from_millis(20)));
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        assert_eq!(read("7u"), Some(Duration::from_micros(7)));
        for text in ["", "m", "20", "-1S", "0m", "99999999999999999999S"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}

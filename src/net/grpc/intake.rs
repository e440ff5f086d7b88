//! The stream as h2 sees it: read in bounded turns, with illegal authorities repaired.

use std::cell::Cell;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::authority::{LARGEST_HELD_BYTES, Scanner};
use crate::net::Stream;
use crate::net::counters::{Event, ThreadCounters};

/// What one connection may read in a turn, give or take a buffer. h2 reads for as long as there is input, so without
/// this a fast client could fill memory with calls and keep the thread from its other connections.
pub(super) const TURN_BYTES: usize = 256 * 1024;
const BUFFER_BYTES: usize = 2 * LARGEST_HELD_BYTES;

/// Bytes that may still be read in this turn. At zero, the task is already due to be woken for the next.
#[derive(Default)]
pub(super) struct Valve(Cell<usize>);

impl Valve {
    pub fn open(&self) {
        self.0.set(TURN_BYTES);
    }
}

pub(super) struct Intake<'a> {
    stream: Box<dyn Stream>,
    valve: &'a Valve,
    counters: &'a ThreadCounters,
    scanner: Scanner,
    /// `delivered..scanned` is ready for h2, and `scanned..filled` is the start of a frame that is needed whole.
    buffer: Box<[u8]>,
    delivered: usize,
    scanned: usize,
    filled: usize,
}

impl<'a> Intake<'a> {
    pub fn new(stream: Box<dyn Stream>, valve: &'a Valve, counters: &'a ThreadCounters) -> Self {
        let buffer = vec![0; BUFFER_BYTES].into();
        Self { stream, valve, counters, scanner: Scanner::new(), buffer, delivered: 0, scanned: 0, filled: 0 }
    }

    /// Reads once, after everything scanned has been delivered. Returns the number of new bytes.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let allowance = self.valve.0.take();
        if allowance == 0 {
            return Poll::Pending;
        }
        self.buffer.copy_within(self.scanned..self.filled, 0);
        (self.delivered, self.scanned, self.filled) = (0, 0, self.filled - self.scanned);

        let mut space = ReadBuf::new(&mut self.buffer[self.filled..]);
        std::task::ready!(Pin::new(&mut self.stream).poll_read(cx, &mut space))?;
        let read = space.filled().len();
        self.filled += read;
        self.scanned =
            self.scanner.scan(&mut self.buffer[..self.filled], || self.counters.count(Event::AuthorityRepaired));

        self.valve.0.set(allowance.saturating_sub(read));
        if read >= allowance {
            // Unlike a plain wake, this lets the runtime look at the other sockets first.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        }
        Poll::Ready(Ok(read))
    }
}

impl AsyncRead for Intake<'_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.delivered == this.scanned {
            if std::task::ready!(this.poll_refill(cx))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let end = this.scanned.min(this.delivered + out.remaining());
        out.put_slice(&this.buffer[this.delivered..end]);
        this.delivered = end;
        Poll::Ready(Ok(()))
    }
}

/// Not vectored, so that h2 copies replies of up to 1 kB into one write rather than ending a write at each.
impl AsyncWrite for Intake<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

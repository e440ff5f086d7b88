//! Keeps calls going from one thread, and times and judges each.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cupo::net::Address;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustls::ClientConfig;

use super::http1::Http1;
use super::http2::Grpc;
use super::socket::Socket;

pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// A server that answers nothing for this long has failed.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    Failed,
}

pub trait Calls {
    /// Writes the next request, and returns a tag that comes back with its reply.
    fn write(&mut self, request: &mut Vec<u8>) -> usize;

    fn judge(&mut self, tag: usize, reply: &[u8]) -> Verdict;
}

#[derive(Clone, Copy)]
pub(super) struct Ticket {
    tag: usize,
    due: Instant,
}

pub(super) trait Codec {
    fn encode(&mut self, socket: &mut Socket, request: &[u8], ticket: Ticket);

    /// Gives `finish` each call that has ended, with its reply unless it failed.
    fn decode(&mut self, socket: &mut Socket, finish: &mut dyn FnMut(Ticket, Option<&[u8]>));
}

#[derive(Clone)]
pub struct Link {
    pub address: Address,
    pub tls: Option<Arc<ClientConfig>>,
    /// The gRPC method, or none for HTTP/1.1.
    pub method: Option<&'static str>,
    pub connections: usize,
    /// Calls open at once on each connection.
    pub depth: usize,
}

impl Link {
    pub fn grpc(address: &Address) -> Self {
        Self { address: address.clone(), tls: None, method: Some(SHOULD_RATE_LIMIT), connections: 4, depth: 32 }
    }

    pub fn http(address: &Address) -> Self {
        Self { method: None, connections: 128, depth: 1, ..Self::grpc(address) }
    }

    pub fn open(&self) -> Driver {
        let poll = Poll::new().unwrap();
        let connect = |index| {
            let mut socket = Socket::connect(&self.address, self.tls.as_ref()).expect("the server listens");
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(&mut SourceFd(&socket.descriptor), Token(index), interest).unwrap();
            let codec: Box<dyn Codec> = match self.method {
                Some(method) => Box::new(Grpc::new(&mut socket, method, self.tls.is_some())),
                None => Box::new(Http1::new()),
            };
            socket.send().unwrap();
            (socket, codec)
        };
        let connections = (0..self.connections).map(connect).collect();
        let free = (0..self.connections * self.depth).map(|slot| slot % self.connections).collect();
        Driver { poll, connections, free }
    }
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each reply is followed by a new call.
    Flat,
    /// Calls a second. The driver spins, and latency counts from when a call was due, so that a stall hides nothing.
    Exact(u32),
    /// Calls a second, in bursts with sleep between them.
    Gentle(u32),
}

#[derive(Clone, Copy)]
pub enum Length {
    Time(Duration),
    Calls(u64),
}

#[derive(Default)]
pub struct Tally {
    pub admitted: u64,
    pub refused: u64,
    pub failed: u64,
    /// Of the calls that got a verdict, in microseconds.
    pub latencies: Vec<u32>,
}

pub struct Driver {
    poll: Poll,
    connections: Vec<(Socket, Box<dyn Codec>)>,
    /// A connection's index for each further call that it may take.
    free: VecDeque<usize>,
}

impl Driver {
    /// Sends for `length`, and waits for every reply. After an error the driver is of no more use.
    pub fn run(&mut self, calls: &mut dyn Calls, pace: Pace, length: Length, tally: &mut Tally) -> io::Result<()> {
        let (mut events, mut scratch) = (Events::with_capacity(1024), vec![0; 1 << 16]);
        let (mut request, mut written) = (Vec::new(), Vec::new());
        let (slots, started) = (self.free.len(), Instant::now());
        let (mut sent, mut last_heard) = (0, started);
        loop {
            let now = Instant::now();
            let finished = loop {
                let due = match pace {
                    Pace::Flat => now,
                    Pace::Exact(rate) | Pace::Gentle(rate) => started + Duration::from_secs(sent) / rate,
                };
                let finished = match length {
                    Length::Time(time) => now >= started + time,
                    Length::Calls(count) => sent >= count,
                };
                let Some(index) = self.free.pop_front_if(|_| !finished && due <= now) else { break finished };
                request.clear();
                let ticket = Ticket { tag: calls.write(&mut request), due };
                let (socket, codec) = &mut self.connections[index];
                codec.encode(socket, &request, ticket);
                written.push(index);
                sent += 1;
            };
            written.dedup();
            for index in written.drain(..) {
                self.connections[index].0.send()?;
            }
            if finished && self.free.len() == slots {
                return Ok(());
            }
            if now > last_heard + PATIENCE {
                return Err(io::Error::new(ErrorKind::TimedOut, "the server stopped answering"));
            }

            let wait = if matches!(pace, Pace::Exact(_)) { Duration::ZERO } else { Duration::from_millis(2) };
            match self.poll.poll(&mut events, Some(wait)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            for Token(index) in events.iter().map(|event| event.token()) {
                let (socket, codec) = &mut self.connections[index];
                let received = socket.receive(&mut scratch);
                let now = Instant::now();
                codec.decode(socket, &mut |ticket, reply| {
                    last_heard = now;
                    self.free.push_back(index);
                    match reply.map_or(Verdict::Failed, |reply| calls.judge(ticket.tag, reply)) {
                        Verdict::Admitted => tally.admitted += 1,
                        Verdict::Refused => tally.refused += 1,
                        Verdict::Failed => return tally.failed += 1,
                    }
                    tally.latencies.push((now - ticket.due).as_micros() as u32);
                });
                received?;
                written.push(index);
            }
        }
    }

    /// For calls that only prepare a measurement, all of which must be admitted.
    pub fn fill(&mut self, calls: &mut dyn Calls, pace: Pace, count: u64) {
        let mut tally = Tally::default();
        self.run(calls, pace, Length::Calls(count), &mut tally).unwrap();
        assert_eq!(tally.admitted, count, "{} calls were refused and {} failed", tally.refused, tally.failed);
    }
}

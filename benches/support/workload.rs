//! Which keys are called for, and how a call is written.

use std::net::Ipv4Addr;

use super::driver::{Calls, Verdict};
use super::protobuf::{self, descriptor, entry, message, text};

pub const DOMAIN: &str = "bench";
/// The descriptors in a call of [`Workload::wide`].
pub const WIDTH: u64 = 16;

#[derive(Clone)]
pub enum Keys {
    Uniform(u64),
    /// About Zipf's law: each tenfold range of keys gets the same share of the calls.
    Skewed(u64),
    /// Each key once, from this one on.
    New(u64),
}

pub struct Draw {
    keys: Keys,
    random: fastrand::Rng,
}

impl Draw {
    pub fn key(&mut self) -> u64 {
        match &mut self.keys {
            Keys::Uniform(count) => self.random.u64(..*count),
            Keys::Skewed(count) => (*count as f64).powf(self.random.f64()) as u64 - 1,
            Keys::New(next) => std::mem::replace(next, *next + 1),
        }
    }
}

pub fn address(key: u64) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + key as u32)
}

/// The tenant's number and the route that a client calls.
pub fn tenant_and_route(key: u64) -> (u64, &'static str) {
    (key % 1000, ["search", "upload", "status"][key as usize % 3])
}

/// The default call's descriptors: the client's address, and its tenant with a route.
pub fn layers(out: &mut Vec<u8>, key: u64) {
    layers_with(out, key, |_| ());
}

/// `more` writes further fields of each descriptor.
pub fn layers_with(out: &mut Vec<u8>, key: u64, more: impl Fn(&mut Vec<u8>)) {
    let (tenant, route) = tenant_and_route(key);
    message(out, 2, |out| {
        entry(out, "ip", address(key));
        more(out);
    });
    message(out, 2, |out| {
        entry(out, "tenant", format_args!("tenant-{tenant}"));
        entry(out, "route", route);
        more(out);
    });
}

type Write = Box<dyn Fn(&mut Vec<u8>, &mut Draw)>;

pub struct Workload {
    draw: Draw,
    write: Write,
    judge: fn(&[u8]) -> Verdict,
}

impl Workload {
    pub fn new(keys: Keys, write: impl Fn(&mut Vec<u8>, &mut Draw) + 'static, judge: fn(&[u8]) -> Verdict) -> Self {
        Self { draw: Draw { keys, random: fastrand::Rng::with_seed(1) }, write: Box::new(write), judge }
    }

    /// `ShouldRateLimit` calls with these descriptors.
    pub fn decisions(keys: Keys, descriptors: impl Fn(&mut Vec<u8>, &mut Draw) + 'static) -> Self {
        let write = move |out: &mut Vec<u8>, draw: &mut Draw| {
            text(out, 1, DOMAIN);
            descriptors(out, draw);
        };
        Self::new(keys, write, protobuf::decision)
    }

    pub fn layered(keys: Keys) -> Self {
        Self::decisions(keys, |out, draw| layers(out, draw.key()))
    }

    pub fn addresses(keys: Keys, count: u64) -> Self {
        Self::decisions(keys, move |out, draw| (0..count).for_each(|_| descriptor(out, "ip", address(draw.key()))))
    }

    /// Reaches many counters with few calls.
    pub fn wide(keys: Keys) -> Self {
        Self::addresses(keys, WIDTH)
    }
}

impl Calls for Workload {
    fn write(&mut self, request: &mut Vec<u8>) -> usize {
        (self.write)(request, &mut self.draw);
        0
    }

    fn judge(&mut self, _: usize, reply: &[u8]) -> Verdict {
        (self.judge)(reply)
    }
}

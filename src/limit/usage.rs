//! The state of any algorithm.

use serde::{Deserialize, Serialize};

use super::{Algorithm, Balance, Bucket, Charge, Count, Counting, Holder, Meter, Timeline};
use crate::clock::Millis;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    Count(Count),
    Bucket(Bucket),
    Timeline(Timeline),
    Balance(Box<Balance>),
}

impl Usage {
    pub fn unused(algorithm: &Algorithm) -> Self {
        match algorithm {
            Algorithm::FixedWindow(_) => Self::Count(Count::default()),
            Algorithm::TokenBucket { .. } => Self::Bucket(Bucket::default()),
            Algorithm::SlidingWindow(_) | Algorithm::Concurrency { .. } => Self::Timeline(Timeline::default()),
            Algorithm::Balance { .. } => Self::Balance(Box::default()),
        }
    }

    pub fn balance(&self) -> Option<&Balance> {
        if let Self::Balance(balance) = self { Some(balance) } else { None }
    }

    pub fn balance_mut(&mut self) -> Option<&mut Balance> {
        if let Self::Balance(balance) = self { Some(balance) } else { None }
    }

    /// Takes back the change that once led from `before` to `after`, and keeps whatever happened since.
    pub fn undo(&mut self, before: &Self, after: &Self) {
        match (self, before, after) {
            (Self::Count(now), Self::Count(before), Self::Count(after)) => now.undo(*before, *after),
            (Self::Bucket(now), Self::Bucket(before), Self::Bucket(after)) => now.undo(*before, *after),
            (Self::Timeline(now), Self::Timeline(before), Self::Timeline(after)) => now.undo(before, after),
            (Self::Balance(now), Self::Balance(before), Self::Balance(after)) => now.undo(before, after),
            _ => {}
        }
    }
}

/// Runs `$body` on the state, whichever type it has. A trait object would cost a call a dozen indirect jumps.
macro_rules! on_state {
    ($usage:ident, |$state:ident| $body:expr) => {
        match $usage {
            Usage::Count($state) => $body,
            Usage::Bucket($state) => $body,
            Usage::Timeline($state) => $body,
            Usage::Balance($state) => $body,
        }
    };
}

impl Counting for Usage {
    #[inline(always)]
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool {
        on_state!(self, |state| state.advance(meter, now))
    }

    #[inline(always)]
    fn used(&self, meter: &Meter) -> u64 {
        on_state!(self, |state| state.used(meter))
    }

    #[inline(always)]
    fn remaining(&self, meter: &Meter) -> u64 {
        on_state!(self, |state| state.remaining(meter))
    }

    #[inline(always)]
    fn charge(&mut self, meter: &Meter, now: Millis, cost: u64, holder: Holder) -> Charge {
        on_state!(self, |state| state.charge(meter, now, cost, holder))
    }

    #[inline(always)]
    fn refund(&mut self, meter: &Meter, amount: u64, holder: Holder) {
        on_state!(self, |state| state.refund(meter, amount, holder));
    }

    #[inline(always)]
    fn give_back(&mut self, meter: &Meter, now: Millis, amount: u64, charge: Charge) {
        on_state!(self, |state| state.give_back(meter, now, amount, charge));
    }

    #[inline(always)]
    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis> {
        on_state!(self, |state| state.wait(meter, now, cost))
    }

    #[inline(always)]
    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis> {
        on_state!(self, |state| state.reset(meter, now))
    }

    #[inline(always)]
    fn expires(&self, meter: &Meter) -> Millis {
        on_state!(self, |state| state.expires(meter))
    }
}

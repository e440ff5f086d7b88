//! A limit as the algorithms see it, and what every algorithm can do.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{Algorithm, Window};
use crate::clock::{Millis, NEVER, SECOND, within};

/// State dated this far ahead comes from a replica's slightly different clock. Any further, and the clock was set back.
pub(super) const SKEW: Millis = SECOND;

/// An algorithm with the number that holds for one subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub algorithm: Algorithm,
    /// `requests_per_unit`, `max_in_flight` or a balance's allowance.
    pub amount: u64,
}

impl Meter {
    /// The most that can be spent at once, bought credit aside.
    pub fn capacity(&self) -> u64 {
        match self.algorithm {
            Algorithm::TokenBucket { burst: Some(burst), .. } if self.amount > 0 => burst,
            Algorithm::Balance { allowance: None } => 0,
            _ => self.amount,
        }
    }

    pub fn window(&self) -> Option<&Window> {
        self.algorithm.window()
    }

    /// The nominal length of the window or lease; 0 for a balance with no allowance.
    pub fn length(&self) -> Millis {
        match &self.algorithm {
            Algorithm::Concurrency { lease } => *lease,
            algorithm => algorithm.window().map_or(0, Window::length),
        }
    }
}

/// A digest of the request id that took a concurrency slot.
pub type Holder = Option<NonZeroU64>;

/// What must be remembered of a charge to give part of it back later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charge {
    #[serde(deserialize_with = "within::<0, NEVER, _, _>")]
    pub at: Millis,
    /// The part that was paid with bought credit.
    pub credit: u64,
}

/// One subject's use of one limit. Every method but `advance` expects state that was advanced to `now`.
pub trait Counting {
    /// Frees what time has freed. Returns true if the clock was set back, and the state had to be redated.
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool;

    /// How much of the capacity is taken. Charges for refused calls can bring this past it.
    fn used(&self, meter: &Meter) -> u64;

    fn remaining(&self, meter: &Meter) -> u64 {
        meter.capacity().saturating_sub(self.used(meter))
    }

    /// Takes `cost` whether or not it fits, except that a balance stops at zero.
    fn charge(&mut self, meter: &Meter, now: Millis, cost: u64, holder: Holder) -> Charge;

    /// Frees `amount` of what is taken now, or the slot of `holder`.
    fn refund(&mut self, meter: &Meter, amount: u64, holder: Holder);

    /// Frees `amount` of an earlier charge, as far as that charge still counts.
    fn give_back(&mut self, meter: &Meter, now: Millis, amount: u64, charge: Charge);

    /// How long until `cost`, which is above what remains, would fit. `None` if waiting cannot help.
    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis>;

    /// How long until the limit is whole again. `None` if time alone restores nothing.
    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis>;

    /// From this moment the state equals a fresh one, so forgetting it changes no answer.
    fn expires(&self, meter: &Meter) -> Millis;
}

/// `value` without the step that once led from `before` to `after`.
pub(super) fn without_step(value: u64, before: u64, after: u64) -> u64 {
    if after >= before { value.saturating_sub(after - before) } else { value.saturating_add(before - after) }
}

//! Fixed windows, aligned to the clock.

use serde::{Deserialize, Serialize};

use super::meter::{SKEW, without_step};
use super::{Charge, Counting, Holder, Meter};
use crate::clock::Millis;

/// A number that returns to zero at `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub used: u64,
    pub end: Millis,
}

impl Count {
    pub(super) fn undo(&mut self, before: Self, after: Self) {
        if self.end == after.end {
            self.used = without_step(self.used, before.used, after.used);
        }
    }
}

impl Counting for Count {
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool {
        let Some(window) = meter.window() else { return false };
        if now >= self.end {
            *self = Self { used: 0, end: window.end(now) };
            return false;
        }
        // The margin covers long months and days, and lets a long window sit out a small step of the clock.
        let set_back = self.end - now > window.length() + (window.length() / 8).max(SKEW);
        if set_back {
            self.end = window.end(now);
        }
        set_back
    }

    fn used(&self, _: &Meter) -> u64 {
        self.used
    }

    fn charge(&mut self, _: &Meter, now: Millis, cost: u64, _: Holder) -> Charge {
        self.used = self.used.saturating_add(cost);
        Charge { at: now, credit: 0 }
    }

    fn refund(&mut self, _: &Meter, amount: u64, _: Holder) {
        self.used = self.used.saturating_sub(amount);
    }

    fn give_back(&mut self, meter: &Meter, _: Millis, amount: u64, charge: Charge) {
        if meter.window().is_some_and(|window| window.end(charge.at) == self.end) {
            self.refund(meter, amount, None);
        }
    }

    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis> {
        self.reset(meter, now).filter(|_| cost <= meter.capacity())
    }

    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis> {
        meter.window().map(|_| self.end.saturating_sub(now))
    }

    fn expires(&self, _: &Meter) -> Millis {
        if self.used == 0 { 0 } else { self.end }
    }
}

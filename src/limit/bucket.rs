//! Token buckets, in integers: a token is as many drops as the window has milliseconds, so `amount` drops flow in
//! each millisecond and nothing is lost to rounding.

use serde::{Deserialize, Serialize};

use super::meter::SKEW;
use super::{Charge, Counting, Holder, Meter};
use crate::clock::{LONGEST, Millis, NEVER};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    /// Drops missing from a full bucket at the moment `at`.
    missing: u128,
    at: Millis,
}

fn drops(meter: &Meter, tokens: u64) -> u128 {
    u128::from(tokens) * u128::from(meter.length())
}

/// An empty bucket may owe one more burst.
fn deepest(meter: &Meter) -> u128 {
    2 * drops(meter, meter.capacity())
}

impl Bucket {
    /// When no more than `allowed` drops will be missing.
    fn filled_to(&self, meter: &Meter, allowed: u128) -> Option<Millis> {
        // Debt from a higher limit could take years at this rate. It is not cut, since a subject with that limit may
        // share the bucket. Instead the record expires when the deepest debt would have been repaid.
        let too_deep = meter.amount > 0 && self.missing > deepest(meter);
        let lacking = if too_deep { deepest(meter) } else { self.missing.saturating_sub(allowed) };
        let takes = match meter.amount {
            _ if lacking == 0 => 0,
            0 => return None,
            rate => lacking.div_ceil(rate.into()),
        };
        (takes <= LONGEST.into()).then(|| self.at + takes as Millis)
    }

    pub(super) fn undo(&mut self, before: Self, after: Self) {
        self.missing = self.missing.saturating_add(before.missing).saturating_sub(after.missing);
    }
}

impl Counting for Bucket {
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool {
        let refill = u128::from(now.saturating_sub(self.at)) * u128::from(meter.amount);
        self.missing = self.missing.saturating_sub(refill);
        let set_back = self.at > now + SKEW;
        self.at = if set_back { now } else { self.at.max(now) };
        set_back
    }

    fn used(&self, meter: &Meter) -> u64 {
        self.missing.div_ceil(drops(meter, 1).max(1)).try_into().unwrap_or(u64::MAX)
    }

    fn charge(&mut self, meter: &Meter, now: Millis, cost: u64, _: Holder) -> Charge {
        self.missing = self.missing.saturating_add(drops(meter, cost)).min(deepest(meter).max(self.missing));
        Charge { at: now, credit: 0 }
    }

    fn refund(&mut self, meter: &Meter, amount: u64, _: Holder) {
        self.missing = self.missing.saturating_sub(drops(meter, amount));
    }

    fn give_back(&mut self, meter: &Meter, now: Millis, amount: u64, charge: Charge) {
        if now < charge.at + meter.length() {
            self.refund(meter, amount, None);
        }
    }

    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis> {
        let allowed = drops(meter, meter.capacity().checked_sub(cost)?);
        Some(self.filled_to(meter, allowed)?.saturating_sub(now))
    }

    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis> {
        self.wait(meter, now, meter.capacity())
    }

    fn expires(&self, meter: &Meter) -> Millis {
        self.filled_to(meter, 0).unwrap_or(self.at + LONGEST).min(NEVER - 1)
    }
}

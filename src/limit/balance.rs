//! Prepaid credit, spent after an allowance that renews with each window.

use serde::{Deserialize, Serialize};

use super::meter::without_step;
use super::{Charge, Count, Counting, Holder, Meter};
use crate::clock::{Millis, NEVER};
use crate::descriptor::Subject;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    pub credit: u64,
    pub allowance: Count,
    /// A cost was refused since the last top-up or renewal, so a cost of 0 is refused too.
    pub exhausted: bool,
    /// The low-balance webhook was queued since the last top-up.
    pub notified: bool,
    /// Known from the first top-up on. It lets credit be listed and exported.
    pub owner: Option<Subject>,
}

impl Balance {
    /// `None`, with nothing changed, if the credit would not fit in 64 bits.
    pub fn top_up(&mut self, owner: &Subject, amount: u64) -> Option<()> {
        self.credit = self.credit.checked_add(amount)?;
        (self.exhausted, self.notified, self.owner) = (false, false, Some(owner.clone()));
        Some(())
    }

    pub(super) fn undo(&mut self, before: &Self, after: &Self) {
        self.credit = without_step(self.credit, before.credit, after.credit);
        self.allowance.undo(before.allowance, after.allowance);
        if before.notified != after.notified {
            self.notified = before.notified;
        }
        if before.exhausted != after.exhausted {
            self.exhausted = before.exhausted;
        }
    }
}

impl Counting for Balance {
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool {
        if meter.window().is_some() && now >= self.allowance.end {
            self.exhausted = false;
        }
        self.allowance.advance(meter, now)
    }

    fn used(&self, _: &Meter) -> u64 {
        self.allowance.used
    }

    fn remaining(&self, meter: &Meter) -> u64 {
        self.allowance.remaining(meter).saturating_add(self.credit)
    }

    fn charge(&mut self, meter: &Meter, now: Millis, cost: u64, _: Holder) -> Charge {
        let free = cost.min(self.allowance.remaining(meter));
        let credit = (cost - free).min(self.credit);
        self.allowance.charge(meter, now, free, None);
        self.credit -= credit;
        Charge { at: now, credit }
    }

    fn refund(&mut self, _: &Meter, _: u64, _: Holder) {}

    /// Credit was spent last, so it comes back first.
    fn give_back(&mut self, meter: &Meter, now: Millis, amount: u64, charge: Charge) {
        let credit = amount.min(charge.credit);
        self.credit = self.credit.saturating_add(credit);
        self.allowance.give_back(meter, now, amount - credit, charge);
    }

    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis> {
        self.allowance.wait(meter, now, cost.saturating_sub(self.credit))
    }

    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis> {
        self.allowance.reset(meter, now)
    }

    fn expires(&self, _: &Meter) -> Millis {
        if self.credit > 0 || self.owner.is_some() || self.notified { NEVER } else { self.allowance.end }
    }
}

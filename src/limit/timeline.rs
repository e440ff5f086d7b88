//! Sliding windows and concurrency slots: in both, each charge lapses a fixed time after it was made.
//!
//! Charges close in time are kept as one, which lapses with the last of them. So capacity may come back a little
//! late but never early, and memory is constant. Only slots with a holder are kept singly.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::meter::SKEW;
use super::{Charge, Counting, Holder, Meter};
use crate::clock::Millis;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// In order of lapsing; none is empty.
    parts: VecDeque<Part>,
    /// The sum of the parts.
    total: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    lapses: Millis,
    amount: u64,
    holder: Holder,
}

/// The span within which charges are kept as one.
fn grain(meter: &Meter) -> Millis {
    (meter.length() / if meter.algorithm.is_concurrency() { 100 } else { 10 }).max(1)
}

impl Timeline {
    pub fn last_lapse(&self) -> Millis {
        self.parts.back().map_or(0, |part| part.lapses)
    }

    /// Returns how much was taken.
    fn take_from(&mut self, position: usize, most: u64) -> u64 {
        let Some(part) = self.parts.get_mut(position) else { return 0 };
        let taken = part.amount.min(most);
        part.amount -= taken;
        self.total = self.total.saturating_sub(taken.into());
        if part.amount == 0 {
            self.parts.remove(position);
        }
        taken
    }

    /// The part into which a charge that lapses at `lapses` went.
    fn part_of(&self, lapses: Millis, holder: Holder) -> Option<usize> {
        self.parts.iter().position(|part| part.lapses >= lapses && part.holder == holder)
    }

    /// Takes back a charge or a refund.
    pub(super) fn undo(&mut self, before: &Self, after: &Self) {
        if before.total > after.total {
            let mut kept = after.parts.iter().peekable();
            for part in &before.parts {
                let left = kept.next_if(|kept| (kept.lapses, kept.holder) == (part.lapses, part.holder));
                let amount = part.amount.saturating_sub(left.map_or(0, |left| left.amount));
                if amount > 0 {
                    let position = self.parts.partition_point(|other| other.lapses <= part.lapses);
                    self.parts.insert(position, Part { amount, ..*part });
                    self.total += u128::from(amount);
                }
            }
        }
        let added = after.total.saturating_sub(before.total).try_into().unwrap_or(u64::MAX);
        if let Some(position) = after.parts.back().and_then(|last| self.part_of(last.lapses, last.holder)) {
            self.take_from(position, added);
        }
    }
}

impl Counting for Timeline {
    fn advance(&mut self, meter: &Meter, now: Millis) -> bool {
        while self.parts.front().is_some_and(|part| part.lapses <= now) {
            self.take_from(0, u64::MAX);
        }
        let latest = now + meter.length();
        let set_back = self.parts.back().is_some_and(|part| part.lapses > latest + SKEW);
        if set_back {
            self.parts.iter_mut().for_each(|part| part.lapses = part.lapses.min(latest));
        }
        set_back
    }

    fn used(&self, _: &Meter) -> u64 {
        self.total.try_into().unwrap_or(u64::MAX)
    }

    fn charge(&mut self, meter: &Meter, now: Millis, cost: u64, holder: Holder) -> Charge {
        let holder = holder.filter(|_| meter.algorithm.is_concurrency());
        let lapses = (now + meter.length()).max(self.last_lapse());
        match self.parts.back_mut() {
            _ if cost == 0 => {}
            Some(last) if last.holder.or(holder).is_none() && last.lapses >= lapses - lapses % grain(meter) => {
                let amount = last.amount.saturating_add(cost);
                self.total += u128::from(amount - last.amount);
                *last = Part { lapses, amount, holder };
            }
            _ => {
                if self.parts.capacity() == 0 {
                    // Most subjects call once.
                    self.parts.reserve_exact(1);
                }
                self.parts.push_back(Part { lapses, amount: cost, holder });
                self.total += u128::from(cost);
            }
        }
        Charge { at: now, credit: 0 }
    }

    fn refund(&mut self, meter: &Meter, mut amount: u64, holder: Holder) {
        if !meter.algorithm.is_concurrency() {
            while amount > 0 && !self.parts.is_empty() {
                amount -= self.take_from(self.parts.len() - 1, amount);
            }
        } else if let Some(position) = holder.and_then(|_| self.part_of(0, holder)) {
            self.take_from(position, u64::MAX);
        }
    }

    fn give_back(&mut self, meter: &Meter, now: Millis, amount: u64, charge: Charge) {
        let lapses = charge.at + meter.length();
        if let Some(position) = self.part_of(lapses, None)
            && lapses > now
            && self.parts[position].lapses < lapses + grain(meter)
        {
            self.take_from(position, amount);
        }
    }

    fn wait(&self, meter: &Meter, now: Millis, cost: u64) -> Option<Millis> {
        let allowed = u128::from(meter.capacity().checked_sub(cost)?);
        let mut left = self.total;
        let last_needed = self.parts.iter().find(|part| {
            left = left.saturating_sub(part.amount.into());
            left <= allowed
        });
        Some(last_needed.map_or(0, |part| part.lapses.saturating_sub(now)))
    }

    fn reset(&self, meter: &Meter, now: Millis) -> Option<Millis> {
        Some(self.expires(meter).saturating_sub(now))
    }

    fn expires(&self, _: &Meter) -> Millis {
        self.last_lapse()
    }
}

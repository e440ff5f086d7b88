//! The record of a hold. It is serialised, so changing a field needs a new format version.

use serde::{Deserialize, Serialize};

use super::Key;
use crate::limit::{Charge, Meter};

/// An estimate that was charged in advance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// A digest of the descriptors and costs, to tell a repeated request from another one with the same id.
    pub request: u64,
    pub parts: Vec<HoldPart>,
    /// Present once settled: by how much the balances fell short.
    pub shortfall: Option<u64>,
}

impl Hold {
    /// What is left for each counter.
    pub fn undrawn(&self) -> Vec<(Key, u64)> {
        let mut parts: Vec<_> = self.parts.iter().map(|part| (part.key, part.undrawn())).collect();
        parts.sort_unstable();
        let total = |same: &[(Key, u64)]| (same[0].0, same.iter().map(|part| part.1).fold(0, u64::saturating_add));
        parts.chunk_by(|one, next| one.0 == next.0).map(total).collect()
    }

    /// Notes a call's cost. What the hold lacked was paid by `top_up`, and joins it so that settling does not charge
    /// that again.
    pub fn draw(&mut self, key: Key, mut cost: u64, top_up: Option<Charge>) {
        let mut parts = self.parts.iter_mut().filter(|part| part.key == key).peekable();
        while let Some(part) = parts.next() {
            if let Some(charge) = top_up.filter(|_| parts.peek().is_none()) {
                part.reserved = part.reserved.max(part.drawn.saturating_add(cost));
                part.charge.credit = part.charge.credit.saturating_add(charge.credit);
            }
            let drawn = part.undrawn().min(cost);
            part.drawn += drawn;
            cost -= drawn;
        }
    }

    pub(super) fn undo(&mut self, before: &Self, after: &Self) {
        let back = |now: &mut u64, before, after: u64| *now = now.saturating_sub(after.saturating_sub(before));
        for ((now, before), after) in self.parts.iter_mut().zip(&before.parts).zip(&after.parts) {
            back(&mut now.drawn, before.drawn, after.drawn);
            back(&mut now.reserved, before.reserved, after.reserved);
            back(&mut now.charge.credit, before.charge.credit, after.charge.credit);
        }
    }
}

/// A hold's share of one counter or balance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldPart {
    pub key: Key,
    pub meter: Meter,
    /// The descriptor's position in the request.
    pub descriptor: usize,
    pub label: String,
    pub reserved: u64,
    /// Once settled, the true cost.
    pub drawn: u64,
    pub charge: Charge,
}

impl HoldPart {
    fn undrawn(&self) -> u64 {
        self.reserved.saturating_sub(self.drawn)
    }
}

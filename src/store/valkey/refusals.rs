//! Answers a flood from the mirror, as long as the server has lately confirmed the refusal.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{Millis, NEVER};
use crate::store::{Cell, Cells, Key, Table, Transaction, Wanted};

/// So a reset or refund on another replica shows this late at most.
const TRUSTED_FOR: Millis = 250;
const PLACES: usize = 1 << 16;

/// Each place holds the low bits of the time, under a fingerprint of the key. Keys that meet displace each other.
pub(super) struct Refusals(Box<[AtomicU64]>);

const TIME_BITS: u64 = NEVER >> 16;

impl Default for Refusals {
    fn default() -> Self {
        Self((0..PLACES).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Refusals {
    fn place(&self, key: Key) -> &AtomicU64 {
        &self.0[key.low as usize % PLACES]
    }

    /// The server held what the mirror has for these records at `now`.
    pub fn confirm(&self, wanted: &[Wanted], now: Millis) {
        for Wanted { key, .. } in wanted {
            self.place(*key).store(key.low & !TIME_BITS | now & TIME_BITS, Relaxed);
        }
    }

    /// Returns whether the transaction has run, and holds a refusal that changed nothing.
    pub fn answer(&self, transaction: &mut dyn Transaction, mirror: &Table) -> bool {
        let wanted = transaction.wanted();
        let stamp = |key: Key| Some(self.place(key).load(Relaxed)).filter(|stamp| (stamp ^ key.low) & !TIME_BITS == 0);
        if wanted.iter().any(|wanted| wanted.privileged || stamp(wanted.key).is_none()) {
            return false;
        }
        let now = mirror.now();
        let is_fresh = |stamp: u64| now.wrapping_sub(stamp) & TIME_BITS < TRUSTED_FOR;
        if !wanted.iter().all(|wanted| stamp(wanted.key).is_some_and(is_fresh)) {
            return false;
        }
        let mut cells = Cells::new(now, true);
        cells.cells.extend(wanted.iter().map(|Wanted { key, .. }| Cell::new(*key, mirror.copy(*key, now), false)));
        transaction.run(&mut cells);
        transaction.is_lasting_refusal() && cells.cells.iter().all(|cell| !cell.changed)
    }
}

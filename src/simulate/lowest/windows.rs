//! How many calls each of a limit's counters had in each fixed window.

use std::collections::BTreeMap;

use ahash::AHashMap;

use crate::clock::Millis;
use crate::limit::Window;

/// Counting this many calls in one go lets their cache misses overlap.
const BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Windows {
    /// Windows are aligned to the clock, so all counters end together.
    end: Millis,
    /// Calls in the present window, by counter.
    open: AHashMap<u64, u64>,
    /// The counters of calls that are not yet in `open`.
    batch: Vec<u64>,
    /// How often a counter ended a window with so many calls. N calls give fewer than √(2N) different numbers.
    closed: BTreeMap<u64, u64>,
}

impl Windows {
    pub fn add(&mut self, window: &Window, counter: u64, time: Millis) {
        if time >= self.end {
            self.close();
            self.end = window.end(time);
        }
        self.batch.push(counter);
        if self.batch.len() == BATCH {
            self.count_batch();
        }
    }

    fn count_batch(&mut self) {
        self.batch.drain(..).for_each(|counter| *self.open.entry(counter).or_default() += 1);
    }

    pub fn close(&mut self) {
        self.count_batch();
        let counters = self.open.len();
        self.open.drain().for_each(|(_, calls)| *self.closed.entry(calls).or_default() += 1);
        self.open.shrink_to(2 * counters);
    }

    /// The fewest calls that a window must admit for the closed ones to refuse at most `tolerance` in all.
    pub fn lowest(&self, tolerance: u64) -> u64 {
        let refused = |most: u64| self.closed.range(most..).map(|(calls, times)| (calls - most) * times).sum::<u64>();
        let (mut failing, mut passing) = (0, self.closed.last_key_value().map_or(0, |(calls, _)| *calls));
        while passing - failing > 1 {
            let middle = failing.midpoint(passing);
            if refused(middle) > tolerance {
                failing = middle;
            } else {
                passing = middle;
            }
        }
        passing
    }
}

//! Finds the lowest number with which each limit, taken alone, would admit a share of its calls.
//!
//! For a fixed window that follows from how many calls each window had. What a sliding window or a bucket admits
//! depends on what it refused before, so their calls go to a `trace`, and a `search` replays it with other numbers.

mod search;
mod trace;
mod windows;

use std::io;

use search::Search;
use trace::{Trace, Traced};
use windows::Windows;

use super::report::Lowest;
use crate::clock::Millis;
use crate::limit::{Algorithm, Window};

/// The calls that met each limit.
pub(super) struct Demand<'r> {
    limits: Vec<Asked<'r>>,
    trace: Trace,
    charges_refused: bool,
}

struct Asked<'r> {
    algorithm: &'r Algorithm,
    window: &'r Window,
    cost: u64,
    calls: u64,
    windows: Windows,
}

impl Asked<'_> {
    fn needs_search(&self) -> bool {
        !matches!(self.algorithm, Algorithm::FixedWindow(_))
    }

    /// How many calls may be refused for each share in [`Lowest`], the laxest first.
    fn tolerances(&self) -> [u64; 3] {
        [self.calls / 100, self.calls / 1000, 0]
    }

    /// The number that lets `calls` calls pass at once. A call that costs nothing still needs something to be left.
    fn amount_for(&self, calls: u64) -> u64 {
        calls.saturating_mul(self.cost).max(1)
    }
}

impl<'r> Demand<'r> {
    /// `limits` gives the algorithm, window and cost of each.
    pub fn new(limits: impl Iterator<Item = (&'r Algorithm, &'r Window, u64)>, charges_refused: bool) -> Self {
        let asked =
            |(algorithm, window, cost)| Asked { algorithm, window, cost, calls: 0, windows: Windows::default() };
        Self { limits: limits.map(asked).collect(), trace: Trace::new(), charges_refused }
    }

    /// `counter` is a digest. Times never go back.
    pub fn add(&mut self, limit: usize, counter: u64, time: Millis) -> io::Result<()> {
        let asked = &mut self.limits[limit];
        asked.calls += 1;
        asked.windows.add(asked.window, counter, time);
        if asked.needs_search() { self.trace.push(Traced { limit, counter, time }) } else { Ok(()) }
    }

    /// One for each limit.
    pub fn into_lowest(mut self) -> io::Result<Vec<Lowest>> {
        self.limits.iter_mut().for_each(|asked| asked.windows.close());
        let as_fixed = |asked: &Asked<'_>| {
            let lowest = |tolerance| (asked.calls > 0).then(|| asked.amount_for(asked.windows.lowest(tolerance)));
            asked.tolerances().map(lowest)
        };
        let start = |asked| {
            let [guess, ..] = as_fixed(asked);
            guess.filter(|_| asked.needs_search()).map(|guess| Search::new(asked, guess, self.charges_refused))
        };
        let mut searches: Vec<_> = self.limits.iter().map(start).collect();
        while searches.iter_mut().flatten().map(Search::start_trial).filter(|started| *started).count() > 0 {
            self.trace.replay(|call| {
                if let Some(search) = &mut searches[call.limit] {
                    search.judge(call.counter, call.time);
                }
            })?;
        }
        let found = self.limits.iter().zip(searches).map(|(asked, search)| match search {
            Some(search) => search.found(),
            None => as_fixed(asked),
        });
        Ok(found.map(|[p99, p99_9, all]| Lowest { p99, p99_9, all }).collect())
    }
}

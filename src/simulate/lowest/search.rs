//! Bisects for a sliding window's or bucket's lowest numbers. Each trial judges the limit's calls with one number.

use std::collections::BTreeMap;

use ahash::AHashMap;

use super::Asked;
use crate::clock::Millis;
use crate::limit::{Algorithm, Counting, Meter, Usage};

pub(super) struct Search<'a> {
    asked: &'a Asked<'a>,
    charges_refused: bool,
    first_amount: u64,
    /// No higher number admits more.
    ceiling: u64,
    /// The calls refused with each number tried.
    tried: BTreeMap<u64, u64>,
    /// The counters that refused a call with a number below all those still to be tried. No other counter can refuse
    /// one now, which lets later trials pass over most calls.
    suspects: Option<Counters>,
    trial: Option<Trial>,
}

struct Trial {
    meter: Meter,
    /// That of the laxest share whose number is still unknown.
    tolerance: u64,
    refused: u64,
    refusing: Counters,
    usages: AHashMap<u64, Usage>,
    /// The size of `usages` at which the expired ones are dropped.
    sweep_at: usize,
}

impl<'a> Search<'a> {
    /// `guess` is what a fixed window would need.
    pub fn new(asked: &'a Asked<'a>, guess: u64, charges_refused: bool) -> Self {
        let ceiling = match asked.algorithm {
            // This rate pays off the deepest debt and fills the bucket in one millisecond.
            Algorithm::TokenBucket { burst: Some(burst), window } => burst.saturating_mul(2 * window.length()),
            _ => asked.amount_for(asked.calls),
        };
        // A first trial that fails narrows the suspects at once.
        let first_amount = (guess / 2).clamp(1, ceiling);
        Self { asked, charges_refused, first_amount, ceiling, tried: BTreeMap::new(), suspects: None, trial: None }
    }

    /// The highest number known to refuse too many, or 0, and the next one that was tried.
    fn bounds(&self, tolerance: u64) -> (u64, Option<u64>) {
        let failing = self.tried.iter().rfind(|(_, refused)| **refused > tolerance).map_or(0, |(amount, _)| *amount);
        (failing, self.tried.keys().copied().find(|amount| *amount > failing))
    }

    fn next_amount(&self, tolerance: u64) -> Option<u64> {
        match self.bounds(tolerance) {
            (0, None) => Some(self.first_amount),
            (failing, None) => (failing < self.ceiling).then_some(self.ceiling),
            (failing, Some(passing)) if passing - failing == 1 => None,
            (0, Some(passing)) => Some(passing / 2),
            (failing, Some(passing)) => Some(failing.midpoint(passing).min(failing.saturating_mul(2))),
        }
    }

    /// Ends the trial under way, and returns whether another is needed.
    pub fn start_trial(&mut self) -> bool {
        if let Some(trial) = self.trial.take() {
            self.tried.insert(trial.meter.amount, trial.refused);
            if trial.refused > trial.tolerance {
                self.suspects = Some(trial.refusing);
            }
        }
        let trial = |tolerance| {
            let meter = Meter { amount: self.next_amount(tolerance)?, algorithm: self.asked.algorithm.clone() };
            let refusing = Counters::for_calls(self.asked.calls);
            Some(Trial { meter, tolerance, refused: 0, refusing, usages: AHashMap::new(), sweep_at: 0 })
        };
        self.trial = self.asked.tolerances().into_iter().find_map(trial);
        self.trial.is_some()
    }

    pub fn judge(&mut self, counter: u64, now: Millis) {
        let is_suspect = self.suspects.as_ref().is_none_or(|suspects| suspects.may_hold(counter));
        let Some(trial) = self.trial.as_mut().filter(|_| is_suspect) else { return };
        let (meter, cost) = (&trial.meter, self.asked.cost);
        if trial.usages.len() >= trial.sweep_at {
            trial.usages.retain(|_, usage| usage.expires(meter) > now);
            trial.sweep_at = 2 * trial.usages.len() + 64;
            trial.usages.shrink_to(2 * trial.sweep_at);
        }
        let usage = trial.usages.entry(counter).or_insert_with(|| Usage::unused(&meter.algorithm));
        usage.advance(meter, now);
        let is_over = usage.remaining(meter) < cost.max(1);
        if is_over {
            trial.refused += 1;
            trial.refusing.insert(counter);
        }
        if !is_over || self.charges_refused {
            usage.charge(meter, now, cost, None);
        }
    }

    /// One for each tolerance, once no more trials are needed.
    pub fn found(&self) -> [Option<u64>; 3] {
        self.asked.tolerances().map(|tolerance| self.bounds(tolerance).1)
    }
}

/// A set of bounded size, which may also seem to hold counters that were never put in.
struct Counters(Vec<u64>);

impl Counters {
    const MOST_BITS: u64 = 1 << 20;

    fn for_calls(calls: u64) -> Self {
        Self(vec![0; calls.clamp(64, Self::MOST_BITS).next_power_of_two() as usize / 64])
    }

    fn place(&self, counter: u64) -> (usize, u64) {
        ((counter / 64) as usize & (self.0.len() - 1), 1 << (counter % 64))
    }

    fn insert(&mut self, counter: u64) {
        let (word, bit) = self.place(counter);
        self.0[word] |= bit;
    }

    fn may_hold(&self, counter: u64) -> bool {
        let (word, bit) = self.place(counter);
        self.0[word] & bit != 0
    }
}

//! Calls and refusals, second by second.

use std::collections::VecDeque;
use std::ops::AddAssign;

/// How many finished seconds are remembered.
pub(super) const SECONDS: u64 = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub calls: u64,
    pub refused: u64,
    pub shadow_refused: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.refused += other.refused;
        self.shadow_refused += other.shadow_refused;
    }
}

/// Seconds are numbered from the start, so they never go back.
#[derive(Debug, Default)]
pub(super) struct History {
    pub total: Tally,
    /// Only seconds with calls, oldest first.
    seconds: VecDeque<(u64, Tally)>,
}

impl History {
    pub fn add(&mut self, second: u64, tally: Tally) {
        if tally.calls == 0 {
            return;
        }
        self.total += tally;
        match self.seconds.back_mut() {
            Some((last, sum)) if *last == second => *sum += tally,
            _ => {
                self.seconds.drain(..self.seconds.partition_point(|(old, _)| old + SECONDS < second));
                self.seconds.push_back((second, tally));
            }
        }
    }

    /// The remembered seconds and the unfinished one, together.
    pub fn recent(&self, now: u64) -> Tally {
        let mut sum = Tally::default();
        self.seconds.iter().filter(|(second, _)| second + SECONDS >= now).for_each(|(_, tally)| sum += *tally);
        sum
    }

    /// Each finished second, oldest first.
    pub fn finished(&self, now: u64) -> Vec<Tally> {
        let mut all = vec![Tally::default(); SECONDS as usize];
        for (second, tally) in &self.seconds {
            if let Some(place) = (second + SECONDS).checked_sub(now).and_then(|index| all.get_mut(index as usize)) {
                *place = *tally;
            }
        }
        all
    }
}

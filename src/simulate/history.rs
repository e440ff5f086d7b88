//! Calls and refusals over time, in bounded memory, for a log whose span is not known until its end.

use super::report::{Chart, Counts, Period};
use crate::clock::{DAY, HOUR, MINUTE, Millis, SECOND};

const MOST_KEPT: usize = 4096;
const MOST_CHARTED: Millis = 30;

/// Each divides the next. Longer steps double.
const STEPS: [Millis; 13] = [
    SECOND,
    5 * SECOND,
    10 * SECOND,
    30 * SECOND,
    MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    30 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
];

pub(super) struct History {
    step: Millis,
    /// Only those that had calls, so that a gap of years costs nothing.
    periods: Vec<Period>,
}

impl History {
    pub fn new() -> Self {
        Self { step: STEPS[0], periods: Vec::new() }
    }

    /// Times never go back.
    pub fn add(&mut self, time: Millis, counts: Counts) {
        match self.periods.last_mut() {
            Some(last) if time < last.start + self.step => last.counts += counts,
            _ => self.periods.push(Period { start: time - time % self.step, counts }),
        }
        while self.periods.len() > MOST_KEPT {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        let step = STEPS.into_iter().find(|step| *step > self.step).unwrap_or(2 * self.step);
        let finer = std::mem::replace(self, Self { step, periods: Vec::new() });
        finer.periods.into_iter().for_each(|period| self.add(period.start, period.counts));
    }

    pub fn into_chart(mut self) -> Chart {
        let stray_calls = self.drop_strays();
        let span =
            |periods: &[Period]| periods.first().zip(periods.last()).map(|(first, last)| (first.start, last.start));
        while span(&self.periods).is_some_and(|(first, last)| (last - first) / self.step >= MOST_CHARTED) {
            self.coarsen();
        }
        let starts =
            span(&self.periods).into_iter().flat_map(|(first, last)| (first..=last).step_by(self.step as usize));
        let period = |start| {
            let known = self.periods.iter().find(|period| period.start == start);
            Period { start, counts: known.map(|period| period.counts).unwrap_or_default() }
        };
        Chart { step_seconds: self.step / SECOND, periods: starts.map(period).collect(), stray_calls }
    }

    /// A few calls dated far from all the rest would squeeze those into one bar. Returns how many there were.
    fn drop_strays(&mut self) -> u64 {
        let calls = |periods: &[Period]| periods.iter().map(|period| period.counts.calls).sum::<u64>();
        let all = calls(&self.periods);
        let time_of = |rank: u64| {
            let mut seen = 0;
            self.periods.iter().find_map(|period| {
                seen += period.counts.calls;
                (seen > rank).then_some(period.start)
            })
        };
        let few = all.div_ceil(100).min(all / 4);
        let Some((first, last)) = time_of(few).zip(time_of(all.saturating_sub(few + 1))) else { return 0 };
        let margin = (10 * (last - first)).max(DAY);
        self.periods.retain(|period| (first.saturating_sub(margin)..=last + margin).contains(&period.start));
        all - calls(&self.periods)
    }
}

//! The heaviest of any number of clients, in fixed memory.

use std::collections::VecDeque;

use ahash::AHashMap;

use super::history::SECONDS;

const CAPACITY: usize = 1024;
/// The seconds that each sketch of a [`Recent`] covers.
const SPAN: u64 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    sum: u64,
    largest: u64,
    /// The sum, less what was taken off to make room.
    score: u64,
}

impl Count {
    /// One sample proves only one call, however many it stands for. Leaving the weightiest out keeps a client that
    /// was picked by chance off the list.
    pub fn calls(&self) -> u64 {
        self.sum - self.largest + 1
    }

    pub fn is_estimate(&self) -> bool {
        self.largest > 1
    }

    fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.score += other.score;
        self.largest = self.largest.max(other.largest);
    }
}

/// Misra and Gries's summary: a client with more than 2 / [`CAPACITY`] of the weight is always in it.
#[derive(Debug, Default)]
pub(super) struct Sketch(AHashMap<Box<str>, Count>);

impl Sketch {
    pub fn add(&mut self, client: &str, weight: u64) {
        let count = Count { sum: weight, largest: weight, score: weight };
        if let Some(known) = self.0.get_mut(client) {
            return known.add(count);
        }
        if self.0.len() == CAPACITY {
            let mut scores: Vec<_> = self.0.values().map(|count| count.score).collect();
            let median = *scores.select_nth_unstable(CAPACITY / 2).1;
            self.0.retain(|_, count| {
                count.score = count.score.saturating_sub(median);
                count.score > 0
            });
        }
        self.0.insert(client.into(), count);
    }
}

/// Heaviest first.
pub(super) fn heaviest<'a>(sketches: impl IntoIterator<Item = &'a Sketch>, most: usize) -> Vec<(&'a str, Count)> {
    let mut merged = AHashMap::<&str, Count>::new();
    for (client, count) in sketches.into_iter().flat_map(|sketch| &sketch.0) {
        merged.entry(client).or_default().add(*count);
    }
    let mut all: Vec<_> = merged.into_iter().collect();
    all.sort_unstable_by_key(|(client, count)| (std::cmp::Reverse(count.calls()), *client));
    all.truncate(most);
    all
}

/// The last minute or so.
#[derive(Debug, Default)]
pub(super) struct Recent(VecDeque<(u64, Sketch)>);

impl Recent {
    pub fn add(&mut self, second: u64, client: &str, weight: u64) {
        let start = second - second % SPAN;
        if self.0.back().is_none_or(|(last, _)| *last != start) {
            self.0.retain(|(old, _)| old + SECONDS >= second);
            self.0.push_back((start, Sketch::default()));
        }
        self.0.back_mut().expect("one was just made").1.add(client, weight);
    }

    pub fn heaviest(&self, now: u64, most: usize) -> Vec<(&str, Count)> {
        heaviest(self.0.iter().filter(|(start, _)| start + SECONDS >= now).map(|(_, sketch)| sketch), most)
    }
}

//! The heaviest of any number of clients, in fixed memory.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::hash::Hash;

use ahash::AHashMap;

use super::history::SECONDS;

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

/// Misra and Gries's summary: a client with more than 2 / `CAPACITY` of the weight is always in it.
#[derive(Debug)]
pub struct Sketch<K = Box<str>, V = (), const CAPACITY: usize = 1024>(AHashMap<K, (Count, V)>);

impl<K, V, const CAPACITY: usize> Default for Sketch<K, V, CAPACITY> {
    fn default() -> Self {
        Self(AHashMap::new())
    }
}

impl Sketch {
    pub fn add(&mut self, client: &str, weight: u64) {
        self.add_with(client, weight, || (client.into(), ()));
    }
}

impl<K: Hash + Eq, V, const CAPACITY: usize> Sketch<K, V, CAPACITY> {
    /// `new` gives the key of a client that is not in the sketch, and what to keep with it. Returns whether other
    /// clients were dropped to make room.
    pub fn add_with<Q: Hash + Eq + ?Sized>(&mut self, client: &Q, weight: u64, new: impl FnOnce() -> (K, V)) -> bool
    where
        K: Borrow<Q>,
    {
        let count = Count { sum: weight, largest: weight, score: weight };
        if let Some((known, _)) = self.0.get_mut(client) {
            known.add(count);
            return false;
        }
        let is_full = self.0.len() == CAPACITY;
        if is_full {
            let mut scores: Vec<_> = self.0.values().map(|(count, _)| count.score).collect();
            let median = *scores.select_nth_unstable(CAPACITY / 2).1;
            self.0.retain(|_, (count, _)| {
                count.score = count.score.saturating_sub(median);
                count.score > 0
            });
        }
        let (key, kept) = new();
        self.0.insert(key, (count, kept));
        is_full
    }

    /// Each client's calls since it last came into the sketch, and what was kept with it.
    pub fn into_calls(self) -> impl Iterator<Item = (u64, V)> {
        self.0.into_values().map(|(count, kept)| (count.calls(), kept))
    }
}

/// Heaviest first.
pub(super) fn heaviest<'a>(sketches: impl IntoIterator<Item = &'a Sketch>, most: usize) -> Vec<(&'a str, Count)> {
    let mut merged = AHashMap::<&str, Count>::new();
    for (client, (count, ())) in sketches.into_iter().flat_map(|sketch| &sketch.0) {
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

//! What all threads have counted, added up. No call touches this.

use std::collections::BTreeMap;
use std::mem::take;

use ahash::{AHashMap, AHashSet};

use super::counts::{Event, Events, Hits, Timings};
use super::history::History;
use super::paths::{OTHER, Path};
use super::recorder::{Batch, MOST_DETAILS, MOST_UNKNOWN_DOMAINS};
use super::samples::Kind;
use super::sketch::{Recent, Sketch};
use super::slots::{Owner, Policy};
use super::unmatched::Latest;
use crate::clock::Millis;
use crate::descriptor::Printable;

/// A series named after a caller's value gives up its place after this many seconds without a call.
const IDLE: u64 = 3600;

#[derive(Clone, Debug, Default)]
pub struct Reloads {
    pub successes: u64,
    pub failures: u64,
    pub loaded_at: Millis,
    pub domains: usize,
    pub limits: usize,
    /// When and why the latest load failed, if it did.
    pub error: Option<(Millis, String)>,
}

#[derive(Debug, Default)]
pub(super) struct Rule {
    pub policy: Policy,
    pub history: History,
}

/// What StatsD has not been told yet.
#[derive(Default)]
pub(super) struct Unsent {
    pub hits: AHashMap<Path, Hits>,
    pub timings: [Timings; 2],
    pub unknown_domains: AHashMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Totals {
    /// Counted from the start, so that it goes on when the clock is set back.
    pub second: u64,
    pub events: Events,
    pub timings: [Timings; 2],
    pub reloads: Reloads,
    pub traffic: History,
    owners: AHashMap<u32, Owner>,
    /// By domain and label.
    pub rules: BTreeMap<(String, String), Rule>,
    /// By the part of a path that makes Prometheus's labels.
    pub hits: BTreeMap<Box<[String]>, Hits>,
    /// With the second of the last call.
    details: AHashMap<Path, u64>,
    /// By domain.
    pub unmatched: BTreeMap<String, u64>,
    pub all_unmatched: u64,
    /// Calls, and the second of the last.
    pub unknown_domains: BTreeMap<String, (u64, u64)>,
    pub latest_unmatched: Latest,
    pub clients: Recent,
    pub refused: Recent,
    pub shadow_refused: Recent,
    /// Refusals, then shadow refusals.
    pub unlogged: [Sketch; 2],
    /// `None` without StatsD.
    pub unsent: Option<Unsent>,
}

/// The domain, `key1` and `key2`. Deeper levels are added together.
fn labels(path: &[String]) -> &[String] {
    &path[..path.len().min(3)]
}

impl Totals {
    pub fn sending(to_statsd: bool) -> Self {
        Self { unsent: to_statsd.then(Unsent::default), ..Self::default() }
    }

    pub fn adopt(&mut self, slot: u32, owner: Owner) {
        let name = &owner.name;
        if let Some(policy) = &owner.policy {
            self.rules.entry(name.rule.clone()).or_default().policy = policy.clone();
            self.hits.entry(labels(&name.path).into()).or_default();
        } else if name.rule.0 != OTHER {
            self.unmatched.entry(name.rule.0.clone()).or_default();
        }
        self.owners.insert(slot, owner);
    }

    /// Leaves the batch empty, with its memory ready for another thread.
    pub fn absorb(&mut self, batch: &mut Batch, now: Millis) {
        let events = take(&mut batch.events);
        self.events += events;
        self.traffic.add(self.second, events.tally());
        for (method, timings) in take(&mut batch.timings).into_iter().enumerate() {
            self.timings[method] += timings;
            self.unsent.iter_mut().for_each(|unsent| unsent.timings[method] += timings);
        }
        for slot in batch.touched.drain(..) {
            let counts = take(&mut batch.slots[slot as usize]);
            // A slot with no owner was that of a rule which has been removed.
            let Some(name) = self.owners.get(&slot).map(|owner| owner.name.clone()) else { continue };
            if counts.tally.calls > 0 {
                self.rules.entry(name.rule.clone()).or_default().history.add(self.second, counts.tally);
            }
            if counts.unmatched > 0 {
                self.all_unmatched += counts.unmatched;
                *self.unmatched.entry(name.rule.0.clone()).or_default() += counts.unmatched;
            }
            self.add_hits(&name.path, counts.hits);
        }
        for (_, detail) in batch.details.drain() {
            if self.details.len() < MOST_DETAILS || self.details.contains_key(&detail.path) {
                self.add_hits(&detail.path, detail.hits);
                self.details.insert(detail.path, self.second);
            } else if let Some(name) = self.owners.get(&detail.slot).map(|owner| owner.name.clone()) {
                self.events[Event::DetailDropped] += detail.descriptors;
                self.add_hits(&name.path, detail.hits);
            }
        }
        for (name, calls) in batch.unknown_domains.drain() {
            self.add_unknown_domain(Printable(&name).to_string(), calls);
        }
        if batch.other_unknown_domains > 0 {
            self.add_unknown_domain(OTHER.into(), take(&mut batch.other_unknown_domains));
        }
        batch.samples.drain(|kind, weight, text| match kind {
            Kind::Call => self.clients.add(self.second, text, weight),
            Kind::Refusal { shadow } => {
                let recent = if shadow { &mut self.shadow_refused } else { &mut self.refused };
                recent.add(self.second, text, weight);
                self.unlogged[usize::from(shadow)].add(text, weight);
            }
            Kind::Unmatched { known_domain } => self.latest_unmatched.add(text, known_domain, weight, now),
        });
    }

    fn add_hits(&mut self, path: &Path, hits: Hits) {
        if hits == Hits::default() {
            return;
        }
        match self.hits.get_mut(labels(path)) {
            Some(sum) => *sum += hits,
            None => _ = self.hits.insert(labels(path).into(), hits),
        }
        if let Some(unsent) = &mut self.unsent {
            *unsent.hits.entry(path.clone()).or_default() += hits;
        }
    }

    fn add_unknown_domain(&mut self, name: String, calls: u64) {
        let has_room = self.unknown_domains.len() < MOST_UNKNOWN_DOMAINS || self.unknown_domains.contains_key(&name);
        let name = if has_room { name } else { OTHER.into() };
        if let Some(unsent) = &mut self.unsent {
            *unsent.unknown_domains.entry(name.clone()).or_default() += calls;
        }
        let known = self.unknown_domains.entry(name).or_default();
        *known = (known.0 + calls, self.second);
    }

    pub fn advance(&mut self, seconds: u64) {
        let minute = self.second / 60;
        self.second += seconds;
        if self.second / 60 != minute {
            self.forget(&[]);
        }
    }

    /// Drops these slots and idle series, and then every series that nothing feeds.
    pub fn forget(&mut self, slots: &[u32]) {
        slots.iter().for_each(|slot| _ = self.owners.remove(slot));
        self.details.retain(|_, last| *last + IDLE > self.second);
        self.unknown_domains.retain(|_, (_, last)| *last + IDLE > self.second);
        let names = || self.owners.values().map(|owner| &*owner.name);
        let paths: AHashSet<_> = names().map(|name| &name.path).chain(self.details.keys()).collect();
        let labelled: AHashSet<_> = paths.iter().map(|path| labels(path)).collect();
        let rules: AHashSet<_> = names().map(|name| &name.rule).collect();
        let domains: AHashSet<_> = names().map(|name| &name.rule.0).collect();
        self.hits.retain(|labels, _| labelled.contains(&labels[..]));
        self.rules.retain(|rule, _| rules.contains(rule));
        self.unmatched.retain(|domain, _| domains.contains(domain));
        if let Some(unsent) = &mut self.unsent {
            // Those of a rule that was removed just now get until the next minute to be sent.
            unsent.hits.retain(|path, _| !slots.is_empty() || paths.contains(path));
            unsent.unknown_domains.retain(|name, _| self.unknown_domains.contains_key(name));
        }
    }
}

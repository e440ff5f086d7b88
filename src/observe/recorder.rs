//! One thread's counters. This runs for every call.

use std::hash::{BuildHasher, Hash, Hasher};

use ahash::{AHashMap, RandomState};

use super::counts::{Event, Events, Hits, Timings};
use super::history::Tally;
use super::paths::{self, Path};
use super::samples::{Kind, Sample, Sampler, Samples};
use super::slots::Slots;
use crate::decision::{Decision, Outcome, PartKind};
use crate::descriptor::Entry;
use crate::rules::{Domain, Step};
use crate::store::Secret;

/// Paths that hold a caller's keys or values.
pub(super) const MOST_DETAILS: usize = 2_000;
pub(super) const MOST_UNKNOWN_DOMAINS: usize = 100;

/// What a thread has counted since it was last collected from.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Batch {
    pub events: Events,
    /// By `Method`.
    pub timings: [Timings; 2],
    pub slots: Vec<SlotCounts>,
    /// The slots that are not zero.
    pub touched: Vec<u32>,
    /// By a hash of the path.
    pub details: AHashMap<u64, Detail>,
    pub unknown_domains: AHashMap<Box<[u8]>, u64>,
    pub other_unknown_domains: u64,
    pub samples: Samples,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct SlotCounts {
    touched: bool,
    pub tally: Tally,
    pub hits: Hits,
    pub unmatched: u64,
}

pub(super) struct Detail {
    pub path: Path,
    /// Where the hits go if the path finds no room.
    pub slot: u32,
    pub descriptors: u64,
    pub hits: Hits,
}

impl Batch {
    fn slot(&mut self, slot: u32) -> &mut SlotCounts {
        if self.slots.len() <= slot as usize {
            self.slots.resize(slot as usize + 1, SlotCounts::default());
        }
        let counts = &mut self.slots[slot as usize];
        if !counts.touched {
            counts.touched = true;
            self.touched.push(slot);
        }
        counts
    }
}

/// What all recorders read and none changes, but for the first use of a slot.
pub(super) struct Context {
    pub slots: Slots,
    pub near_ratio: f32,
    pub secret: Secret,
    pub hasher: RandomState,
}

pub(super) struct Recorder {
    pub batch: Box<Batch>,
    /// Since the second began.
    pub calls: u32,
    // Each has a sampler of its own, so that a few refusals among many calls are all seen.
    clients: Sampler,
    refusals: Sampler,
    unmatched: Sampler,
}

fn entries<'a>(steps: &'a [Step<'_>]) -> impl Iterator<Item = Entry<'a>> + Clone {
    steps.iter().map(|step| Entry { key: step.key, value: &step.value })
}

/// Whether the limit refused the call, and whether it would have but for shadow mode.
fn refusals(outcome: Outcome<'_>, admitted: bool) -> (bool, bool) {
    let (check, verdict) = (outcome.check, &outcome.check.verdict);
    (verdict.refuses && !admitted, (verdict.refuses && admitted) || (check.shadow && verdict.over))
}

impl Recorder {
    pub fn new() -> Self {
        let (clients, refusals, unmatched) = (Sampler::new(512), Sampler::new(256), Sampler::new(64));
        Self { batch: Box::default(), calls: 0, clients, refusals, unmatched }
    }

    pub fn begin_second(&mut self) {
        self.calls = 0;
        [&mut self.clients, &mut self.refusals, &mut self.unmatched].into_iter().for_each(Sampler::restart);
    }

    pub fn record(&mut self, decision: &Decision<'_>, context: &Context) {
        let sample = |kind, weight, rule| {
            let (domain, rules, secret) = (decision.call.domain, decision.domain, context.secret);
            Sample { kind, weight, domain, rules, rule, secret }
        };
        let admitted = decision.admitted();
        let (mut fault, mut shadowed) = (decision.fault, admitted && decision.over_limit());
        self.batch.events[Event::GlobalShadow] += u64::from(shadowed);
        self.batch.events[Event::Degraded] += u64::from(decision.degraded);
        if let Some((fault, weight)) = fault.and_then(|fault| Some((fault, self.refusals.take()?))) {
            self.batch.samples.add(sample(Kind::Refusal { shadow: admitted }, weight, fault.name()), entries(&[]));
        }
        let mut outcomes = decision.outcomes().peekable();
        match decision.domain {
            None => {
                self.count_unknown_domain(decision.call.domain);
                for descriptor in decision.call.descriptors.iter().take(8) {
                    if let Some(weight) = self.unmatched.take() {
                        let sample = sample(Kind::Unmatched { known_domain: false }, weight, "");
                        self.batch.samples.add(sample, descriptor.entries.iter().copied());
                    }
                }
            }
            Some(domain) => {
                for (position, (part, descriptor)) in decision.parts.iter().zip(decision.call.descriptors).enumerate() {
                    let steps = &part.found.steps[..];
                    if descriptor.limit.is_some_and(|limit| limit.unit.is_none()) {
                        self.batch.events[Event::IgnoredOverride] += 1;
                    }
                    match part.kind {
                        PartKind::Carrier | PartKind::Exempt => continue,
                        PartKind::Unmatched => {
                            self.batch.slot(context.slots.of_domain(domain)).unmatched += 1;
                            if let Some(weight) = self.unmatched.take() {
                                let sample = sample(Kind::Unmatched { known_domain: true }, weight, "");
                                self.batch.samples.add(sample, entries(steps));
                            }
                            continue;
                        }
                        PartKind::Unlimited => {
                            for limit in part.found.node.iter().flat_map(|node| &node.limits) {
                                self.batch.slot(context.slots.of_limit(domain, steps, limit)).tally.calls += 1;
                            }
                        }
                        PartKind::Limited => {
                            let own = std::iter::from_fn(|| outcomes.next_if(|it| it.check.descriptor == position));
                            let Some(outcome) = self.count_limits(decision, domain, steps, own, context) else {
                                continue;
                            };
                            let (refused, shadow) = refusals(outcome, admitted);
                            if refused || shadow {
                                shadowed |= shadow;
                                fault = fault.or(outcome.check.verdict.fault.filter(|_| refused));
                                if let Some(weight) = self.refusals.take() {
                                    let sample = sample(Kind::Refusal { shadow }, weight, outcome.cause());
                                    self.batch.samples.add(sample, entries(steps));
                                }
                            }
                        }
                    }
                    if let Some(weight) = (!descriptor.refund).then(|| self.clients.take()).flatten() {
                        self.batch.samples.add(sample(Kind::Call, weight, ""), entries(steps));
                    }
                }
            }
        }
        self.batch.events[Event::ShadowRefused] += u64::from(shadowed && admitted);
        if let Some(fault) = fault.filter(|_| !admitted) {
            self.batch.events[Event::of_fault(fault)] += 1;
        }
    }

    /// Counts a descriptor's call under each of its limits. The reference has one limit to a descriptor, so the hits
    /// are counted once, under the limit that is tightest. Returns that one.
    fn count_limits<'d>(
        &mut self,
        decision: &Decision<'_>,
        domain: &Domain,
        steps: &[Step<'_>],
        outcomes: impl Iterator<Item = Outcome<'d>>,
        context: &Context,
    ) -> Option<Outcome<'d>> {
        let slack = |Outcome { check, .. }| (!check.verdict.refuses, !check.verdict.over, check.verdict.remaining);
        let mut tightest = None;
        for outcome in outcomes {
            let slot = match outcome.applied.limit {
                Some(limit) => context.slots.of_limit(domain, steps, limit),
                None => context.slots.of_domain(domain),
            };
            if !outcome.check.refund {
                let (refused, shadow) = refusals(outcome, decision.admitted());
                self.batch.slot(slot).tally +=
                    Tally { calls: 1, refused: refused.into(), shadow_refused: shadow.into() };
            } else if outcome.check.meter.algorithm.is_concurrency() && !decision.has_request_id() {
                self.batch.events[Event::RefundWithoutId] += 1;
            }
            if tightest.is_none_or(|(other, _)| slack(outcome) < slack(other)) {
                tightest = Some((outcome, slot));
            }
        }
        let (outcome, slot) = tightest?;
        let hits = Hits::of(outcome, context.near_ratio);
        if outcome.applied.limit.is_none() || paths::wants_values(steps) {
            self.count_detail(domain, steps, slot, hits, &context.hasher);
        } else {
            self.batch.slot(slot).hits += hits;
        }
        Some(outcome)
    }

    fn count_detail(&mut self, domain: &Domain, steps: &[Step<'_>], slot: u32, hits: Hits, hasher: &RandomState) {
        let mut hasher = hasher.build_hasher();
        (slot, &domain.name).hash(&mut hasher);
        paths::levels(steps).for_each(|(key, value)| (paths::clipped(key), paths::clipped(value)).hash(&mut hasher));
        let (hash, batch) = (hasher.finish(), &mut *self.batch);
        if let Some(detail) = batch.details.get_mut(&hash) {
            detail.descriptors += 1;
            detail.hits += hits;
        } else if batch.details.len() < MOST_DETAILS {
            let path = paths::of_levels(&domain.name, paths::levels(steps));
            batch.details.insert(hash, Detail { path, slot, descriptors: 1, hits });
        } else {
            batch.events[Event::DetailDropped] += 1;
            batch.slot(slot).hits += hits;
        }
    }

    pub fn count_unknown_domain(&mut self, name: &[u8]) {
        let (name, batch) = (paths::clipped(name), &mut *self.batch);
        if let Some(calls) = batch.unknown_domains.get_mut(name) {
            *calls += 1;
        } else if batch.unknown_domains.len() < MOST_UNKNOWN_DOMAINS {
            batch.unknown_domains.insert(name.into(), 1);
        } else {
            batch.other_unknown_domains += 1;
        }
    }
}

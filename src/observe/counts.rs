//! The things that are counted.

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use super::history::Tally;
use crate::decision::{CallError, Decision, Fault, Outcome, Payment};

/// How a decision was asked for. `/json` and `/check` count as `ShouldRateLimit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    ShouldRateLimit,
    Reserve,
}

impl Method {
    pub(super) const ALL: [Self; 2] = [Self::ShouldRateLimit, Self::Reserve];

    pub fn name(self) -> &'static str {
        match self {
            Self::ShouldRateLimit => "ShouldRateLimit",
            Self::Reserve => "Reserve",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    // Every call is one of these five.
    Admitted,
    Exempt,
    Refused,
    InvalidCall,
    StoreError,

    /// Admitted, though a shadow rule or the server's shadow mode saw it over a limit.
    ShadowRefused,
    /// Admitted only because of the server's shadow mode.
    GlobalShadow,
    Degraded,
    IgnoredOverride,
    RefundWithoutId,
    TooManyDescriptors,
    TooManyEntries,
    StoreUnavailable,
    StoreFull,
    /// Folded into its rule's series, for lack of room for one of its own.
    DetailDropped,
    HoldSettled,
    HoldShortfall,
    SpanDropped,
}

impl Event {
    pub const VERDICTS: [Self; 5] = [Self::Admitted, Self::Exempt, Self::Refused, Self::InvalidCall, Self::StoreError];

    pub fn of_result(result: Result<&Decision<'_>, &CallError>) -> Self {
        match result {
            Ok(decision) if !decision.admitted() => Self::Refused,
            Ok(decision) if decision.is_exempt() => Self::Exempt,
            Ok(_) => Self::Admitted,
            Err(CallError::Store(_)) => Self::StoreError,
            Err(_) => Self::InvalidCall,
        }
    }

    pub fn of_fault(fault: Fault) -> Self {
        match fault {
            Fault::TooManyDescriptors => Self::TooManyDescriptors,
            Fault::TooManyEntries => Self::TooManyEntries,
            Fault::StoreUnavailable => Self::StoreUnavailable,
            Fault::StoreFull => Self::StoreFull,
        }
    }

    /// The name of one of the [`VERDICTS`](Self::VERDICTS).
    pub fn verdict(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Exempt => "exempt",
            Self::Refused => "refused",
            Self::InvalidCall => "invalid",
            _ => "error",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Events([u64; Event::SpanDropped as usize + 1]);

impl Events {
    pub fn tally(&self) -> Tally {
        let calls = Event::VERDICTS.iter().map(|verdict| self[*verdict]).sum();
        Tally { calls, refused: self[Event::Refused], shadow_refused: self[Event::ShadowRefused] }
    }
}

impl Index<Event> for Events {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Events {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

impl AddAssign for Events {
    fn add_assign(&mut self, other: Self) {
        add_each(&mut self.0, &other.0);
    }
}

/// Saturating, because a caller chooses the costs.
fn add_each(sums: &mut [u64], more: &[u64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
}

/// The reference's counters of a rule, in the order of [`Hits::KINDS`]. They count costs, not calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hits(pub [u64; 6]);

impl Hits {
    pub const KINDS: [(&str, &str); 6] = [
        ("total_hits", "Hits asked of the rule."),
        ("within_limit", "Hits of calls that were within the limit."),
        ("near_limit", "Hits above the near-limit share of the limit, up to the limit."),
        ("over_limit", "Hits above the limit, also of shadow rules."),
        ("shadow_mode", "Hits above the limit of a shadow rule."),
        ("total_negative_hits", "Hits refunded."),
    ];

    pub fn of(outcome: Outcome<'_>, near_ratio: f32) -> Self {
        let (check, verdict) = (outcome.check, &outcome.check.verdict);
        let cost = check.cost;
        if check.refund {
            return Self([0, 0, 0, 0, 0, cost]);
        }
        let (mut near, mut excess) = (0, cost);
        // Only a plain charge to a counter moves along a scale from nothing to the limit.
        if verdict.payment == Payment::Counter && verdict.fault.is_none() && !check.meter.algorithm.is_balance() {
            let limit = check.meter.capacity();
            let (before, after) = (verdict.used_before, verdict.used_before.saturating_add(cost));
            near = after.min(limit).saturating_sub(before.max((limit as f32 * near_ratio) as u64));
            excess = after.saturating_sub(limit).min(cost);
        }
        match verdict.over {
            true => Self([cost, 0, near, excess, if check.shadow { excess } else { 0 }, 0]),
            false => Self([cost, cost, near, 0, 0, 0]),
        }
    }
}

impl AddAssign for Hits {
    fn add_assign(&mut self, other: Self) {
        add_each(&mut self.0, &other.0);
    }
}

/// In microseconds. From 5 ms on they are the reference's, which queries may name.
pub(super) const BOUNDS: [u64; 21] = [
    1, 2, 5, 10, 25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

/// The calls of one method.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timings {
    pub calls: u64,
    /// Calls that took up to each of the [`BOUNDS`] and more than the one before; last, those that took longer.
    pub counts: [u64; BOUNDS.len() + 1],
    /// What the calls of each count took together.
    pub nanos: [u64; BOUNDS.len() + 1],
}

impl Timings {
    /// `weight` is how many calls this one stands for.
    pub fn observe(&mut self, took: Duration, weight: u64) {
        let nanos = took.as_nanos() as u64;
        let bucket = BOUNDS.partition_point(|bound| bound * 1000 < nanos);
        self.counts[bucket] += weight;
        self.nanos[bucket] += nanos * weight;
    }
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        add_each(&mut self.counts, &other.counts);
        add_each(&mut self.nanos, &other.nanos);
    }
}

//! A decision, and the questions that replies ask of it.

use super::call::{Call, Carried, MOST_DESCRIPTORS};
use super::engine::Options;
use super::judge::{Check, Fault, Judge, by_descriptor};
use super::plan::{Applied, Part, PartKind};
use super::wants::Wants;
use crate::clock::{Millis, seconds_up};
use crate::rules::{Domain, RefusalFacts};
use crate::store::Key;

#[derive(Debug)]
pub struct Decision<'a> {
    pub call: Call<'a>,
    /// `None` for a domain that the rules do not know.
    pub domain: Option<&'a Domain>,
    /// One for each descriptor; none if the domain is unknown or the call too large.
    pub parts: Vec<Part<'a>>,
    /// Why the call as a whole was refused.
    pub fault: Option<Fault>,
    /// The store failed, and the answer is the one chosen for that case.
    pub degraded: bool,
    pub(super) options: &'a Options,
    pub(super) carried: Carried<'a>,
    /// One for each of the judge's checks.
    pub(super) applied: Vec<Applied<'a>>,
    pub(super) judge: Judge,
}

/// A judged check with the rule behind it.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'d> {
    pub applied: &'d Applied<'d>,
    pub check: &'d Check,
}

impl<'d> Outcome<'d> {
    /// The limit's name, or the fault that stands in for it.
    pub fn cause(&self) -> &'d str {
        self.check.verdict.fault.map_or(self.applied.label(), |fault| fault.name())
    }

    /// What the remainder is out of.
    pub fn capacity(&self) -> u64 {
        self.check.meter.capacity().saturating_add(self.check.verdict.credit)
    }

    /// The number stated beside the window.
    pub fn amount(&self) -> u64 {
        if self.check.meter.algorithm.is_balance() { self.capacity() } else { self.check.meter.amount }
    }

    /// The wait until the call would pass when the limit is over, else until it is whole again.
    pub fn reset(&self) -> Option<Millis> {
        let verdict = &self.check.verdict;
        verdict.wait.filter(|_| verdict.over).or(verdict.reset)
    }
}

/// What a reply says of one descriptor.
#[derive(Clone, Copy, Debug)]
pub enum Status<'d> {
    NoLimit,
    Unlimited,
    /// The call was refused as a whole.
    Refused,
    Limited(Outcome<'d>),
}

/// Of those that `stops`, the one with the longest wait; else the one with least remaining. The first wins a tie.
fn most_telling<'d>(outcomes: impl Iterator<Item = Outcome<'d>>, stops: fn(&Check) -> bool) -> Option<Outcome<'d>> {
    outcomes.min_by_key(|Outcome { check, .. }| match stops(check) {
        true => (0, Millis::MAX - check.verdict.wait.unwrap_or(Millis::MAX)),
        false => (1, check.verdict.remaining),
    })
}

impl<'a> Decision<'a> {
    pub(super) fn new(call: Call<'a>, domain: Option<&'a Domain>, options: &'a Options) -> Self {
        // Most descriptors have one limit.
        let room = call.descriptors.len().min(MOST_DESCRIPTORS);
        let (parts, applied, carried) = (Vec::with_capacity(room), Vec::with_capacity(room), Carried::default());
        let judge = Judge { wants: Wants::with_capacity(room), checks: Vec::with_capacity(room), ..Judge::default() };
        Self { call, domain, options, parts, carried, applied, judge, fault: None, degraded: false }
    }

    /// The overall answer.
    pub fn admitted(&self) -> bool {
        !self.over_limit() || self.options.shadow_mode
    }

    /// Whether the call is refused, or would be but for the server-wide shadow mode.
    pub fn over_limit(&self) -> bool {
        self.fault.is_some() || self.judge.refused_at.is_some()
    }

    pub fn is_exempt(&self) -> bool {
        self.parts.iter().any(|part| part.kind == PartKind::Exempt)
    }

    /// Whether the call carried a `cupo.request_id`, without which a refund releases no slot.
    pub fn has_request_id(&self) -> bool {
        self.carried.request_id.is_some()
    }

    /// In the order of the descriptors, shadow limits included.
    pub fn outcomes(&self) -> impl Iterator<Item = Outcome<'_>> + Clone {
        let all = self.applied.iter().zip(&self.judge.checks).map(|(applied, check)| Outcome { applied, check });
        all.filter(|outcome| outcome.check.verdict.judged)
    }

    /// Every check with the key of its counter, also those that were not judged.
    pub fn counters(&self) -> impl Iterator<Item = (Outcome<'_>, Key)> {
        let all = self.applied.iter().zip(&self.judge.checks);
        all.map(|(applied, check)| (Outcome { applied, check }, self.judge.wants.list()[check.cell].key))
    }

    /// The outcomes that a client may be told of.
    pub(super) fn visible(&self) -> impl Iterator<Item = Outcome<'_>> + Clone {
        self.outcomes().filter(|outcome| !outcome.check.shadow)
    }

    /// One for each descriptor, in order.
    pub fn statuses(&self) -> impl ExactSizeIterator<Item = Status<'_>> {
        let mut visible = self.visible().peekable();
        (0..self.call.descriptors.len()).map(move |position| {
            let own = std::iter::from_fn(|| visible.next_if(|outcome| outcome.check.descriptor == position));
            let unlimited = || self.parts.get(position).is_some_and(|part| part.kind == PartKind::Unlimited);
            match most_telling(own, |check| check.verdict.over) {
                _ if self.fault.is_some() => Status::Refused,
                Some(outcome) => Status::Limited(outcome),
                None if unlimited() && !self.is_exempt() => Status::Unlimited,
                None => Status::NoLimit,
            }
        })
    }

    /// The limit that headers and bodies describe.
    pub fn headline(&self) -> Option<Outcome<'_>> {
        most_telling(self.visible(), |check| check.verdict.refuses)
    }

    fn cause(&self) -> Option<&str> {
        self.over_limit()
            .then(|| self.fault.map(|fault| -> &str { fault.name() }).or_else(|| Some(self.headline()?.cause())))?
    }

    pub fn refused_by(&self) -> Option<&str> {
        self.cause().filter(|_| !self.admitted())
    }

    /// What would have refused the call if it were not in shadow mode.
    pub fn shadow_refused_by(&self) -> Option<&str> {
        if !self.over_limit() && !self.judge.checks.iter().any(|check| check.verdict.over) {
            return None;
        }
        let shadows = self.outcomes().filter(|outcome| outcome.check.shadow && outcome.check.verdict.over);
        let by_rule = || most_telling(shadows, |_| true).map(|outcome| outcome.cause());
        self.cause().filter(|_| self.admitted()).or_else(by_rule)
    }

    /// Seconds until the same call would pass every limit, also those that were not judged or were drained by this
    /// very call. `None` if it was admitted, or if waiting cannot help.
    pub fn retry_after(&self) -> Option<u64> {
        if self.admitted() || self.fault.is_some() {
            return None;
        }
        let longest = |checks: &[Check], quota| {
            let chosen = checks.iter().filter(|check| check.is_enforced() && check.quota == quota);
            chosen.map(|check| check.verdict.wait.unwrap_or(Millis::MAX)).max()
        };
        let soonest_quota = by_descriptor(&self.judge.checks).filter_map(|checks| longest(checks, true)).min();
        let wait = longest(&self.judge.checks, false).max(soonest_quota)?;
        (wait < Millis::MAX).then(|| seconds_up(wait).max(1))
    }

    /// The content type and body of a refusal, where the rules give one.
    pub fn body(&self) -> Option<(&str, Vec<u8>)> {
        let rule = self.refused_by()?;
        let headline = self.headline();
        // A limit's own body would blame the client for a fault.
        let limit = headline.filter(|outcome| outcome.check.verdict.fault.is_none()).and_then(|it| it.applied.limit);
        let refusal = limit.and_then(|limit| limit.refusal.as_ref()).or(self.domain?.refusal.as_ref())?;
        let given = self.carried.request_id.or(self.call.request_id);
        let generated = if given.is_none() { format!("{:032x}", fastrand::u128(..)) } else { String::new() };
        let facts = RefusalFacts {
            retry_after: self.retry_after(),
            limit: headline.map_or(0, |outcome| outcome.capacity()),
            rule,
            request_id: given.unwrap_or(generated.as_bytes()),
        };
        Some((&refusal.content_type, refusal.render(&facts)))
    }
}

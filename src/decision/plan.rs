//! Turns a call into the checks that the store must run.

use ahash::AHashSet;
use smallvec::SmallVec;

use super::assigned::Assignments;
use super::call::{Call, CallError, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES};
use super::engine::Engine;
use super::judge::{Check, Fault, Verdict, Watch};
use super::names::Names;
use super::outcome::Decision;
use crate::clock::Millis;
use crate::limit::{Algorithm, Meter, Window};
use crate::rules::{Domain, Limit, Match, Node};
use crate::store::Key;

/// The label of a limit that came with the call.
pub const CALL_OVERRIDE: &str = "call_override";

/// What became of one descriptor in the rules.
#[derive(Debug)]
pub struct Part<'a> {
    pub kind: PartKind,
    pub found: Match<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// It carries a request id, an idempotency key or a hold.
    Carrier,
    /// The walk ended nowhere, or on a node with no limit.
    Unmatched,
    Exempt,
    Unlimited,
    /// Its checks are those of its limits that were not replaced.
    Limited,
}

/// The rule behind a check.
#[derive(Clone, Copy, Debug)]
pub struct Applied<'a> {
    /// `None` for an override in the call.
    pub limit: Option<&'a Limit>,
    pub source: Source<'a>,
}

impl<'a> Applied<'a> {
    pub fn label(&self) -> &'a str {
        self.limit.map_or(CALL_OVERRIDE, |limit| &limit.label)
    }
}

/// Where a limit's number came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    File,
    Plan(&'a str),
    Override { expires: Millis },
    Call,
}

/// What is the same for all of a call's descriptors.
struct Context<'a> {
    domain: &'a Domain,
    names: Names<'a>,
    replaced: Option<AHashSet<&'a str>>,
    idempotency_key: Option<Key>,
    reserving: bool,
}

impl Engine {
    /// Fills in the parts and checks of a new decision. `reserving` leaves out what a hold cannot cover.
    pub(super) fn plan(&self, decision: &mut Decision<'_>, reserving: bool) -> Result<(), CallError> {
        let call = decision.call;
        decision.fault = check_size(&call)?;
        let Some(domain) = decision.domain.filter(|_| decision.fault.is_none()) else { return Ok(()) };
        for descriptor in call.descriptors {
            let carries = decision.carried.take(descriptor);
            let found = domain.find(if carries { &[] } else { descriptor.entries });
            let kind = if carries { PartKind::Carrier } else { kind_of(descriptor, &found) };
            decision.parts.push(Part { kind, found });
        }
        if decision.is_exempt() {
            return Ok(());
        }

        let names = self.names(call.domain);
        let idempotency_key = decision.carried.idempotency_key.filter(|_| !reserving).map(|key| names.digest(key));
        let context = Context { domain, names, replaced: replaced_names(decision), idempotency_key, reserving };
        let (table, shapes) = (self.store().table(), self.store().table().shapes());
        let shapes = &shapes[shapes.partition_point(|shape| shape.domain < domain.name)..];
        let shapes = &shapes[..shapes.partition_point(|shape| shape.domain == domain.name)];
        let assignments = (!shapes.is_empty()).then(|| Assignments { table, names, shapes, now: self.store().now() });
        for position in 0..call.descriptors.len() {
            let first = decision.applied.len();
            self.add_checks(decision, position, &context);
            let Match { steps, node, .. } = &decision.parts[position].found;
            if let Some(assignments) = assignments.as_ref().filter(|_| node.is_some()) {
                assignments.apply(steps, &mut decision.applied[first..], &mut decision.judge.checks[first..]);
            }
        }

        let judge = &mut decision.judge;
        judge.mode = domain.charge.unwrap_or(self.options().charge);
        judge.holder = names.holder(decision.carried.request_id);
        judge.hold = decision.carried.hold.filter(|_| !reserving).map(|id| judge.wants.add(names.hold(id), false));
        Ok(())
    }

    fn add_checks<'a>(&self, decision: &mut Decision<'a>, position: usize, context: &Context<'_>) {
        let descriptor = &decision.call.descriptors[position];
        let Part { kind: PartKind::Limited, found } = &decision.parts[position] else { return };
        let stated = decision.call.stated_cost(descriptor);
        let in_call = descriptor.limit.and_then(|limit| {
            let window = Window::of_unit(limit.unit?, limit.multiplier, &context.domain.zone);
            Some(Meter { algorithm: Algorithm::FixedWindow(window), amount: limit.amount.into() })
        });
        let limits: &'a [Limit] = found.node.map_or(&[], |node| &node.limits);
        let releases =
            descriptor.refund && limits.iter().flat_map(|limit| &limit.algorithm).any(Algorithm::is_concurrency);
        let overridden = in_call.is_some();
        let applies = |algorithm: &Algorithm| match algorithm {
            Algorithm::Concurrency { .. } => !context.reserving,
            Algorithm::Balance { .. } => !releases,
            _ => !releases && !overridden,
        };

        let mut add = |meter: Meter, limit: Option<&'a Limit>, node: Option<&Node>| {
            let cost = match meter.algorithm {
                Algorithm::Concurrency { .. } => stated.map_or(1, |cost| cost.min(1)),
                _ => stated.or(limit.map(|limit| limit.cost)).unwrap_or(1),
            };
            let (names, wants) = (context.names, &mut decision.judge.wants);
            let key = names.counter(&found.steps, &meter.algorithm, limit.is_some());
            let spends = limit.filter(|_| (cost > 0 || context.reserving) && !descriptor.refund);
            let idempotency_key = context.idempotency_key.filter(|_| spends.is_some_and(|limit| limit.idempotent));
            let check = Check {
                descriptor: position,
                cost,
                refund: descriptor.refund,
                stated: stated.is_some(),
                shadow: node.is_some_and(|node| node.shadow_mode),
                quota: self.options().quota_mode || node.is_some_and(|node| node.quota_mode),
                cell: wants.add(key, false),
                receipt: idempotency_key.map(|id| wants.add(names.receipt(key, &found.steps, id, cost), false)),
                watch: spends.and_then(|limit| limit.notify.as_ref()).map(|notify| {
                    let flag = (!meter.algorithm.is_balance()).then(|| wants.add(names.notified(key), false));
                    Box::new(Watch { below: notify.below, flag })
                }),
                meter,
                verdict: Verdict::default(),
            };
            decision.judge.checks.push(check);
            decision.applied.push(Applied { limit, source: if limit.is_some() { Source::File } else { Source::Call } });
        };
        if let Some(meter) = in_call.filter(|_| !releases) {
            add(meter, None, None);
        }
        for limit in limits {
            let replaced = context.replaced.as_ref().zip(limit.name.as_deref());
            if let Some(algorithm) = limit.algorithm.as_ref().filter(|algorithm| applies(algorithm))
                && !replaced.is_some_and(|(names, name)| names.contains(name))
            {
                add(Meter { algorithm: algorithm.clone(), amount: limit.amount }, Some(limit), found.node);
            }
        }
    }
}

/// An oversized call is refused, not failed, because a gateway lets failed calls through.
fn check_size(call: &Call<'_>) -> Result<Option<Fault>, CallError> {
    match call.descriptors {
        _ if call.domain.is_empty() => Err(CallError::EmptyDomain),
        [] => Err(CallError::NoDescriptors),
        all if all.len() > MOST_DESCRIPTORS => Ok(Some(Fault::TooManyDescriptors)),
        all => Ok(all.iter().any(|one| one.entries.len() > MOST_ENTRIES).then_some(Fault::TooManyEntries)),
    }
}

fn overrides(descriptor: &Descriptor<'_>) -> bool {
    descriptor.limit.is_some_and(|limit| limit.unit.is_some())
}

fn kind_of(descriptor: &Descriptor<'_>, found: &Match<'_>) -> PartKind {
    let limits = found.node.map_or(&[][..], |node| &node.limits);
    if found.exempt {
        PartKind::Exempt
    } else if overrides(descriptor) || limits.iter().any(|limit| limit.algorithm.is_some()) {
        PartKind::Limited
    } else if limits.is_empty() {
        PartKind::Unmatched
    } else {
        PartKind::Unlimited
    }
}

/// Every matched limit has its say, even an unlimited, shadow or replaced one.
fn replaced_names<'a>(decision: &Decision<'a>) -> Option<AHashSet<&'a str>> {
    let by_rule = decision.parts.iter().zip(decision.call.descriptors).filter(|(_, descriptor)| !overrides(descriptor));
    let limits = by_rule.filter_map(|(part, _)| part.found.node).flat_map(|node| &node.limits);
    let names: SmallVec<[&str; 2]> = limits.flat_map(|limit| &limit.replaces).map(String::as_str).collect();
    (!names.is_empty()).then(|| names.into_iter().collect())
}

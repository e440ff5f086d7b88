//! Applies the overrides and plans that the admin service has set.

use smallvec::SmallVec;

use super::judge::Check;
use super::names::Names;
use super::plan::{Applied, Source};
use crate::clock::Millis;
use crate::descriptor::Entry;
use crate::rules::Step;
use crate::store::Table;
use crate::store::memory::{Shape, Terms};

pub(super) struct Assignments<'t> {
    pub table: &'t Table,
    pub names: Names<'t>,
    /// The domain's, those with most keys first.
    pub shapes: &'t [Shape],
    pub now: Millis,
}

/// What a more specific assignment has already decided for a descriptor.
#[derive(Default)]
struct Decided {
    plan: bool,
    /// Positions of the checks whose `below` was overridden.
    below: SmallVec<[usize; 2]>,
}

impl Assignments<'_> {
    /// Sets the numbers of one descriptor's checks. Of several assignments, the one with most entries wins.
    pub fn apply(&self, steps: &[Step<'_>], applied: &mut [Applied<'_>], checks: &mut [Check]) {
        let mut decided = Decided::default();
        for shape in self.shapes.iter().filter(|shape| shape.keys.len() <= steps.len()) {
            each_fit(&shape.keys, steps, &mut SmallVec::new(), &mut |chosen| {
                let entries = chosen.iter().map(|step| Entry { key: steps[*step].key, value: &steps[*step].value });
                self.table.terms(self.names.assignment(entries), self.now, |terms| {
                    self.apply_one(terms, &mut decided, applied, checks);
                });
            });
        }
    }

    fn apply_one(&self, set: Terms<'_>, decided: &mut Decided, applied: &mut [Applied<'_>], checks: &mut [Check]) {
        let plan = set.plan.filter(|_| !decided.plan);
        decided.plan |= plan.is_some();
        for (position, (applied, check)) in applied.iter_mut().zip(checks).enumerate() {
            let Some(limit) = applied.limit else { continue };
            let found = || set.overrides.iter().filter(|found| found.rule == limit.label && found.expires > self.now);
            if !matches!(applied.source, Source::Override { .. }) {
                if let Some((amount, expires)) = found().find_map(|found| Some((found.limit?, found.expires))) {
                    (check.meter.amount, applied.source) = (amount, Source::Override { expires });
                } else if let Some((name, amount)) = limit.plans.iter().find(|(name, _)| Some(name.as_str()) == plan) {
                    (check.meter.amount, applied.source) = (*amount, Source::Plan(name));
                }
            }
            if let Some(watch) = &mut check.watch
                && let Some(below) = found().find_map(|found| found.notify_below)
                && !decided.below.contains(&position)
            {
                watch.below = below;
                decided.below.push(position);
            }
        }
    }
}

/// Visits each choice of steps that has these keys, in sorted order. Only a repeated key gives more than one.
fn each_fit(keys: &[Vec<u8>], steps: &[Step<'_>], chosen: &mut SmallVec<[usize; 4]>, visit: &mut dyn FnMut(&[usize])) {
    let Some((key, rest)) = keys.split_first() else { return visit(chosen) };
    let rank = |position: usize| (steps[position].key, &steps[position].value, position);
    for position in (0..steps.len()).filter(|position| steps[*position].key == key) {
        if chosen.last().is_none_or(|last| rank(*last) < rank(position)) {
            chosen.push(position);
            each_fit(rest, steps, chosen, visit);
            chosen.pop();
        }
    }
}

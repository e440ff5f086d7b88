//! Reads and resets the limits of one descriptor.

use super::subject::quoted;
use super::{Control, ControlError, make_durable};
use crate::clock::Millis;
use crate::decision::wants::Wants;
use crate::decision::{Call, Decision, Descriptor, MOST_ENTRIES, PartKind, Source};
use crate::descriptor::{Entries, Subject};
use crate::limit::{Algorithm, Counting, Meter, Unit, Usage, Window};
use crate::store::{Cell, Cells, Class, Durability, Key, Record};

#[derive(Clone, Debug)]
pub struct Report {
    /// Normalised.
    pub descriptor: Entries,
    pub kind: PartKind,
    pub limits: Vec<Standing>,
}

/// Where a descriptor stands against one limit.
#[derive(Clone, Debug)]
pub struct Standing {
    pub rule: String,
    pub meter: Meter,
    pub origin: Origin,
    pub shadow: bool,
    pub notify_below: Option<u64>,
    pub used: u64,
    pub remaining: u64,
    pub reset: Option<Millis>,
    /// A call that states no cost would be over the limit.
    pub over: bool,
    pub funds: Option<Funds>,
}

/// Where a limit's number came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File,
    Plan(String),
    Override { expires: Millis },
}

/// The state of a balance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Funds {
    pub credit: u64,
    pub allowance: u64,
    pub allowance_remaining: u64,
    pub renewal: Option<Millis>,
    pub exhausted: bool,
}

/// A limit that a call with the descriptor would meet, and its records.
#[derive(Clone)]
pub(super) struct Met {
    pub key: Key,
    pub meter: Meter,
    /// Says that the window's webhook was queued.
    flag: Option<Key>,
    rule: String,
    origin: Origin,
    shadow: bool,
    notify_below: Option<u64>,
    cost: u64,
}

impl Met {
    /// Works on a copy, so that the cell stays as it is.
    pub fn standing(&self, cell: &Cell, now: Millis) -> Standing {
        let meter = &self.meter;
        let mut usage = match cell.record() {
            Record::Usage(usage) => usage.clone(),
            _ => Usage::unused(&meter.algorithm),
        };
        usage.advance(meter, now);
        let (used, remaining, reset) = (usage.used(meter), usage.remaining(meter), usage.reset(meter, now));
        let funds = usage.balance().map(|balance| Funds {
            credit: balance.credit,
            allowance: meter.capacity(),
            allowance_remaining: meter.capacity().saturating_sub(used),
            renewal: reset,
            exhausted: balance.exhausted,
        });
        Standing {
            rule: self.rule.clone(),
            meter: meter.clone(),
            origin: self.origin.clone(),
            shadow: self.shadow,
            notify_below: self.notify_below,
            over: self.cost.max(1) > remaining || (self.cost == 0 && funds.is_some_and(|funds| funds.exhausted)),
            used,
            remaining,
            reset,
            funds,
        }
    }
}

impl Control<'_> {
    /// Plans a call as the decision path does, so that the two cannot disagree.
    pub(super) fn meet(&self, descriptor: &Subject) -> Result<(PartKind, Vec<Met>), ControlError> {
        let domain = self.domain(&descriptor.domain)?;
        if descriptor.entries.0.len() > MOST_ENTRIES {
            return Err(ControlError::TooManyEntries);
        }
        let entries: Vec<_> = descriptor.entries.iter().collect();
        let descriptors = [Descriptor::new(&entries)];
        let call = Call::new(domain.name.as_bytes(), &descriptors);
        let mut decision = Decision::new(call, Some(domain), self.engine.options());
        self.engine.plan(&mut decision, false).expect("the call has a domain and a descriptor");
        let key = |cell: usize| decision.judge.wants.list()[cell].key;
        let met = decision.applied.iter().zip(&decision.judge.checks).map(|(applied, check)| Met {
            key: key(check.cell),
            meter: check.meter.clone(),
            flag: check.watch.as_ref().and_then(|watch| watch.flag).map(key),
            rule: applied.label().to_owned(),
            origin: match applied.source {
                Source::File | Source::Call => Origin::File,
                Source::Plan(plan) => Origin::Plan(plan.to_owned()),
                Source::Override { expires } => Origin::Override { expires },
            },
            shadow: check.shadow,
            notify_below: check.watch.as_ref().map(|watch| watch.below),
            cost: check.cost,
        });
        Ok((decision.parts[0].kind, met.collect()))
    }

    pub async fn usage(&self, descriptor: &Subject) -> Result<Report, ControlError> {
        let (kind, met) = self.meet(descriptor)?;
        let keys: Vec<_> = met.iter().map(|met| met.key).collect();
        let read = move |cells: &mut Cells| -> Vec<_> {
            met.iter().zip(&cells.cells).map(|(met, cell)| met.standing(cell, cells.now)).collect()
        };
        let limits = if keys.is_empty() { Vec::new() } else { self.engine.store().update(keys, read).await? };
        Ok(Report { descriptor: self.domain(&descriptor.domain)?.normalised(&descriptor.entries), kind, limits })
    }

    /// Resets all of the descriptor's limits, or the one called `rule`.
    pub async fn reset(&self, descriptor: &Subject, rule: Option<&str>) -> Result<(), ControlError> {
        let (_, mut met) = self.meet(descriptor)?;
        let mut wants = Wants::default();
        match rule {
            Some(rule) if !met.is_empty() && met.iter().all(|met| met.rule != rule) => {
                return Err(ControlError::unknown("rule", rule, met.iter().map(|met| met.rule.as_str())));
            }
            Some(rule) => met.retain(|met| met.rule == rule),
            None => self.counters_of_call_overrides(descriptor)?.into_iter().for_each(|key| _ = wants.add(key, true)),
        }
        met.iter().flat_map(|met| met.flag.into_iter().chain([met.key])).for_each(|key| _ = wants.add(key, true));
        let keys: Vec<_> = wants.list().iter().map(|wanted| wanted.key).collect();
        let balance = met.iter().map(|met| met.meter.clone()).find(|meter| meter.algorithm.is_balance());
        let clear = move |cells: &mut Cells| clear(cells, balance.as_ref());
        let cleared = !keys.is_empty() && self.engine.store().update(keys, clear).await??;
        if met.is_empty() && !cleared { Err(ControlError::NoLimit(quoted(&descriptor.entries))) } else { Ok(()) }
    }

    /// A gateway may send a limit with the call, which the rules know nothing of.
    fn counters_of_call_overrides(&self, descriptor: &Subject) -> Result<[Key; Unit::ALL.len()], ControlError> {
        let domain = self.domain(&descriptor.domain)?;
        let steps = domain.find(&descriptor.entries.iter().collect::<Vec<_>>()).steps;
        let names = self.engine.names(domain.name.as_bytes());
        let window = |unit| Algorithm::FixedWindow(Window::of_unit(unit, 1, &domain.zone));
        Ok(Unit::ALL.map(|unit| names.counter(&steps, &window(unit), false)))
    }
}

/// Returns whether any record existed.
fn clear(cells: &mut Cells, balance: Option<&Meter>) -> Result<bool, ControlError> {
    make_durable(cells, Durability::Everything)?;
    let (now, mut any) = (cells.now, false);
    for cell in cells.cells.iter_mut().filter(|cell| *cell.record() != Record::Empty) {
        any = true;
        let Some(meter) = balance.filter(|_| cell.key().class() == Class::Balance) else {
            cell.clear();
            continue;
        };
        cell.usage(meter, now);
        cell.change_usage(meter, |usage| {
            usage.balance_mut().map(|balance| (balance.allowance.used, balance.exhausted) = (0, false))
        });
    }
    Ok(any)
}

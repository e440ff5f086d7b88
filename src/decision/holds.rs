//! Holds: charging an estimate now, and the true cost later.

use super::call::{Call, CallError};
use super::engine::{Engine, domain_in};
use super::judge::{Fault, Judge};
use super::notices::NOTICE_HEAT;
use super::outcome::Decision;
use super::wants::Wants;
use crate::clock::{DAY, MINUTE, Millis};
use crate::limit::Counting;
use crate::rules::{ChargeMode, RuleSet};
use crate::store::{
    Cells, Class, Durability, Hold, HoldPart, Name, Notice, Record, StoreError, Stored, Transaction, Wanted,
};

const DEFAULT_LIFETIME: Millis = 5 * MINUTE;
const LONGEST_LIFETIME: Millis = DAY;
const MOST_HELD_DESCRIPTORS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoldError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("the rules have no such domain")]
    UnknownDomain,
    #[error("a hold covers at most {MOST_HELD_DESCRIPTORS} descriptors")]
    TooManyDescriptors,
    #[error("a hold cannot contain a refund")]
    Refund,
    #[error("a hold's lifetime is from 1 ms to 24 h")]
    BadLifetime,
    #[error("this id belongs to a hold that was settled, or that covers other descriptors or costs")]
    IdInUse,
    #[error("no hold has this id in this domain; it may have expired")]
    NotFound,
    #[error("the hold covers no limit of a descriptor at position {0}")]
    NoSuchDescriptor(usize),
}

impl From<StoreError> for HoldError {
    fn from(error: StoreError) -> Self {
        Self::Call(error.into())
    }
}

pub struct Reservation<'a> {
    pub decision: Decision<'a>,
    /// When the hold ends. `None` if it was refused.
    pub expires: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settled {
    pub parts: Vec<SettledPart>,
    /// What the balances could not pay.
    pub shortfall: u64,
    /// An earlier request had settled it, and this is the result of that one.
    pub repeated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettledPart {
    pub descriptor: usize,
    pub rule: String,
    pub reserved: u64,
    pub cost: u64,
    pub remaining: u64,
}

#[derive(Clone)]
struct Reserve {
    judge: Judge,
    cell: usize,
    request: u64,
    /// One for each check.
    labels: Vec<String>,
    /// The webhooks that settling may send, and the cell that keeps them until then.
    drafts: Option<(usize, Vec<Notice>)>,
    lifetime: Millis,
    result: Result<Millis, NotHeld>,
}

#[derive(Clone, Copy)]
enum NotHeld {
    OverLimit,
    Fault(Fault),
    IdInUse,
}

impl Transaction for Reserve {
    fn wanted(&self) -> &[Wanted] {
        self.judge.wanted()
    }

    fn run(&mut self, cells: &mut Cells) {
        self.judge.forget();
        let cell = &cells[self.cell];
        self.result = match cell.record() {
            _ if !cells.can_save => Err(NotHeld::Fault(Fault::StoreUnavailable)),
            _ if cell.no_room() => Err(NotHeld::Fault(Fault::StoreFull)),
            Record::Hold(hold) if hold.request != self.request || hold.shortfall.is_some() => Err(NotHeld::IdInUse),
            Record::Hold(hold) => {
                let (expires, durability) = (cell.expires(), durability_of(hold));
                cells.durability = durability;
                Ok(expires)
            }
            _ => self.take(cells),
        };
    }

    fn boxed_clone(&self) -> Box<dyn Transaction> {
        Box::new(self.clone())
    }
}

impl Reserve {
    fn take(&mut self, cells: &mut Cells) -> Result<Millis, NotHeld> {
        self.judge.run(cells);
        if self.judge.refused_at.is_some() || self.judge.needs_overflow {
            return Err(NotHeld::OverLimit);
        }
        let parts = self.judge.checks.iter().zip(&self.labels).filter(|(check, _)| !check.verdict.over);
        let parts = parts.map(|(check, label)| HoldPart {
            key: cells[check.cell].key(),
            meter: check.meter.clone(),
            descriptor: check.descriptor,
            label: label.clone(),
            reserved: check.verdict.charge.map_or(0, |_| check.cost),
            drawn: 0,
            charge: check.verdict.charge.unwrap_or_default(),
        });
        let hold = Hold { request: self.request, parts: parts.collect(), shortfall: None };
        let expires = cells.now + self.lifetime;
        cells[self.cell].set(Record::Hold(Box::new(hold)), expires);
        if let Some((cell, drafts)) = self.drafts.as_ref().filter(|(cell, _)| !cells[*cell].no_room()) {
            *cells[*cell].edit() = Stored { record: Record::Outbox(drafts.clone()), expires, heat: NOTICE_HEAT };
        }
        Ok(expires)
    }
}

fn durability_of(hold: &Hold) -> Durability {
    if hold.parts.iter().any(|part| part.meter.algorithm.is_balance()) {
        Durability::Records
    } else {
        Durability::Later
    }
}

impl Engine {
    /// Charges the call's costs, all or nothing. Repeating a request whose hold is live returns that hold.
    pub async fn reserve<'a>(
        &'a self,
        rules: &'a RuleSet,
        call: Call<'a>,
        id: &[u8],
        lifetime: Option<Millis>,
    ) -> Result<Reservation<'a>, HoldError> {
        let lifetime = lifetime.unwrap_or(DEFAULT_LIFETIME);
        let mut decision = Decision::new(call, domain_in(rules, call.domain)?, self.options());
        match call.descriptors {
            all if all.len() > MOST_HELD_DESCRIPTORS => return Err(HoldError::TooManyDescriptors),
            all if all.iter().any(|descriptor| descriptor.refund) => return Err(HoldError::Refund),
            _ if !(1..=LONGEST_LIFETIME).contains(&lifetime) => return Err(HoldError::BadLifetime),
            _ => self.plan(&mut decision, true)?,
        }
        decision.domain.ok_or(HoldError::UnknownDomain)?;
        (decision.judge.mode, decision.judge.reserving) = (ChargeMode::Admitted, true);
        let names = self.names(call.domain);
        let key = names.hold(id);
        // A draft holds its descriptor as text, which only a balance's may be stored as.
        let balances = decision.counters().filter(|(outcome, _)| outcome.check.meter.algorithm.is_balance());
        let drafts: Vec<_> = balances.filter_map(|(outcome, key)| decision.draft_notice(outcome, key)).collect();
        let mut reserve = Reserve {
            judge: Judge::default(),
            cell: decision.judge.wants.add(key, false),
            drafts: (!drafts.is_empty()).then(|| (decision.judge.wants.add(names.notified(key), false), drafts)),
            request: self.request_digest(&call),
            labels: decision.applied.iter().map(|applied| applied.label().to_owned()).collect(),
            lifetime,
            result: Err(NotHeld::OverLimit),
        };
        while decision.fault.is_none() {
            std::mem::swap(&mut reserve.judge, &mut decision.judge);
            decision.degraded = self.store().transact(&mut reserve).await.is_err();
            std::mem::swap(&mut reserve.judge, &mut decision.judge);
            if decision.degraded {
                decision.judge.forget();
                reserve.result = Err(NotHeld::Fault(Fault::StoreUnavailable));
            }
            match reserve.result {
                Err(NotHeld::IdInUse) => return Err(HoldError::IdInUse),
                Err(NotHeld::Fault(fault)) => decision.fault = Some(fault),
                _ if self.use_overflow(&mut decision) => {}
                _ => break,
            }
        }
        self.queue_notices(&decision).await;
        Ok(Reservation { decision, expires: reserve.result.ok() })
    }

    fn request_digest(&self, call: &Call<'_>) -> u64 {
        let mut name = Name::new(self.store().secret());
        for descriptor in call.descriptors {
            name.mark(0).push(&call.stated_cost(descriptor).unwrap_or(u64::MAX).to_le_bytes());
            descriptor.entries.iter().for_each(|entry| _ = name.push(entry.key).push(entry.value));
        }
        name.key(Class::Hold, 0).short().get()
    }

    /// A descriptor's true cost is the one in `costs` for its position, else `cost`, else what was drawn.
    pub async fn settle(
        &self,
        domain: &[u8],
        id: &[u8],
        cost: Option<u64>,
        costs: &[(usize, u64)],
    ) -> Result<Settled, HoldError> {
        let names = self.names(domain);
        let key = names.hold(id);
        let read = |cells: &mut Cells| (cells[0].record().clone(), cells[1].record().clone());
        let (Record::Hold(hold), drafts) = self.store().update([key, names.notified(key)], read).await? else {
            return Err(HoldError::NotFound);
        };
        let covers = |position| hold.parts.iter().any(|part| part.descriptor == position);
        if let Some((position, _)) = costs.iter().find(|(position, _)| !covers(*position)) {
            return Err(HoldError::NoSuchDescriptor(*position));
        }
        let mut wants = Wants::default();
        wants.add(key, true);
        let stated = |part: &HoldPart| costs.iter().find(|(at, _)| *at == part.descriptor).map(|(_, cost)| *cost);
        let plan: Vec<_> = hold.parts.iter().map(|part| (wants.add(part.key, true), stated(part).or(cost))).collect();
        let keys = wants.list().iter().map(|wanted| wanted.key);
        let settled = self.store().update(keys, move |cells| settle(cells, &plan)).await??;
        if settled.parts.iter().any(|part| part.cost > part.reserved) {
            self.queue_drafts(&hold, drafts.notices()).await;
        }
        Ok(settled)
    }
}

/// The first cell is the hold. `plan` has the cell and the stated cost of each of its parts.
fn settle(cells: &mut Cells, plan: &[(usize, Option<u64>)]) -> Result<Settled, HoldError> {
    let now = cells.now;
    let Record::Hold(mut hold) = cells[0].record().clone() else { return Err(HoldError::NotFound) };
    // The hold may have expired, and its id been taken again, since it was read.
    if !hold.parts.iter().map(|part| part.key).eq(plan.iter().map(|(cell, _)| cells[*cell].key())) {
        return Err(HoldError::NotFound);
    }
    cells.durability = durability_of(&hold);
    let repeated = hold.shortfall.is_some();
    let (mut shortfall, mut parts) = (hold.shortfall.unwrap_or(0), Vec::new());
    for (part, (cell, stated)) in hold.parts.iter_mut().zip(plan) {
        let (cell, meter) = (&mut cells[*cell], &part.meter);
        let available = cell.usage(meter, now).remaining(meter);
        if !repeated {
            part.drawn = stated.unwrap_or(part.drawn);
            let extra = part.drawn.saturating_sub(part.reserved);
            if meter.algorithm.is_balance() {
                shortfall = shortfall.saturating_add(extra.saturating_sub(available));
            }
            if part.drawn != part.reserved && !cell.no_room() {
                cell.change_usage(meter, |usage| match extra {
                    0 => usage.give_back(meter, now, part.reserved - part.drawn, part.charge),
                    _ => _ = usage.charge(meter, now, extra, None),
                });
            }
        }
        let (rule, remaining) = (part.label.clone(), cell.usage(meter, now).remaining(meter));
        parts.push(SettledPart {
            descriptor: part.descriptor,
            rule,
            reserved: part.reserved,
            cost: part.drawn,
            remaining,
        });
    }
    if !repeated {
        hold.shortfall = Some(shortfall);
        // It is kept only to answer a repeat, so it may make room for a live one.
        let stored = cells[0].edit();
        (stored.record, stored.heat) = (Record::Hold(hold), 0);
    }
    Ok(Settled { parts, shortfall, repeated })
}

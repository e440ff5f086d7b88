//! The charging policy: which checks pass, and what the call is then charged. It runs inside the store, atomically.

use smallvec::{SmallVec, smallvec};

use super::wants::Wants;
use crate::clock::{DAY, Millis};
use crate::limit::{Charge, Count, Counting, Holder, Meter};
use crate::rules::ChargeMode;
use crate::store::{Cell, Cells, Durability, Leeway, Record, Transaction, Wanted};

const MOST_REPEATS: u64 = 10;
const RECEIPT_LIFETIME: Millis = DAY;

/// One limit applied to one descriptor.
#[derive(Clone, Debug)]
pub struct Check {
    /// The descriptor's position in the call. A descriptor's checks stand together.
    pub descriptor: usize,
    pub meter: Meter,
    pub cost: u64,
    pub refund: bool,
    pub shadow: bool,
    pub verdict: Verdict,
    pub(super) stated: bool,
    pub(super) quota: bool,
    pub(super) cell: usize,
    /// The cell of its idempotency record.
    pub(super) receipt: Option<usize>,
    pub(super) watch: Option<Box<Watch>>,
}

/// A limit's `notify`.
#[derive(Clone, Debug)]
pub(super) struct Watch {
    pub below: u64,
    /// The cell that says the webhook was queued. A balance says so itself.
    pub flag: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// False after the refusing descriptor under `in_order`, and when the store could not be asked.
    pub judged: bool,
    /// The limit's own verdict.
    pub over: bool,
    /// It is a reason why the call was refused.
    pub refuses: bool,
    /// Why it is over, when that is not the client's doing.
    pub fault: Option<Fault>,
    pub payment: Payment,
    /// What was taken before this check's cost.
    pub used_before: u64,
    /// After the call's charges.
    pub remaining: u64,
    /// A balance's bought credit, which is part of `remaining`.
    pub credit: u64,
    /// How long until the same call would pass this limit; `None` if waiting cannot help.
    pub wait: Option<Millis>,
    /// How long until the limit is whole again.
    pub reset: Option<Millis>,
    /// What must be left for this check to pass, with the call's earlier checks on the same counter.
    pub(super) needs: u64,
    /// What it draws on the call's hold, if that covers its counter. The counter pays the rest.
    pub(super) draw: Option<u64>,
    pub(super) charge: Option<Charge>,
    /// The remainder is below `notify`'s threshold, and no webhook has been queued.
    pub(super) crossed: bool,
}

impl Verdict {
    fn undrawn(&self, cost: u64) -> u64 {
        cost - self.draw.unwrap_or(0)
    }
}

/// Who pays for a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payment {
    #[default]
    Counter,
    /// Nobody: it repeats an admitted call.
    Repeat,
    /// The call's hold, which covers all of the cost.
    Hold,
}

/// A reason to refuse other than a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    TooManyDescriptors,
    TooManyEntries,
    StoreUnavailable,
    StoreFull,
}

impl Fault {
    /// As it appears in `refused_by`.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooManyDescriptors => "too_many_descriptors",
            Self::TooManyEntries => "too_many_entries",
            Self::StoreUnavailable => "store_unavailable",
            Self::StoreFull => "store_full",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Judge {
    pub wants: Wants,
    pub checks: Vec<Check>,
    pub mode: ChargeMode,
    pub holder: Holder,
    /// The cell of the hold that the call carries.
    pub hold: Option<usize>,
    /// The costs are estimates, so refusing one does not exhaust a balance.
    pub reserving: bool,
    /// Counters without room were given overflow counters, so any that still lacks it refuses.
    pub overflowing: bool,

    /// The position of the first descriptor that refuses the call.
    pub refused_at: Option<usize>,
    /// Nothing was done, because the checks with [`Fault::StoreFull`] need their overflow counters.
    pub needs_overflow: bool,
}

impl Transaction for Judge {
    fn wanted(&self) -> &[Wanted] {
        self.wants.list()
    }

    fn run(&mut self, cells: &mut Cells) {
        self.forget();
        for check in &mut self.checks {
            // Questions and refunds go where the charges went.
            let full = cells[check.cell].no_room();
            let overflows = full && !self.overflowing && !check.meter.algorithm.is_balance();
            check.verdict.fault = (overflows || (full && !check.refund)).then_some(Fault::StoreFull);
            self.needs_overflow |= overflows;
        }
        if self.needs_overflow {
            return;
        }
        self.refund(cells);
        self.weigh(cells);
        self.find_refusal();
        self.charge(cells);
        self.describe(cells);
    }

    fn boxed_clone(&self) -> Box<dyn Transaction> {
        Box::new(self.clone())
    }

    /// What is charged depends on a count only through the verdicts, except that a refund stops at zero.
    fn narrow(&self, leeways: &mut [Leeway]) {
        for check in &self.checks {
            let needed = u128::from(check.verdict.used_before) + u128::from(check.verdict.undrawn(check.cost).max(1));
            let capacity = u128::from(check.meter.capacity());
            leeways[check.cell].narrow(match capacity.checked_sub(needed) {
                _ if check.refund => Leeway::NONE,
                Some(spare) => Leeway { above: spare as u64, ..Leeway::ANY },
                None => Leeway { below: (needed - capacity - 1).try_into().unwrap_or(u64::MAX), ..Leeway::ANY },
            });
        }
    }

    /// A slot may be released, or a balance topped up, through another replica just before the client calls again.
    fn is_lasting_refusal(&self) -> bool {
        self.checks.iter().any(|check| check.verdict.refuses && !check.is_strict())
    }
}

fn same_descriptor(one: &Check, other: &Check) -> bool {
    one.descriptor == other.descriptor
}

pub(super) fn by_descriptor(checks: &[Check]) -> impl Iterator<Item = &[Check]> + Clone {
    checks.chunk_by(same_descriptor)
}

impl Check {
    /// Whether its verdict can refuse the call.
    pub(super) fn is_enforced(&self) -> bool {
        !self.shadow && !self.refund
    }

    /// Money and slots are taken only for a call that goes ahead.
    fn is_strict(&self) -> bool {
        self.meter.algorithm.is_balance() || self.meter.algorithm.is_concurrency()
    }
}

impl Judge {
    /// Drops the result of an earlier run.
    pub fn forget(&mut self) {
        (self.refused_at, self.needs_overflow) = (None, false);
        self.checks.iter_mut().for_each(|check| check.verdict = Verdict::default());
    }

    pub fn can_refuse(&self) -> bool {
        self.checks.iter().any(Check::is_enforced)
    }

    pub fn touches_balance(&self) -> bool {
        self.checks.iter().any(|check| check.is_enforced() && check.meter.algorithm.is_balance())
    }

    fn refund(&self, cells: &mut Cells) {
        let now = cells.now;
        for Check { meter, cost, cell, .. } in self.checks.iter().filter(|check| check.refund) {
            let used = cells[*cell].usage(meter, now).used(meter);
            if used > 0 && !meter.algorithm.is_balance() {
                cells[*cell].change_usage(meter, |usage| usage.refund(meter, *cost, self.holder));
            }
        }
    }

    /// Gives each check its own verdict, as if the checks before it had been charged.
    fn weigh(&mut self, cells: &mut Cells) {
        let now = cells.now;
        let mut asked: SmallVec<[u64; 8]> = smallvec![0; cells.cells.len()];
        let (asked, mut undrawn) = (&mut asked[..], Vec::new());
        if let Some(Record::Hold(hold)) = self.hold.map(|cell| cells[cell].record())
            && hold.shortfall.is_none()
        {
            undrawn = hold.undrawn();
        }
        for check in &mut self.checks {
            let Check { meter, cost, cell, verdict, .. } = check;
            let key = cells[*cell].key();
            let has_free_repeat = |receipt: &usize| {
                cells[*receipt].count().is_some_and(|repeats| repeats.used + asked[*receipt] < MOST_REPEATS)
            };
            verdict.judged = true;
            if check.refund {
                continue;
            } else if !cells.can_save && meter.algorithm.is_balance() {
                verdict.fault = Some(Fault::StoreUnavailable);
            } else if let Some(receipt) = check.receipt.filter(has_free_repeat) {
                asked[receipt] += 1;
                (verdict.payment, verdict.fault) = (Payment::Repeat, None);
            } else if let Some((_, left)) = undrawn.iter_mut().find(|(counter, _)| *counter == key) {
                let drawn = (*left).min(*cost);
                if *left >= (*cost).max(1) {
                    (verdict.payment, verdict.fault) = (Payment::Hold, None);
                }
                *left -= drawn;
                verdict.draw = Some(drawn);
            }
            let usage = cells[*cell].usage(meter, now);
            verdict.used_before = usage.used(meter).saturating_add(asked[*cell]);
            if verdict.payment == Payment::Counter {
                let cost = verdict.undrawn(*cost);
                let needs = asked[*cell].checked_add(cost.max(1));
                let exhausted = cost == 0 && usage.balance().is_some_and(|balance| balance.exhausted);
                let short = needs.is_none_or(|needs| needs > usage.remaining(meter)) || exhausted;
                // A client who has nothing left is told that, even if the store is full as well.
                verdict.fault = verdict.fault.filter(|fault| !short || *fault != Fault::StoreFull);
                verdict.over = short || verdict.fault.is_some();
                verdict.needs = needs.unwrap_or(u64::MAX);
                asked[*cell] = asked[*cell].saturating_add(cost);
            }
        }
    }

    /// Any ordinary limit refuses by itself. Quota limits refuse only if every descriptor that has them is over.
    fn find_refusal(&mut self) {
        if !self.checks.iter().any(|check| check.verdict.over) {
            return;
        }
        // As in the reference, a shadow quota is never spent: trying one out must not refuse what enforcing it would admit.
        let is_quota = |check: &Check| check.quota && !check.refund;
        let quotas_spent = by_descriptor(&self.checks)
            .filter(|checks| checks.iter().any(is_quota))
            .all(|checks| checks.iter().any(|check| is_quota(check) && !check.shadow && check.verdict.over));
        for check in &mut self.checks {
            if self.mode == ChargeMode::InOrder && self.refused_at.is_some_and(|first| check.descriptor > first) {
                (check.verdict.judged, check.verdict.over) = (false, false);
            } else if check.verdict.over && check.is_enforced() && (quotas_spent || !check.quota) {
                check.verdict.refuses = true;
                self.refused_at.get_or_insert(check.descriptor);
            }
        }
    }

    fn charge(&mut self, cells: &mut Cells) {
        let now = cells.now;
        for checks in self.checks.chunk_by_mut(same_descriptor) {
            // A shadow limit that is over is charged as if it had refused.
            let shadow_over = checks.iter().any(|check| check.shadow && check.verdict.over);
            let over = checks.iter().any(|check| !check.shadow && check.verdict.over);
            for check in checks.iter_mut().filter(|check| !check.refund) {
                let stopped = self.refused_at.is_some() || (check.shadow && shadow_over);
                let passed = !stopped && !over;
                let charged = match self.mode {
                    _ if check.is_strict() => passed,
                    _ if !stopped => true,
                    ChargeMode::Admitted => false,
                    ChargeMode::InOrder => self.refused_at > Some(check.descriptor) && !(check.shadow && shadow_over),
                    ChargeMode::Always => true,
                    ChargeMode::Auto => check.stated,
                };
                if charged && check.cost > 0 && check.verdict.fault.is_none() {
                    check.pay(cells, self.holder, self.hold, passed);
                }
                if check.verdict.over && check.verdict.fault.is_none() {
                    check.remember_refusal(&mut cells[check.cell], now, self.reserving);
                }
            }
        }
    }

    fn describe(&mut self, cells: &mut Cells) {
        let now = cells.now;
        for Check { meter, cell, verdict, watch, .. } in &mut self.checks {
            let flag = watch.as_ref().and_then(|watch| watch.flag);
            let flagged = flag.is_some_and(|flag| cells[flag].count().is_some());
            let usage = cells[*cell].usage(meter, now);
            let balance = usage.balance();
            verdict.remaining = usage.remaining(meter);
            verdict.credit = balance.map_or(0, |balance| balance.credit);
            verdict.reset = usage.reset(meter, now);
            verdict.wait = match verdict.fault {
                Some(_) => None,
                None if verdict.needs <= verdict.remaining && !verdict.over => Some(0),
                None if !verdict.over && self.refused_at.is_none() => Some(0),
                // An exhausted balance.
                None if verdict.needs <= verdict.remaining => verdict.reset,
                None => usage.wait(meter, now, verdict.needs),
            };
            // A settled hold may have drained a counter, and then only a call can say whose it is.
            verdict.crossed = watch.as_ref().is_some_and(|watch| verdict.remaining < watch.below)
                && (verdict.charge.is_some() || (balance.is_none() && usage.used(meter) > 0))
                && !flagged
                && !balance.is_some_and(|balance| balance.notified);
        }
    }
}

impl Check {
    /// `passed` is false when the policy charges a call that does not go ahead.
    fn pay(&mut self, cells: &mut Cells, holder: Holder, hold: Option<usize>, passed: bool) {
        let Self { meter, cost, verdict, .. } = self;
        let now = cells.now;
        if meter.algorithm.is_balance() {
            cells.durability = cells.durability.max(Durability::Records);
        }
        if verdict.payment == Payment::Counter {
            let cost = verdict.undrawn(*cost);
            verdict.charge = Some(cells[self.cell].change_usage(meter, |usage| usage.charge(meter, now, cost, holder)));
        }
        let key = cells[self.cell].key();
        if let Some(hold) = hold.filter(|_| verdict.draw.is_some())
            && let Record::Hold(hold) = &mut cells[hold].edit().record
        {
            hold.draw(key, *cost, verdict.charge);
        }
        let Some(receipt) = self.receipt.map(|cell| &mut cells[cell]).filter(|_| passed) else { return };
        match receipt.count() {
            Some(count) if verdict.payment == Payment::Repeat => {
                receipt.set_count(Count { used: count.used + 1, ..count }, 0);
            }
            // Its free repeats are used up, and paying again earns no more.
            Some(_) => {}
            None if receipt.no_room() => {}
            None => receipt.set_count(Count { used: 0, end: now + RECEIPT_LIFETIME }, 0),
        }
    }

    fn remember_refusal(&self, cell: &mut Cell, now: Millis, reserving: bool) {
        cell.pin();
        let usage = cell.usage(&self.meter, now);
        let looks_usable =
            usage.balance().is_some_and(|balance| !balance.exhausted) && usage.remaining(&self.meter) > 0;
        if looks_usable && self.cost > 0 && !reserving && !cell.no_room() {
            cell.change_usage(&self.meter, |usage| usage.balance_mut().map(|balance| balance.exhausted = true));
        }
    }
}

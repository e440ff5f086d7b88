//! Tops up and reads balances.

use super::subject::{check_storable, examples, quoted};
use super::usage::{Funds, Met};
use super::{Control, ControlError, make_durable};
use crate::clock::{DAY, Millis};
use crate::descriptor::{Entries, Subject};
use crate::limit::{Algorithm, Count};
use crate::rules::{CountedBy, Limit, Step};
use crate::store::{Cell, Cells, Durability, PINNED};

const PAYMENT_LIFETIME: Millis = 30 * DAY;

#[derive(Clone, Copy, Debug)]
pub struct TopUp {
    pub funds: Funds,
    /// An earlier request with the same key had added the amount.
    pub repeated: bool,
}

/// A balance, and the descriptor under which it is listed.
#[derive(Clone)]
pub(super) struct Account {
    pub met: Met,
    pub owner: Subject,
}

fn funds(met: &Met, cell: &Cell, now: Millis) -> Funds {
    met.standing(cell, now).funds.expect("the limit is a balance")
}

impl Control<'_> {
    fn balance_of(&self, descriptor: &Subject) -> Result<Met, ControlError> {
        let domain = self.domain(&descriptor.domain)?;
        self.meet(descriptor)?.1.into_iter().find(|met| met.meter.algorithm.is_balance()).ok_or_else(|| {
            let is_balance = |limit: &Limit| limit.algorithm.as_ref().is_some_and(Algorithm::is_balance);
            let hint = match examples(domain, &is_balance).as_str() {
                "" => "no rule of this domain has `algorithm: balance`".to_owned(),
                examples => format!("descriptors with one look like {examples}"),
            };
            ControlError::NoBalance { descriptor: quoted(&descriptor.entries), hint }
        })
    }

    pub(super) fn account(&self, descriptor: &Subject) -> Result<Account, ControlError> {
        let (domain, met) = (self.domain(&descriptor.domain)?, self.balance_of(descriptor)?);
        check_storable(domain, &descriptor.entries)?;
        let counted = |step: &Step<'_>| match step.node.filter(|node| node.counted_by == CountedBy::Pattern) {
            Some(shared) => (step.key.to_vec(), shared.value.as_bytes().to_vec()),
            None => (step.key.to_vec(), step.value.to_vec()),
        };
        let found = domain.find(&descriptor.entries.iter().collect::<Vec<_>>());
        let owner =
            Subject { domain: domain.name.clone(), entries: Entries(found.steps.iter().map(counted).collect()) };
        // An import finds the balance by its owner, and an address's group or block may lead to another rule.
        let leads_here = owner == *descriptor
            || (check_storable(domain, &owner.entries).is_ok()
                && self.balance_of(&owner).is_ok_and(|other| other.key == met.key));
        Ok(Account { met, owner: if leads_here { owner } else { descriptor.clone() } })
    }

    pub async fn balance(&self, descriptor: &Subject) -> Result<Funds, ControlError> {
        let met = self.balance_of(descriptor)?;
        Ok(self.engine.store().update([met.key], move |cells| funds(&met, &cells[0], cells.now)).await?)
    }

    pub async fn top_up(
        &self,
        descriptor: &Subject,
        amount: u64,
        idempotency_key: Option<&str>,
    ) -> Result<TopUp, ControlError> {
        let account = self.account(descriptor)?;
        if amount == 0 {
            return Err(ControlError::NoAmount);
        }
        let (names, balance) = (self.engine.names(descriptor.domain.as_bytes()), account.met.key);
        let payment = idempotency_key.map(|key| names.payment(balance, key.as_bytes()));
        self.engine
            .store()
            .update([balance].into_iter().chain(payment), move |cells| add(cells, &account, amount))
            .await?
    }
}

/// The cells are the balance and, with an idempotency key, the payment.
fn add(cells: &mut Cells, Account { met, owner }: &Account, amount: u64) -> Result<TopUp, ControlError> {
    // A repeat waits too, because the request that it repeats may not be saved yet.
    make_durable(cells, Durability::Records)?;
    let now = cells.now;
    let earlier = cells.cells.get(1).and_then(Cell::count);
    match earlier {
        Some(earlier) if earlier.used != amount => return Err(ControlError::KeyReused(earlier.used)),
        Some(_) => {}
        None if cells.cells.iter().any(Cell::no_room) => return Err(ControlError::StoreFull),
        None => {
            cells[0].usage(&met.meter, now);
            let added = cells[0].change_usage(&met.meter, |usage| usage.balance_mut()?.top_up(owner, amount));
            added.ok_or(ControlError::TooMuchCredit)?;
            if let Some(payment) = cells.cells.get_mut(1) {
                payment.set_count(Count { used: amount, end: now + PAYMENT_LIFETIME }, PINNED);
            }
        }
    }
    Ok(TopUp { funds: funds(met, &cells[0], now), repeated: earlier.is_some() })
}

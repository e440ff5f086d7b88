//! Writes and removes overrides and plans, one at a time or in imported batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::credit::Account;
use super::subject::{check_storable, examples, limits, quoted, sorted};
use super::{Control, ControlError, make_durable};
use crate::clock::Millis;
use crate::descriptor::Subject;
use crate::limit::Algorithm;
use crate::rules::{Domain, Limit, excerpt};
use crate::store::memory::{MOST_SHAPES, Shape};
use crate::store::{Assignment, Cell, Cells, Durability, Key, Override, Record, StoreError};

pub(super) const MOST_OVERRIDES: usize = 64;
/// Calls wait for a transaction's locks, so a batch is cut into small ones, which then share a commit.
const KEYS_AT_ONCE: usize = 32;
const OPEN_TRANSACTIONS: usize = 64;

/// What an operator has set, and an export carries.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Override(Subject, Override),
    Plan(Subject, String),
    Credit(Subject, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Stored,
    /// An override whose time has passed.
    Expired,
    /// The balance has other credit of its own.
    Kept,
}

type Outcome = Result<Written, ControlError>;

/// A setting that the rules accept, in its stored form.
enum Edit {
    Override(Subject, Override),
    Plan(Subject, String),
    Credit { account: Box<Account>, credit: u64, replace: bool },
}

impl Control<'_> {
    /// Returns the subject as it is stored.
    pub async fn set_override(&self, subject: &Subject, set: Override) -> Result<Subject, ControlError> {
        let subject = self.subject_for_override(subject, &set)?;
        self.write_one(Edit::Override(subject.clone(), set)).await.map(|_| subject)
    }

    /// Returns the subject as it is stored.
    pub async fn set_plan(&self, subject: &Subject, plan: String) -> Result<Subject, ControlError> {
        let subject = self.subject_for_plan(subject, &plan)?;
        self.write_one(Edit::Plan(subject.clone(), plan)).await.map(|_| subject)
    }

    /// Gives an outcome for each setting. Credit goes only to balances that were never topped up here, unless
    /// `replace_credit`: setting it again would bring back what was spent since.
    pub async fn import(&self, settings: Vec<Setting>, replace_credit: bool) -> Result<Vec<Outcome>, StoreError> {
        let check = |setting| match setting {
            Setting::Override(subject, set) => Ok(Edit::Override(self.subject_for_override(&subject, &set)?, set)),
            Setting::Plan(subject, plan) => Ok(Edit::Plan(self.subject_for_plan(&subject, &plan)?, plan)),
            Setting::Credit(descriptor, credit) => {
                Ok(Edit::Credit { account: self.account(&descriptor)?.into(), credit, replace: replace_credit })
            }
        };
        self.write(settings.into_iter().map(check).collect()).await
    }

    pub async fn remove_override(&self, subject: &Subject, rule: &str) -> Result<Subject, ControlError> {
        let (what, rule) = (format!("override of `{}`", excerpt(rule)), rule.to_owned());
        self.remove(subject, what, move |set| set.overrides.extract_if(.., |set| set.rule == rule).count() > 0).await
    }

    pub async fn remove_plan(&self, subject: &Subject) -> Result<Subject, ControlError> {
        self.remove(subject, "plan".to_owned(), |set| set.plan.take().is_some()).await
    }

    /// Asks nothing of the rules, which may have changed. The subject is tried as a list shows it, then normalised.
    async fn remove(
        &self,
        subject: &Subject,
        what: String,
        take: impl Fn(&mut Assignment) -> bool + Clone + Send + 'static,
    ) -> Result<Subject, ControlError> {
        let domain = self.domain(&subject.domain);
        let normal = domain.as_ref().ok().map(|domain| domain.normalised(&subject.entries));
        let spellings = [subject.entries.clone()].into_iter().chain(normal);
        let mut keys: Vec<_> =
            spellings.map(|entries| self.assignment_key(&sorted(&subject.domain, entries))).collect();
        keys.dedup();
        let remove = move |cells: &mut Cells| {
            make_durable(cells, Durability::Records)?;
            let now = cells.now;
            Ok::<_, StoreError>(cells.cells.iter_mut().find_map(|cell| {
                let mut set = live_assignment(cell, now)?;
                let subject = take(&mut set).then(|| set.subject.clone())?;
                store(cell, set, now);
                Some(subject)
            }))
        };
        let removed = self.engine.store().update(keys, remove).await??;
        removed.ok_or_else(|| domain.err().unwrap_or(ControlError::NotSet { subject: quoted(&subject.entries), what }))
    }

    fn subject_for_override(&self, subject: &Subject, set: &Override) -> Result<Subject, ControlError> {
        let domain = self.domain(&subject.domain)?;
        if set.limit.is_none() && set.notify_below.is_none() {
            return Err(ControlError::EmptyOverride);
        }
        let wanted = |limit: &Limit| limit.label == set.rule && obstacle(limit, set).is_none();
        covered(domain, subject, &wanted, || {
            let labels = limits(domain).map(|limit| limit.label.as_str());
            let named = limits(domain).find(|limit| limit.label == set.rule);
            let named = named.ok_or_else(|| ControlError::unknown("rule", &set.rule, labels))?;
            match obstacle(named, set).filter(|_| !limits(domain).any(wanted)) {
                Some(why) => Err(ControlError::NotOverridable { rule: named.label.clone(), why }),
                None => Ok(format!("the rule `{}`", named.label)),
            }
        })
    }

    fn subject_for_plan(&self, subject: &Subject, plan: &str) -> Result<Subject, ControlError> {
        let domain = self.domain(&subject.domain)?;
        let plans = || limits(domain).flat_map(|limit| &limit.plans).map(|(name, _)| name.as_str());
        let wanted = |limit: &Limit| limit.plans.iter().any(|(name, _)| name == plan);
        covered(domain, subject, &wanted, || match plans().any(|name| name == plan) {
            true => Ok(format!("a limit with the plan `{}`", excerpt(plan))),
            false => Err(ControlError::unknown("plan", plan, plans())),
        })
    }

    async fn write_one(&self, edit: Edit) -> Outcome {
        self.write(vec![Ok(edit)]).await?.swap_remove(0)
    }

    async fn write(&self, edits: Vec<Result<Edit, ControlError>>) -> Result<Vec<Outcome>, StoreError> {
        let mut outcomes = vec![Ok(Written::Stored); edits.len()];
        let mut shapes: BTreeSet<_> = self.engine.store().table().shapes().iter().cloned().collect();
        let mut keyed = Vec::new();
        for (position, edit) in edits.into_iter().enumerate() {
            match edit.and_then(|edit| Ok((self.admit(&edit, &mut shapes)?, position, edit))) {
                Ok(edit) => keyed.push(edit),
                Err(error) => outcomes[position] = Err(error),
            }
        }
        // Edits of one record stay together and in order, and neighbouring keys share their locks.
        keyed.sort_unstable_by_key(|(key, position, _)| (*key, *position));
        let mut batches: Vec<Batch> = Vec::new();
        for (key, position, edit) in keyed {
            if batches.last().is_none_or(|batch| batch.keys.len() == KEYS_AT_ONCE && batch.keys.last() != Some(&key)) {
                batches.push(Batch::default());
            }
            let batch = batches.last_mut().expect("pushed above");
            if batch.keys.last() != Some(&key) {
                batch.keys.push(key);
            }
            batch.edits.push((batch.keys.len() - 1, position, edit));
        }
        let mut running = stream::iter(batches).map(|batch| self.run(batch)).buffer_unordered(OPEN_TRANSACTIONS);
        while let Some(done) = running.next().await {
            done?.into_iter().for_each(|(position, outcome)| outcomes[position] = outcome);
        }
        Ok(outcomes)
    }

    /// Gives the key of the edit's record, and adds its shape to `shapes`.
    fn admit(&self, edit: &Edit, shapes: &mut BTreeSet<Shape>) -> Result<Key, ControlError> {
        let subject = match edit {
            Edit::Credit { account, .. } => return Ok(account.met.key),
            Edit::Override(subject, _) | Edit::Plan(subject, _) => subject,
        };
        let shape = Shape::of(subject);
        if !shapes.contains(&shape) {
            if shapes.iter().filter(|other| other.domain == shape.domain).count() >= MOST_SHAPES {
                return Err(ControlError::TooManyShapes);
            }
            shapes.insert(shape);
        }
        Ok(self.assignment_key(subject))
    }

    async fn run(&self, Batch { keys, edits }: Batch) -> Result<Vec<(usize, Outcome)>, StoreError> {
        let edits = Arc::new(edits);
        let apply = move |cells: &mut Cells| {
            make_durable(cells, Durability::Records)?;
            let now = cells.now;
            Ok(edits.iter().map(|(cell, position, edit)| (*position, edit.apply(&mut cells[*cell], now))).collect())
        };
        self.engine.store().update(keys, apply).await?
    }
}

/// One transaction.
#[derive(Default)]
struct Batch {
    keys: Vec<Key>,
    /// Each with its cell and its position in the request.
    edits: Vec<(usize, usize, Edit)>,
}

/// Why the override would change nothing about this limit.
fn obstacle(limit: &Limit, set: &Override) -> Option<&'static str> {
    match limit.algorithm {
        None => Some("is unlimited, so it has no number to override"),
        Some(Algorithm::Balance { allowance: None }) if set.limit.is_some() => {
            Some("is a balance with no allowance to override; add credit to it")
        }
        _ => (set.notify_below.is_some() && limit.notify.is_none()).then_some("has no `notify` to override"),
    }
}

/// The subject's stored form, if calls that contain it can meet a limit that is `wanted`. Otherwise `describe` names
/// that limit, or gives a better error.
fn covered(
    domain: &Domain,
    subject: &Subject,
    wanted: &dyn Fn(&Limit) -> bool,
    describe: impl FnOnce() -> Result<String, ControlError>,
) -> Result<Subject, ControlError> {
    check_storable(domain, &subject.entries)?;
    if !domain.can_meet(&subject.entries, wanted) {
        let (limit, subject) = (describe()?, quoted(&subject.entries));
        return Err(ControlError::NeverMet { limit, subject, examples: examples(domain, wanted) });
    }
    Ok(sorted(&domain.name, domain.normalised(&subject.entries)))
}

fn live_assignment(cell: &Cell, now: Millis) -> Option<Assignment> {
    let Record::Assignment(set) = cell.record() else { return None };
    let mut set = Assignment::clone(set);
    set.overrides.retain(|set| set.expires > now);
    Some(set)
}

fn store(cell: &mut Cell, mut set: Assignment, now: Millis) {
    set.overrides.shrink_to_fit();
    match set.expires() {
        expires if expires > now => cell.set(Record::Assignment(Box::new(set)), expires),
        _ => cell.clear(),
    }
}

impl Edit {
    fn apply(&self, cell: &mut Cell, now: Millis) -> Outcome {
        if cell.no_room() {
            return Err(ControlError::StoreFull);
        }
        let current = |subject: &Subject| {
            let empty = || Assignment { subject: subject.clone(), plan: None, overrides: Vec::new() };
            live_assignment(cell, now).unwrap_or_else(empty)
        };
        let set = match self {
            Self::Credit { account, credit, replace } => return Ok(set_credit(cell, now, account, *credit, *replace)),
            Self::Override(_, new) if new.expires <= now => return Ok(Written::Expired),
            Self::Override(subject, new) => with_override(current(subject), new)?,
            Self::Plan(subject, plan) => Assignment { plan: Some(plan.into()), ..current(subject) },
        };
        store(cell, set, now);
        Ok(Written::Stored)
    }
}

/// What `new` leaves unsaid stays, with the expiry that it had.
fn with_override(mut set: Assignment, new: &Override) -> Result<Assignment, ControlError> {
    for old in set.overrides.iter_mut().filter(|old| old.rule == new.rule) {
        old.limit.take_if(|_| new.limit.is_some());
        old.notify_below.take_if(|_| new.notify_below.is_some());
    }
    set.overrides.retain(|old| old.limit.is_some() || old.notify_below.is_some());
    set.overrides.push(new.clone());
    if set.overrides.len() > MOST_OVERRIDES { Err(ControlError::TooManyOverrides) } else { Ok(set) }
}

fn set_credit(cell: &mut Cell, now: Millis, Account { met, owner }: &Account, credit: u64, replace: bool) -> Written {
    match cell.usage(&met.meter, now).balance().filter(|balance| balance.owner.is_some()) {
        Some(balance) if balance.credit == credit => return Written::Stored,
        Some(_) if !replace => return Written::Kept,
        _ => {}
    }
    cell.change_usage(&met.meter, |usage| {
        let balance = usage.balance_mut()?;
        balance.credit = 0;
        balance.top_up(owner, credit)
    });
    Written::Stored
}

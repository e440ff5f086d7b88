//! An assignment's place in its slot. Calls read it, and in a large table each pointer followed is a cache miss, so
//! the usual cases are repeated in the slot itself.

use compact_str::CompactString;

use super::slots::Value;
use crate::clock::{Millis, NEVER};
use crate::store::{Override, Record};

/// What a call needs of an assignment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms<'a> {
    pub plan: Option<&'a str>,
    pub overrides: &'a [Override],
}

pub(super) struct Assigned {
    record: Box<Record>,
    gist: Gist,
}

enum Gist {
    Plan(CompactString),
    /// One override, of the number alone, that never expires.
    Limit {
        rule: CompactString,
        limit: u64,
    },
    Other,
}

fn terms_of(record: &Record) -> Terms<'_> {
    let Record::Assignment(set) = record else { return Terms::default() };
    Terms { plan: set.plan.as_deref(), overrides: &set.overrides }
}

impl Gist {
    fn of(record: &Record) -> Self {
        let Terms { plan, overrides } = terms_of(record);
        match (plan, overrides) {
            (Some(plan), []) => Self::Plan(plan.into()),
            (None, [Override { rule, limit: Some(limit), notify_below: None, expires: NEVER }]) => {
                Self::Limit { rule: rule.clone(), limit: *limit }
            }
            _ => Self::Other,
        }
    }
}

impl Assigned {
    pub fn terms(&self, look: impl FnOnce(Terms<'_>)) {
        match &self.gist {
            Gist::Plan(plan) => look(Terms { plan: Some(plan.as_str()), overrides: &[] }),
            Gist::Limit { rule, limit } => {
                let only = Override { rule: rule.clone(), limit: Some(*limit), notify_below: None, expires: NEVER };
                look(Terms { plan: None, overrides: &[only] });
            }
            Gist::Other => look(terms_of(&self.record)),
        }
    }
}

impl Value for Assigned {
    fn pack(record: Record) -> Self {
        Self { gist: Gist::of(&record), record: Box::new(record) }
    }

    fn repack(&mut self, record: Record) {
        self.gist = Gist::of(&record);
        *self.record = record;
    }

    fn unpack(&mut self, expires: Millis) -> Record {
        self.record.unpack(expires)
    }

    fn view<T>(&self, _: Millis, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::descriptor::{Entries, Subject};
    use crate::store::Assignment;

    #[test]
    fn the_gist_follows_the_record() {
        let set = |limit, notify_below, expires| Override { rule: "calls".into(), limit, notify_below, expires };
        let plain = set(Some(7), None, NEVER);
        let mut assigned = Assigned::pack(Record::Empty);
        for plan in [None, Some("pro")] {
            for overrides in [
                vec![plain.clone()],
                vec![],
                vec![set(Some(7), None, 9)],
                vec![set(Some(7), Some(1), NEVER)],
                vec![plain.clone(), set(None, Some(1), NEVER)],
            ] {
                let subject = Subject { domain: "d".into(), entries: Entries::default() };
                let record = Assignment { subject, plan: plan.map(Into::into), overrides: overrides.clone() };
                assigned.repack(Record::Assignment(Box::new(record)));
                assigned.terms(|terms| assert_eq!(terms, Terms { plan, overrides: &overrides }));
            }
        }
    }
}

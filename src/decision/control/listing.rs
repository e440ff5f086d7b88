//! Lists what operators have set, a page at a time.

use super::{Control, ControlError, Setting};
use crate::clock::Millis;
use crate::descriptor::{Entries, Subject};
use crate::limit::Usage;
use crate::store::{Assignment, Class, Record, StoreError};

/// How many of the store's pages one request reads in search of something to show.
const MOST_ROUNDS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Overrides,
    Plans,
    Credit,
    Everything,
}

impl Kind {
    fn classes(self) -> &'static [Class] {
        match self {
            Self::Overrides | Self::Plans => &[Class::Assignment],
            Self::Credit => &[Class::Balance],
            Self::Everything => &[Class::Assignment, Class::Balance],
        }
    }
}

/// Keeps the subjects of a domain that have all of some entries.
#[derive(Clone, Debug)]
pub struct Filter {
    pub domain: String,
    pub containing: Entries,
}

#[derive(Debug, Default)]
pub struct Listed {
    pub settings: Vec<Setting>,
    /// Empty after the last page.
    pub next: String,
}

impl Control<'_> {
    /// A token is the position of a class among those of `kind`, a dot, and the store's cursor in that class.
    pub async fn list(
        &self,
        kind: Kind,
        filter: Option<Filter>,
        token: &str,
        most: usize,
    ) -> Result<Listed, ControlError> {
        let (store, classes) = (self.engine.store(), kind.classes());
        let filter = filter.map(|filter| self.checked(filter)).transpose()?;
        let keeps = |subject: &Subject| {
            filter.as_ref().is_none_or(|Filter { domain, containing }| {
                *domain == subject.domain && containing.0.iter().all(|entry| subject.entries.0.contains(entry))
            })
        };
        let mut listed = Listed { settings: Vec::new(), next: if token.is_empty() { "0." } else { token }.to_owned() };
        for _ in 0..MOST_ROUNDS {
            let (stage, cursor) = listed.next.split_once('.').ok_or(StoreError::BadCursor)?;
            let stage =
                stage.parse::<usize>().ok().filter(|stage| *stage < classes.len()).ok_or(StoreError::BadCursor)?;
            let (page, now) = (store.list(classes[stage], cursor, most).await?, store.now());
            page.records.into_iter().for_each(|(_, record)| collect(record, kind, now, &keeps, &mut listed.settings));
            listed.next = match page.next.as_str() {
                "" if stage + 1 == classes.len() => String::new(),
                "" => format!("{}.", stage + 1),
                cursor => format!("{stage}.{cursor}"),
            };
            if listed.next.is_empty() || !listed.settings.is_empty() {
                break;
            }
        }
        Ok(listed)
    }

    /// A domain that the rules have dropped can be listed while it has assignments.
    fn checked(&self, filter: Filter) -> Result<Filter, ControlError> {
        match self.domain(&filter.domain) {
            Ok(domain) => Ok(Filter { containing: domain.normalised(&filter.containing), ..filter }),
            Err(_) if self.engine.store().table().shapes().iter().any(|it| it.domain == filter.domain) => Ok(filter),
            Err(error) => Err(error),
        }
    }
}

fn collect(record: Record, kind: Kind, now: Millis, keeps: &impl Fn(&Subject) -> bool, out: &mut Vec<Setting>) {
    match record {
        Record::Assignment(set) if keeps(&set.subject) => {
            let Assignment { subject, plan, overrides } = *set;
            let overrides = overrides.into_iter().filter(|one| kind != Kind::Plans && one.expires > now);
            out.extend(overrides.map(|one| Setting::Override(subject.clone(), one)));
            out.extend(plan.filter(|_| kind != Kind::Overrides).map(|plan| Setting::Plan(subject, plan.into())));
        }
        Record::Usage(Usage::Balance(balance)) => {
            out.extend(balance.owner.filter(keeps).map(|owner| Setting::Credit(owner, balance.credit)));
        }
        _ => {}
    }
}

//! Why an admin request was refused.

use std::collections::BTreeSet;

use super::settings::MOST_OVERRIDES;
use super::subject::MOST_SUBJECT_ENTRIES;
use crate::decision::MOST_ENTRIES;
use crate::descriptor::Subject;
use crate::rules::excerpt;
use crate::store::StoreError;
use crate::store::memory::MOST_SHAPES;

const MOST_CHOICES: usize = 20;

/// Text in it is bounded and safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    #[error("there is no {what} `{name}`; {valid}")]
    Unknown { what: &'static str, name: String, valid: String },
    #[error("no descriptor that meets {limit} contains `{subject}`; they look like {examples}")]
    NeverMet { limit: String, subject: String, examples: String },
    #[error("no rule gives `{0}` a limit; write the whole descriptor in order, as `cupo explain` shows")]
    NoLimit(String),
    #[error("`{descriptor}` has no balance; {hint}")]
    NoBalance { descriptor: String, hint: String },
    #[error("the rule `{rule}` {why}")]
    NotOverridable { rule: String, why: &'static str },
    #[error("`{0}` is not one address, which the rules expect for this key")]
    NotAnAddress(String),
    #[error("an override needs a limit, a notify threshold or both")]
    EmptyOverride,
    #[error("the amount must be at least 1")]
    NoAmount,
    #[error("a descriptor has at most {MOST_ENTRIES} entries")]
    TooManyEntries,
    #[error("a subject has at most {MOST_SUBJECT_ENTRIES} entries and {} bytes", Subject::MOST_BYTES)]
    SubjectTooLarge,
    #[error("a subject has at most {MOST_OVERRIDES} overrides")]
    TooManyOverrides,
    #[error("the subjects of one domain have at most {MOST_SHAPES} different sets of keys")]
    TooManyShapes,
    #[error("the store has no room for another record of this kind")]
    StoreFull,
    #[error("the credit would not fit in 64 bits")]
    TooMuchCredit,
    #[error("this idempotency key was used for a top-up of {0}, so nothing was added")]
    KeyReused(u64),
    #[error("`{subject}` has no {what}")]
    NotSet { subject: String, what: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ControlError {
    pub(super) fn unknown<'a>(what: &'static str, name: &str, valid: impl Iterator<Item = &'a str>) -> Self {
        let valid: BTreeSet<_> = valid.collect();
        let shown = valid.iter().take(MOST_CHOICES).map(excerpt).collect::<Vec<_>>().join(", ");
        let valid = match valid.len() {
            0 => "the rules have none".to_owned(),
            1..=MOST_CHOICES => format!("choose from {shown}"),
            count => format!("choose from {shown} and {} more", count - MOST_CHOICES),
        };
        Self::Unknown { what, name: excerpt(name), valid }
    }
}

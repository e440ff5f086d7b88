//! What a store keeps under a key. Changing a type that is serialised needs a new format version.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Hold, Key};
use crate::clock::{Millis, NEVER};
use crate::descriptor::Subject;
use crate::limit::Usage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Record {
    #[default]
    Empty,
    Usage(Usage),
    Hold(Box<Hold>),
    Assignment(Box<Assignment>),
    Outbox(Vec<Notice>),
}

impl Record {
    pub fn notices(&self) -> &[Notice] {
        if let Self::Outbox(notices) = self { notices } else { &[] }
    }
}

/// A record with what a store needs to know in order to forget it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub record: Record,
    /// From this moment it reads as empty.
    pub expires: Millis,
    /// When memory is full the coldest go first, and the [`PINNED`] never.
    pub heat: u8,
}

pub const PINNED: u8 = 127;

/// What the admin service has set for one subject. Calls read it, so its names are inline, which spares cache misses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its entries are normalised and sorted.
    pub subject: Subject,
    pub plan: Option<CompactString>,
    pub overrides: Vec<Override>,
}

impl Assignment {
    pub fn expires(&self) -> Millis {
        let last_override = self.overrides.iter().map(|set| set.expires).max();
        if self.plan.is_some() { NEVER } else { last_override.unwrap_or(0) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    /// The limit's label.
    pub rule: CompactString,
    pub limit: Option<u64>,
    pub notify_below: Option<u64>,
    pub expires: Millis,
}

/// A webhook yet to be delivered. Its URL is read from the rules when it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The same in every attempt, so that the receiver can drop repeats.
    pub id: u64,
    pub subject: Subject,
    pub rule: String,
    pub below: u64,
    pub remaining: u64,
    pub at: Millis,
    pub attempts: u32,
    /// No sender may take it before this moment.
    pub due: Millis,
}

/// What a transaction did to one record.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub key: Key,
    pub before: Stored,
    pub after: Stored,
}

impl Change {
    /// Takes the change back out of `current`, and keeps what other transactions have done since.
    pub fn undo(&self, current: &mut Stored) {
        match (&mut current.record, &self.before.record, &self.after.record) {
            (now, _, after) if now == after => *current = self.before.clone(),
            (Record::Usage(now), Record::Usage(before), Record::Usage(after)) => {
                now.undo(before, after);
                current.expires = current.expires.max(self.before.expires);
            }
            (Record::Hold(now), Record::Hold(before), Record::Hold(after)) => now.undo(before, after),
            (Record::Outbox(now), before, Record::Outbox(after)) => {
                let has = |notices: &[Notice], id| notices.iter().any(|notice| notice.id == id);
                now.retain(|notice| has(before.notices(), notice.id) || !has(after, notice.id));
            }
            _ => {}
        }
    }
}

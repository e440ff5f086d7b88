//! Checks whom a request is about against the rules, and brings it to the form in which it is stored.

use super::{Control, ControlError};
use crate::descriptor::{Entries, Entry, Subject};
use crate::rules::{Domain, Limit, NOT_AN_ADDRESS, excerpt, parse_address};
use crate::store::Key;

pub(super) const MOST_SUBJECT_ENTRIES: usize = 16;
const MOST_EXAMPLES: usize = 5;

impl Control<'_> {
    pub(super) fn domain(&self, name: &str) -> Result<&Domain, ControlError> {
        let names = self.rules.domains().map(|domain| domain.name.as_str());
        self.rules.domain(name.as_bytes()).ok_or_else(|| ControlError::unknown("domain", name, names))
    }

    pub(super) fn assignment_key(&self, subject: &Subject) -> Key {
        self.engine.names(subject.domain.as_bytes()).assignment(subject.entries.iter())
    }
}

pub(super) fn limits(domain: &Domain) -> impl Iterator<Item = &Limit> {
    domain.nodes().flat_map(|node| &node.limits)
}

pub(super) fn quoted(entries: &Entries) -> String {
    excerpt(entries.to_string())
}

pub(super) fn examples(domain: &Domain, wanted: &dyn Fn(&Limit) -> bool) -> String {
    let found = domain.descriptors_meeting(wanted, MOST_EXAMPLES);
    found.iter().map(|descriptor| format!("`{}`", excerpt(descriptor))).collect::<Vec<_>>().join(" or ")
}

pub(super) fn sorted(domain: &str, mut entries: Entries) -> Subject {
    entries.0.sort_unstable();
    Subject { domain: domain.to_owned(), entries }
}

/// Refuses what is too large to keep, and what normalising would turn into someone else: a mistyped address into
/// everyone without one, or a block into its first client.
pub(super) fn check_storable(domain: &Domain, entries: &Entries) -> Result<(), ControlError> {
    let bytes: usize = entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum();
    if entries.0.len() > MOST_SUBJECT_ENTRIES || bytes > Subject::MOST_BYTES {
        return Err(ControlError::SubjectTooLarge);
    }
    let changes_meaning = |entry: &Entry<'_>| {
        let normal = domain.normalise(*entry);
        let (address, prefix) = entry.value.split_at(memchr::memchr(b'/', entry.value).unwrap_or(0));
        *normal != *entry.value
            && (*normal == *NOT_AN_ADDRESS || (parse_address(address).is_some() && !normal.ends_with(prefix)))
    };
    entries.iter().find(changes_meaning).map_or(Ok(()), |entry| Err(ControlError::NotAnAddress(excerpt(entry.value))))
}

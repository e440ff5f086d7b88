//! How records are named and written in the server. Changing any of it needs a new [`FORMAT`].

use std::collections::HashMap;

use redis::cluster_routing::Slot;

use super::failure::Failure;
use crate::clock::{Millis, NEVER};
use crate::limit::{Count, Usage};
use crate::store::{Class, Key, Record, Stored};

pub(super) const FORMAT: u32 = 1;

/// A Cluster's counters lie in this many slots, evenly spaced. More would allow more shards, but split batches finer.
const COUNTER_GROUPS: usize = 128;
const SLOTS: usize = 16384;

/// Keys that one script may touch together: on a Cluster those of one slot, otherwise all.
pub(super) type Group = usize;

/// The group of everything that is not a counter.
pub(super) const LASTING: Group = 0;

pub(super) struct Layout {
    /// By group, what its keys start with.
    starts: Vec<String>,
}

impl Layout {
    pub fn new(prefix: &str, clustered: bool) -> Self {
        if !clustered {
            return Self { starts: vec![prefix.to_owned()] };
        }
        let mut starts = vec![format!("{prefix}{{lasting}}"); 1 + COUNTER_GROUPS];
        let spacing = SLOTS / COUNTER_GROUPS;
        let slot = |index| Slot::new((index * spacing + spacing / 2) as u16).expect("it is below the number of slots");
        let mut untagged: HashMap<_, _> = (0..COUNTER_GROUPS).map(|index| (slot(index), 1 + index)).collect();
        let mut tags = 0u32..;
        while let Some(tag) = tags.next().filter(|_| !untagged.is_empty()) {
            if let Some(group) = untagged.remove(&Slot::for_key(itoa::Buffer::new().format(tag))) {
                starts[group] = format!("{prefix}{{{tag}}}");
            }
        }
        Self { starts }
    }

    pub fn is_clustered(&self) -> bool {
        self.starts.len() > 1
    }

    pub fn group(&self, key: Key) -> Group {
        if self.is_clustered() && key.class().is_counter() {
            1 + (key.low >> 32) as usize % COUNTER_GROUPS
        } else {
            LASTING
        }
    }

    /// One of the store's own keys.
    pub fn own(&self, group: Group, name: &str) -> String {
        [&self.starts[group], name].concat()
    }

    pub fn meta(&self) -> String {
        self.own(LASTING, "meta")
    }

    /// The names of the assignments that changed last.
    pub fn feed(&self) -> String {
        self.own(LASTING, "feed")
    }

    /// The names of the records that can be listed, in order.
    pub fn index(&self) -> String {
        self.own(LASTING, "index")
    }

    /// Holds the number of the last operation that a sender got applied in the group.
    pub fn mark(&self, group: Group, sender: u64) -> String {
        format!("{}mark:{sender:016x}", self.starts[group])
    }

    /// What the names of a class that is not a counter start with.
    pub fn class_start(&self, class: Class) -> String {
        self.own(LASTING, class_label(class))
    }

    pub fn name(&self, key: Key) -> Vec<u8> {
        let mut name = Vec::new();
        self.write_name(key, &mut name);
        name
    }

    /// Replaces what `name` held.
    pub fn write_name(&self, key: Key, name: &mut Vec<u8>) {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        name.clear();
        name.extend_from_slice(self.starts[self.group(key)].as_bytes());
        name.extend_from_slice(class_label(key.class()).as_bytes());
        let digits = key.to_bytes().map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
        name.extend_from_slice(digits.as_flattened());
    }
}

/// The key in a record's name.
pub(super) fn key_in(name: &str) -> Option<Key> {
    let digits = name.rsplit(':').next()?;
    Some(Key::from_bytes(u128::from_str_radix(digits, 16).ok()?.to_be_bytes()))
}

fn class_label(class: Class) -> &'static str {
    ["w:", "c:", "balance:", "hold:", "receipt:", "payment:", "assignment:", "outbox:"][class as usize]
}

/// Whether the record belongs in the index.
pub(super) fn is_listed(key: Key, stored: &Stored) -> bool {
    stored.expires == NEVER || (key.class() == Class::Assignment && stored.expires > 0)
}

/// The count in a fixed window.
pub(super) fn used(stored: &Stored) -> u64 {
    if let Record::Usage(Usage::Count(count)) = stored.record { count.used } else { 0 }
}

pub(super) fn window(used: u64, end: Millis) -> Stored {
    Stored { record: Record::Usage(Usage::Count(Count { used, end })), expires: end, heat: 0 }
}

/// Gives whatever reads as empty at `now` one form, which is not stored at all.
pub(super) fn normalise(key: Key, stored: &mut Stored, now: Millis) {
    if stored.expires <= now || (key.class() == Class::Window && used(stored) == 0) {
        *stored = Stored::default();
    }
}

/// Whether two records would be stored alike.
pub(super) fn same(one: &Stored, other: &Stored) -> bool {
    one.expires == other.expires && one.record == other.record
}

/// Appends a normalised record: its expiry, then a window's count, which the script can read, or else the record.
pub(super) fn encode(key: Key, stored: &Stored, out: &mut Vec<u8>) {
    if stored.expires == 0 {
        return;
    }
    out.extend_from_slice(&stored.expires.to_le_bytes());
    if key.class() == Class::Window {
        out.extend_from_slice(&used(stored).to_le_bytes());
    } else {
        postcard::to_io(&stored.record, out).expect("a record can be written to memory");
    }
}

/// The result is normalised.
pub(super) fn decode(key: Key, bytes: Option<&[u8]>, now: Millis) -> Result<Stored, Failure> {
    let Some(bytes) = bytes else { return Ok(Stored::default()) };
    let read = || {
        let (expires, rest) = bytes.split_first_chunk()?;
        let expires = Millis::from_le_bytes(*expires);
        Some(match key.class() {
            Class::Window => window(u64::from_le_bytes(rest.try_into().ok()?), expires),
            _ => Stored { record: postcard::from_bytes(rest).ok()?, expires, heat: 0 },
        })
    };
    let mut stored = read().ok_or(Failure::Damaged(u128::from_be_bytes(key.to_bytes())))?;
    normalise(key, &mut stored, now);
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::store::{Name, Secret};

    fn keys(class: Class) -> impl Iterator<Item = Key> {
        (0..5000).map(move |variant| Name::new(Secret([7; 16])).key(class, variant))
    }

    #[test]
    fn counters_spread_over_slots_and_the_rest_share_one() {
        let layout = Layout::new("cupo:", true);
        let slots = |class| keys(class).map(|key| Slot::for_key(layout.name(key))).collect::<HashSet<_>>();
        assert_eq!(slots(Class::Window).len(), COUNTER_GROUPS);
        assert_eq!(slots(Class::Balance), HashSet::from([Slot::for_key(layout.meta())]));
    }

    #[test]
    fn names_and_values_are_read_back() {
        let key = keys(Class::Window).next().unwrap();
        assert_eq!(key_in(str::from_utf8(&Layout::new("a:b", false).name(key)).unwrap()), Some(key));
        let mut bytes = Vec::new();
        encode(key, &window(u64::MAX, 2000), &mut bytes);
        assert_eq!(decode(key, Some(&bytes), 1999).unwrap(), window(u64::MAX, 2000));
        assert_eq!(decode(key, Some(&bytes), 2000).unwrap(), Stored::default());
        assert!(decode(key, Some(&bytes[1..]), 0).is_err());
    }
}

//! Which sets of entry keys have assignments, so that a call looks up only those.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use crate::descriptor::Subject;
use crate::store::Record;

/// Each shape that fits a descriptor costs its call one lookup, so the admin service allows a domain no more.
pub const MOST_SHAPES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub domain: String,
    /// Sorted.
    pub keys: Vec<Vec<u8>>,
}

impl Shape {
    pub fn of(subject: &Subject) -> Self {
        Self { domain: subject.domain.clone(), keys: subject.entries.iter().map(|entry| entry.key.to_vec()).collect() }
    }

    pub(super) fn of_record(record: &Record) -> Option<Self> {
        if let Record::Assignment(assignment) = record { Some(Self::of(&assignment.subject)) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    assignments: Mutex<BTreeMap<Shape, usize>>,
    /// By domain, and within one those with most keys first.
    in_use: ArcSwap<Vec<Shape>>,
}

impl Shapes {
    pub fn in_use(&self) -> Guard<Arc<Vec<Shape>>> {
        self.in_use.load()
    }

    /// Notes that one assignment went, came, or both.
    pub fn replace(&self, old: Option<Shape>, new: Option<Shape>) {
        if old == new {
            return;
        }
        let mut assignments = self.assignments.lock();
        let mut differs = false;
        if let Some(Entry::Occupied(mut count)) = old.map(|old| assignments.entry(old)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                differs = true;
            }
        }
        if let Some(count) = new.map(|new| assignments.entry(new).or_default()) {
            *count += 1;
            differs |= *count == 1;
        }
        if differs {
            let mut in_use: Vec<_> = assignments.keys().cloned().collect();
            in_use.sort_by(|one, other| one.domain.cmp(&other.domain).then(other.keys.len().cmp(&one.keys.len())));
            self.in_use.store(Arc::new(in_use));
        }
    }
}

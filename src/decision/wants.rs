//! The distinct records that a call needs.

use ahash::AHashMap;

use crate::store::{Key, Wanted};

/// Up to this many, searching the list beats keeping an index.
const SEARCHED: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Wants {
    list: Vec<Wanted>,
    /// Of the keys past the first [`SEARCHED`].
    index: Option<Box<AHashMap<Key, usize>>>,
}

impl Wants {
    pub fn with_capacity(room: usize) -> Self {
        Self { list: Vec::with_capacity(room), index: None }
    }

    /// Returns the position of the key's cell.
    #[inline]
    pub fn add(&mut self, key: Key, privileged: bool) -> usize {
        let next = self.list.len();
        let position = match self.list.iter().take(SEARCHED).position(|wanted| wanted.key == key) {
            Some(position) => position,
            None if next < SEARCHED => next,
            None => *self.index.get_or_insert_default().entry(key).or_insert(next),
        };
        if position == next {
            self.list.push(Wanted { key, privileged });
        }
        position
    }

    pub fn list(&self) -> &[Wanted] {
        &self.list
    }
}

//! The latest descriptors that matched no rule.

use super::samples::fields;
use crate::clock::Millis;

const MOST: usize = 40;
/// With the same domain and keys, so that one mistake with many values does not hide the others.
const MOST_ALIKE: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmatched {
    pub domain: String,
    pub descriptor: String,
    pub known_domain: bool,
    /// Since it entered the list.
    pub calls: u64,
    pub last_seen: Millis,
    keys: String,
}

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct Latest(pub Vec<Unmatched>);

impl Latest {
    pub fn add(&mut self, sample: &str, known_domain: bool, weight: u64, now: Millis) {
        let [domain, descriptor, keys] = fields(sample);
        let alike = |row: &Unmatched| row.domain == domain && row.keys == keys;
        let mut calls = 1;
        if let Some(same) = self.0.iter().position(|row| alike(row) && row.descriptor == descriptor) {
            calls = self.0.remove(same).calls + weight;
        } else if self.0.iter().filter(|row| alike(row)).count() == MOST_ALIKE {
            self.0.remove(self.0.iter().position(alike).expect("some were counted"));
        } else if self.0.len() == MOST {
            self.0.remove(0);
        }
        let (domain, descriptor, keys) = (domain.to_owned(), descriptor.to_owned(), keys.to_owned());
        self.0.push(Unmatched { domain, descriptor, keys, known_domain, calls, last_seen: now });
    }
}

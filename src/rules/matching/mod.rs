//! Finds the rule for a descriptor. This runs for every descriptor of every call.

pub(super) mod address;
mod blocks;
mod keys;
mod level;
mod reach;
pub(super) mod route;
mod templates;
pub(super) mod wildcard;

use std::borrow::Cow;

use smallvec::SmallVec;

pub use address::NOT_AN_ADDRESS;
pub(super) use blocks::Blocks;
pub(super) use keys::{KeyRules, KeyType};
pub(super) use level::{Level, Selector};
pub(super) use templates::Templates;

use super::{Domain, Match, Node, Step};
use crate::descriptor::{Entries, Entry};

impl Domain {
    /// Walks the tree, one entry to a level, without backtracking.
    pub fn find<'a>(&'a self, entries: &[Entry<'a>]) -> Match<'a> {
        let mut found =
            Match { steps: SmallVec::with_capacity(entries.len()), node: None, exempt: false, exemption_denied: false };
        let mut level = Some(&self.root);
        let mut may_be_exempt = true;
        for entry in entries {
            let reading = self.key_type(entry.key).read(entry.value);
            may_be_exempt &= reading.may_be_exempt;
            found.node = level.and_then(|level| level.find(entry.key, &reading));
            // A rule that only exempts would leave the route with no limit, which is as good as exempt.
            if !reading.may_be_exempt && found.node.is_some_and(Node::only_exempts) {
                found.node = level.and_then(|level| level.key_only(entry.key)).or(found.node);
                found.exemption_denied = true;
            }
            level = found.node.and_then(|node| node.children.as_deref());
            found.steps.push(Step { key: entry.key, value: reading.value, node: found.node });
        }
        if found.node.is_some_and(|node| node.exempt) {
            (found.exempt, found.exemption_denied) = (may_be_exempt, !may_be_exempt);
        }
        found
    }

    /// The value as it is counted: an address's group or a route's template.
    pub fn normalise<'a>(&'a self, entry: Entry<'a>) -> Cow<'a, [u8]> {
        self.key_type(entry.key).read(entry.value).value
    }

    /// In the order given.
    pub fn normalised(&self, entries: &Entries) -> Entries {
        Entries(entries.iter().map(|entry| (entry.key.to_vec(), self.normalise(entry).into_owned())).collect())
    }

    /// Whether values of this key may be shown unmasked: addresses, routes and keys marked `show`.
    pub fn shows(&self, key: &[u8]) -> bool {
        self.keys.get(key).is_some_and(|rules| rules.show)
    }

    pub(super) fn key_type(&self, key: &[u8]) -> &KeyType {
        self.keys.get(key).map_or(&KeyType::Text, |rules| &rules.key_type)
    }
}

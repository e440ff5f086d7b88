//! Looks for the small change that would have led a descriptor to a limit.

use std::ptr;

use serde::Serialize;

use super::{RuleAt, printable, written};
use crate::descriptor::Entry;
use crate::rules::matching::{KeyType, Level};
use crate::rules::spelling::nearest;
use crate::rules::{Domain, Match, NOT_AN_ADDRESS, Node, RuleSet};

/// How many names a hint lists.
const MOST_LISTED: usize = 8;

/// Longer descriptors are not tried with an entry dropped or in other orders.
const MOST_ENTRIES_VARIED: usize = 7;

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "hint", rename_all = "snake_case")]
pub enum Hint {
    MisspeltDomain {
        meant: String,
    },
    KnownDomains {
        domains: Vec<String>,
        more: usize,
    },
    OtherDomain {
        domain: String,
        matches: RuleAt,
    },
    MisspeltKey {
        key: String,
        meant: String,
    },
    MisspeltValue {
        value: String,
        meant: RuleAt,
    },
    WrongOrder {
        descriptor: String,
        matches: RuleAt,
    },
    TooManyEntries {
        extra: String,
        descriptor: String,
        matches: RuleAt,
    },
    /// The walk ended above the limits. One of `keys` must come next.
    TooFewEntries {
        keys: Vec<String>,
        more: usize,
    },
    /// An entry for the rule `missing` must come before the key `before`.
    SkippedEntry {
        missing: RuleAt,
        before: String,
        matches: RuleAt,
    },
    /// The walk took `taken`, and so never came to `matches` under a more general rule.
    NoBacktracking {
        taken: RuleAt,
        matches: RuleAt,
    },
    ExpectedKeys {
        keys: Vec<String>,
        more: usize,
    },
    ExpectedValues {
        key: String,
        values: Vec<String>,
        more: usize,
    },
    NotAnAddress {
        key: String,
    },
    /// The rule is exempt, but the route was not in normal form.
    RespeltRoute,
}

pub fn for_unknown_domain(rules: &RuleSet, name: &[u8]) -> Vec<Hint> {
    let mut names: Vec<_> = rules.domains().map(|domain| domain.name.as_str()).collect();
    names.sort_unstable();
    vec![match nearest(&String::from_utf8_lossy(name), names.iter().copied()) {
        Some(meant) => Hint::MisspeltDomain { meant: printable(meant) },
        None => {
            let (domains, more) = listed(names.into_iter());
            Hint::KnownDomains { domains, more }
        }
    }]
}

pub fn for_walk(rules: &RuleSet, domain: &Domain, entries: &[Entry<'_>], found: &Match<'_>) -> Vec<Hint> {
    let walk = Walk { domain, entries, taken: found.steps.iter().map_while(|step| step.node).collect() };
    let is_address_key = |key| matches!(domain.key_type(key), KeyType::Ip(_));
    let not_addresses = found.steps.iter().filter(|step| *step.value == *NOT_AN_ADDRESS && is_address_key(step.key));
    let mut hints: Vec<_> = not_addresses.map(|step| Hint::NotAnAddress { key: printable(step.key) }).collect();
    hints.extend(found.exemption_denied.then_some(Hint::RespeltRoute));
    if found.node.is_some_and(|node| node.decides()) {
        return hints;
    }
    hints.extend(walk.general_rule());
    let near_misses = [walk.misspelling(), walk.other_order(), walk.skipped_entry(), walk.too_many_entries()];
    let is_near = near_misses.iter().any(Option::is_some);
    hints.extend(near_misses.into_iter().flatten());
    if !is_near {
        hints.extend(walk.expected());
        let elsewhere = rules.domains().filter_map(|other| Some((&other.name, deciding(other, &other.root, entries)?)));
        let elsewhere = elsewhere.min_by_key(|(name, _)| *name);
        hints.extend(elsewhere.map(|(name, node)| Hint::OtherDomain { domain: printable(name), matches: node.into() }));
    }
    hints
}

struct Walk<'a> {
    domain: &'a Domain,
    entries: &'a [Entry<'a>],
    /// The rule that took each entry, as far as the walk went.
    taken: Vec<&'a Node>,
}

impl<'a> Walk<'a> {
    /// The rules among which the entry at `index` was looked up.
    fn level(&self, index: usize) -> Option<&'a Level> {
        index.checked_sub(1).map_or(Some(&self.domain.root), |above| self.taken[above].children.as_deref())
    }

    /// The rules where the walk stopped, and the entry that none of them took.
    fn stop(&self) -> Option<(&'a Level, Entry<'a>)> {
        Some((self.level(self.taken.len())?, *self.entries.get(self.taken.len())?))
    }

    fn misspelling(&self) -> Option<Hint> {
        let (level, entry) = self.stop()?;
        let key = String::from_utf8_lossy(entry.key);
        if !level.keys().any(|known| known == key) {
            return Some(Hint::MisspeltKey {
                key: printable(entry.key),
                meant: printable(nearest(&key, level.keys())?),
            });
        }
        // Addresses that look alike are no slip of the pen.
        if matches!(self.domain.key_type(entry.key), KeyType::Ip(_)) {
            return None;
        }
        let value = self.domain.normalise(entry);
        let mut with_key = level.nodes.iter().filter(|node| node.key == key);
        let meant = nearest(&String::from_utf8_lossy(&value), with_key.clone().map(|node| node.value.as_str()))?;
        Some(Hint::MisspeltValue { value: printable(&value), meant: with_key.find(|node| node.value == meant)?.into() })
    }

    fn other_order(&self) -> Option<Hint> {
        let mut entries = Some(self.entries).filter(|entries| entries.len() <= MOST_ENTRIES_VARIED)?.to_vec();
        let matches = reorder(self.domain, &self.domain.root, &mut entries)?.into();
        Some(Hint::WrongOrder { descriptor: written(&entries), matches })
    }

    fn too_many_entries(&self) -> Option<Hint> {
        let count = self.entries.len();
        let single = (0..count).rev().filter(|_| count <= MOST_ENTRIES_VARIED).map(|index| index..index + 1);
        let tail = self.taken.iter().rposition(|node| node.decides()).map(|last| last + 1..count);
        single.chain(tail).find_map(|extra| {
            let kept = [&self.entries[..extra.start], &self.entries[extra.end..]].concat();
            let matches = deciding(self.domain, &self.domain.root, &kept)?.into();
            Some(Hint::TooManyEntries { extra: written(&self.entries[extra]), descriptor: written(&kept), matches })
        })
    }

    fn skipped_entry(&self) -> Option<Hint> {
        let (level, entry) = self.stop()?;
        let rest = &self.entries[self.taken.len()..];
        let is_absent = |node: &&Node| rest.iter().all(|entry| entry.key != node.key.as_bytes());
        level.nodes.iter().filter(is_absent).find_map(|node| {
            let matches = deciding(self.domain, node.children.as_ref()?, rest)?.into();
            Some(Hint::SkippedEntry { missing: node.into(), before: printable(entry.key), matches })
        })
    }

    fn general_rule(&self) -> Option<Hint> {
        self.taken.iter().enumerate().rev().find_map(|(index, taken)| {
            let level = self.level(index)?;
            let general = [level.covering_wildcard(taken), level.key_only(self.entries[index].key)];
            let mut general = general.into_iter().flatten().filter(|general| !ptr::eq(*general, *taken));
            let matches = general.find_map(|general| match &self.entries[index + 1..] {
                [] => Some(general).filter(|general| general.decides()),
                rest => deciding(self.domain, general.children.as_ref()?, rest),
            })?;
            Some(Hint::NoBacktracking { taken: (*taken).into(), matches: matches.into() })
        })
    }

    /// What the rules would have taken where the walk ended.
    fn expected(&self) -> Option<Hint> {
        let level = self.level(self.taken.len()).filter(|level| !level.nodes.is_empty())?;
        let (keys, more) = listed(level.keys());
        let Some(entry) = self.entries.get(self.taken.len()) else { return Some(Hint::TooFewEntries { keys, more }) };
        let with_key = level.nodes.iter().filter(|node| node.key.as_bytes() == entry.key);
        Some(match listed(with_key.map(|node| node.value.as_str())) {
            (values, _) if values.is_empty() => Hint::ExpectedKeys { keys, more },
            (values, more) => Hint::ExpectedValues { key: printable(entry.key), values, more },
        })
    }
}

fn step<'a>(domain: &Domain, level: &'a Level, entry: Entry<'_>) -> Option<&'a Node> {
    level.find(entry.key, &domain.key_type(entry.key).read(entry.value))
}

/// The rule with a limit or an exemption that `entries` reach from `level`.
fn deciding<'a>(domain: &Domain, level: &'a Level, entries: &[Entry<'_>]) -> Option<&'a Node> {
    let (last, earlier) = entries.split_last()?;
    let level = earlier.iter().try_fold(level, |level, entry| step(domain, level, *entry)?.children.as_deref())?;
    step(domain, level, *last).filter(|node| node.decides())
}

/// Leaves `entries` in an order that reaches a limit or an exemption, if there is one.
fn reorder<'a>(domain: &Domain, level: &'a Level, entries: &mut [Entry<'_>]) -> Option<&'a Node> {
    if entries.len() == 1 {
        return deciding(domain, level, entries);
    }
    (0..entries.len()).find_map(|index| {
        let below = step(domain, level, entries[index])?.children.as_ref()?;
        entries.swap(0, index);
        reorder(domain, below, &mut entries[1..]).or_else(|| {
            entries.swap(0, index);
            None
        })
    })
}

/// The first few names, and how many are left.
fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> (Vec<String>, usize) {
    (names.by_ref().take(MOST_LISTED).map(printable).collect(), names.count())
}

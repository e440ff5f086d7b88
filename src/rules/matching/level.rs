//! Sibling rules, indexed so that choosing one costs the same however many there are.

use std::collections::BTreeMap;

use ahash::AHashMap;
use compact_str::CompactString;
use hashbrown::HashTable;
use ipnet::IpNet;

use super::keys::{KeyType, MatchBy, Reading};
use super::wildcard::{self, Wildcards};
use super::{Blocks, address};
use crate::rules::error::excerpt;
use crate::rules::{Cause, Node, RuleError};

/// Which values a rule stands for.
pub enum Selector {
    AnyValue,
    Exact,
    Wildcard,
    Block(IpNet),
    /// The key has a `*`. The value is a pattern too, or empty for any.
    KeyWildcard,
}

/// A node's place among its siblings, which is its written order.
type Position = u32;

/// Of the patterns with the same literal ends, how many a check for hidden rules tries. It keeps that check linear.
const PATTERNS_COMPARED: usize = 64;

/// About as many nodes as stay in the processor's cache.
const CACHED_NODES: usize = 1000;

#[derive(Debug)]
pub struct Level {
    pub nodes: Vec<Node>,
    /// Sorted by length, then text, so that most comparisons end at the length.
    keys: Box<[(CompactString, Choices)]>,
    key_wildcards: Box<[Position]>,
}

/// The rules that have one key.
#[derive(Debug, Default)]
struct Choices {
    exact: Option<Box<ExactValues>>,
    wildcards: Option<Box<Wildcards>>,
    blocks: Option<Box<Blocks<Position>>>,
    any_value: Option<Position>,
}

/// Short values lie in the table itself, which spares a cache miss.
#[derive(Debug, Default)]
struct ExactValues {
    hasher: ahash::RandomState,
    table: HashTable<(CompactString, Position)>,
}

impl ExactValues {
    fn get(&self, value: &[u8]) -> Option<Position> {
        let found = self.table.find(self.hasher.hash_one(value), |(known, _)| known.as_bytes() == value);
        found.map(|(_, position)| *position)
    }

    /// Returns the position that the value already has, if any.
    fn insert(&mut self, value: &str, position: Position) -> Option<Position> {
        let hash = |value: &str| self.hasher.hash_one(value.as_bytes());
        let earlier = self.get(value.as_bytes());
        self.table.insert_unique(hash(value), (value.into(), position), |(known, _)| hash(known));
        earlier
    }
}

impl Level {
    pub fn new(
        count: usize,
        rules: impl Iterator<Item = Result<(Node, Selector), RuleError>>,
    ) -> Result<Self, RuleError> {
        let mut nodes: Vec<Node> = Vec::with_capacity(count);
        let mut keys = BTreeMap::<(usize, CompactString), Choices>::new();
        let mut key_wildcards = AHashMap::new();
        for (position, rule) in (0..).zip(rules) {
            let (node, selector) = rule?;
            let choices = keys.entry((node.key.len(), node.key.as_str().into())).or_default();
            let earlier = match selector {
                Selector::AnyValue => choices.any_value.replace(position),
                Selector::Block(block) => choices.blocks.get_or_insert_default().insert(block, position),
                Selector::Exact => choices.exact.get_or_insert_default().insert(&node.value, position),
                // A pattern's own text selects it exactly, so a shared counter can be named by its pattern.
                Selector::Wildcard => {
                    choices.wildcards.get_or_insert_default().push(node.value.as_bytes(), position);
                    choices.exact.get_or_insert_default().insert(&node.value, position)
                }
                Selector::KeyWildcard => key_wildcards.insert((node.key.clone(), node.value.clone()), position),
            };
            if let Some(earlier) = earlier {
                let first = nodes[earlier as usize].location.clone();
                return Err(Cause::DuplicateRule { rule: excerpt(node.to_string()), first }.at(&node.location));
            }
            nodes.push(node);
        }
        let mut key_wildcards: Box<[Position]> = key_wildcards.into_values().collect();
        key_wildcards.sort_unstable();
        Ok(Self { nodes, keys: keys.into_iter().map(|((_, key), choices)| (key, choices)).collect(), key_wildcards })
    }

    /// The exact value or longest block, else the first wildcard written, else the key-only rule.
    #[inline(always)]
    pub fn find(&self, key: &[u8], reading: &Reading<'_>) -> Option<&Node> {
        let choices = self.choices(key);
        let closest = choices.and_then(|choices| match reading.match_by {
            MatchBy::Value => choices.exact.as_ref()?.get(&reading.value),
            MatchBy::Address(address) => choices.blocks.as_ref()?.longest(address),
            MatchBy::KeyAlone => choices.any_value,
        });
        let has_wildcards = !self.key_wildcards.is_empty() || choices.is_some_and(|it| it.wildcards.is_some());
        let position = closest
            .or_else(|| has_wildcards.then(|| self.first_wildcard(choices, key, &reading.value, usize::MAX))?)
            .or_else(|| choices?.any_value)?;
        let node = &self.nodes[position as usize];
        if self.nodes.len() > CACHED_NODES {
            node.prefetch();
        }
        Some(node)
    }

    /// The first wildcard that matches everything `node` does, which may be `node` itself. Read as plain text, a
    /// pattern is matched by exactly those patterns that cover it, since only a `*` can take in its own.
    pub fn covering_wildcard(&self, node: &Node) -> Option<&Node> {
        let (key, value) = (node.key.as_bytes(), if node.value.is_empty() { "*" } else { &node.value });
        let position = self.first_wildcard(self.choices(key), key, value.as_bytes(), PATTERNS_COMPARED)?;
        Some(&self.nodes[position as usize])
    }

    pub fn key_only(&self, key: &[u8]) -> Option<&Node> {
        Some(&self.nodes[self.choices(key)?.any_value? as usize])
    }

    /// The rule that takes the values which `other`, a rule of another level, stands for.
    pub fn counterpart(&self, other: &Node, key_type: &KeyType) -> Option<&Node> {
        let key = other.key.as_bytes();
        let closest = self.choices(key).filter(|_| !other.value.is_empty()).and_then(|choices| match key_type {
            KeyType::Ip(_) => choices.blocks.as_ref()?.longest(address::parse_block(&other.value).ok()?),
            _ => choices.exact.as_ref()?.get(other.value.as_bytes()),
        });
        let closest = closest.map(|position| &self.nodes[position as usize]);
        closest.or_else(|| self.covering_wildcard(other)).or_else(|| self.key_only(key))
    }

    /// Each key that a rule here has, once.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|(key, _)| key.as_str())
    }

    #[inline]
    fn choices(&self, key: &[u8]) -> Option<&Choices> {
        let index = self.keys.binary_search_by(|(known, _)| (known.len(), known.as_bytes()).cmp(&(key.len(), key)));
        index.ok().map(|index| &self.keys[index].1)
    }

    /// Tries at most `most` patterns from each list.
    #[inline]
    fn first_wildcard(&self, choices: Option<&Choices>, key: &[u8], value: &[u8], most: usize) -> Option<Position> {
        let first = |positions: &[Position]| {
            positions.iter().copied().take(most).find(|position| {
                let node = &self.nodes[*position as usize];
                (node.value.is_empty() || wildcard::matches(node.value.as_bytes(), value))
                    && wildcard::matches(node.key.as_bytes(), key)
            })
        };
        let wildcards = choices.and_then(|choices| choices.wildcards.as_ref());
        let by_value = wildcards.and_then(|wildcards| wildcards.candidates(value).filter_map(first).min());
        by_value.into_iter().chain(first(&self.key_wildcards)).min()
    }
}

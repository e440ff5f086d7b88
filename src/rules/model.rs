//! Compiled rules, as the decision path reads them.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use ahash::AHashMap;
use smallvec::SmallVec;

use crate::descriptor::Entry;
use crate::limit::{Algorithm, Zone};

#[derive(Debug, Default)]
pub struct RuleSet {
    domains: AHashMap<Box<[u8]>, Domain>,
}

impl RuleSet {
    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }
}

#[derive(Debug)]
pub struct Domain {
    pub name: String,
    /// `None` where the rules are silent, so that the server's default applies.
    pub charge: Option<ChargeMode>,
    pub headers: HeaderStyle,
    pub refusal: Option<Refusal>,
    pub zone: Zone,
    pub on_store_failure: OnStoreFailure,
}

impl Domain {
    /// Walks the tree, one entry to a level, without backtracking.
    pub fn find<'a>(&'a self, _entries: &[Entry<'a>]) -> Match<'a> {
        todo!()
    }

    /// The value as it is counted: an address's group or a route's template.
    pub fn normalise<'a>(&'a self, _entry: Entry<'a>) -> Cow<'a, [u8]> {
        todo!()
    }

    /// Whether values of this key may be shown unmasked: addresses, routes and keys marked `show`.
    pub fn shows(&self, _key: &[u8]) -> bool {
        todo!()
    }

    /// Every node of the tree.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::empty()
    }
}

/// Which descriptors a refused call is charged to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChargeMode {
    #[default]
    Auto,
    Admitted,
    InOrder,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderStyle {
    #[default]
    RetryAfter,
    None,
    RateLimit,
    XRateLimit,
    Ietf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnStoreFailure {
    #[default]
    Local,
    Allow,
    Deny,
    Error,
}

/// How one descriptor fared in the tree.
#[derive(Debug)]
pub struct Match<'a> {
    /// One for each entry, also past the point where the walk stopped.
    pub steps: SmallVec<[Step<'a>; 2]>,
    /// The node that the last entry reached.
    pub node: Option<&'a Node>,
    /// The node is `exempt`, and every route on the way was already in normal form.
    pub exempt: bool,
}

#[derive(Debug)]
pub struct Step<'a> {
    pub key: &'a [u8],
    /// Normalised.
    pub value: Cow<'a, [u8]>,
    pub node: Option<&'a Node>,
}

#[derive(Debug)]
pub struct Node {
    pub key: String,
    /// Empty for a key-only rule. Addresses, blocks and route templates are in canonical form.
    pub value: String,
    pub counted_by: CountedBy,
    pub limits: Vec<Limit>,
    pub exempt: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
    pub location: Location,
}

/// What stands for an entry in the identity of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountedBy {
    /// The normalised value.
    Value,
    /// The address's group together with the node's block.
    ValueInBlock,
    /// The node's own value, under `share_threshold`.
    Pattern,
}

#[derive(Debug)]
pub struct Limit {
    /// The limit's `name`, else its path in the tree. Printable ASCII, safe in a header.
    pub label: String,
    /// The `name` as written.
    pub name: Option<String>,
    /// `None` for `unlimited`.
    pub algorithm: Option<Algorithm>,
    /// `requests_per_unit`, `max_in_flight` or a balance's allowance.
    pub amount: u64,
    pub cost: u64,
    pub plans: Vec<(String, u64)>,
    pub replaces: Vec<String>,
    pub idempotent: bool,
    pub notify: Option<Notify>,
    pub refusal: Option<Refusal>,
    pub location: Location,
    /// Where statistics for this limit are kept, so that a call looks nothing up by name. 0 until first used.
    pub statistics_slot: AtomicU32,
}

#[derive(Debug)]
pub struct Notify {
    pub below: u64,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<str>,
    /// From 1. Rules that came by xDS have line 0.
    pub line: u32,
    pub column: u32,
}

#[derive(Debug)]
pub struct Refusal {
    pub content_type: String,
}

/// What a refusal body may mention.
pub struct RefusalFacts<'a> {
    /// In seconds; `None` when waiting cannot help.
    pub retry_after: Option<u64>,
    pub limit: u64,
    pub rule: &'a str,
    pub request_id: &'a [u8],
}

impl Refusal {
    pub fn render(&self, _facts: &RefusalFacts<'_>) -> Vec<u8> {
        todo!()
    }
}

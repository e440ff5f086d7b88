//! Compiled rules, as the decision path reads them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use ahash::AHashMap;
use serde::Serialize;
use smallvec::SmallVec;

use super::matching::{KeyRules, Level};
use super::{FromRequest, Refusal};
use crate::descriptor::Printable;
use crate::limit::{Algorithm, Zone};

/// A descriptor with one of these as its only key carries a value for the call, and matches no rule.
pub const RESERVED_KEYS: [&str; 3] = ["cupo.request_id", "cupo.idempotency_key", "cupo.hold"];

#[derive(Debug, Default)]
pub struct RuleSet {
    pub(super) domains: AHashMap<Box<[u8]>, Domain>,
    pub(super) awaited: bool,
}

impl RuleSet {
    /// Stands in until the first rules arrive. Unlike an empty set, which limits nothing, it can judge no call.
    pub fn awaited() -> Self {
        Self { awaited: true, ..Self::default() }
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domains(&self) -> impl Iterator<Item = &Domain> {
        self.domains.values()
    }

    /// Visits a domain's limits in written order, to change them before the rules are used.
    pub fn edit_limits(&mut self, domain: &[u8], mut edit: impl FnMut(&mut Limit)) {
        let roots = self.domains.get_mut(domain).into_iter().flat_map(|domain| &mut domain.root.nodes);
        let mut nodes: Vec<_> = roots.rev().collect();
        while let Some(node) = nodes.pop() {
            node.limits.iter_mut().for_each(&mut edit);
            nodes.extend(node.children.iter_mut().flat_map(|level| &mut level.nodes).rev());
        }
    }

    pub fn limit_count(&self) -> usize {
        self.domains().flat_map(Domain::nodes).map(|node| node.limits.len()).sum()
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
    pub from_request: Option<FromRequest>,
    pub location: Location,
    /// As [`Limit::statistics_slot`], for what belongs to no limit.
    pub statistics_slot: AtomicU32,
    pub(super) keys: AHashMap<Box<[u8]>, KeyRules>,
    pub(super) root: Level,
}

impl Domain {
    /// Every node of the tree, in written order, each before its children.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        let mut levels = vec![self.root.nodes.iter()];
        std::iter::from_fn(move || {
            loop {
                if let Some(node) = levels.last_mut()?.next() {
                    levels.extend(node.children.as_ref().map(|level| level.nodes.iter()));
                    return Some(node);
                }
                levels.pop();
            }
        })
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

impl ChargeMode {
    pub const NAMED: [(&str, Self); 4] =
        [("auto", Self::Auto), ("admitted", Self::Admitted), ("in_order", Self::InOrder), ("always", Self::Always)];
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
    /// An exempt rule was met, but a route was not in normal form.
    pub exemption_denied: bool,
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
    /// A single limit lies in the node itself, which spares a cache miss among many rules.
    pub limits: SmallVec<[Limit; 1]>,
    pub exempt: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
    pub location: Location,
    pub(super) children: Option<Box<Level>>,
}

impl Node {
    /// Reads a little of every part that a call will need, so that the cache misses overlap.
    pub(super) fn prefetch(&self) {
        std::hint::black_box((self.exempt, self.counted_by));
        for Limit { name, algorithm, amount, replaces, notify, idempotent, .. } in &self.limits {
            let present = (name.is_some(), algorithm.is_some(), notify.is_some());
            std::hint::black_box((present, *amount, replaces.len(), *idempotent));
        }
        if let Some((level, [only])) = self.children.as_ref().map(|level| (level, &level.nodes[..])) {
            std::hint::black_box(level.keys().next().map(str::len));
            only.prefetch();
        }
    }

    pub(super) fn only_exempts(&self) -> bool {
        self.exempt && self.limits.is_empty() && self.children.is_none()
    }

    /// The rules nested directly under this one, in written order.
    pub fn children(&self) -> &[Node] {
        self.children.as_ref().map_or(&[], |level| &level.nodes)
    }

    /// Whether a descriptor that ends here meets a limit, be it `unlimited`, or an exemption.
    pub(super) fn decides(&self) -> bool {
        self.exempt || !self.limits.is_empty()
    }
}

/// `key` or `key=value`, safe to print.
impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{equals}{}", Printable(self.key.as_bytes()), Printable(self.value.as_bytes()))
    }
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub file: Arc<str>,
    /// From 1. Rules that came by xDS have line 0.
    pub line: u32,
    pub column: u32,
}

/// `file:line:column`, or the source alone where there are no lines.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", Printable(self.file.as_bytes()))?;
        if self.line > 0 {
            write!(out, ":{}:{}", self.line, self.column)?;
        }
        Ok(())
    }
}

//! An account of how a descriptor walks the rules, for people (`Display`) and for programs (`Serialize`).
//!
//! Every string here is already safe to print: what could drive a terminal is written as `\xNN`.

mod hints;
mod text;

use serde::Serialize;

pub use hints::Hint;

use super::{CountedBy, Domain, Limit, Location, Match, Node, RESERVED_KEYS, RuleSet};
use crate::descriptor::{Entries, Entry, Printable};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub domain: String,
    /// As `key=value,key=value`.
    pub descriptor: String,
    /// One for each entry. Empty when no walk took place.
    pub steps: Vec<ExplainedStep>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// What came nearest, likeliest first, when the descriptor meets no limit.
    pub hints: Vec<Hint>,
}

#[derive(Debug, Serialize)]
pub struct ExplainedStep {
    pub key: String,
    pub value: String,
    /// The value after normalising.
    pub read_as: String,
    /// `None` from the entry at which the walk stopped.
    pub rule: Option<RuleAt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleAt {
    /// `key` or `key=value`.
    pub rule: String,
    pub location: Location,
}

#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Limited {
        matched: RuleAt,
        limits: Vec<ExplainedLimit>,
        /// The entries that identify the counter. Descriptors that agree in this share it.
        counter: String,
        shadow_mode: bool,
        quota_mode: bool,
    },
    Exempt {
        matched: RuleAt,
    },
    /// The last entry reached a rule that has no limit.
    NoLimit {
        matched: RuleAt,
    },
    NoMatch {
        /// The entry that no rule took, from 1.
        stopped_at: usize,
    },
    NoEntries,
    /// The descriptor carries a value for the call, such as `cupo.request_id`.
    Reserved,
    UnknownDomain,
}

#[derive(Debug, Serialize)]
pub struct ExplainedLimit {
    /// What replies and metrics call the limit.
    pub name: String,
    /// Such as `100 per minute, sliding window`.
    pub description: String,
    pub location: Location,
}

impl RuleSet {
    pub fn explain(&self, domain: &[u8], entries: &[Entry<'_>]) -> Explanation {
        let is_reserved = matches!(entries, [only] if RESERVED_KEYS.iter().any(|key| key.as_bytes() == only.key));
        let (steps, outcome, hints) = match self.domain(domain) {
            None => (Vec::new(), Outcome::UnknownDomain, hints::for_unknown_domain(self, domain)),
            Some(_) if entries.is_empty() => (Vec::new(), Outcome::NoEntries, Vec::new()),
            Some(_) if is_reserved => (Vec::new(), Outcome::Reserved, Vec::new()),
            Some(domain) => {
                let found = domain.find(entries);
                (steps(entries, &found), outcome(domain, &found), hints::for_walk(self, domain, entries, &found))
            }
        };
        Explanation { domain: printable(domain), descriptor: written(entries), steps, outcome, hints }
    }
}

fn steps(entries: &[Entry<'_>], found: &Match<'_>) -> Vec<ExplainedStep> {
    let steps = entries.iter().zip(&found.steps).map(|(entry, step)| ExplainedStep {
        key: printable(entry.key),
        value: printable(entry.value),
        read_as: printable(&step.value),
        rule: step.node.map(RuleAt::from),
    });
    steps.collect()
}

fn outcome(domain: &Domain, found: &Match<'_>) -> Outcome {
    let Some(node) = found.node else {
        return Outcome::NoMatch { stopped_at: found.steps.iter().take_while(|step| step.node.is_some()).count() + 1 };
    };
    let matched = RuleAt::from(node);
    if found.exempt {
        return Outcome::Exempt { matched };
    }
    if node.limits.is_empty() {
        return Outcome::NoLimit { matched };
    }
    let explain = |limit: &Limit| ExplainedLimit {
        name: limit.label.clone(),
        description: text::limit_in_words(limit, &domain.zone),
        location: limit.location.clone(),
    };
    let has_counter = node.limits.iter().flat_map(|limit| &limit.algorithm).any(|algorithm| !algorithm.is_balance());
    let counted = found.steps.iter().map(|step| {
        let value = match step.node.map(|node| (node.counted_by, node.value.as_bytes())) {
            Some((CountedBy::Pattern, b"")) => b"*".to_vec(),
            Some((CountedBy::Pattern, pattern)) => pattern.to_vec(),
            Some((CountedBy::ValueInBlock, block)) if has_counter && *block != *step.value => {
                [&step.value[..], b" under ", block].concat()
            }
            _ => step.value.to_vec(),
        };
        (step.key.to_vec(), value)
    });
    Outcome::Limited {
        matched,
        limits: node.limits.iter().map(explain).collect(),
        counter: Entries(counted.collect()).to_string(),
        shadow_mode: node.shadow_mode,
        quota_mode: node.quota_mode,
    }
}

impl From<&Node> for RuleAt {
    fn from(node: &Node) -> Self {
        Self { rule: node.to_string(), location: node.location.clone() }
    }
}

fn printable(text: impl AsRef<[u8]>) -> String {
    Printable(text.as_ref()).to_string()
}

fn written(entries: &[Entry<'_>]) -> String {
    entries.iter().copied().collect::<Entries>().to_string()
}

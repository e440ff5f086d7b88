//! Tests that drive the rules from their text, as users do.

mod addresses;
mod errors;
mod explain;
mod files;
mod matching;
mod requests;
mod routes;
mod schema;
mod warnings;
mod yaml;

use super::{Domain, Match, Node, RuleSet};
use crate::descriptor::Entries;

/// `body` under `domain: d`, which is line 1. `LIMIT` stands for a `rate_limit`.
fn source(body: &str) -> String {
    format!("domain: d\n{}", body.replace("LIMIT", "rate_limit: {unit: hour, requests_per_unit: 1}"))
}

#[track_caller]
fn load(body: &str) -> RuleSet {
    RuleSet::parse("r.yaml", &source(body)).unwrap()
}

#[track_caller]
fn error(body: &str) -> String {
    RuleSet::parse("r.yaml", &source(body)).unwrap_err().to_string()
}

fn domain(rules: &RuleSet) -> &Domain {
    rules.domain(b"d").unwrap()
}

fn nodes(rules: &RuleSet) -> Vec<&Node> {
    domain(rules).nodes().collect()
}

fn walk<T>(rules: &RuleSet, descriptor: &str, read: impl FnOnce(Match<'_>) -> T) -> T {
    let entries: Entries = descriptor.parse().unwrap();
    read(domain(rules).find(&entries.iter().collect::<Vec<_>>()))
}

/// The rule that the descriptor ends on, or `none`.
fn matched(rules: &RuleSet, descriptor: &str) -> String {
    walk(rules, descriptor, |found| found.node.map_or("none".into(), Node::to_string))
}

/// The last entry's value, as it is counted.
fn counted(rules: &RuleSet, descriptor: &str) -> String {
    walk(rules, descriptor, |found| String::from_utf8(found.steps.last().unwrap().value.to_vec()).unwrap())
}

fn is_exempt(rules: &RuleSet, descriptor: &str) -> bool {
    walk(rules, descriptor, |found| found.exempt)
}

//! What the reference calls a rule in its metrics: the domain, then `key` or `key_value` for each level.

use std::sync::Arc;

use crate::descriptor::Printable;
use crate::rules::{CountedBy, Node, Step};

/// The domain and at least one level.
pub(super) type Path = Arc<[String]>;

/// Stands for whatever found no room under its own name.
pub(super) const OTHER: &str = "(other)";

/// Of a key, value or domain, in bytes.
const LONGEST: usize = 200;
const MOST_LEVELS: usize = 16;

pub(super) fn of_rule<'a>(domain: &str, nodes: impl Iterator<Item = &'a Node>) -> Path {
    of_levels(domain, nodes.map(|node| (node.key.as_bytes(), node.value.as_bytes())))
}

pub(super) fn of_levels<'a>(domain: &str, levels: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Path {
    let level = |(key, value): (&[u8], &[u8])| match value {
        [] => segment(key),
        _ => format!("{}_{}", segment(key), segment(value)),
    };
    std::iter::once(segment(domain.as_bytes())).chain(levels.take(MOST_LEVELS).map(level)).collect()
}

/// Whether the rule that these steps led to wants a caller's value in its metrics.
pub(super) fn wants_values(steps: &[Step<'_>]) -> bool {
    is_detailed(steps) || steps.iter().any(|step| step.node.is_some_and(|node| node.value_to_metric))
}

fn is_detailed(steps: &[Step<'_>]) -> bool {
    steps.last().and_then(|step| step.node).is_some_and(|node| node.detailed_metric)
}

/// The key and value of each level. A caller's value is used only where a rule asks for it, since it may be a secret.
pub(super) fn levels<'a>(steps: &'a [Step<'_>]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
    let detailed = is_detailed(steps);
    steps.iter().map(move |step| match step.node {
        Some(node) if (detailed || node.value_to_metric) && node.counted_by != CountedBy::Pattern => {
            (step.key, &*step.value)
        }
        node => (step.key, node.map_or(&[][..], |node| node.value.as_bytes())),
    })
}

pub(super) fn clipped(text: &[u8]) -> &[u8] {
    &text[..text.len().min(LONGEST)]
}

/// Colons, pipes and the dots of an IPv4 address become underscores, as dashboards made for the reference expect.
pub(super) fn segment(text: &[u8]) -> String {
    let text = Printable(clipped(text)).to_string().replace([':', '|'], "_");
    let parts: Vec<_> = text.split('.').collect();
    let digit = |character: char| character.is_ascii_digit();
    let octet = |part: &str| (1..=3).contains(&part.len()) && part.chars().all(digit);
    let (mut out, mut rest) = (String::with_capacity(text.len()), &parts[..]);
    while !rest.is_empty() {
        let joined = match rest {
            [a, b, c, d, ..] if a.ends_with(digit) && octet(b) && octet(c) && d.starts_with(digit) => 4,
            _ => 1,
        };
        out += &rest[..joined].join("_");
        rest = &rest[joined..];
        out.extend((!rest.is_empty()).then_some('.'));
    }
    out
}

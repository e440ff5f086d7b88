//! An explanation in plain text.

use std::fmt;

use super::{ExplainedStep, Explanation, Hint, Outcome, RuleAt, printable};
use crate::clock::format_duration;
use crate::limit::{Algorithm, Unit, Zone};
use crate::rules::Limit;

/// Several lines, the last without a line end.
impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.domain, self.descriptor)?;
        let mut reached = true;
        for (number, ExplainedStep { key, value, read_as, rule }) in (1..).zip(&self.steps) {
            write!(out, "\n  {number}. {key}={value}")?;
            if read_as != value {
                write!(out, ", read as {read_as}")?;
            }
            match rule {
                Some(rule) => write!(out, " -> {rule}")?,
                None => out.write_str(if reached { " -> no rule" } else { " -> not reached" })?,
            }
            reached = rule.is_some();
        }
        write!(out, "\n  {}", self.outcome)?;
        self.hints.iter().try_for_each(|hint| write!(out, "\n  Hint: {hint}"))
    }
}

impl fmt::Display for RuleAt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "`{}` at {}", self.rule, self.location)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited { limits, counter, shadow_mode, quota_mode, .. } => {
                for limit in limits {
                    write!(out, "Limit `{}`: {}\n  ", limit.name, limit.description)?;
                }
                write!(out, "Counter: {counter}")?;
                if *shadow_mode {
                    out.write_str("\n  Shadow mode: counted, but never refused.")?;
                }
                if *quota_mode {
                    out.write_str("\n  Quota mode: refuses only when every quota rule in the call is spent.")?;
                }
                Ok(())
            }
            Self::Exempt { .. } => out.write_str("Exempt: the whole call passes, and nothing is charged."),
            Self::NoLimit { matched } => write!(out, "Not limited: the rule `{}` has no limit.", matched.rule),
            Self::NoMatch { stopped_at } => write!(out, "Not limited: no rule takes entry {stopped_at}."),
            Self::NoEntries => out.write_str("Not limited: the descriptor has no entries."),
            Self::Reserved => out.write_str("Not limited: this key carries a value for the call and matches no rule."),
            Self::UnknownDomain => out.write_str("Not limited: the rules have no such domain."),
        }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MisspeltDomain { meant } => write!(out, "did you mean the domain `{meant}`?"),
            Self::KnownDomains { domains, .. } if domains.is_empty() => out.write_str("no rules are loaded"),
            Self::KnownDomains { domains, more } => write!(out, "the domains are {}", list(domains, *more)),
            Self::OtherDomain { domain, matches } => write!(out, "in the domain `{domain}` it would match {matches}"),
            Self::MisspeltKey { key, meant } => write!(out, "the key `{key}` is unknown here; did you mean `{meant}`?"),
            Self::MisspeltValue { value, meant } => write!(out, "the rule nearest to the value `{value}` is {meant}"),
            Self::WrongOrder { descriptor, matches } => {
                write!(out, "the entries are in the wrong order; `{descriptor}` would match {matches}")
            }
            Self::TooManyEntries { extra, descriptor, matches } => {
                write!(out, "too many entries; without `{extra}`, `{descriptor}` would match {matches}")
            }
            Self::TooFewEntries { keys, more } => {
                write!(out, "too few entries; the rules go on with {}", list(keys, *more))
            }
            Self::SkippedEntry { missing, before, matches } => {
                write!(out, "too few entries; with `{}` before `{before}` it would match {matches}", missing.rule)
            }
            Self::NoBacktracking { taken, matches } => {
                write!(out, "{taken} was chosen and matching never goes back, so {matches} does not apply")
            }
            Self::ExpectedKeys { keys, more } => write!(out, "the keys at this level are {}", list(keys, *more)),
            Self::ExpectedValues { key, values, more } => {
                write!(out, "`{key}` has rules only for {}", list(values, *more))
            }
            Self::NotAnAddress { key } => {
                write!(out, "the value of `{key}` is not an address; all such values share one counter")
            }
            Self::RespeltRoute => out.write_str("a rule exempts this route, but only when it is sent in normal form"),
        }
    }
}

fn list(names: &[String], more: usize) -> String {
    let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("`{}`{rest}", names.join("`, `"))
}

pub fn limit_in_words(limit: &Limit, zone: &Zone) -> String {
    let amount = limit.amount;
    let mut parts = vec![match &limit.algorithm {
        None => "unlimited".into(),
        Some(Algorithm::FixedWindow(window)) => format!("{amount} per {window}, fixed window"),
        Some(Algorithm::SlidingWindow(window)) => format!("{amount} per {window}, sliding window"),
        Some(Algorithm::TokenBucket { window, burst }) => {
            format!("{amount} per {window}, token bucket holding {}", burst.unwrap_or(amount))
        }
        Some(Algorithm::Concurrency { lease }) => {
            format!("{amount} in flight at once, each for at most {}", format_duration(*lease))
        }
        Some(Algorithm::Balance { allowance: None }) => "prepaid balance".into(),
        Some(Algorithm::Balance { allowance: Some(window) }) => format!("{amount} per {window}, then prepaid balance"),
    }];
    if let Some(Algorithm::FixedWindow(window) | Algorithm::Balance { allowance: Some(window) }) = &limit.algorithm
        && matches!(window.unit(), Some(Unit::Day | Unit::Week | Unit::Month | Unit::Year))
    {
        parts.push(format!("renews at midnight {}", if window.follows_calendar() { zone.name() } else { "UTC" }));
    }
    parts.extend((limit.cost != 1).then(|| format!("a call costs {}", limit.cost)));
    parts.extend(limit.plans.iter().map(|(plan, amount)| format!("{amount} on plan {}", printable(plan))));
    parts.extend(limit.replaces.iter().map(|name| format!("replaces {}", printable(name))));
    parts.extend(limit.idempotent.then(|| "repeats with an idempotency key are free".into()));
    parts.extend(limit.notify.as_ref().map(|notify| format!("notifies below {}", notify.below)));
    parts.join("; ")
}

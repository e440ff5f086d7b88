//! What a replay found. Every string is safe to print.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::clock::Millis;
use crate::rules::Location;

#[derive(Debug, Serialize)]
pub struct Report {
    pub domain: String,
    #[serde(flatten)]
    pub counts: Counts,
    /// Calls that met no limit.
    pub not_limited: u64,
    pub unreadable: Skipped,
    /// Lines too far out of order to be replayed at their time.
    pub too_late: Skipped,
    /// Why the log could not be read to its end.
    pub cut_short: Option<String>,
    /// In written order.
    pub rules: Vec<RuleReport>,
    /// Concurrency limits and balances, which a log cannot judge.
    pub not_simulated: Vec<String>,
    /// Headers that `from_request` names and no line has.
    pub missing_headers: Vec<String>,
    /// Most refused first.
    pub clients: Vec<Client>,
    pub chart: Chart,
    pub against: Option<Comparison>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub calls: u64,
    pub refused: u64,
    /// Of a rule, the calls that it would refuse out of shadow mode. Elsewhere, such calls that were admitted.
    pub shadow_refused: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.refused += other.refused;
        self.shadow_refused += other.shadow_refused;
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Skipped {
    pub lines: u64,
    pub first_line: Option<u64>,
    /// The first line's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Skipped {
    pub(super) fn add(&mut self, line: u64) {
        self.lines += 1;
        self.first_line.get_or_insert(line);
    }
}

#[derive(Debug, Serialize)]
pub struct RuleReport {
    pub name: String,
    pub location: Location,
    pub algorithm: &'static str,
    pub limit: u64,
    pub window: String,
    pub shadow: bool,
    #[serde(flatten)]
    pub counts: Counts,
    pub lowest_limit: Lowest,
}

/// The lowest `requests_per_unit` with which a limit, if it were the only one, would admit a share of its calls.
/// `None` if it had no calls, or if a bucket's `burst` is too small at any rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Lowest {
    pub p99: Option<u64>,
    pub p99_9: Option<u64>,
    pub all: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Client {
    /// Normalised, with secret values masked.
    pub descriptor: String,
    pub rule: String,
    pub shadow: bool,
    pub calls: u64,
    /// If false, there were too many clients to follow and `calls` is a lower bound.
    pub exact: bool,
    /// A line of the log with one of these calls, where a masked value can be looked up.
    pub line: u64,
}

#[derive(Debug, Serialize)]
pub struct Chart {
    pub step_seconds: u64,
    pub periods: Vec<Period>,
    /// Replayed, but dated too far from the rest to be charted.
    pub stray_calls: u64,
}

#[derive(Debug, Serialize)]
pub struct Period {
    #[serde(serialize_with = "rfc_3339")]
    pub start: Millis,
    #[serde(flatten)]
    pub counts: Counts,
}

/// How the rules differ from other rules on the same log.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// By the other rules.
    pub refused: u64,
    /// The other rules admit these calls.
    pub newly_refused: Change,
    /// Only the other rules refuse these calls.
    pub newly_admitted: Change,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub calls: u64,
    pub clients: Vec<Client>,
}

/// One refused call.
#[derive(Debug, Serialize)]
pub struct Refusal<'a> {
    pub line: u64,
    #[serde(serialize_with = "rfc_3339")]
    pub time: Millis,
    pub rule: &'a str,
    /// The call was admitted, since the rule is in shadow mode.
    pub shadow: bool,
    pub retry_after: Option<u64>,
}

/// Times past the year 9999 are shown as its end.
pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap_or(Timestamp::MAX)
}

fn rfc_3339<S: Serializer>(time: &Millis, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&timestamp(*time))
}

//! The headers of a reply, in each dialect.

use super::outcome::{Decision, Outcome, Status};
use crate::clock::seconds_up;
use crate::rules::HeaderStyle;

/// What to call the reference's three headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderNames {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

impl Default for HeaderNames {
    fn default() -> Self {
        Self { limit: PLAIN[0].into(), remaining: PLAIN[1].into(), reset: PLAIN[2].into() }
    }
}

const PLAIN: [&str; 5] =
    ["RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "RateLimit-Policy", "RateLimit-Rule"];
const PREFIXED: [&str; 5] =
    ["X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "X-RateLimit-Policy", "X-RateLimit-Rule"];

/// Gateways cap the size of headers, and a call can have a thousand limits.
const MOST_POLICIES: usize = 16;

/// The largest integer of a structured field.
const LARGEST_STRUCTURED: u64 = 999_999_999_999_999;

fn push_parameter(out: &mut String, prefix: &str, value: u64) {
    out.push_str(prefix);
    out.push_str(itoa::Buffer::new().format(value));
}

fn window_seconds(outcome: &Outcome<'_>) -> Option<u64> {
    outcome.check.meter.window().map(|window| seconds_up(window.length()))
}

fn figures<'n>(names: [&'n str; 3], outcome: Outcome<'_>, add: &mut impl FnMut(&'n str, &str)) {
    add(names[0], itoa::Buffer::new().format(outcome.capacity()));
    add(names[1], itoa::Buffer::new().format(outcome.check.verdict.remaining));
    if let Some(reset) = outcome.reset() {
        add(names[2], itoa::Buffer::new().format(seconds_up(reset)));
    }
}

impl<'a> Decision<'a> {
    /// Gives each header for the client, apart from the body's content type. Values are printable ASCII.
    pub fn response_headers(&self, mut add: impl FnMut(&'a str, &str)) {
        match self.domain.map_or(HeaderStyle::RetryAfter, |domain| domain.headers) {
            HeaderStyle::None => return,
            HeaderStyle::RetryAfter => self.reference_headers(self.options.response_headers.as_ref(), &mut add),
            HeaderStyle::RateLimit => self.separate_fields(PLAIN, &mut add),
            HeaderStyle::XRateLimit => self.separate_fields(PREFIXED, &mut add),
            HeaderStyle::Ietf => self.structured_fields(&mut add),
        }
        if let Some(seconds) = self.retry_after() {
            add("Retry-After", itoa::Buffer::new().format(seconds));
        }
    }

    /// Gives each header for the upstream service.
    pub fn request_headers(&self, mut add: impl FnMut(&'a str, &str)) {
        self.reference_headers(self.options.request_headers.as_ref(), &mut add);
    }

    /// The reference describes the last ordinary limit that is over, else the first with least remaining.
    fn reference_headers(&self, names: Option<&'a HeaderNames>, add: &mut impl FnMut(&'a str, &str)) {
        let Some(HeaderNames { limit, remaining, reset }) = names else { return };
        let limited = || self.statuses().filter_map(|it| if let Status::Limited(it) = it { Some(it) } else { None });
        let last_over = limited().filter(|outcome| outcome.check.verdict.over && !outcome.check.quota).last();
        if let Some(outcome) = last_over.or_else(|| limited().min_by_key(|outcome| outcome.check.verdict.remaining)) {
            figures([limit, remaining, reset], outcome, add);
        }
    }

    fn separate_fields(&self, names: [&'static str; 5], add: &mut impl FnMut(&'a str, &str)) {
        let [limit, remaining, reset, policy, rule] = names;
        if let Some(headline) = self.headline() {
            figures([limit, remaining, reset], headline, add);
            let policies = self.policies(|out, outcome| push_parameter(out, "", outcome.amount()));
            add(policy, &policies);
        }
        if let Some(cause) = self.refused_by() {
            add(rule, cause);
        }
    }

    /// As in revision 10 of draft-ietf-httpapi-ratelimit-headers. Labels hold no quotes or backslashes.
    fn structured_fields(&self, add: &mut impl FnMut(&'a str, &str)) {
        let Some(headline) = self.headline() else { return };
        let mut state = format!("\"{}\"", headline.applied.label());
        push_parameter(&mut state, ";r=", headline.check.verdict.remaining.min(LARGEST_STRUCTURED));
        if let Some(reset) = headline.reset() {
            push_parameter(&mut state, ";t=", seconds_up(reset));
        }
        add("RateLimit", &state);
        let policies = self.policies(|out, outcome| {
            out.extend(["\"", outcome.applied.label(), "\""]);
            push_parameter(out, ";q=", outcome.amount().min(LARGEST_STRUCTURED));
            if outcome.check.meter.algorithm.is_concurrency() {
                out.push_str(";qu=\"concurrent-requests\"");
            }
        });
        add("RateLimit-Policy", &policies);
    }

    fn policies(&self, quota: impl Fn(&mut String, &Outcome<'_>)) -> String {
        let mut out = String::with_capacity(64);
        for outcome in self.visible().take(MOST_POLICIES) {
            if !out.is_empty() {
                out.push_str(", ");
            }
            quota(&mut out, &outcome);
            if let Some(seconds) = window_seconds(&outcome) {
                push_parameter(&mut out, ";w=", seconds);
            }
        }
        out
    }
}

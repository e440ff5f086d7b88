//! Writes a decision as a `RateLimitResponse` with camelCase names, leaving out fields at their default.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::clock::seconds_up;
use crate::decision::{Decision, Outcome, Status};
use crate::proto::ratelimit::rate_limit_response::rate_limit::Unit;

pub(super) fn write(decision: &Decision<'_>) -> Vec<u8> {
    let mut out = Writer(Vec::with_capacity(512));
    out.raw(if decision.admitted() { r#"{"overallCode":"OK""# } else { r#"{"overallCode":"OVER_LIMIT""# });
    out.list(r#","statuses":["#, |out| decision.statuses().for_each(|status| out.status(status)));
    let body = decision.body();
    out.list(r#","responseHeadersToAdd":["#, |out| {
        decision.response_headers(|key, value| out.header(key, value));
        body.iter().for_each(|(content_type, _)| out.header("Content-Type", content_type));
    });
    out.list(r#","requestHeadersToAdd":["#, |out| decision.request_headers(|key, value| out.header(key, value)));
    if let Some((_, body)) = body.filter(|(_, body)| !body.is_empty()) {
        out.field(r#","rawBody":"#, BASE64_STANDARD.encode(body));
    }
    let mut metadata = decision.echo();
    for (key, cause) in [("refused_by", decision.refused_by()), ("shadow_refused_by", decision.shadow_refused_by())] {
        if let Some(cause) = cause {
            metadata.get_or_insert_default().insert(key.to_owned(), cause.into());
        }
    }
    if let Some(metadata) = metadata {
        out.field(r#","dynamicMetadata":"#, metadata);
    }
    out.raw("}");
    out.0
}

/// Each item of a list, and each field of a limit, is written with a comma after it. `close` replaces the last.
struct Writer(Vec<u8>);

impl Writer {
    fn status(&mut self, status: Status<'_>) {
        let over = match status {
            Status::NoLimit | Status::Unlimited => false,
            Status::Refused => true,
            Status::Limited(outcome) => outcome.check.verdict.over,
        };
        self.raw(if over { r#"{"code":"OVER_LIMIT","# } else { r#"{"code":"OK","# });
        match status {
            Status::NoLimit | Status::Refused => {}
            Status::Unlimited => self.count(r#""limitRemaining":"#, u64::MAX),
            Status::Limited(outcome) => {
                self.current_limit(outcome);
                self.count(r#""limitRemaining":"#, outcome.check.verdict.remaining);
                if let Some(reset) = outcome.reset() {
                    self.field(r#""durationUntilReset":""#, seconds_up(reset));
                    self.raw(r#"s""#);
                }
            }
        }
        self.close("},");
    }

    fn current_limit(&mut self, outcome: Outcome<'_>) {
        let window = outcome.check.meter.window();
        self.raw(r#""currentLimit":{"#);
        self.count(r#""requestsPerUnit":"#, outcome.amount());
        if let Some(unit) = window.and_then(|window| Unit::try_from(window.unit()?.wire_number()).ok()) {
            self.field(r#""unit":"#, unit.as_str_name());
            self.raw(",");
        }
        if let Some(limit) = outcome.applied.limit.filter(|limit| limit.name.is_some()) {
            self.field(r#""name":"#, &limit.label);
            self.raw(",");
        }
        if let Some(window) = window.filter(|window| window.multiplier() > 1) {
            self.field(r#""unitMultiplier":"#, window.multiplier());
        }
        self.close("},");
    }

    fn header(&mut self, key: &str, value: &str) {
        self.field(r#"{"key":"#, key);
        self.field(r#","value":"#, value);
        self.raw("},");
    }

    /// Left out if `items` writes nothing.
    fn list(&mut self, opening: &str, items: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        self.raw(opening);
        items(self);
        if self.0.len() == start + opening.len() { self.0.truncate(start) } else { self.close("]") }
    }

    /// A 32-bit field, which saturates.
    fn count(&mut self, name: &str, number: u64) {
        if number > 0 {
            self.field(name, number.min(u32::MAX.into()));
            self.raw(",");
        }
    }

    fn field(&mut self, name: &str, value: impl Serialize) {
        self.raw(name);
        serde_json::to_writer(&mut self.0, &value).expect("keys are text, and writing to memory cannot fail");
    }

    fn close(&mut self, bracket: &str) {
        self.0.pop_if(|last| *last == b',');
        self.raw(bracket);
    }

    #[inline]
    fn raw(&mut self, json: &str) {
        self.0.extend_from_slice(json.as_bytes());
    }
}

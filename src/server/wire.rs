//! Between Envoy's messages and the decision path.

use std::collections::BTreeMap;

use prost_types::value::Kind;
use prost_types::{Duration, ListValue, Struct, Value};
use smallvec::SmallVec;
use tonic::Status as GrpcStatus;

use crate::clock::seconds_up;
use crate::decision::{CallError, CallLimit, Decision, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES, Outcome, Status};
use crate::descriptor::Entry;
use crate::limit::Unit;
use crate::proto::common::RateLimitDescriptor;
use crate::proto::core::HeaderValue;
use crate::proto::ratelimit::RateLimitResponse;
use crate::proto::ratelimit::rate_limit_response::{Code, DescriptorStatus, RateLimit};

/// One more than a call may have is enough for it to be refused.
fn bounded(descriptors: &[RateLimitDescriptor]) -> impl Iterator<Item = (&RateLimitDescriptor, usize)> {
    let descriptors = descriptors.iter().take(MOST_DESCRIPTORS + 1);
    descriptors.map(|descriptor| (descriptor, descriptor.entries.len().min(MOST_ENTRIES + 1)))
}

/// The entries of all the descriptors, in a row.
pub(super) fn entries(descriptors: &[RateLimitDescriptor]) -> SmallVec<[Entry<'_>; 4]> {
    let entries = bounded(descriptors).flat_map(|(descriptor, count)| &descriptor.entries[..count]);
    entries.map(|entry| Entry { key: &entry.key, value: &entry.value }).collect()
}

/// `entries` is what [`entries`] gave for the same descriptors.
pub(super) fn descriptors<'a>(
    descriptors: &[RateLimitDescriptor],
    mut entries: &'a [Entry<'a>],
) -> SmallVec<[Descriptor<'a>; 2]> {
    let convert = |(descriptor, count): (&RateLimitDescriptor, usize)| Descriptor {
        entries: entries.split_off(..count).unwrap_or_default(),
        cost: descriptor.hits_addend,
        refund: descriptor.is_negative_hits,
        limit: descriptor.limit.map(|limit| CallLimit {
            amount: limit.requests_per_unit,
            unit: Unit::from_wire_number(limit.unit),
            multiplier: limit.unit_multiplier.unwrap_or(1),
        }),
    };
    bounded(descriptors).map(convert).collect()
}

pub(super) fn response(decision: &Decision<'_>) -> RateLimitResponse {
    let header = |key: &str, value| HeaderValue { key: key.to_owned(), value, ..HeaderValue::default() };
    let mut response = RateLimitResponse {
        overall_code: code(!decision.admitted()),
        statuses: decision.statuses().map(status).collect(),
        dynamic_metadata: metadata(decision),
        ..RateLimitResponse::default()
    };
    decision.response_headers(|key, value| response.response_headers_to_add.push(header(key, value)));
    decision.request_headers(|key, value| response.request_headers_to_add.push(header(key, value)));
    if let Some((content_type, body)) = decision.body() {
        response.response_headers_to_add.push(header("Content-Type", content_type.to_owned()));
        response.raw_body = body.into();
    }
    response
}

fn code(over: bool) -> i32 {
    (if over { Code::OverLimit } else { Code::Ok }).into()
}

fn saturated(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn status(status: Status<'_>) -> DescriptorStatus {
    let plain = |over| DescriptorStatus { code: code(over), ..DescriptorStatus::default() };
    match status {
        Status::NoLimit => plain(false),
        Status::Refused => plain(true),
        Status::Unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..plain(false) },
        Status::Limited(outcome) => DescriptorStatus {
            current_limit: Some(current_limit(outcome)),
            limit_remaining: saturated(outcome.check.verdict.remaining),
            // Whole seconds, because Envoy drops the fraction.
            duration_until_reset: outcome.reset().map(|reset| Duration { seconds: seconds_up(reset) as i64, nanos: 0 }),
            ..plain(outcome.check.verdict.over)
        },
    }
}

fn current_limit(outcome: Outcome<'_>) -> RateLimit {
    let window = outcome.check.meter.window();
    let named = outcome.applied.limit.filter(|limit| limit.name.is_some());
    RateLimit {
        requests_per_unit: saturated(outcome.amount()),
        unit: window.and_then(|window| window.unit()).map_or(0, Unit::wire_number),
        unit_multiplier: window.map(|window| window.multiplier()).filter(|multiplier| *multiplier > 1),
        name: named.map(|limit| limit.label.clone()).unwrap_or_default(),
    }
}

fn metadata(decision: &Decision<'_>) -> Option<Struct> {
    let mut fields = decision.echo().map(fields).unwrap_or_default();
    for (key, cause) in [("refused_by", decision.refused_by()), ("shadow_refused_by", decision.shadow_refused_by())] {
        if let Some(cause) = cause {
            fields.insert(key.to_owned(), cause.to_owned().into());
        }
    }
    (!fields.is_empty()).then_some(Struct { fields })
}

fn fields(map: serde_json::Map<String, serde_json::Value>) -> BTreeMap<String, Value> {
    map.into_iter().map(|(key, json)| (key, value(json))).collect()
}

fn value(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    Value::from(match json {
        Json::Null => Kind::NullValue(0),
        Json::Bool(truth) => Kind::BoolValue(truth),
        Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Json::String(text) => Kind::StringValue(text),
        Json::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(value).collect() }),
        Json::Object(map) => Kind::StructValue(Struct { fields: fields(map) }),
    })
}

pub(super) fn call_status(error: CallError) -> GrpcStatus {
    match error {
        CallError::EmptyDomain | CallError::NoDescriptors => GrpcStatus::invalid_argument(error.to_string()),
        CallError::NoRules | CallError::Store(_) => GrpcStatus::unavailable(error.to_string()),
    }
}

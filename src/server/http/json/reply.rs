//! Writes a `RateLimitResponse` with camelCase names, leaving out fields at their default.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_types::value::Kind;
use prost_types::{Struct, Value};
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::proto::core::HeaderValue;
use crate::proto::ratelimit::RateLimitResponse;
use crate::proto::ratelimit::rate_limit_response::{DescriptorStatus, RateLimit};

/// Covers the fields that `wire::response` sets.
pub(super) fn write(response: &RateLimitResponse) -> Vec<u8> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &Json(response)).expect("keys are text, and writing to memory cannot fail");
    json
}

struct Json<'a, T>(&'a T);

/// Writes an object of the fields that are `Some`.
macro_rules! object {
    ($serializer:expr, { $($name:literal: $value:expr,)* }) => {{
        let mut object = $serializer.serialize_struct("", [$($name),*].len())?;
        $(if let Some(value) = $value {
            object.serialize_field($name, &value)?;
        })*
        object.end()
    }};
}

fn unless_default<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}

impl Serialize for Json<'_, RateLimitResponse> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let response = self.0;
        object!(serializer, {
            "overallCode": Some(response.overall_code().as_str_name()),
            "statuses": unless_default(&response.statuses).map(Json),
            "responseHeadersToAdd": unless_default(&response.response_headers_to_add).map(Json),
            "requestHeadersToAdd": unless_default(&response.request_headers_to_add).map(Json),
            "rawBody": unless_default(&response.raw_body).map(|body| BASE64_STANDARD.encode(body)),
            "dynamicMetadata": response.dynamic_metadata.as_ref().map(Json),
        })
    }
}

impl Serialize for Json<'_, DescriptorStatus> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let status = self.0;
        object!(serializer, {
            "code": Some(status.code().as_str_name()),
            "currentLimit": status.current_limit.as_ref().map(Json),
            "limitRemaining": unless_default(&status.limit_remaining),
            "durationUntilReset": status.duration_until_reset.as_ref().map(Json),
        })
    }
}

impl Serialize for Json<'_, RateLimit> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let limit = self.0;
        object!(serializer, {
            "requestsPerUnit": unless_default(&limit.requests_per_unit),
            "unit": unless_default(&limit.unit).map(|_| limit.unit().as_str_name()),
            "name": unless_default(&limit.name),
            "unitMultiplier": limit.unit_multiplier,
        })
    }
}

impl Serialize for Json<'_, HeaderValue> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        object!(serializer, {
            "key": unless_default(&self.0.key),
            "value": unless_default(&self.0.value),
        })
    }
}

impl Serialize for Json<'_, prost_types::Duration> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

impl<'a, T> Serialize for Json<'a, Vec<T>>
where
    Json<'a, T>: Serialize,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Json))
    }
}

impl Serialize for Json<'_, Struct> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.fields.iter().map(|(key, value)| (key, Json(value))))
    }
}

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.kind {
            None | Some(Kind::NullValue(_)) => serializer.serialize_unit(),
            // The reference writes 5, and a reader that expects an integer may refuse 5.0.
            Some(Kind::NumberValue(number)) if *number == (*number as i64) as f64 => {
                (*number as i64).serialize(serializer)
            }
            Some(Kind::NumberValue(number)) => number.serialize(serializer),
            Some(Kind::StringValue(text)) => text.serialize(serializer),
            Some(Kind::BoolValue(truth)) => truth.serialize(serializer),
            Some(Kind::StructValue(fields)) => Json(fields).serialize(serializer),
            Some(Kind::ListValue(list)) => Json(&list.values).serialize(serializer),
        }
    }
}

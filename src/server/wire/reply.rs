//! Writes a decision as a `RateLimitResponse`. The numbers are those of its fields in `rls.proto`.

use serde_json::{Map, Value};

use crate::clock::seconds_up;
use crate::decision::{Decision, Outcome, Status};
use crate::limit::Unit;
use crate::proto::ratelimit::rate_limit_response::Code;

pub(in crate::server) fn encode(decision: &Decision<'_>) -> Vec<u8> {
    let mut out = Writer(Vec::with_capacity(256));
    out.number(1, code(!decision.admitted()));
    decision.statuses().for_each(|status| out.message(2, |out| out.status(status)));
    decision.response_headers(|key, value| out.header(3, key, value));
    decision.request_headers(|key, value| out.header(4, key, value));
    if let Some((content_type, body)) = decision.body() {
        out.header(3, "Content-Type", content_type);
        out.bytes(5, &body);
    }
    let echo = decision.echo();
    let causes = [("refused_by", decision.refused_by()), ("shadow_refused_by", decision.shadow_refused_by())];
    if echo.is_some() || causes.iter().any(|(_, cause)| cause.is_some()) {
        out.message(6, |out| {
            echo.iter().for_each(|echo| out.fields(echo));
            for (key, cause) in causes {
                cause.into_iter().for_each(|cause| out.field(key, |out| out.bytes(3, cause.as_bytes())));
            }
        });
    }
    out.0
}

fn code(over: bool) -> u64 {
    (if over { Code::OverLimit } else { Code::Ok }) as u64
}

fn saturated(number: u64) -> u64 {
    number.min(u32::MAX.into())
}

struct Writer(Vec<u8>);

impl Writer {
    fn status(&mut self, status: Status<'_>) {
        match status {
            Status::NoLimit => self.number(1, code(false)),
            Status::Refused => self.number(1, code(true)),
            Status::Unlimited => {
                self.number(1, code(false));
                self.number(3, u32::MAX.into());
            }
            Status::Limited(outcome) => {
                self.number(1, code(outcome.check.verdict.over));
                self.message(2, |out| out.current_limit(outcome));
                self.number(3, saturated(outcome.check.verdict.remaining));
                if let Some(reset) = outcome.reset() {
                    // Whole seconds, because Envoy drops the fraction.
                    self.message(4, |out| out.number(1, seconds_up(reset)));
                }
            }
        }
    }

    fn current_limit(&mut self, outcome: Outcome<'_>) {
        let window = outcome.check.meter.window();
        self.number(1, saturated(outcome.amount()));
        self.number(2, window.and_then(|window| window.unit()).map_or(0, Unit::wire_number) as u64);
        if let Some(limit) = outcome.applied.limit.filter(|limit| limit.name.is_some()) {
            self.bytes(3, limit.label.as_bytes());
        }
        if let Some(window) = window.filter(|window| window.multiplier() > 1) {
            self.message(4, |out| out.number(1, window.multiplier().into()));
        }
    }

    fn header(&mut self, field: u8, key: &str, value: &str) {
        self.message(field, |out| {
            out.bytes(1, key.as_bytes());
            out.bytes(2, value.as_bytes());
        });
    }

    /// The fields of a `google.protobuf.Struct`.
    fn fields(&mut self, map: &Map<String, Value>) {
        map.iter().for_each(|(key, value)| self.field(key, |out| out.value(value)));
    }

    fn field(&mut self, key: &str, value: impl FnOnce(&mut Self)) {
        self.message(1, |out| {
            out.bytes(1, key.as_bytes());
            out.message(2, value);
        });
    }

    /// A `google.protobuf.Value`.
    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.number(1, 0),
            Value::Number(number) => {
                prost::encoding::double::encode(2, &number.as_f64().unwrap_or_default(), &mut self.0)
            }
            Value::String(text) => self.bytes(3, text.as_bytes()),
            Value::Bool(truth) => self.number(4, (*truth).into()),
            Value::Object(map) => self.message(5, |out| out.fields(map)),
            Value::Array(items) => {
                self.message(6, |out| items.iter().for_each(|it| out.message(1, |out| out.value(it))))
            }
        }
    }

    /// Field numbers are below 16, so that each key is one byte.
    fn number(&mut self, field: u8, mut number: u64) {
        self.0.push(field << 3);
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.message(field, |out| out.0.extend_from_slice(bytes));
    }

    /// Leaves one byte for the length, which nearly always suffices.
    fn message(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.0.extend_from_slice(&[field << 3 | 2, 0]);
        let start = self.0.len();
        write(self);
        match self.0.len() - start {
            short @ ..0x80 => self.0[start - 1] = short as u8,
            long => self.widen_length(start, long),
        }
    }

    #[cold]
    fn widen_length(&mut self, start: usize, length: usize) {
        let mut encoded = Vec::new();
        prost::encoding::encode_varint(length as u64, &mut encoded);
        self.0.splice(start - 1..start, encoded);
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use serde_json::json;

    use super::*;
    use crate::proto_json;

    #[test]
    fn every_kind_of_value_and_long_ones_read_back() {
        let value = json!({"a": [null, true, false, 1.5, "", {"b": "x".repeat(20_000)}], "": {}, "c": []});
        let mut out = Writer(Vec::new());
        out.value(&value);
        let read = prost_types::Value::decode(&out.0[..]).unwrap();
        let text = proto_json::to_json(proto_json::descriptor("google.protobuf.Value"), &read).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}

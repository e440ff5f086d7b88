//! The dynamic metadata that the reference sends under `RESPONSE_DYNAMIC_METADATA`.

use serde_json::{Map, Value, json};

use super::call::{CallLimit, Descriptor};
use super::judge::by_descriptor;
use super::outcome::Decision;

impl Decision<'_> {
    /// The call, and the merged `metadata` of the rules that it passed. `None` unless the server is set to send it.
    pub fn echo(&self) -> Option<Map<String, Value>> {
        if !self.options.response_metadata || self.fault.is_some() {
            return None;
        }
        let mut fields = Map::new();
        fields.insert("domain".into(), String::from_utf8_lossy(self.call.domain).into());
        fields.insert("descriptors".into(), self.call.descriptors.iter().map(describe).collect());
        if self.call.hits != 0 {
            fields.insert("hitsAddend".into(), self.call.hits.into());
        }
        let mut merged = Map::new();
        let mut first = 0;
        for checks in by_descriptor(&self.judge.checks) {
            let by_rule = self.applied[first..][..checks.len()].iter().any(|applied| applied.limit.is_some());
            let passed = checks.iter().all(|check| check.verdict.judged && (check.shadow || !check.verdict.over));
            let metadata = self.parts[checks[0].descriptor].found.node.and_then(|node| node.metadata.as_ref());
            if let Some(metadata) = metadata.filter(|_| by_rule && passed) {
                merge(&mut merged, metadata);
            }
            first += checks.len();
        }
        if !merged.is_empty() {
            fields.insert("metadata".into(), merged.into());
        }
        Some(fields)
    }
}

fn describe(descriptor: &Descriptor<'_>) -> Value {
    let text = String::from_utf8_lossy;
    let entries = descriptor.entries.iter().map(|entry| format!("{}={}", text(entry.key), text(entry.value)));
    let mut fields = json!({"entries": entries.collect::<Value>()});
    if let Some(limit) = descriptor.limit {
        fields["limit"] = text_format(limit).into();
    }
    if let Some(cost) = descriptor.cost {
        fields["hitsAddend"] = cost.into();
    }
    fields
}

/// Protobuf's text format, which leaves out defaults.
fn text_format(limit: CallLimit) -> String {
    let amount = (limit.amount != 0).then(|| format!("requests_per_unit:{}", limit.amount));
    let unit = limit.unit.map(|unit| format!("unit:{}", unit.name().to_uppercase()));
    let multiplier = (limit.multiplier > 1).then(|| format!("unit_multiplier:{{value:{}}}", limit.multiplier));
    [amount, unit, multiplier].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What is already there wins, at any depth.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Value::Object(into)), Value::Object(from)) => merge(into, from),
            (Some(_), _) => {}
            (None, _) => _ = into.insert(key.clone(), value.clone()),
        }
    }
}

//! Holds the editors' schema against the loader.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::rules::read::sections;

fn schema() -> Value {
    serde_json::from_str(include_str!("../../../schema/rules.schema.json")).unwrap()
}

#[test]
fn the_schema_describes_exactly_the_loaders_keys() {
    let schema = schema();
    for (pointer, section) in [
        ("", sections::FILE),
        ("/definitions/descriptor", sections::DESCRIPTOR),
        ("/definitions/limit", sections::LIMIT),
        ("/definitions/limit/properties/replaces/items", sections::REPLACES),
        ("/definitions/limit/properties/notify", sections::NOTIFY),
        ("/definitions/refusal", sections::REFUSAL),
        ("/properties/keys/additionalProperties", sections::KEY),
        ("/properties/from_request", sections::FROM_REQUEST),
    ] {
        let part = schema.pointer(pointer).unwrap();
        let keys: BTreeSet<_> = part["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(keys, section.keys.iter().copied().collect(), "{pointer}");
        assert_eq!(part["additionalProperties"], false, "{pointer}");
    }
}

/// JSON is YAML, so both read the same text. Returns whether it is accepted.
fn agreed(validator: &jsonschema::Validator, file: &Value) -> bool {
    let loaded = RuleSet::parse("r.json", &file.to_string());
    assert_eq!(validator.is_valid(file), loaded.is_ok(), "{file}\n{:?}", loaded.err());
    loaded.is_ok()
}

#[test]
fn the_schema_and_the_loader_agree_on_random_limits() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    let choices = json!({
        "unit": ["second", "minute", "HOUR", "Day", "week", "month", "year"],
        "requests_per_unit": [0, 10, "10", 30_000_000_000u64, 5, -1, 1.5],
        "window": ["500ms", "7d", "90s", "0s", "90"],
        "unit_multiplier": [2, 3, 0],
        "algorithm": ["fixed_window", "sliding_window", "token_bucket", "concurrency", "balance", "leaky"],
        "unlimited": [true, false, "yes"],
        "burst": [5, 0],
        "max_in_flight": [2],
        "lease": ["60s", 60],
        "cost": [2],
        "name": ["a", 7, []],
        "replaces": [[{"name": "b"}], ["b"], [{}]],
        "plans": [{"pro": 5}, {"pro": "lots"}],
        "idempotent": [true, "maybe"],
        "notify": [{"below": 1, "url": "https://example.com"}, {"below": 1}],
        "refusal": [{"body": "{}"}, {}],
    });
    let mut random = fastrand::Rng::with_seed(9);
    let mut accepted = 0;
    for _ in 0..6000 {
        let mut limit = json!({});
        for (key, values) in choices.as_object().unwrap() {
            let is_common = matches!(key.as_str(), "unit" | "requests_per_unit" | "algorithm");
            if random.u8(..10) < if is_common { 5 } else { 1 } {
                limit[key] = random.choice(values.as_array().unwrap()).unwrap().clone();
            }
        }
        let file = json!({"domain": "d", "descriptors": [{"key": "k", "rate_limit": limit}]});
        accepted += usize::from(agreed(&validator, &file));
    }
    assert!(accepted > 300, "{accepted}");
}

#[test]
fn the_schema_and_the_loader_agree_on_settings_and_descriptors() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    let good = json!([
        {"charge": "in_order", "headers": "ietf", "timezone": "Asia/Tokyo", "on_store_failure": "deny"},
        {"keys": {"a": {"type": "ip", "ipv6_prefix": 48}, "b": {"type": "route", "templates": ["/a"], "show": false}}},
        {"from_request": {"client_ip_header": "x-real-ip", "trusted_proxies": ["::1"], "descriptors": ["a=${path}"]}},
        {"descriptors": [{"key": "a", "value": 1, "metadata": {"b": [1]}, "descriptors": [{"key": "c", "value": null}]}]},
        {"descriptors": [{"key": "a", "rate_limits": [{"algorithm": "balance"}]}]},
    ]);
    let bad = json!([
        {"domain": ""}, {"charge": "never"}, {"headers": "all"}, {"on_store_failure": "open"}, {"extra": 1},
        {"keys": {"a": {"ipv4_prefix": 24}}},
        {"keys": {"a": {"type": "ip", "ipv4_prefix": 33}}},
        {"keys": {"a": {"type": "ip", "templates": []}}},
        {"from_request": {"descriptors": []}},
        {"descriptors": [{"value": "a"}]},
        {"descriptors": [{"key": "a", "rate_limit": {"unlimited": true}, "rate_limits": []}]},
    ]);
    for (files, is_good) in [(good, true), (bad, false)] {
        for mut file in files.as_array().unwrap().iter().cloned() {
            file.as_object_mut().unwrap().entry("domain").or_insert("d".into());
            assert_eq!(agreed(&validator, &file), is_good, "{file}");
        }
    }
}

//! Holds the hand-written reader against the dynamic one. `tests/it/http_json.rs` does the same for replies.

use super::request;
use crate::decision::{MOST_DESCRIPTORS, MOST_ENTRIES};
use crate::proto::ratelimit::RateLimitRequest;
use crate::proto_json;
use crate::server::wire;

fn borrowed(json: &str) -> Option<String> {
    let message = request::read(json.as_bytes()).ok()?;
    let entries: Vec<_> = message.entries().collect();
    Some(format!("{:?}", (message.domain(), message.hits(), message.descriptors(&entries).collect::<Vec<_>>())))
}

fn dynamic(json: &str) -> Option<String> {
    let descriptor = proto_json::descriptor("envoy.service.ratelimit.v3.RateLimitRequest");
    let message: RateLimitRequest = proto_json::from_json(descriptor, json.as_bytes()).ok()?;
    let entries = wire::entries(&message.descriptors);
    Some(format!("{:?}", (&message.domain[..], message.hits_addend, wire::descriptors(&message.descriptors, &entries))))
}

#[test]
fn every_value_in_every_field_is_read_as_protobuf_reads_it() {
    let values = r#"null true false 0 7 -1 7.0 7.5 1e3 4294967295 4294967296 18446744073709551615 1e30 "7" "-1" "x" ""
        "18446744073709551615" "18446744073709551616" "MINUTE" "UNKNOWN" "WEEK" "minute" "\u00e9\n\"" [] {} [{}] [[]] [7]"#;
    let places = [
        ("@", "domain descriptors hits_addend hitsAddend other"),
        (r#""descriptors":[{@}]"#, "entries limit hits_addend hitsAddend is_negative_hits isNegativeHits other"),
        (r#""descriptors":[{},{"entries":[{},{@}]}]"#, "key value other"),
        (r#""descriptors":[{"limit":{@}}]"#, "requests_per_unit requestsPerUnit unit unit_multiplier unitMultiplier"),
    ];
    let (mut accepted, mut differences) = (0, Vec::new());
    for (place, fields) in places {
        for field in fields.split(' ') {
            for value in values.split_whitespace() {
                let json = format!("{{{}}}", place.replace('@', &format!("\"{field}\":{value}")));
                accepted += usize::from(borrowed(&json).is_some());
                if borrowed(&json) != dynamic(&json) {
                    differences.push((borrowed(&json), dynamic(&json), json));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn what_is_not_one_message_is_refused() {
    for json in ["", "null", "[]", r#"["d",[],1]"#, "{} {}", "{", r#"{"hits_addend":1,"hitsAddend":1}"#] {
        assert_eq!(borrowed(json), None, "{json}");
    }
}

#[test]
fn an_oversized_call_is_cut_as_over_grpc() {
    let many = |count: usize| vec!["{}"; count].join(",");
    let json =
        format!(r#"{{"descriptors":[{{"entries":[{}]}},{}]}}"#, many(2 * MOST_ENTRIES), many(2 * MOST_DESCRIPTORS));
    assert_eq!(borrowed(&json).unwrap(), dynamic(&json).unwrap());
}

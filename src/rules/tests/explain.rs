use serde_json::json;

use super::*;
use crate::rules::explain::Explanation;

fn explain(domain: &str, descriptor: &str) -> Explanation {
    let rules = load(
        "keys: {ip: {type: ip}, route: {type: route, templates: ['GET /items/:id']}}
descriptors:
  - {key: ip, rate_limit: {name: per-ip, algorithm: token_bucket, window: 90s, requests_per_unit: 5, burst: 9}}
  - {key: ip, value: 10.0.0.0/8, share_threshold: true, LIMIT}
  - {key: route, value: GET /health, exempt: true}
  - key: tenant
    descriptors:
      - {key: route, value: 'GET /items/:id', LIMIT}
  - {key: tenant, value: acme, LIMIT}
---
domain: billing
timezone: Europe/Madrid
descriptors: [{key: account, rate_limit: {unit: month, requests_per_unit: 7, cost: 2, plans: {pro: 70}}}]",
    );
    let entries: Entries = descriptor.parse().unwrap();
    rules.explain(domain.as_bytes(), &entries.iter().collect::<Vec<_>>())
}

#[test]
fn a_match_shows_the_normal_value_the_rule_and_its_limits() {
    let expected = "d ip=2001:DB8::1
  1. ip=2001:DB8::1, read as 2001:db8::/64 -> `ip` at r.yaml:4:5
  Limit `per-ip`: 5 per 90s, token bucket holding 9
  Counter: ip=2001:db8::/64";
    assert_eq!(explain("d", "ip=2001:DB8::1").to_string(), expected);
}

#[test]
fn each_outcome_and_near_miss_is_told() {
    for (domain, descriptor, expected) in [
        ("d", "ip=10.1.1.1", "Counter: ip=10.0.0.0/8"),
        ("d", "ip=nobody", "not an address"),
        ("d", "route=GET /health", "Exempt: the whole call"),
        ("d", "route=GET /x/../health", "only when it is sent in normal form"),
        ("d", "cupo.request_id=1", "carries a value"),
        ("billing", "account=a", "7 per month, fixed window; renews at midnight Europe/Madrid; a call costs 2; 70 on"),
        ("biling", "account=a", "did you mean the domain `billing`?"),
        ("elsewhere", "account=a", "the domains are `billing`, `d`"),
        ("d", "account=a", "in the domain `billing` it would match"),
        ("d", "tenent=a,route=GET /items/1", "did you mean `tenant`?"),
        ("d", "tenant=a,route=GET /item/1", "is `route=GET /items/{id}` at r.yaml:9:9"),
        ("d", "tenant=a,route=DELETE /something/else", "`route` has rules only for `GET /items/{id}`"),
        ("d", "route=GET /items/1,tenant=a", "wrong order; `tenant=a,route=GET /items/1` would match"),
        ("d", "region=eu,ip=192.0.2.1", "without `region=eu`"),
        ("d", "ip=192.0.2.1,a=1,b=2", "without `a=1,b=2`"),
        ("d", "tenant=a", "too few entries; the rules go on with `route`"),
        ("d", "route=GET /items/1", "with `tenant` before `route`"),
        ("d", "tenant=acme,route=GET /items/1", "`tenant=acme` at r.yaml:10:5 was chosen and matching never goes back"),
        ("d", "zzz=1", "the keys at this level are `ip`, `route`, `tenant`"),
    ] {
        let said = explain(domain, descriptor).to_string();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn programs_get_the_same_account() {
    let expected = json!({
        "domain": "d",
        "descriptor": "IP=1",
        "steps": [{"key": "IP", "value": "1", "read_as": "1", "rule": null}],
        "outcome": "no_match",
        "stopped_at": 1,
        "hints": [{"hint": "misspelt_key", "key": "IP", "meant": "ip"}],
    });
    assert_eq!(serde_json::to_value(explain("d", "IP=1")).unwrap(), expected);
}

#[test]
fn a_callers_bytes_cannot_drive_the_terminal() {
    for (domain, descriptor) in [("d", r"tenant=\x1B[2J,rout\x1B=\xFF"), ("\x1b", "a=b"), ("billing", r"account=\x1B")]
    {
        let said = explain(domain, descriptor).to_string();
        assert!(said.contains(r"\x1B") && !said.contains('\x1b'), "{said:?}");
    }
}

//! Addresses and routes: no spelling of a value gets a counter of its own, and addresses are read as `std` reads them.
#![no_main]

use std::net::IpAddr;
use std::sync::LazyLock;

use cupo::descriptor::Entry;
use cupo::rules::{RuleSet, parse_address};

const KEYS: &str = "domain: d\nkeys: {ip: {type: ip, ipv6_prefix: 128}, route: {type: route}}";
static RULES: LazyLock<RuleSet> = LazyLock::new(|| RuleSet::parse("rules.yaml", KEYS).unwrap());

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let domain = RULES.domain(b"d").unwrap();
    for key in [&b"ip"[..], b"route"] {
        let normal = domain.normalise(Entry { key, value });
        assert_eq!(domain.normalise(Entry { key, value: &normal }), normal, "normalising twice differs from once");
    }
    if let Some(address) = str::from_utf8(value).ok().and_then(|text| text.parse::<IpAddr>().ok()) {
        assert_eq!(parse_address(value), Some(address.to_canonical()));
        let normal = domain.normalise(Entry { key: b"ip", value });
        assert_eq!(*normal, *address.to_canonical().to_string().as_bytes());
    }
});

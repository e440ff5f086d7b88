use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::*;
use crate::descriptor::Entry;

const IP: &str = "keys: {ip: {type: ip}}\n";

#[test]
fn every_spelling_of_an_address_is_one_value() {
    let rules = load("keys: {ip: {type: ip, ipv6_prefix: 128}}");
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let four = Ipv4Addr::from_bits(random.u32(..));
        let (high, low) = (four.to_bits() >> 16, four.to_bits() & 0xFFFF);
        for spelling in [
            format!(" {four} "),
            format!("{four}:{}", random.u16(..)),
            format!("{four}/32"),
            format!("::ffff:{four}"),
            format!("[::FFFF:{four}]:443"),
            format!("0:0:0:0:0:ffff:{high:x}:{low:X}"),
        ] {
            assert_eq!(counted(&rules, &format!("ip={spelling}")), four.to_string(), "{spelling}");
        }
        let groups = [0; 8].map(|zero| if random.bool() { zero } else { random.u16(..0xFFFF) >> random.u8(..16) });
        let six = Ipv6Addr::from(groups);
        let long = groups.map(|group| format!("{group:04X}")).join(":");
        for spelling in [format!("[{six}]"), format!("[{long}]:80"), format!("{six}%eth0"), long] {
            assert_eq!(counted(&rules, &format!("ip={spelling}")), six.to_string(), "{spelling}");
        }
    }
}

#[test]
fn addresses_are_counted_by_group() {
    let rules = load(IP);
    assert_eq!(counted(&rules, "ip=2001:db8:0:1:a:b:c:d"), "2001:db8:0:1::/64");
    assert_eq!(counted(&rules, "ip=2001:db8:0:1::/64"), "2001:db8:0:1::/64");
    let rules = load("keys: {ip: {type: ip, ipv4_prefix: 24, ipv6_prefix: 48}}");
    assert_eq!(counted(&rules, "ip=::ffff:192.0.2.77"), "192.0.2.0/24");
    assert_eq!(counted(&rules, "ip=2001:db8:1:2::1"), "2001:db8:1::/48");
}

#[test]
fn what_is_not_an_address_shares_one_value_under_the_key_only_rule() {
    let rules = load(&format!("{IP}descriptors: [{{key: ip}}, {{key: ip, value: 0.0.0.0/0, exempt: true}}]"));
    for text in ["", "unknown", "1.2.3", "1.2.3.4.5", "256.1.1.1", "01.2.3.4", "1.2.3.4:99999", r"\xFF", ":::"] {
        let descriptor = format!("ip={text}");
        assert_eq!([counted(&rules, &descriptor), matched(&rules, &descriptor)], ["not-an-address", "ip"], "{text}");
    }
}

#[test]
fn the_longest_block_that_holds_the_full_address_wins() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut address = || match random.bool() {
        true => IpAddr::from(Ipv4Addr::from_bits(random.u32(..) & 0xC0C0_0303)),
        false => IpAddr::from(Ipv6Addr::from_bits(random.u128(..) & (0xF << 124 | 0xF))),
    };
    let blocks = (0..60u8).map(|index| (address(), index)).map(|(address, index)| {
        let prefix = if address.is_ipv4() { 1 + index % 31 } else { [2, 4, 64, 126][usize::from(index % 4)] };
        IpNet::new(address, prefix).unwrap().trunc()
    });
    let blocks: std::collections::BTreeSet<_> = blocks.collect();
    let items: String = blocks.iter().map(|block| format!("{{key: ip, value: '{block}'}},")).collect();
    let rules = load(&format!("{IP}descriptors: [{items} {{key: ip}}]"));
    for address in (0..1000).map(|_| address()) {
        let longest = blocks.iter().filter(|block| block.contains(&address)).max_by_key(|block| block.prefix_len());
        assert_eq!(
            matched(&rules, &format!("ip={address}")),
            longest.map_or("ip".into(), |block| format!("ip={block}"))
        );
    }
}

#[test]
fn rule_values_are_read_as_blocks() {
    let rules = load(&format!("{IP}descriptors: [{{key: ip, value: '::ffff:10.1.2.3/104'}}]"));
    assert_eq!(matched(&rules, "ip=10.9.9.9"), "ip=10.0.0.0/8");
    let twice = format!("{IP}descriptors: [{{key: ip, value: 10.0.0.1}}, {{key: ip, value: 10.0.0.1/32}}]");
    assert!(error(&twice).contains("duplicate descriptor `ip=10.0.0.1`"));
    assert!(error(&format!("{IP}descriptors: [{{key: ip, value: 10.*}}]")).contains("CIDR block such as"));
}

#[test]
fn a_plain_ipv4_address_is_not_copied() {
    let rules = load(IP);
    assert!(matches!(domain(&rules).normalise(Entry { key: b"ip", value: b"192.0.2.1" }), Cow::Borrowed(_)));
}

#[test]
fn a_block_in_a_call_meets_only_rules_that_hold_all_of_it() {
    let rules = load("keys: {ip: {type: ip}}\ndescriptors: [{key: ip, value: 203.0.113.0/28, exempt: true}]");
    assert!(is_exempt(&rules, "ip=203.0.113.0/28") && is_exempt(&rules, "ip=::ffff:203.0.113.8/125"));
    assert!(!is_exempt(&rules, "ip=203.0.113.0/24"));
}

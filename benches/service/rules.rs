//! Rule files. Limits are so high that every call is admitted, and so writes its counters.

use crate::support::workload::{DOMAIN, Keys, address};

pub const KEY_COUNT: u64 = 100_000;
pub const KEYS: Keys = Keys::Uniform(KEY_COUNT);
pub const HOURLY: &str = "unit: hour, requests_per_unit: 1000000000";
/// For rows that must keep their counters when the hour turns.
pub const LASTING: &str = "window: 36500d, requests_per_unit: 1000000000";

pub fn usual() -> String {
    layered(HOURLY, HOURLY)
}

/// A limit for each address, and one for each tenant's route. Lines may be appended for more rules or settings.
pub fn layered(ip: &str, route: &str) -> String {
    let route = format!("{{key: route, rate_limit: {{{route}}}}}");
    format!(
        "domain: {DOMAIN}\ndescriptors:\n- {{key: ip, rate_limit: {{{ip}}}}}\n- {{key: tenant, descriptors: [{route}]}}\n"
    )
}

/// The usual rules, and one for each of `count` plans, under which each user has a counter.
pub fn exact_values(count: u64) -> String {
    let user = format!("{{key: user, rate_limit: {{{HOURLY}}}}}");
    let rule = |plan| format!("- {{key: plan, value: plan-{plan}, descriptors: [{user}]}}\n");
    usual() + &(0..count).map(rule).collect::<String>()
}

/// Blocks of `1 << bits` addresses. No rule has the key alone, so that an address outside them fails the run.
pub fn blocks(count: u64, bits: u32) -> String {
    let rule = |block: u64| {
        format!("- {{key: ip, value: {}/{}, rate_limit: {{{HOURLY}}}}}\n", address(block << bits), 32 - bits)
    };
    let blocks: String = (0..count).map(rule).collect();
    usual().replace("key: ip", "key: unused") + &blocks + "keys: {ip: {type: ip}}\n"
}

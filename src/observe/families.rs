//! The metrics that describe the service as a whole. Their number does not depend on rules or calls.

use std::fs;

use super::Observer;
use super::counts::Event;
use super::totals::Totals;
use crate::clock::{Millis, SECOND};
use crate::decision::Fault;
use crate::net;
use crate::store::{Class, Store};

pub(super) struct Family {
    /// That of a counter ends in `_total`.
    pub name: &'static str,
    pub help: &'static str,
    /// Empty for a family with one value.
    pub label: &'static str,
    pub values: Vec<(&'static str, f64)>,
}

impl Family {
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

fn one(name: &'static str, help: &'static str, value: f64) -> Family {
    Family { name, help, label: "", values: vec![("", value)] }
}

fn by<const N: usize>(
    name: &'static str,
    label: &'static str,
    help: &'static str,
    values: [(&'static str, u64); N],
) -> Family {
    Family { name, help, label, values: values.map(|(label, value)| (label, value as f64)).into() }
}

fn seconds(time: Millis) -> f64 {
    time as f64 / SECOND as f64
}

impl Observer {
    pub(super) fn families(&self, totals: &Totals, store: &dyn Store) -> Vec<Family> {
        let mut all = calls(totals);
        all.extend(rules(totals));
        all.extend(self::store(store));
        all.extend(self.network.get().into_iter().flat_map(network));
        all.extend(process());
        all.push(one("process_start_time_seconds", "When the service started.", seconds(self.started_at)));
        all.push(by("cupo_build_info", "version", "Always 1.", [(env!("CARGO_PKG_VERSION"), 1)]));
        all
    }
}

fn calls(Totals { events, .. }: &Totals) -> Vec<Family> {
    let count = |name, help, event| one(name, help, events[event] as f64);
    let faults = [Fault::TooManyDescriptors, Fault::TooManyEntries, Fault::StoreUnavailable, Fault::StoreFull];
    let faults = faults.map(|fault| (fault.name(), events[Event::of_fault(fault)]));
    let verdicts = Event::VERDICTS.map(|verdict| (verdict.verdict(), events[verdict]));
    vec![
        by("cupo_calls_total", "verdict", "Calls by any interface.", verdicts),
        by("cupo_fault_refusals_total", "fault", "Calls refused for a reason other than a limit.", faults),
        count("cupo_shadow_refusals_total", "Calls admitted that shadow mode saw over a limit.", Event::ShadowRefused),
        count("cupo_degraded_calls_total", "Calls answered without the store.", Event::Degraded),
        count("cupo_ignored_overrides_total", "Overrides in calls that had no unit.", Event::IgnoredOverride),
        count("cupo_refunds_without_id_total", "Concurrency refunds with no cupo.request_id.", Event::RefundWithoutId),
        count("cupo_folded_details_total", "Descriptors denied a series of their own.", Event::DetailDropped),
        count("cupo_holds_settled_total", "Holds settled.", Event::HoldSettled),
        count("cupo_hold_shortfall_total", "Cost that balances could not pay at settlement.", Event::HoldShortfall),
        count("cupo_dropped_spans_total", "Spans that did not reach the collector.", Event::SpanDropped),
    ]
}

fn rules(Totals { reloads, .. }: &Totals) -> [Family; 4] {
    let is_ok = reloads.successes > 0 && reloads.error.is_none();
    [
        one("cupo_rules_domains", "Domains in force.", reloads.domains as f64),
        one("cupo_rules_limits", "Limits in force.", reloads.limits as f64),
        one("cupo_rules_load_ok", "0 while there are no rules, or the newest are refused.", is_ok.into()),
        one("cupo_rules_loaded_timestamp_seconds", "When the rules in force were loaded.", seconds(reloads.loaded_at)),
    ]
}

fn store(store: &dyn Store) -> [Family; 7] {
    let (health, census) = (store.health(), store.table().census());
    let records = [
        ("balance", Class::Balance),
        ("hold", Class::Hold),
        ("receipt", Class::Receipt),
        ("payment", Class::Payment),
        ("assignment", Class::Assignment),
        ("outbox", Class::Outbox),
    ];
    let records = records.map(|(name, class)| (name, census.records[class as usize] as u64));
    [
        by("cupo_store_healthy", "store", "0 while the store fails.", [(health.kind, health.fault.is_none().into())]),
        one("cupo_store_failures_total", "Failed saves or round trips.", health.failures as f64),
        one("cupo_store_save_lag_seconds", "Time since everything was last saved.", seconds(health.save_lag)),
        one("cupo_store_disk_bytes", "The size of the data folder.", health.disk_bytes as f64),
        one("cupo_store_live_counters", "Counters in memory.", census.counters() as f64),
        one("cupo_store_evictions_total", "Live counters dropped to make room.", census.evictions as f64),
        by("cupo_store_records", "kind", "Records in memory other than counters.", records),
    ]
}

fn network(counters: &net::Counters) -> [Family; 2] {
    let events = [
        ("connection_opened", net::Event::ConnectionOpened),
        ("connection_refused", net::Event::ConnectionRefused),
        ("connection_timed_out", net::Event::ConnectionTimedOut),
        ("accept_failed", net::Event::AcceptFailed),
        ("handshake_failed", net::Event::HandshakeFailed),
        ("call_shed", net::Event::CallShed),
        ("call_refused", net::Event::CallRefused),
        ("authority_repaired", net::Event::AuthorityRepaired),
    ];
    let events = events.map(|(name, event)| (name, counters.total(event)));
    [
        one("cupo_open_connections", "On all listeners.", counters.open_connections() as f64),
        by("cupo_network_events_total", "event", "What happened to connections and to calls not started.", events),
    ]
}

/// Empty where there is no `/proc`.
fn process() -> impl Iterator<Item = Family> {
    let memory = || {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let kibibytes: f64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(one("process_resident_memory_bytes", "Resident memory.", kibibytes * 1024.0))
    };
    let cpu = || {
        // User and system time are the 14th and 15th fields, in hundredths of a second. The second may hold spaces.
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|time| time.parse::<f64>().ok()).sum::<Option<_>>()?;
        Some(one("process_cpu_seconds_total", "User and system time.", ticks / 100.0))
    };
    memory().into_iter().chain(cpu())
}

//! The reply to `Status`.

use std::time::{Duration, UNIX_EPOCH};

use prost_types::Timestamp;

use crate::clock::Millis;
use crate::observe::{self, Observer, Tally};
use crate::proto::cupo::StatusResponse;
use crate::proto::cupo::status_response::{Client, Reload, Rule, Series, Store, Traffic, Unmatched};
use crate::store;

/// Rates are the mean of this many seconds, so that they are steady enough to read.
const RATE_SECONDS: usize = 5;

fn moment(time: Millis) -> Option<Timestamp> {
    Some((UNIX_EPOCH + Duration::from_millis(time)).into())
}

fn traffic(traffic: &observe::Traffic) -> Option<Traffic> {
    let series = |pick: fn(&Tally) -> u64| {
        let seconds = traffic.seconds.iter().map(pick);
        let per_second = seconds.clone().rev().take(RATE_SECONDS).sum::<u64>() as f64 / RATE_SECONDS as f64;
        let is_idle = seconds.clone().all(|count| count == 0);
        let history = seconds.filter(|_| !is_idle).map(|count| count.try_into().unwrap_or(u32::MAX)).collect();
        Some(Series { total: pick(&traffic.total), per_second, history })
    };
    Some(Traffic {
        calls: series(|tally| tally.calls),
        refused: series(|tally| tally.refused),
        shadow_refused: series(|tally| tally.shadow_refused),
    })
}

fn clients(clients: Vec<observe::Client>) -> Vec<Client> {
    let client = |observe::Client { domain, descriptor, rule, calls, estimated }| Client {
        domain,
        descriptor,
        rule,
        calls,
        estimated,
    };
    clients.into_iter().map(client).collect()
}

pub(super) fn read(observer: &Observer, store: &dyn store::Store) -> StatusResponse {
    let status = observer.status(store);
    let rules = status.rules.into_iter().map(|rule| Rule {
        traffic: traffic(&rule.traffic),
        domain: rule.domain,
        rule: rule.rule,
        limit: rule.limit,
        shadow: rule.shadow,
    });
    let unmatched = status.unmatched.into_iter().map(|row| Unmatched {
        domain: row.domain,
        descriptor: row.descriptor,
        unknown_domain: !row.known_domain,
        calls: row.calls,
        last_seen: moment(row.last_seen),
    });
    let (refused_at, error) = status.reloads.error.unzip();
    StatusResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        time: moment(status.now),
        started_at: moment(status.started_at),
        traffic: traffic(&status.traffic),
        rules: rules.collect(),
        heaviest_clients: clients(status.heaviest),
        most_refused_clients: clients(status.most_refused),
        most_shadow_refused_clients: clients(status.most_shadow_refused),
        unmatched: unmatched.collect(),
        store: Some(Store {
            kind: status.health.kind.into(),
            fault: status.health.fault.unwrap_or_default(),
            live_counters: status.census.counters() as u64,
            evictions: status.census.evictions,
            save_lag: Duration::from_millis(status.health.save_lag).try_into().ok(),
            disk_bytes: status.health.disk_bytes,
        }),
        reload: Some(Reload {
            loaded_at: moment(status.reloads.loaded_at).filter(|_| status.reloads.successes > 0),
            domains: status.reloads.domains as u32,
            limits: status.reloads.limits as u32,
            error: error.unwrap_or_default(),
            refused_at: refused_at.and_then(moment),
        }),
    }
}

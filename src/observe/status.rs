//! What `cupo top` and the status page show. Every text in it is printable, and no secret is in it.

use std::cmp::Reverse;

use super::Observer;
use super::history::{History, Tally};
use super::samples::fields;
use super::sketch::Recent;
use super::totals::Reloads;
use super::unmatched::Unmatched;
use crate::clock::Millis;
use crate::store::memory::Census;
use crate::store::{Health, Store};

const MOST_RULES: usize = 100;
const MOST_CLIENTS: usize = 20;

#[derive(Clone, Debug)]
pub struct Status {
    pub now: Millis,
    pub started_at: Millis,
    pub traffic: Traffic,
    /// The busiest of the last minute first.
    pub rules: Vec<RuleStatus>,
    pub heaviest: Vec<Client>,
    pub most_refused: Vec<Client>,
    pub most_shadow_refused: Vec<Client>,
    /// The latest first.
    pub unmatched: Vec<Unmatched>,
    pub health: Health,
    pub census: Census,
    pub reloads: Reloads,
}

#[derive(Clone, Debug)]
pub struct Traffic {
    /// Since the start.
    pub total: Tally,
    /// The last 60 finished seconds, oldest first.
    pub seconds: Vec<Tally>,
}

#[derive(Clone, Debug)]
pub struct RuleStatus {
    pub domain: String,
    pub rule: String,
    /// Such as `10 per second`. Empty for overrides in calls.
    pub limit: String,
    pub shadow: bool,
    pub traffic: Traffic,
}

#[derive(Clone, Debug)]
pub struct Client {
    pub domain: String,
    pub descriptor: String,
    /// What refused it. Empty among the heaviest.
    pub rule: String,
    /// In about the last minute.
    pub calls: u64,
    pub estimated: bool,
}

impl Observer {
    pub fn status(&self, store: &dyn Store) -> Status {
        let now = store.now();
        let totals = self.collect(now);
        let second = totals.second;
        let traffic = |history: &History| Traffic { total: history.total, seconds: history.finished(second) };
        let clients = |recent: &Recent| {
            let client = |(sample, count): (&str, super::sketch::Count)| {
                let [domain, descriptor, rule] = fields(sample).map(str::to_owned);
                Client { domain, descriptor, rule, calls: count.calls(), estimated: count.is_estimate() }
            };
            recent.heaviest(second, MOST_CLIENTS).into_iter().map(client).collect()
        };
        let mut rules: Vec<_> = totals.rules.iter().collect();
        rules.sort_by_cached_key(|(_, rule)| Reverse((rule.history.recent(second).calls, rule.history.total.calls)));
        let rules = rules.into_iter().take(MOST_RULES).map(|((domain, label), rule)| RuleStatus {
            domain: domain.clone(),
            rule: label.clone(),
            limit: rule.policy.limit.clone(),
            shadow: rule.policy.shadow,
            traffic: traffic(&rule.history),
        });
        Status {
            now,
            started_at: self.started_at,
            traffic: traffic(&totals.traffic),
            rules: rules.collect(),
            heaviest: clients(&totals.clients),
            most_refused: clients(&totals.refused),
            most_shadow_refused: clients(&totals.shadow_refused),
            unmatched: totals.latest_unmatched.0.iter().rev().cloned().collect(),
            health: store.health(),
            census: store.table().census(),
            reloads: totals.reloads.clone(),
        }
    }
}

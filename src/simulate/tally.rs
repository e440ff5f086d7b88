//! Counts decisions by rule, by client and over time.

use std::io;

use ahash::AHashMap;

use super::clients::Clients;
use super::history::History;
use super::lowest::Demand;
use super::report::{Change, Comparison, Counts, RuleReport};
use crate::clock::Millis;
use crate::decision::{Decision, Payment};
use crate::limit::{Algorithm, Window};
use crate::rules::{ChargeMode, Domain, Limit, Node};
use crate::store::Secret;

pub(super) struct Tally<'r> {
    pub counts: Counts,
    pub not_limited: u64,
    pub clients: Clients,
    pub history: History,
    pub rules: Rules<'r>,
}

pub(super) struct Rules<'r> {
    list: Vec<Rule<'r>>,
    /// Positions in `list`, by the limit's address, since names need not be unique.
    positions: AHashMap<*const Limit, usize>,
    demand: Demand<'r>,
}

struct Rule<'r> {
    node: &'r Node,
    limit: &'r Limit,
    algorithm: &'r Algorithm,
    window: &'r Window,
    counts: Counts,
}

impl<'r> Tally<'r> {
    pub fn new(domain: &'r Domain, secret: Secret) -> Self {
        let (counts, clients) = (Counts::default(), Clients::new(secret));
        Self { counts, not_limited: 0, clients, history: History::new(), rules: Rules::new(domain) }
    }

    pub fn add(&mut self, line: u64, time: Millis, decision: Option<&Decision<'_>>) -> io::Result<()> {
        let (mut is_limited, mut is_shadow_refused) = (false, false);
        if let Some(decision) = decision {
            for (outcome, counter) in decision.counters() {
                let Some(limit) = outcome.applied.limit else { continue };
                let (position, verdict) = (self.rules.positions[&std::ptr::from_ref(limit)], &outcome.check.verdict);
                let shadow_over = outcome.check.shadow && verdict.over;
                self.rules.list[position].counts +=
                    Counts { calls: 1, refused: verdict.refuses.into(), shadow_refused: shadow_over.into() };
                if verdict.refuses || shadow_over {
                    self.clients.add(line, decision, outcome);
                }
                if verdict.payment == Payment::Counter {
                    self.rules.demand.add(position, counter.short().get(), time)?;
                }
                (is_limited, is_shadow_refused) = (true, is_shadow_refused || shadow_over);
            }
        }
        let refused = decision.is_some_and(|decision| !decision.admitted());
        let counts =
            Counts { calls: 1, refused: refused.into(), shadow_refused: (is_shadow_refused && !refused).into() };
        self.counts += counts;
        self.not_limited += u64::from(!is_limited && !refused);
        self.history.add(time, counts);
        Ok(())
    }
}

impl<'r> Rules<'r> {
    fn new(domain: &'r Domain) -> Self {
        let rule = |(node, limit): (&'r Node, &'r Limit)| {
            let algorithm = limit.algorithm.as_ref()?;
            Some(Rule { node, limit, algorithm, window: algorithm.window()?, counts: Counts::default() })
        };
        let limits = domain.nodes().flat_map(|node| node.limits.iter().map(move |limit| (node, limit)));
        let list: Vec<_> = limits.filter_map(rule).collect();
        let positions = list.iter().map(|rule| std::ptr::from_ref(rule.limit)).zip(0..).collect();
        let asked = list.iter().map(|rule| (rule.algorithm, rule.window, rule.limit.cost));
        Self { demand: Demand::new(asked, domain.charge == Some(ChargeMode::Always)), list, positions }
    }

    pub fn into_reports(self) -> io::Result<Vec<RuleReport>> {
        let reports = self.list.into_iter().zip(self.demand.into_lowest()?).map(|(rule, lowest_limit)| RuleReport {
            name: rule.limit.label.clone(),
            location: rule.limit.location.clone(),
            algorithm: rule.algorithm.name(),
            limit: rule.limit.amount,
            window: rule.window.to_string(),
            shadow: rule.node.shadow_mode,
            counts: rule.counts,
            lowest_limit,
        });
        Ok(reports.collect())
    }
}

/// The calls on which two sets of rules disagree.
pub(super) struct Differences {
    refused_by_other: u64,
    newly_refused: (u64, Clients),
    newly_admitted: (u64, Clients),
}

impl Differences {
    pub fn new(secret: Secret) -> Self {
        Self {
            refused_by_other: 0,
            newly_refused: (0, Clients::new(secret)),
            newly_admitted: (0, Clients::new(secret)),
        }
    }

    pub fn add(&mut self, line: u64, decision: Option<&Decision<'_>>, other: Option<&Decision<'_>>) {
        let (refusal, other) = (decision.filter(|it| !it.admitted()), other.filter(|it| !it.admitted()));
        self.refused_by_other += u64::from(other.is_some());
        let note = |(calls, clients): &mut (u64, Clients), refusal: &Decision<'_>| {
            *calls += 1;
            if let Some(outcome) = refusal.headline() {
                clients.add(line, refusal, outcome);
            }
        };
        match (refusal, other) {
            (Some(refusal), None) => note(&mut self.newly_refused, refusal),
            (None, Some(refusal)) => note(&mut self.newly_admitted, refusal),
            _ => {}
        }
    }

    pub fn into_report(self, most_clients: usize) -> Comparison {
        let change = |(calls, clients): (u64, Clients)| Change { calls, clients: clients.into_top(most_clients) };
        Comparison {
            refused: self.refused_by_other,
            newly_refused: change(self.newly_refused),
            newly_admitted: change(self.newly_admitted),
        }
    }
}

//! The clients refused most often, in bounded memory.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};

use ahash::AHashMap;

use super::report::Client;
use crate::decision::{Decision, Outcome};
use crate::descriptor::{Entries, Entry};

/// Past this many, those with the lower half of the counts are forgotten.
const MOST_FOLLOWED: usize = 16_384;
const LONGEST_VALUE: usize = 200;

#[derive(Default)]
pub(super) struct Clients {
    followed: AHashMap<u64, Client>,
    has_forgotten: bool,
}

impl Clients {
    pub fn add(&mut self, line: u64, decision: &Decision<'_>, outcome: Outcome<'_>) {
        let steps = &decision.parts[outcome.check.descriptor].found.steps;
        let mut hasher = self.followed.hasher().build_hasher();
        outcome.applied.label().hash(&mut hasher);
        steps.iter().for_each(|step| (step.key, &step.value).hash(&mut hasher));
        let client = self.followed.entry(hasher.finish()).or_insert_with(|| {
            let shown = steps.iter().map(|step| match decision.domain.is_some_and(|domain| domain.shows(step.key)) {
                true => Entry { key: step.key, value: &step.value[..step.value.len().min(LONGEST_VALUE)] },
                false => Entry { key: step.key, value: b"***" },
            });
            Client {
                descriptor: shown.collect::<Entries>().to_string(),
                rule: outcome.applied.label().to_owned(),
                shadow: outcome.check.shadow,
                calls: 0,
                exact: !self.has_forgotten,
                line,
            }
        });
        client.calls += 1;
        if self.followed.len() > MOST_FOLLOWED {
            let mut counts: Vec<_> = self.followed.values().map(|client| client.calls).collect();
            let median = *counts.select_nth_unstable(MOST_FOLLOWED / 2).1;
            self.followed.retain(|_, client| client.calls > median);
            self.has_forgotten = true;
        }
    }

    pub fn into_top(self, most: usize) -> Vec<Client> {
        let mut clients: Vec<_> = self.followed.into_values().collect();
        clients.sort_by(|one, other| rank(one).cmp(&rank(other)));
        clients.truncate(most);
        clients
    }
}

fn rank(client: &Client) -> impl Ord {
    (Reverse(client.calls), client.line, &client.rule)
}

//! The clients refused most often, in bounded memory.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};

use super::report::Client;
use crate::decision::{Decision, Outcome};
use crate::descriptor::Entry;
use crate::observe::{Sketch, write_masked};
use crate::store::Secret;

const MOST_FOLLOWED: usize = 16_384;

pub(super) struct Clients {
    /// By a hash of the rule and descriptor, so that only a new client is written out.
    sketch: Sketch<u64, Client, MOST_FOLLOWED>,
    hasher: ahash::RandomState,
    has_forgotten: bool,
    secret: Secret,
}

impl Clients {
    /// `secret` keys the fingerprints of masked values.
    pub fn new(secret: Secret) -> Self {
        Self { sketch: Sketch::default(), hasher: ahash::RandomState::new(), has_forgotten: false, secret }
    }

    pub fn add(&mut self, line: u64, decision: &Decision<'_>, outcome: Outcome<'_>) {
        let (rule, shadow) = (outcome.applied.label(), outcome.check.shadow);
        let steps = &decision.parts[outcome.check.descriptor].found.steps;
        let entries = steps.iter().map(|step| Entry { key: step.key, value: &step.value });
        let mut hasher = self.hasher.build_hasher();
        rule.hash(&mut hasher);
        entries.clone().for_each(|entry| (entry.key, entry.value).hash(&mut hasher));
        let id = hasher.finish();
        self.has_forgotten |= self.sketch.add_with(&id, 1, || {
            let mut descriptor = String::new();
            let shows = |key: &[u8]| decision.domain.is_some_and(|domain| domain.shows(key));
            write_masked(&mut descriptor, entries, self.secret, shows);
            (id, Client { descriptor, rule: rule.to_owned(), shadow, calls: 0, exact: !self.has_forgotten, line })
        });
    }

    pub fn into_top(self, most: usize) -> Vec<Client> {
        let mut clients: Vec<_> = self.sketch.into_calls().map(|(calls, client)| Client { calls, ..client }).collect();
        clients.sort_by(|one, other| rank(one).cmp(&rank(other)));
        clients.truncate(most);
        clients
    }
}

fn rank(client: &Client) -> impl Ord {
    (Reverse(client.calls), client.line, &client.rule)
}

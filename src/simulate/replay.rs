//! One set of rules, on the server's own engine but with the log's clock.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;

use arc_swap::Guard;
use futures_util::FutureExt;
use smallvec::SmallVec;

use super::order;
use crate::clock::{ManualClock, Millis};
use crate::decision::{Call, Decision, Descriptor, Engine, Options};
use crate::descriptor::Printable;
use crate::limit::Algorithm;
use crate::rules::{Domain, FromRequest, Location, RuleSet};
use crate::store::MemoryStore;
use crate::store::memory::TableOptions;

/// Sweeps are this many calls apart, or as many as there are counters, so their cost for a call is constant.
const FEWEST_CALLS_PER_SWEEP: usize = 32_768;

pub struct Replay {
    engine: Engine,
    rules: Arc<RuleSet>,
    domain: String,
    clock: ManualClock,
    calls_until_sweep: Cell<usize>,
    /// The labels of the limits that a log cannot judge.
    pub(super) left_out: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DomainError {
    #[error("the rules have no domain `{wanted}`; they have {known}")]
    Unknown { wanted: String, known: String },
    #[error("several domains have `from_request`; choose one of {0} with --domain")]
    Several(String),
    #[error("the rules have no domain")]
    None,
    #[error(
        "{0}: the domain has no `from_request`, which says how a logged request becomes descriptors. Add one beside \
         `domain`, with the keys that your gateway sends, such as:\n\n\
         from_request:\n  descriptors:\n    - ip=${{client_ip}}\n    - tenant=${{header.x-tenant}},route=${{path}}"
    )]
    NoFromRequest(Location),
}

impl Replay {
    /// Without `domain`, the one domain that has `from_request` is replayed.
    pub fn new(mut rules: RuleSet, domain: Option<&str>) -> Result<Self, DomainError> {
        let domain = choose(&rules, domain)?.name.clone();
        let mut left_out = Vec::new();
        rules.edit_limits(domain.as_bytes(), |limit| {
            limit.notify = None;
            // A log says neither when a slot was released nor what credit was bought, so these would refuse nearly all.
            let needs_more = |algorithm: &mut Algorithm| algorithm.is_concurrency() || algorithm.is_balance();
            if limit.algorithm.take_if(needs_more).is_some() {
                left_out.push(limit.label.clone());
            }
        });
        let clock = ManualClock::at(0);
        let store = MemoryStore::unswept(TableOptions { clock: clock.clone().into(), ..TableOptions::default() });
        let engine = Engine::new(rules, Arc::new(store), Options::default());
        let rules = Guard::into_inner(engine.rules());
        Ok(Self { engine, rules, domain, clock, calls_until_sweep: Cell::new(0), left_out })
    }

    pub fn domain(&self) -> &Domain {
        self.rules.domain(self.domain.as_bytes()).expect("chosen from these rules")
    }

    pub(super) fn template(&self) -> &FromRequest {
        self.domain().from_request.as_ref().expect("checked when the domain was chosen")
    }

    /// Decides the call at the front of `packed`, and shows the decision and what follows the call. A call with no
    /// descriptors passes, and has no decision.
    pub(super) fn decide<T>(
        &self,
        time: Millis,
        mut packed: &[u8],
        look: impl FnOnce(Option<&Decision<'_>>, &[u8]) -> T,
    ) -> T {
        self.clock.set(time);
        self.sweep_if_due();
        let mut entries = SmallVec::new();
        order::unpack(&mut packed, &mut entries);
        let descriptors: SmallVec<[_; 4]> = entries.iter().map(|entries| Descriptor::new(entries)).collect();
        let call = Call::new(self.domain.as_bytes(), &descriptors);
        let decision = pin!(self.engine.decide(&self.rules, call)).now_or_never();
        look(decision.as_ref().expect("a store in memory never waits").as_deref().ok(), packed)
    }

    fn sweep_if_due(&self) {
        let table = self.engine.store().table();
        self.calls_until_sweep.set(self.calls_until_sweep.get().checked_sub(1).unwrap_or_else(|| {
            (0..table.shard_count()).for_each(|shard| table.sweep(shard));
            table.census().counters().max(FEWEST_CALLS_PER_SWEEP)
        }));
    }
}

fn choose<'r>(rules: &'r RuleSet, wanted: Option<&str>) -> Result<&'r Domain, DomainError> {
    let mut all: Vec<_> = rules.domains().collect();
    all.sort_by_key(|domain| &domain.name);
    let usable: Vec<_> = all.iter().copied().filter(|domain| domain.from_request.is_some()).collect();
    let domain = match (wanted, &usable[..]) {
        (Some(wanted), _) => rules.domain(wanted.as_bytes()).ok_or_else(|| DomainError::Unknown {
            wanted: Printable(wanted.as_bytes()).to_string(),
            known: names(&all),
        })?,
        (None, []) => all.first().ok_or(DomainError::None)?,
        (None, [only]) => only,
        (None, several) => return Err(DomainError::Several(names(several))),
    };
    domain.from_request.as_ref().map(|_| domain).ok_or_else(|| DomainError::NoFromRequest(domain.location.clone()))
}

fn names(domains: &[&Domain]) -> String {
    const MOST: usize = 20;
    let names = domains.iter().take(MOST).map(|domain| format!("`{}`", Printable(domain.name.as_bytes())));
    names.chain((domains.len() > MOST).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}

//! Holds the rules and the store, and sees a call through, also when the store fails.

use std::future::Ready;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use super::call::{Call, CallError};
use super::headers::HeaderNames;
use super::judge::Fault;
use super::names::Names;
use super::outcome::Decision;
use crate::rules::{ChargeMode, Domain, OnStoreFailure, RuleSet};
use crate::store::{Store, StoreError};

/// What holds for every domain.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For domains that do not say.
    pub charge: ChargeMode,
    /// Every call is answered OK, whatever its statuses say.
    pub shadow_mode: bool,
    /// Every limit is a quota limit.
    pub quota_mode: bool,
    /// Replies repeat the call, and the `metadata` of the rules that it passed, in their dynamic metadata.
    pub response_metadata: bool,
    /// The reference's three headers, for domains that choose no dialect.
    pub response_headers: Option<HeaderNames>,
    /// The same three, added to the request that the gateway forwards.
    pub request_headers: Option<HeaderNames>,
}

pub struct Engine {
    rules: ArcSwap<RuleSet>,
    store: Arc<dyn Store>,
    options: Options,
}

pub(super) fn domain_in<'a>(rules: &'a RuleSet, name: &[u8]) -> Result<Option<&'a Domain>, CallError> {
    if rules.is_awaited() { Err(CallError::NoRules) } else { Ok(rules.domain(name)) }
}

impl Engine {
    pub fn new(rules: RuleSet, store: Arc<dyn Store>, options: Options) -> Self {
        Self { rules: ArcSwap::from_pointee(rules), store, options }
    }

    /// The rules in force. A call keeps them from its start to its reply.
    pub fn rules(&self) -> Guard<Arc<RuleSet>> {
        self.rules.load()
    }

    /// Returns the old rules, so that the caller, and not some call, pays for freeing them.
    pub fn replace_rules(&self, rules: RuleSet) -> Arc<RuleSet> {
        self.rules.swap(Arc::new(rules))
    }

    pub fn store(&self) -> &(dyn Store + 'static) {
        &*self.store
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub(super) fn names<'a>(&self, domain: &'a [u8]) -> Names<'a> {
        Names { secret: self.store.secret(), domain }
    }

    /// It is ready at once unless it spends a balance or the store is remote. The decision is boxed because each
    /// `await` on its way out would copy it.
    pub async fn decide<'a>(&'a self, rules: &'a RuleSet, call: Call<'a>) -> Result<Box<Decision<'a>>, CallError> {
        self.decide_after(rules, call, None::<Ready<()>>).await
    }

    /// The same, but it awaits `other_work` while the call's counters are on their way into the processor's cache.
    pub async fn decide_after<'a>(
        &'a self,
        rules: &'a RuleSet,
        call: Call<'a>,
        other_work: Option<impl Future<Output = ()>>,
    ) -> Result<Box<Decision<'a>>, CallError> {
        let mut decision = Box::new(Decision::new(call, domain_in(rules, call.domain)?, &self.options));
        self.plan(&mut decision, false)?;
        if let Some(other_work) = other_work {
            self.store.table().prefetch(&decision.judge);
            other_work.await;
        }
        while !decision.judge.checks.is_empty() {
            if let Err(error) = self.store().transact(&mut decision.judge).await {
                self.decide_without_store(&mut decision, error)?;
                break;
            }
            if !self.use_overflow(&mut decision) {
                break;
            }
        }
        if decision.judge.checks.iter().any(|check| check.verdict.crossed) && !decision.degraded {
            Box::pin(self.queue_notices(&decision)).await;
        }
        Ok(decision)
    }

    /// Moves the checks that found no room to their limits' overflow counters. Returns whether there were any.
    pub(super) fn use_overflow(&self, decision: &mut Decision<'_>) -> bool {
        let judge = &mut decision.judge;
        if !judge.needs_overflow {
            return false;
        }
        let names = self.names(decision.call.domain);
        for (check, applied) in judge.checks.iter_mut().zip(&decision.applied) {
            if check.verdict.fault == Some(Fault::StoreFull) && !check.meter.algorithm.is_balance() {
                check.cell = judge.wants.add(names.overflow(applied.label(), &check.meter.algorithm), true);
                check.watch = None;
            }
        }
        judge.overflowing = true;
        true
    }

    fn decide_without_store(&self, decision: &mut Decision<'_>, error: StoreError) -> Result<(), CallError> {
        decision.degraded = true;
        decision.judge.forget();
        let policy = match (&error, decision.domain) {
            (StoreError::Unreachable(_), Some(domain)) => domain.on_store_failure,
            _ => OnStoreFailure::Local,
        };
        match policy {
            OnStoreFailure::Local => loop {
                self.store.table().run(&mut decision.judge, false, |_| ());
                if !self.use_overflow(decision) {
                    break;
                }
            },
            // Allowing, or an error that the gateway turns into allowing, would make the spend free.
            _ if decision.judge.touches_balance() => decision.fault = Some(Fault::StoreUnavailable),
            OnStoreFailure::Deny if decision.judge.can_refuse() => decision.fault = Some(Fault::StoreUnavailable),
            OnStoreFailure::Deny | OnStoreFailure::Allow => {}
            OnStoreFailure::Error => return Err(error.into()),
        }
        Ok(())
    }
}

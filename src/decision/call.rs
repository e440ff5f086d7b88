//! A call, whichever interface it came by.

use crate::descriptor::Entry;
use crate::limit::Unit;
use crate::rules::RESERVED_KEYS;
use crate::store::StoreError;

pub const MOST_DESCRIPTORS: usize = 1024;
pub const MOST_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub domain: &'a [u8],
    pub descriptors: &'a [Descriptor<'a>],
    /// The request's `hits_addend`. It states a cost only when above 1.
    pub hits: u32,
    /// The transport's `x-request-id`. A client can choose it, so it only ever appears in refusal bodies.
    pub request_id: Option<&'a [u8]>,
}

impl<'a> Call<'a> {
    pub fn new(domain: &'a [u8], descriptors: &'a [Descriptor<'a>]) -> Self {
        Self { domain, descriptors, hits: 0, request_id: None }
    }

    pub(super) fn stated_cost(&self, descriptor: &Descriptor<'_>) -> Option<u64> {
        descriptor.cost.or((self.hits > 1).then_some(self.hits.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Descriptor<'a> {
    pub entries: &'a [Entry<'a>],
    pub cost: Option<u64>,
    pub refund: bool,
    pub limit: Option<CallLimit>,
}

impl<'a> Descriptor<'a> {
    pub fn new(entries: &'a [Entry<'a>]) -> Self {
        Self { entries, cost: None, refund: false, limit: None }
    }
}

/// An override in the call.
#[derive(Clone, Copy, Debug)]
pub struct CallLimit {
    pub amount: u32,
    /// Envoy sends an override with no unit when its configuration omits one. Such an override is ignored.
    pub unit: Option<Unit>,
    pub multiplier: u32,
}

/// Values that a call carries in descriptors of their own.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Carried<'a> {
    pub request_id: Option<&'a [u8]>,
    pub idempotency_key: Option<&'a [u8]>,
    pub hold: Option<&'a [u8]>,
}

impl<'a> Carried<'a> {
    /// Takes the descriptor's value if it is a carrier. The first of a kind holds, and an empty one is no value:
    /// otherwise all calls with an empty header would count as repeats of each other.
    pub fn take(&mut self, descriptor: &Descriptor<'a>) -> bool {
        let [entry] = descriptor.entries else { return false };
        let [request_id, idempotency_key, hold] = RESERVED_KEYS.map(str::as_bytes);
        let slot = match entry.key {
            key if key == request_id => &mut self.request_id,
            key if key == idempotency_key => &mut self.idempotency_key,
            key if key == hold => &mut self.hold,
            _ => return false,
        };
        *slot = slot.or(Some(entry.value).filter(|value| !value.is_empty()));
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the domain must not be empty")]
    EmptyDomain,
    #[error("the call must have at least one descriptor")]
    NoDescriptors,
    /// OK would let everything through unseen. An error is counted, and the gateway's failure mode decides.
    #[error("no rules have arrived yet")]
    NoRules,
    #[error(transparent)]
    Store(#[from] StoreError),
}

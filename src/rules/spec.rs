//! Rules as their source states them, before they are checked against each other.
//!
//! Files and xDS both produce these, and [`RuleSet::compile`](super::RuleSet::compile) takes them.

use super::matching::KeyRules;
use super::{ChargeMode, FromRequest, HeaderStyle, Location, Notify, OnStoreFailure, Refusal};
use crate::clock::Millis;
use crate::limit::{Unit, Zone};

#[derive(Debug, Default)]
pub struct DomainSpec {
    pub name: String,
    pub descriptors: Vec<DescriptorSpec>,
    pub settings: Settings,
    pub location: Location,
}

/// What may stand beside `domain`. `None` where the source is silent.
#[derive(Debug, Default)]
pub struct Settings {
    pub charge: Option<ChargeMode>,
    pub headers: Option<HeaderStyle>,
    pub refusal: Option<Refusal>,
    pub zone: Option<Zone>,
    pub on_store_failure: Option<OnStoreFailure>,
    pub from_request: Option<FromRequest>,
    pub(super) keys: Vec<(String, KeyRules)>,
}

#[derive(Debug, Default)]
pub struct DescriptorSpec {
    pub key: String,
    /// Empty for a key-only rule.
    pub value: String,
    pub limits: Vec<LimitSpec>,
    pub descriptors: Vec<DescriptorSpec>,
    pub exempt: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub share_threshold: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
    pub location: Location,
}

#[derive(Debug, Default)]
pub struct LimitSpec {
    /// Empty for a limit with no name.
    pub name: String,
    pub unlimited: bool,
    pub algorithm: AlgorithmSpec,
    pub window: Option<WindowSpec>,
    /// `requests_per_unit` or `max_in_flight`.
    pub amount: Option<u64>,
    pub cost: Option<u64>,
    pub plans: Vec<(String, u64)>,
    pub replaces: Vec<String>,
    pub idempotent: bool,
    pub notify: Option<Notify>,
    pub refusal: Option<Refusal>,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AlgorithmSpec {
    #[default]
    FixedWindow,
    SlidingWindow,
    TokenBucket {
        burst: Option<u64>,
    },
    Concurrency {
        lease: Option<Millis>,
    },
    Balance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowSpec {
    Units { unit: Unit, multiplier: u32 },
    Length(Millis),
}

impl From<Unit> for WindowSpec {
    fn from(unit: Unit) -> Self {
        Self::Units { unit, multiplier: 1 }
    }
}

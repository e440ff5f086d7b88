//! The ways of counting that a limit can choose.

use serde::{Deserialize, Serialize};

use super::Window;
use crate::clock::{LONGEST, Millis, within};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Algorithm {
    FixedWindow(Window),
    SlidingWindow(Window),
    /// Without `burst` the bucket holds one window's amount.
    TokenBucket {
        window: Window,
        burst: Option<u64>,
    },
    Concurrency {
        #[serde(deserialize_with = "within::<1, LONGEST, _, _>")]
        lease: Millis,
    },
    /// Bought credit, spent after an allowance that renews with each window.
    Balance {
        allowance: Option<Window>,
    },
}

impl Algorithm {
    /// As written in a rule file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::FixedWindow(_) => "fixed_window",
            Self::SlidingWindow(_) => "sliding_window",
            Self::TokenBucket { .. } => "token_bucket",
            Self::Concurrency { .. } => "concurrency",
            Self::Balance { .. } => "balance",
        }
    }

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::FixedWindow(window) | Self::SlidingWindow(window) | Self::TokenBucket { window, .. } => Some(window),
            Self::Concurrency { .. } => None,
            Self::Balance { allowance } => allowance.as_ref(),
        }
    }

    /// Equal for limits of one descriptor that would share a counter. A descriptor has one balance.
    /// It is part of stored keys, so it must not change.
    pub fn identity(&self) -> u64 {
        match self {
            Self::FixedWindow(window) => 1 << 56 | window.identity(),
            Self::SlidingWindow(window) => 2 << 56 | window.identity(),
            Self::TokenBucket { window, .. } => 3 << 56 | window.identity(),
            Self::Concurrency { .. } => 4 << 56,
            Self::Balance { .. } => 5 << 56,
        }
    }

    pub fn is_balance(&self) -> bool {
        matches!(self, Self::Balance { .. })
    }

    pub fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency { .. })
    }
}

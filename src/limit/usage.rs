//! The state of any algorithm.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::{Algorithm, Balance, Bucket, Count, Counting, Timeline};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    Count(Count),
    Bucket(Bucket),
    Timeline(Timeline),
    Balance(Box<Balance>),
}

impl Usage {
    pub fn unused(algorithm: &Algorithm) -> Self {
        match algorithm {
            Algorithm::FixedWindow(_) => Self::Count(Count::default()),
            Algorithm::TokenBucket { .. } => Self::Bucket(Bucket::default()),
            Algorithm::SlidingWindow(_) | Algorithm::Concurrency { .. } => Self::Timeline(Timeline::default()),
            Algorithm::Balance { .. } => Self::Balance(Box::default()),
        }
    }

    pub fn balance(&self) -> Option<&Balance> {
        if let Self::Balance(balance) = self { Some(balance) } else { None }
    }

    pub fn balance_mut(&mut self) -> Option<&mut Balance> {
        if let Self::Balance(balance) = self { Some(balance) } else { None }
    }

    /// Takes back the change that once led from `before` to `after`, and keeps whatever happened since.
    pub fn undo(&mut self, before: &Self, after: &Self) {
        match (self, before, after) {
            (Self::Count(now), Self::Count(before), Self::Count(after)) => now.undo(*before, *after),
            (Self::Bucket(now), Self::Bucket(before), Self::Bucket(after)) => now.undo(*before, *after),
            (Self::Timeline(now), Self::Timeline(before), Self::Timeline(after)) => now.undo(before, after),
            (Self::Balance(now), Self::Balance(before), Self::Balance(after)) => now.undo(before, after),
            _ => {}
        }
    }
}

impl Deref for Usage {
    type Target = dyn Counting;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Count(count) => count,
            Self::Bucket(bucket) => bucket,
            Self::Timeline(timeline) => timeline,
            Self::Balance(balance) => &**balance,
        }
    }
}

impl DerefMut for Usage {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Count(count) => count,
            Self::Bucket(bucket) => bucket,
            Self::Timeline(timeline) => timeline,
            Self::Balance(balance) => &mut **balance,
        }
    }
}

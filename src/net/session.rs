//! What both protocols need to know about the connection they serve.

use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::codegen::StdError;

use super::body::{Body, Source};
use super::budget::Account;
use super::counters::ThreadCounters;
use super::{Limits, Peer};

pub(super) struct Session {
    pub peer: Peer,
    pub limits: Limits,
    pub max_age: Option<Duration>,
    pub account: Arc<Account>,
    pub counters: Arc<ThreadCounters>,
    pub stopping: Stopping,
}

/// Why a connection ended early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the handshake failed: {0}")]
    Handshake(StdError),
    #[error("the client was silent or too slow")]
    TimedOut,
    #[error("{0}")]
    Transport(StdError),
}

impl Session {
    pub fn body(&self, source: Source, overhead: usize) -> Body {
        Body::arriving(source, overhead, self.account.reservation(), self.limits.body_timeout)
    }

    pub async fn handshake<T>(&self, step: impl Future<Output = Result<T, impl Into<StdError>>>) -> Result<T, Failure> {
        match timeout(self.limits.handshake_timeout, step).await {
            Ok(outcome) => outcome.map_err(|error| Failure::Handshake(error.into())),
            Err(_) => Err(Failure::Handshake(io::Error::from(io::ErrorKind::TimedOut).into())),
        }
    }

    /// Waits until the client should be asked to leave, and returns how long its open calls may then take.
    pub async fn retirement(&self) -> Duration {
        let old_age = async {
            match self.max_age {
                // Within a tenth either way, so that connections made together do not all end together.
                Some(age) => sleep((age / 1000).saturating_mul(fastrand::u32(900..=1100))).await,
                None => future::pending().await,
            }
        };
        tokio::select! {
            biased;
            grace = self.stopping.clone().wait() => grace,
            () = old_age => self.limits.close_timeout,
        }
    }
}

/// Tells a thread's tasks that the server is shutting down, and with what grace period.
#[derive(Clone)]
pub(super) struct Stopping(watch::Receiver<Option<Duration>>);

impl Stopping {
    pub fn channel() -> (watch::Sender<Option<Duration>>, Self) {
        let (sender, receiver) = watch::channel(None);
        (sender, Self(receiver))
    }

    pub async fn wait(mut self) -> Duration {
        self.0.wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
    }
}

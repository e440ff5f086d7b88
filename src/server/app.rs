//! What all endpoints share.

use std::sync::atomic::{AtomicBool, Ordering};

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::decision::{Call, CallError, Decision, Engine};
use crate::proto::cupo::holds_server;
use crate::proto::ratelimit::rate_limit_service_server;
use crate::rules::RuleSet;

/// `ratelimit` is the name that the reference answers to.
const HEALTH_NAMES: [&str; 4] = ["", "ratelimit", rate_limit_service_server::SERVICE_NAME, holds_server::SERVICE_NAME];

pub(super) struct App {
    pub engine: Engine,
    pub health: HealthReporter,
    serving: AtomicBool,
}

impl App {
    pub fn new(engine: Engine) -> Self {
        Self { engine, health: HealthReporter::new(), serving: AtomicBool::new(false) }
    }

    /// Every interface decides through this.
    pub async fn decide<'a>(&'a self, rules: &'a RuleSet, call: Call<'a>) -> Result<Decision<'a>, CallError> {
        self.engine.decide(rules, call).await
    }

    pub fn is_serving(&self) -> bool {
        self.serving.load(Ordering::Relaxed)
    }

    /// Sets the one state that gRPC health and `/healthcheck` both report.
    pub async fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Ordering::Relaxed);
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in HEALTH_NAMES {
            self.health.set_service_status(name, status).await;
        }
    }
}

//! What all endpoints share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::sync::Semaphore;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::decision::{Call, CallError, Decision, Engine};
use crate::net::StepAside;
use crate::observe::{Method, Observer};
use crate::proto::cupo::holds_server;
use crate::proto::ratelimit::rate_limit_service_server;
use crate::rules::RuleSet;
use crate::store::Store;

/// `ratelimit` is the name that the reference answers to.
const HEALTH_NAMES: [&str; 4] = ["", "ratelimit", rate_limit_service_server::SERVICE_NAME, holds_server::SERVICE_NAME];

/// A call's `request_id`, from HTTP headers or gRPC metadata.
pub(super) fn request_id(headers: &HeaderMap) -> Option<&[u8]> {
    static NAME: HeaderName = HeaderName::from_static("x-request-id");
    headers.get(&NAME).map(HeaderValue::as_bytes)
}

pub(super) struct App {
    pub engine: Engine,
    pub health: HealthReporter,
    pub observer: Observer,
    /// One report is made at a time, however many ask.
    reporting: Arc<Semaphore>,
    serving: AtomicBool,
}

impl App {
    pub fn new(engine: Engine, observer: Observer) -> Self {
        let reporting = Arc::new(Semaphore::new(1));
        Self { engine, observer, reporting, health: HealthReporter::new(), serving: AtomicBool::new(false) }
    }

    /// Every interface decides through this. `headers` are those of the request, which may name a trace.
    pub async fn decide<'a>(
        &'a self,
        rules: &'a RuleSet,
        call: Call<'a>,
        headers: &HeaderMap,
        step_aside: Option<StepAside>,
    ) -> Result<Box<Decision<'a>>, CallError> {
        let started = self.observer.start(Method::ShouldRateLimit, headers);
        let result = self.engine.decide_after(rules, call, step_aside).await;
        self.observer.record(started, &call, result.as_deref());
        result
    }

    /// Reads the figures on another thread, since that can take longer than a call may wait.
    pub async fn report<T: Send + 'static>(self: &Arc<Self>, read: fn(&Observer, &dyn Store) -> T) -> T {
        let turn = Arc::clone(&self.reporting).acquire_owned().await;
        let app = Arc::clone(self);
        let report = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(&app.observer, app.engine.store())
        });
        report.await.expect("a report does not panic")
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

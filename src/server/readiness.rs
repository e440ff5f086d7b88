//! Conditions under which a running server fails its health checks.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::app::App;

const POLL: Duration = Duration::from_millis(100);

/// By default a server is healthy until it drains, since it can answer without either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HealthNeeds {
    /// At least one domain is loaded.
    pub rules: bool,
    /// The store reports no fault.
    pub store: bool,
}

impl HealthNeeds {
    fn are_met(self, app: &App) -> bool {
        let lacks_rules = self.rules && app.engine.rules().domains().next().is_none();
        let lacks_store = self.store && app.engine.store().health().fault.is_some();
        !lacks_rules && !lacks_store
    }
}

/// Keeps the health state true until it is dropped. The lock holds whether the server is draining.
pub(super) struct Readiness(Arc<Mutex<bool>>);

impl Readiness {
    pub async fn start(app: &Arc<App>, needs: HealthNeeds) -> Self {
        app.set_serving(needs.are_met(app)).await;
        let draining = Arc::new(Mutex::new(false));
        let (app, watched) = (Arc::clone(app), Arc::downgrade(&draining));
        if needs != HealthNeeds::default() {
            tokio::spawn(async move {
                while let Some(draining) = watched.upgrade() {
                    tokio::time::sleep(POLL).await;
                    let draining = draining.lock().await;
                    let serving = !*draining && needs.are_met(&app);
                    if serving != app.is_serving() {
                        app.set_serving(serving).await;
                    }
                }
            });
        }
        Self(draining)
    }

    /// Health checks fail from now on.
    pub async fn drain(&self, app: &App) {
        *self.0.lock().await = true;
        app.set_serving(false).await;
    }
}

//! Puts new rules in force, on a thread of its own so that no call waits for them.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{io, thread};

use super::app::App;
use crate::rules::{RuleError, RuleSet, Watcher};

/// A change is loaded at the second poll that sees it.
const POLL: Duration = Duration::from_millis(400);
const MOST_LOGGED_WARNINGS: usize = 20;

/// Its thread ends when it is dropped.
pub(super) struct Reloader(SyncSender<()>);

impl Reloader {
    pub fn start(app: Arc<App>, mut watcher: Watcher) -> io::Result<Self> {
        let (ask, asked) = mpsc::sync_channel(1);
        thread::Builder::new().name("cupo-rules".into()).spawn(move || {
            give_way_to_calls();
            loop {
                let forced = match asked.recv_timeout(POLL) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    result => result.is_ok(),
                };
                if let Some(loaded) = watcher.poll(forced) {
                    install(&app, loaded);
                }
            }
        })?;
        Ok(Self(ask))
    }

    /// Loads the files even if they look unchanged.
    pub fn force(&self) {
        // A full queue means that a reload is due already.
        _ = self.0.try_send(());
    }
}

/// Lowers this thread's priority. On a shared core, an equal one holds calls up for several ticks of the scheduler.
pub(super) fn give_way_to_calls() {
    /// It still gets a tenth of a busy core.
    const NICENESS: i32 = 10;
    // Elsewhere the whole process would be lowered.
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(NICENESS);
    }
}

/// Blocks until the old rules are freed.
pub(super) fn install(app: &App, loaded: Result<RuleSet, RuleError>) {
    let now = app.engine.store().now();
    match loaded {
        Ok(rules) => {
            app.observer.rules_loaded(&rules, now);
            let old = app.engine.replace_rules(rules);
            announce(&app.engine.rules());
            // Whoever lets go last pays for freeing them, and that should not be a call.
            for _ in (0..100).take_while(|_| Arc::strong_count(&old) > 1) {
                thread::sleep(Duration::from_millis(5));
            }
        }
        Err(error) => {
            app.observer.rules_refused(&error, now);
            tracing::error!(%error, "the new rules were refused; the last good rules stay in force");
        }
    }
}

pub(super) fn announce(rules: &RuleSet) {
    tracing::info!(domains = rules.domains().count(), limits = rules.limit_count(), "rules loaded");
    for warning in rules.warnings().iter().take(MOST_LOGGED_WARNINGS) {
        tracing::warn!("{warning}");
    }
}

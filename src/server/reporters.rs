//! The threads that collect figures and send them on, so that no call waits for a log, StatsD or a collector.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::watch;

use super::app::App;
use super::otlp::Exporter;
use crate::clock::SECOND;
use crate::observe::{Settings, StatsdSender};

/// How long the last figures get to leave at shutdown.
const PATIENCE: Duration = Duration::from_secs(2);

/// The threads end when it is dropped.
pub(super) struct Reporters {
    stop: watch::Sender<()>,
    /// Nothing is sent: it closes when the last thread has ended.
    ended: (mpsc::Sender<()>, mpsc::Receiver<()>),
}

pub(super) struct Stop(watch::Receiver<()>);

impl Stop {
    /// Waits, and returns whether to go on after one more round.
    pub async fn pause(&mut self, time: Duration) -> bool {
        tokio::time::timeout(time, self.0.changed()).await.is_err()
    }
}

impl Reporters {
    pub fn start(app: &Arc<App>, settings: Settings) -> io::Result<Self> {
        let this = Self { stop: watch::Sender::new(()), ended: mpsc::channel() };
        this.spawn("cupo-observe", app, async |app, mut stop| {
            let (store, mut running) = (app.engine.store(), true);
            while running {
                running = stop.pause(Duration::from_millis(SECOND - store.now() % SECOND)).await;
                app.observer.tick(store.now());
            }
        })?;
        if let Some(statsd) = settings.statsd {
            this.spawn("cupo-statsd", app, async |app, mut stop| {
                let (interval, mut sender, mut running) = (statsd.flush_interval, StatsdSender::new(statsd), true);
                while running {
                    running = stop.pause(interval).await;
                    sender.flush(&app.observer, app.engine.store());
                }
            })?;
        }
        if let Some(traces) = settings.traces {
            this.spawn("cupo-traces", app, async |app, stop| Exporter::new(traces).run(app, stop).await)?;
        }
        Ok(this)
    }

    fn spawn(&self, name: &str, app: &Arc<App>, job: impl AsyncFnOnce(&App, Stop) + Send + 'static) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (app, stop, running) = (Arc::clone(app), Stop(self.stop.subscribe()), self.ended.0.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            runtime.block_on(job(&app, stop));
            drop((app, running));
        });
        thread.map(drop)
    }

    /// Sends what is left. It blocks.
    pub fn finish(self) {
        let Self { stop, ended: (running, ended) } = self;
        drop((stop, running));
        _ = ended.recv_timeout(PATIENCE);
    }
}

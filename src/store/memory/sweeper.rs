//! Returns the memory of expired records, a few shards at a time.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::Table;

const STEP: Duration = Duration::from_millis(50);
const STEPS_PER_ROUND: usize = 100;

/// Its thread ends when it is dropped.
pub struct Sweeper {
    _stop: mpsc::Sender<()>,
}

impl Sweeper {
    pub fn start(table: &Arc<Table>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let table = Arc::clone(table);
        let sweep = move || {
            for step in (0..STEPS_PER_ROUND).cycle() {
                if stopped.recv_timeout(STEP) != Err(mpsc::RecvTimeoutError::Timeout) {
                    return;
                }
                for shard in (step..table.shard_count()).step_by(STEPS_PER_ROUND) {
                    table.sweep(shard);
                    thread::yield_now();
                }
            }
        };
        thread::Builder::new().name("cupo-sweep".into()).spawn(sweep).expect("a thread can be started");
        Self { _stop: stop }
    }
}

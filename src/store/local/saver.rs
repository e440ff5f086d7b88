//! The one thread that writes: it commits what changed, compacts, and recovers from a failing disk.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;

use super::folder::Folder;
use super::generation::Compactor;
use super::journal::{Journal, Kind};
use super::ledger::{Batch, Ledger, TOO_SLOW};
use super::manifest::Manifest;
use super::{Problem, entry};
use crate::clock::Millis;
use crate::store::{Durability, Health, Record, Secret, StoreError, Table};

/// How often counters are saved.
const TICK: Duration = Duration::from_millis(100);
/// Commits begin no closer than this, so that on a fast disk they do not crowd out calls.
const COMMIT_SPACING: Duration = Duration::from_millis(2);
/// How often compaction is considered, or a failed disk tried again.
const TICKS_PER_REVIEW: u32 = 5;
/// A save that is this late is reported as a fault.
const STALLED: Duration = Duration::from_secs(5);

/// Counters are appended in frames of about this size, which bounds the buffer.
const FRAME_BYTES: usize = 128 << 10;
/// A snapshot advances by this much a tick, or by `SNAPSHOT_LEAD` times the tick's changes if that is more.
const SNAPSHOT_STEP: usize = 512 << 10;
const SNAPSHOT_LEAD: usize = 3;
const DELETIONS_PER_TICK: usize = 2;

pub struct Status {
    fault: Option<String>,
    saved: Instant,
    failures: u64,
    disk_bytes: u64,
}

impl Status {
    pub fn health(&self) -> Health {
        let lag = self.saved.elapsed();
        let fault = self.fault.clone().or_else(|| (lag > STALLED).then(|| TOO_SLOW.into()));
        let Self { failures, disk_bytes, .. } = *self;
        Health { kind: "local", fault, save_lag: lag.as_millis() as Millis, failures, disk_bytes }
    }
}

/// A journal with what keeps it small.
struct Track {
    journal: Journal,
    compactor: Compactor,
    /// Bytes of changes since the snapshot last advanced.
    changed: usize,
}

impl Track {
    fn snapshot_step(&mut self) -> usize {
        SNAPSHOT_STEP.max(SNAPSHOT_LEAD * std::mem::take(&mut self.changed))
    }
}

pub struct Saver {
    table: Arc<Table>,
    ledger: Arc<Ledger>,
    status: Arc<Mutex<Status>>,
    counters: Track,
    records: Track,
    /// Last, so that the lock outlasts the open volumes.
    folder: Folder,
    failed: bool,
    ticks: u32,
}

impl Saver {
    pub fn load(dir: &Path, table: Arc<Table>, ledger: Arc<Ledger>) -> Result<Self, Problem> {
        let folder = Folder::open(dir)?;
        let track = |kind, values| -> Result<_, Problem> {
            let journal = Journal::load(&folder, kind, values, &table)?;
            Ok(Track { journal, compactor: Compactor::new(kind), changed: 0 })
        };
        let Manifest { counters, records, .. } = folder.manifest().clone();
        let (counters, records) = (track(Kind::Counters, counters)?, track(Kind::Records, records)?);
        let status = Arc::new(Mutex::new(Status { fault: None, saved: Instant::now(), failures: 0, disk_bytes: 0 }));
        let mut saver = Self { table, ledger, status, counters, records, folder, failed: false, ticks: 0 };
        if let Err(error) = saver.drop_uncommitted() {
            saver.fail(Batch::default(), &error);
        }
        saver.report_size();
        Ok(saver)
    }

    pub fn secret(&self) -> Secret {
        self.folder.manifest().secret
    }

    pub fn status(&self) -> Arc<Mutex<Status>> {
        Arc::clone(&self.status)
    }

    /// Returns once the ledger is closed, and says whether everything was saved.
    pub fn run(mut self) -> Result<(), StoreError> {
        let mut next_tick = Instant::now() + TICK;
        while self.ledger.wait(next_tick) {
            let started = Instant::now();
            if started >= next_tick {
                next_tick = started + TICK;
                self.tick();
            } else {
                self.save(false);
            }
            thread::sleep(COMMIT_SPACING.saturating_sub(started.elapsed()));
        }
        self.finish()
    }

    pub fn finish(mut self) -> Result<(), StoreError> {
        if !self.failed {
            self.save(true);
        }
        if self.failed {
            self.try_to_recover();
        }
        if !self.failed {
            // The next start would do it otherwise.
            _ = self.drop_uncommitted();
        }
        self.status.lock().fault.clone().map_or(Ok(()), |fault| Err(StoreError::NotSaved(fault)))
    }

    pub fn tick(&mut self) {
        self.ticks = self.ticks.wrapping_add(1);
        let reviews = self.ticks.is_multiple_of(TICKS_PER_REVIEW);
        if self.failed {
            // The next generation will hold these changes, and their list must not grow until then.
            (0..self.table.shard_count()).for_each(|shard| self.table.drain_unsaved(shard, |_, _: &Record, _, _| ()));
            if reviews {
                self.try_to_recover();
            }
        } else {
            self.save(true);
            if !self.failed
                && let Err(error) = self.tidy(reviews)
            {
                self.fail(Batch::default(), &error);
            }
        }
        self.report_size();
    }

    /// Commits the ledger and answers those who wait. A `whole` save adds the counters and advances snapshots.
    fn save(&mut self, whole: bool) {
        let (started, mut batch) = (Instant::now(), Batch::default());
        match self.write(whole, &mut batch).and_then(|()| self.commit()) {
            Ok(()) => {
                if whole {
                    self.status.lock().saved = started;
                }
                batch.acknowledge();
            }
            Err(error) => self.fail(batch, &error),
        }
    }

    /// Leaves in `batch` what it took from the ledger, also after an error.
    fn write(&mut self, whole: bool, batch: &mut Batch) -> io::Result<()> {
        let (mut pacer, mut frame) = (Pacer::new(), Vec::new());
        let Self { table, records, .. } = self;
        // A snapshot shows transactions that are not yet saved. The ledger, taken after it, has the whole of each.
        let step = if whole { records.snapshot_step() } else { 0 };
        while records.compactor.is_running() && frame.len() < step {
            records.compactor.take_shard(table, &mut records.journal, &mut frame);
            pacer.pause();
        }
        *batch = self.ledger.take().ok_or_else(|| io::Error::other(TOO_SLOW))?;
        records.changed += batch.entries.len();
        records.journal.append(&frame, || pacer.pause())?;
        records.journal.append(&batch.entries, || pacer.pause())?;
        if whole || batch.durability == Durability::Everything {
            self.write_changed_counters(&mut pacer)?;
        }
        if whole {
            self.write_counter_snapshot(&mut pacer)?;
        }
        Ok(())
    }

    fn write_changed_counters(&mut self, pacer: &mut Pacer) -> io::Result<()> {
        let (mut frame, shards) = (Vec::with_capacity(2 * FRAME_BYTES), self.table.shard_count());
        for shard in 0..shards {
            self.table.drain_unsaved(shard, |key, record: &Record, expires, heat| {
                entry::encode(&mut frame, key, record, expires, heat);
            });
            if frame.len() >= FRAME_BYTES || shard + 1 == shards {
                self.counters.changed += frame.len();
                self.counters.journal.append(&frame, || pacer.pause())?;
                frame.clear();
            }
            pacer.pause();
        }
        Ok(())
    }

    fn write_counter_snapshot(&mut self, pacer: &mut Pacer) -> io::Result<()> {
        let (mut frame, mut left) = (Vec::new(), self.counters.snapshot_step());
        let Track { journal, compactor, .. } = &mut self.counters;
        while compactor.is_running() && left > 0 {
            compactor.take_shard(&self.table, journal, &mut frame);
            if frame.len() >= FRAME_BYTES.min(left) || !compactor.is_running() {
                left = left.saturating_sub(frame.len());
                journal.append(&frame, || pacer.pause())?;
                frame.clear();
            }
            pacer.pause();
        }
        Ok(())
    }

    fn commit(&mut self) -> io::Result<()> {
        let (counters, records) = (&mut self.counters.journal, &mut self.records.journal);
        counters.sync()?;
        records.sync()?;
        let (counters, records) = (counters.values(), records.values());
        self.folder.commit(Manifest { secret: self.secret(), counters, records })
    }

    /// To be called right after a commit.
    fn tidy(&mut self, reviews: bool) -> io::Result<()> {
        let review = reviews.then(|| (self.table.census(), self.folder.free_bytes()));
        for Track { journal, compactor, .. } in [&mut self.counters, &mut self.records] {
            journal.delete_outdated(DELETIONS_PER_TICK)?;
            if review.is_some_and(|(census, free_bytes)| compactor.is_due(journal, &census, free_bytes)) {
                compactor.begin(journal)?;
            }
        }
        Ok(())
    }

    fn fail(&mut self, batch: Batch, error: &io::Error) {
        let cause = error.to_string();
        if !self.failed {
            let folder = self.folder.path().display();
            tracing::error!(%folder, cause, "saving failed; counting goes on in memory, and durable writes are refused");
        }
        self.failed = true;
        let mut status = self.status.lock();
        status.fault = Some(cause.clone());
        status.failures += 1;
        drop(status);
        self.ledger.fail(batch, &cause, &self.table);
        // This gives back the room that the failed writes took. Recovery does it again, and minds the outcome.
        _ = self.drop_uncommitted();
    }

    fn drop_uncommitted(&mut self) -> io::Result<()> {
        self.folder.confirm()?;
        let Manifest { counters, records, .. } = self.folder.manifest().clone();
        self.counters.journal.reset(counters)?;
        self.records.journal.reset(records)
    }

    fn try_to_recover(&mut self) {
        match self.drop_uncommitted().and_then(|()| self.make_room()).and_then(|()| self.write_generation()) {
            Ok(()) => {
                self.failed = false;
                self.ledger.recover();
                self.status.lock().fault = None;
                tracing::info!(folder = %self.folder.path().display(), "saving works again, and the disk is up to date");
            }
            Err(error) => self.fail(Batch::default(), &error),
        }
    }

    /// If a new generation fits only in place of the counters' journal, that goes first: memory has all it says.
    fn make_room(&mut self) -> io::Result<()> {
        let census = self.table.census();
        let live = self.counters.compactor.live_bytes(&census) + self.records.compactor.live_bytes(&census);
        let lacking = (live + live / 8 + FRAME_BYTES as u64).saturating_sub(self.folder.free_bytes());
        let journal = &mut self.counters.journal;
        if lacking > journal.disk_bytes() {
            let cause = format!("the disk is full: saving needs another {} MB", lacking.div_ceil(1_000_000));
            return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
        }
        if lacking > 0 {
            let end = journal.end_volume()?;
            journal.begin_at(end);
            self.commit()?;
            self.drop_uncommitted()?;
        }
        Ok(())
    }

    /// The journals lack changes, so nothing is committed until both snapshots are whole.
    fn write_generation(&mut self) -> io::Result<()> {
        self.ledger.resume();
        for track in [&mut self.counters, &mut self.records] {
            track.compactor.begin(&mut track.journal)?;
        }
        let mut started = Instant::now();
        while self.counters.compactor.is_running() || self.records.compactor.is_running() {
            started = Instant::now();
            // No transaction waits while the store is failing.
            self.write(true, &mut Batch::default())?;
        }
        self.commit()?;
        self.status.lock().saved = started;
        Ok(())
    }

    fn report_size(&self) {
        self.status.lock().disk_bytes = self.counters.journal.disk_bytes() + self.records.journal.disk_bytes();
    }
}

/// Lets a serving thread on the same core run between short stretches of saving.
struct Pacer {
    resumed: Instant,
    given: Duration,
}

impl Pacer {
    const STRETCH: Duration = Duration::from_micros(50);
    /// A busy core keeps each turn for milliseconds, and the save must not be late.
    const MOST_GIVEN: Duration = Duration::from_millis(4);

    fn new() -> Self {
        Self { resumed: Instant::now(), given: Duration::ZERO }
    }

    fn pause(&mut self) {
        let now = Instant::now();
        if now - self.resumed >= Self::STRETCH && self.given < Self::MOST_GIVEN {
            thread::yield_now();
            self.resumed = Instant::now();
            self.given += self.resumed - now;
        }
    }
}

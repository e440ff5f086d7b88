//! Compaction. A generation is a stretch of a journal that holds every live record: a snapshot, taken a shard at a
//! time, mixed with the changes made meanwhile and since. Once its snapshot is whole, all before it can go.

use std::io;

use super::entry;
use super::journal::{Journal, Kind};
use crate::store::memory::Census;
use crate::store::{Class, Record, Table};

/// Outdated entries may always take this much, so that a small journal is not rewritten all the time.
const SPARE_BYTES: u64 = 8 << 20;
/// The same on a disk that is nearly full.
const SPARE_BYTES_WHEN_TIGHT: u64 = 256 << 10;

#[derive(Clone, Copy, Default)]
struct Size {
    entries: u64,
    bytes: u64,
}

struct Snapshot {
    /// The number of the generation's first value.
    first: u64,
    next_shard: usize,
    taken: Size,
}

pub struct Compactor {
    classes: Vec<Class>,
    snapshot: Option<Snapshot>,
    /// All live records, as the latest snapshot found them or suggests.
    measured: Size,
}

impl Compactor {
    pub fn new(kind: Kind) -> Self {
        Self { classes: kind.classes(), snapshot: None, measured: Size::default() }
    }

    /// About how large a snapshot would be. A guess that is too low brings on a snapshot, which corrects it.
    pub fn live_bytes(&self, census: &Census) -> u64 {
        let live: u64 = self.classes.iter().map(|class| census.records[*class as usize] as u64).sum();
        let Size { entries, bytes } = self.measured;
        match live.checked_sub(entries) {
            Some(added) => bytes + added * entry::USUAL_BYTES,
            None => bytes.div_ceil(entries) * live,
        }
    }

    /// On a tight disk a generation is begun early, while there is still room for it.
    pub fn is_due(&self, journal: &Journal, census: &Census, free_bytes: u64) -> bool {
        let live = self.live_bytes(census);
        let is_tight = (live..2 * live + 2 * SPARE_BYTES).contains(&free_bytes);
        let spare = if is_tight { live / 4 + SPARE_BYTES_WHEN_TIGHT } else { live / 2 + SPARE_BYTES };
        !self.is_running() && journal.replay_bytes() > live + spare
    }

    pub fn is_running(&self) -> bool {
        self.snapshot.is_some()
    }

    pub fn begin(&mut self, journal: &mut Journal) -> io::Result<()> {
        self.snapshot = Some(Snapshot { first: journal.end_volume()?, next_shard: 0, taken: Size::default() });
        Ok(())
    }

    /// Adds the next shard to `frame`, which must be appended before the next commit. After the last shard, that
    /// commit drops the older generations.
    pub fn take_shard(&mut self, table: &Table, journal: &mut Journal, frame: &mut Vec<u8>) {
        let Some(Snapshot { first, next_shard, taken }) = &mut self.snapshot else { return };
        let length = frame.len();
        table.show_live(*next_shard, &self.classes, |key, record: &Record, expires, heat| {
            entry::encode(frame, key, record, expires, heat);
            taken.entries += 1;
        });
        taken.bytes += (frame.len() - length) as u64;
        *next_shard += 1;
        let whole = |part: u64| part * table.shard_count() as u64 / *next_shard as u64;
        self.measured = Size { entries: whole(taken.entries), bytes: whole(taken.bytes) };
        if *next_shard == table.shard_count() {
            journal.begin_at(*first);
            self.snapshot = None;
        }
    }
}

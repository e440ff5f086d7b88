//! A journal is a sequence of frames, each of whole entries, cut into numbered values and spread over volumes.
//!
//! A volume is named after its first value, and ends where the next begins. So whatever a failed commit or a crash
//! left at its end is never read.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::folder::{Folder, names_in, remove_dir_if_present};
use super::manifest::FORMAT;
use super::volume::{self, LONGEST_VALUE, Volume};
use super::{Problem, entry};
use crate::store::{Class, Table};

/// Every start begins a volume. Counting each as this much at least makes compaction bound their number.
const SMALLEST_VOLUME: u64 = 64 << 10;

/// A value ends with the format, whether it ends its frame, and a checksum.
const TRAILER: usize = 6;

const RESTORED_AT_ONCE: usize = 256;

/// Counters churn and other records seldom do, so each has a journal that is compacted at its own pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counters,
    Records,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Counters, Self::Records];

    pub fn classes(self) -> Vec<Class> {
        Class::ALL.into_iter().filter(|class| class.is_counter() == (self == Self::Counters)).collect()
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Counters => "counters-",
            Self::Records => "records-",
        }
    }

    fn volume_name(self, number: u64) -> String {
        format!("{}{number:012}", self.prefix())
    }

    pub fn volume_number(self, name: &str) -> Option<u64> {
        name.strip_prefix(self.prefix())?.parse().ok().filter(|number| self.volume_name(*number) == name)
    }
}

/// A volume's first value, and its size on disk.
struct Extent {
    first: u64,
    bytes: u64,
}

pub struct Journal {
    kind: Kind,
    folder: PathBuf,
    /// The values that the next commit will cover.
    values: Range<u64>,
    /// In order. Those before `values` wait to be deleted.
    volumes: Vec<Extent>,
    /// The last of `volumes`, while it takes values.
    open: Option<Volume>,
    unsynced: bool,
}

impl Journal {
    /// Replays the committed `values` into the table, and changes nothing on disk.
    pub fn load(folder: &Folder, kind: Kind, values: Range<u64>, table: &Table) -> Result<Self, Problem> {
        let mut firsts: Vec<_> = names_in(folder.path())?.iter().filter_map(|name| kind.volume_number(name)).collect();
        firsts.sort_unstable();
        if !values.is_empty() && !firsts.contains(&values.start) {
            return Err(Problem::Damaged(format!("{} is missing", kind.volume_name(values.start))));
        }
        let (scratch_paths, mut volumes) = (folder.scratch_paths()?, Vec::new());
        let mut replay = Replay { table, frame: Vec::new() };
        for (position, &first) in firsts.iter().enumerate() {
            let mut bytes = 0;
            if values.contains(&first) {
                let end = firsts.get(position + 1).map_or(values.end, |next| values.end.min(*next));
                let path = folder.path().join(kind.volume_name(first));
                let visit = |number, value: &[u8]| replay.take(number, value).is_some();
                bytes = volume::read(&path, first..end, &scratch_paths, visit)?;
            }
            volumes.push(Extent { first, bytes });
        }
        Ok(Self { kind, folder: folder.path().to_owned(), values, volumes, open: None, unsynced: false })
    }

    pub fn values(&self) -> Range<u64> {
        self.values.clone()
    }

    /// `pause` is called between values.
    pub fn append(&mut self, frame: &[u8], mut pause: impl FnMut()) -> io::Result<()> {
        if frame.is_empty() {
            return Ok(());
        }
        if self.open.as_ref().is_some_and(Volume::is_full) {
            self.end_volume()?;
        }
        let volume = match &mut self.open {
            Some(volume) => volume,
            None => {
                // Listed first, so that a volume left half made is deleted too.
                self.volumes.push(Extent { first: self.values.end, bytes: 0 });
                self.open.insert(Volume::create(&self.folder.join(self.kind.volume_name(self.values.end)))?)
            }
        };
        self.unsynced = true;
        let mut value = Vec::with_capacity(LONGEST_VALUE.min(frame.len() + TRAILER));
        let mut parts = frame.chunks(LONGEST_VALUE - TRAILER);
        while let Some(part) = parts.next() {
            value.clear();
            value.extend_from_slice(part);
            value.extend([FORMAT as u8, u8::from(parts.len() == 0)]);
            value.extend(checksum(self.values.end, &value));
            volume.put(self.values.end, &value)?;
            self.values.end += 1;
            pause();
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let (true, Some(volume), Some(extent)) = (self.unsynced, &mut self.open, self.volumes.last_mut()) {
            volume.sync()?;
            extent.bytes = volume.disk_bytes()?;
            self.unsynced = false;
        }
        Ok(())
    }

    /// Returns the number with which the next volume will begin.
    pub fn end_volume(&mut self) -> io::Result<u64> {
        self.sync()?;
        self.open = None;
        Ok(self.values.end)
    }

    /// From the next commit on, the journal begins at `first`, which [`end_volume`](Self::end_volume) gave.
    pub fn begin_at(&mut self, first: u64) {
        self.values.start = first;
    }

    /// Goes back to what was committed, and deletes every other volume. It must succeed before anything is appended.
    pub fn reset(&mut self, committed: Range<u64>) -> io::Result<()> {
        (self.open, self.values) = (None, committed);
        while let Some(last) = self.volumes.last().filter(|last| last.first >= self.values.end) {
            remove_dir_if_present(&self.folder.join(self.kind.volume_name(last.first)))?;
            self.volumes.pop();
        }
        self.delete_outdated(usize::MAX)
    }

    /// Deletes up to `most` volumes from before the journal's beginning, which must have been committed.
    pub fn delete_outdated(&mut self, most: usize) -> io::Result<()> {
        for _ in 0..most {
            let Some(oldest) = self.volumes.first().filter(|oldest| oldest.first < self.values.start) else { break };
            remove_dir_if_present(&self.folder.join(self.kind.volume_name(oldest.first)))?;
            self.volumes.remove(0);
        }
        Ok(())
    }

    /// The size of what a restart would read.
    pub fn replay_bytes(&self) -> u64 {
        let current = self.volumes.iter().filter(|extent| extent.first >= self.values.start);
        current.map(|extent| extent.bytes.max(SMALLEST_VOLUME)).sum()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.volumes.iter().map(|extent| extent.bytes).sum()
    }
}

/// Covers the value's number too, so that a value in the wrong place is noticed.
fn checksum(number: u64, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_le_bytes());
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

struct Replay<'a> {
    table: &'a Table,
    /// The values so far of an unfinished frame.
    frame: Vec<u8>,
}

impl Replay<'_> {
    /// `None` if the value is unsound.
    fn take(&mut self, number: u64, value: &[u8]) -> Option<()> {
        let (body, _) = value.split_last_chunk().filter(|(body, sum)| checksum(number, body) == **sum)?;
        let (part, [_, ends_frame]) = body.split_last_chunk().filter(|(_, [format, _])| *format == FORMAT as u8)?;
        self.frame.extend_from_slice(part);
        if *ends_frame == 1 {
            let (mut rest, now) = (&self.frame[..], self.table.now());
            let mut records = Vec::with_capacity(RESTORED_AT_ONCE);
            while !rest.is_empty() {
                let (key, stored, after) = entry::decode(rest)?;
                records.push((key, stored));
                rest = after;
                if records.len() == RESTORED_AT_ONCE || rest.is_empty() {
                    self.table.restore_all(&mut records, now);
                    records.clear();
                }
            }
            self.frame.clear();
        }
        Some(())
    }
}

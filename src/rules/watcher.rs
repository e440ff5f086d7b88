//! Notices when rule files change, by polling. Paths are resolved afresh each time, which follows swapped symlinks.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ahash::RandomState;

use super::{RuleError, RuleFiles, RuleSet};

/// Timestamps can be as coarse as 2 s, so a second write may leave them as they were. They are relied on only once
/// the contents have stood still for this many polls.
const POLLS_TO_SETTLE: u32 = 6;

pub struct Watcher {
    files: RuleFiles,
    hasher: RandomState,
    /// A digest of the files' names, inodes, sizes and times at the last poll.
    stamps: Option<u64>,
    /// A digest of the contents, or of the failure to read them, at the last poll.
    seen: Option<u64>,
    /// The same for the last result handed out.
    reported: Option<u64>,
    still_polls: u32,
}

impl Watcher {
    pub fn new(files: RuleFiles) -> Self {
        Self { files, hasher: RandomState::new(), stamps: None, seen: None, reported: None, still_polls: 0 }
    }

    /// To be called about twice a second. Loads on the first call, when forced, and when two polls in a row find the
    /// same new contents: one poll alone may have caught a file half written.
    pub fn poll(&mut self, force: bool) -> Option<Result<RuleSet, RuleError>> {
        let stamps = self.stamps();
        let same_stamps = std::mem::replace(&mut self.stamps, stamps) == stamps;
        if same_stamps && self.still_polls >= POLLS_TO_SETTLE && !force {
            return None;
        }
        let contents = self.files.read();
        let digest = self.hasher.hash_one(contents.as_ref().map_err(RuleError::to_string));
        let stable = self.seen.replace(digest) == Some(digest);
        // A failure to read can pass with no change to the files, so it never settles.
        self.still_polls = if stable && same_stamps && contents.is_ok() { self.still_polls + 1 } else { 0 };
        let due = force || self.reported.is_none_or(|reported| stable && reported != digest);
        due.then(|| {
            self.reported = Some(digest);
            self.files.compile(contents?)
        })
    }

    fn stamps(&self) -> Option<u64> {
        let stamp = |path| {
            let file = fs::metadata(&path).ok()?;
            Some((path, file.dev(), file.ino(), file.len(), file.modified().ok(), file.ctime(), file.ctime_nsec()))
        };
        let stamps: Option<Vec<_>> = self.files.list().ok()?.into_iter().map(stamp).collect();
        Some(self.hasher.hash_one(stamps?))
    }
}

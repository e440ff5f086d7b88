//! A volume is one small sled database of numbered values. It is written once, and only ever read through a copy.
//!
//! Three things about sled 0.34 give it this shape:
//! - Whatever its cache size, it keeps hundreds of pages in memory. Only closing a database frees them.
//! - It rewrites a page at the tenth change, and puts a large page in a file of its own, which it never syncs. If
//!   writing that file fails, the next flush waits for ever. With a tree for every few values no page is rewritten.
//! - Opening a database changes it, and cuts off whatever follows the first damage without a word.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::Problem;
use super::folder::{make_private_dir, remove_dir_if_present};

/// Far enough below a quarter of sled's 512 KiB segment to stay in its log.
pub const LONGEST_VALUE: usize = 32 << 10;
const VALUES_PER_TREE: u64 = 8;

const FULL_BYTES: usize = 4 << 20;
/// sled writes the whole list of trees for each new one.
const FULL_VALUES: u64 = 2048;

/// sled's log, which alone holds everything.
const LOG: &str = "db";

pub struct Volume {
    /// Present until dropped.
    database: Option<Database>,
    log: File,
    values: u64,
    bytes: usize,
}

impl Volume {
    pub fn create(path: &Path) -> io::Result<Self> {
        make_private_dir(path)?;
        let log = File::create_new(path.join(LOG))?;
        let volume = Self { database: Some(guarded(|| Database::open(path, false))?), log, values: 0, bytes: 0 };
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let mode = if entry.file_type()?.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
        }
        File::open(path)?.sync_all()?;
        File::open(path.join(".."))?.sync_all()?;
        Ok(volume)
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.values >= FULL_VALUES
    }

    pub fn put(&mut self, number: u64, value: &[u8]) -> io::Result<()> {
        self.values += 1;
        self.bytes += value.len();
        guarded(|| self.database().tree(number)?.insert(number.to_be_bytes(), value).map(drop))
    }

    /// On Linux sled's flush leaves out the file's length and the disk's own cache.
    pub fn sync(&mut self) -> io::Result<()> {
        guarded(|| self.database().db.flush())?;
        self.log.sync_data()
    }

    pub fn disk_bytes(&self) -> io::Result<u64> {
        Ok(self.log.metadata()?.len())
    }

    fn database(&mut self) -> &mut Database {
        self.database.as_mut().expect("present until dropped")
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // sled panics if its last sync fails. Nothing committed depends on that one.
        let database = self.database.take();
        _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
    }
}

/// Shows the values in order, and returns the volume's size. `visit` says whether a value is sound.
pub fn read(
    path: &Path,
    numbers: Range<u64>,
    scratch_paths: &[PathBuf],
    mut visit: impl FnMut(u64, &[u8]) -> bool,
) -> Result<u64, Problem> {
    let name = path.file_name().unwrap_or_default().display();
    let damaged = |what: String| Problem::Damaged(format!("{name}/{LOG} {what}"));
    if !path.join(LOG).try_exists()? {
        return Err(damaged("is missing".into()));
    }
    let copy = Scratch::holding(&path.join(LOG), scratch_paths)?;
    let first_unsound = guarded(|| {
        let mut database = Database::open(&copy.0, true)?;
        for number in numbers {
            if !database.tree(number)?.get(number.to_be_bytes())?.is_some_and(|value| visit(number, &value)) {
                return Ok(Some(number));
            }
        }
        Ok(None)
    });
    match first_unsound {
        Ok(None) => Ok(fs::metadata(path.join(LOG))?.len()),
        Ok(Some(number)) => Err(damaged(format!("is cut short or altered at value {number}, or a volume is missing"))),
        // The system refused something, such as room for the copy. That says nothing about the data. A missing
        // file does: a flipped bit can send sled after a blob file, and a sound volume has none.
        Err(error) if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        Err(error) => Err(damaged(format!("cannot be read ({error})"))),
    }
}

struct Database {
    db: sled::Db,
    last_tree: Option<(u64, sled::Tree)>,
}

impl Database {
    fn open(path: &Path, is_copy: bool) -> sled::Result<Self> {
        let config = sled::Config::new().path(path).temporary(is_copy).cache_capacity(8 << 20).flush_every_ms(None);
        Ok(Self { db: config.open()?, last_tree: None })
    }

    fn tree(&mut self, number: u64) -> sled::Result<&sled::Tree> {
        let group = number / VALUES_PER_TREE;
        let tree = match self.last_tree.take() {
            Some((last, tree)) if last == group => tree,
            _ => self.db.open_tree(group.to_be_bytes())?,
        };
        Ok(&self.last_tree.insert((group, tree)).1)
    }
}

/// sled answers some damage and some failures of the disk with a panic.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(|_| io::Error::other("sled panicked"))?;
    // An error that sled passes between threads keeps its kind, but has lost its code and become a debug dump.
    outcome.map_err(io::Error::from).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => Errno::NOSPC.into(),
        io::ErrorKind::QuotaExceeded => Errno::DQUOT.into(),
        io::ErrorKind::FileTooLarge => Errno::FBIG.into(),
        _ => error,
    })
}

/// A private folder that goes when dropped.
struct Scratch(PathBuf);

impl Scratch {
    /// In the first of `paths` that can take a copy of `log`.
    fn holding(log: &Path, paths: &[PathBuf]) -> io::Result<Self> {
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for path in paths {
            outcome = outcome.or_else(|_: io::Error| {
                remove_dir_if_present(path)?;
                make_private_dir(path)?;
                let scratch = Self(path.clone());
                io::copy(&mut File::open(log)?, &mut File::create_new(path.join(LOG))?)?;
                Ok(scratch)
            });
        }
        let explain = |error: io::Error| format!("{} could not be copied for reading: {error}", log.display());
        outcome.map_err(|error| io::Error::other(explain(error)))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = remove_dir_if_present(&self.0);
    }
}

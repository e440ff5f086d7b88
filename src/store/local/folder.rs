//! The data folder: its lock, its privacy and its manifest file.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use super::Problem;
use super::journal::Kind;
use super::manifest::Manifest;
use crate::store::Secret;

const MANIFEST: &str = "manifest";
const FIRST_MANIFEST: &str = "manifest.new";

/// A process that was just killed keeps its lock for a moment.
const LOCK_RETRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

pub struct Folder {
    path: PathBuf,
    /// Holds the lock, so that none is left behind and taking it changes nothing.
    directory: File,
    manifest_file: File,
    manifest: Manifest,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::open(path.join(".."))?.sync_all()?;
        }
        let directory = File::open(path)?;
        lock(&directory)?;
        if !path.join(MANIFEST).try_exists()? {
            require_unused(path)?;
            // This fails on a mount that belongs to someone else. What is put inside is private all the same.
            _ = directory.set_permissions(Permissions::from_mode(0o700));
            write_first_manifest(path)?;
            directory.sync_all()?;
        }
        let manifest_file = File::options().read(true).write(true).open(path.join(MANIFEST))?;
        let mut bytes = Vec::new();
        (&manifest_file).take(1 << 20).read_to_end(&mut bytes)?;
        Ok(Self { path: path.to_owned(), directory, manifest_file, manifest: Manifest::decode(&bytes)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn commit(&mut self, manifest: Manifest) -> io::Result<()> {
        if manifest == self.manifest {
            return Ok(());
        }
        // What a failed commit left in the page cache must not be found by a restart.
        self.write(&manifest).inspect_err(|_| _ = self.write(&self.manifest))?;
        self.manifest = manifest;
        Ok(())
    }

    /// Makes sure that the disk has the last manifest committed, before anything beyond it is deleted.
    pub fn confirm(&self) -> io::Result<()> {
        self.write(&self.manifest)
    }

    fn write(&self, manifest: &Manifest) -> io::Result<()> {
        self.manifest_file.write_all_at(&manifest.encode(), 0)?;
        self.manifest_file.sync_data()
    }

    /// `u64::MAX` if the file system does not say.
    pub fn free_bytes(&self) -> u64 {
        let known = rustix::fs::fstatvfs(&self.directory).ok().filter(|disk| disk.f_blocks > 0);
        known.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Where a volume may be copied for reading, best first. Only the holder of the lock uses these names, and so
    /// it also clears what a crash left there.
    pub fn scratch_paths(&self) -> io::Result<[PathBuf; 3]> {
        let identity = self.directory.metadata()?;
        let name = format!(".cupo-scratch-{}-{}", identity.dev(), identity.ino());
        Ok([Path::new("/dev/shm"), &env::temp_dir(), &self.path].map(|parent| parent.join(&name)))
    }
}

fn lock(directory: &File) -> Result<(), Problem> {
    for _ in 0..LOCK_RETRIES {
        match directory.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(Problem::Locked)
}

/// Hidden files and `lost+found` come with fresh mounts and checkouts.
fn require_unused(path: &Path) -> Result<(), Problem> {
    let mut names = names_in(path)?;
    if names.iter().any(|name| Kind::ALL.iter().any(|kind| kind.volume_number(name).is_some())) {
        return Err(Problem::Damaged("the manifest is missing".into()));
    }
    names.retain(|name| !name.starts_with('.') && name != "lost+found" && name != FIRST_MANIFEST);
    names.into_iter().min().map_or(Ok(()), |name| Err(Problem::Foreign(name)))
}

fn write_first_manifest(path: &Path) -> io::Result<()> {
    let manifest = Manifest { secret: Secret::generate(), counters: 0..0, records: 0..0 };
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path.join(FIRST_MANIFEST))?;
    file.write_all_at(&manifest.encode(), 0)?;
    file.sync_all()?;
    fs::rename(path.join(FIRST_MANIFEST), path.join(MANIFEST))
}

pub fn names_in(path: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

pub fn remove_dir_if_present(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

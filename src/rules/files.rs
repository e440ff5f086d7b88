//! Finds and reads rule files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::read::{self, LARGEST_FILE};
use super::{Cause, LoadOptions, Location, RuleError, RuleSet};

/// A rule file, or a folder of them.
#[derive(Clone, Debug)]
pub struct RuleFiles {
    pub path: PathBuf,
    /// Every file in the folder and its subfolders holds rules, and there may be none, as under `RUNTIME_ROOT`.
    /// Otherwise the folder's own `*.yaml` and `*.yml` do.
    pub any_extension: bool,
    /// Names that start with a dot count too. Those that start with two never do: Kubernetes keeps its copies there.
    pub dot_files: bool,
    pub options: LoadOptions,
}

/// Each file's path and bytes.
pub(super) type Contents = Vec<(PathBuf, Vec<u8>)>;

impl RuleFiles {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), any_extension: false, dot_files: false, options: LoadOptions::default() }
    }

    pub fn load(&self) -> Result<RuleSet, RuleError> {
        self.compile(self.read()?)
    }

    /// In order of name, which decides the order of wildcards in a merged domain.
    pub(super) fn list(&self) -> Result<Vec<PathBuf>, RuleError> {
        if !self.path.is_dir() {
            return Ok(vec![self.path.clone()]);
        }
        let (mut files, mut folders) = (Vec::new(), vec![self.path.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).map_err(unreadable(&folder))? {
                let path = entry.map_err(unreadable(&folder))?.path();
                if !self.wants(&path) {
                    continue;
                }
                let metadata = fs::metadata(&path).map_err(unreadable(&path))?;
                if metadata.is_file() {
                    files.push(path);
                } else if metadata.is_dir() && self.any_extension && !is_second_name(&path) {
                    folders.push(path);
                }
            }
        }
        if files.is_empty() && !self.any_extension {
            return Err(Cause::NoFiles.at(&whole_file(&self.path)));
        }
        files.sort();
        Ok(files)
    }

    fn wants(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let hidden = name.starts_with(if self.dot_files { b".." } else { b"." });
        !hidden && (self.any_extension || name.ends_with(b".yaml") || name.ends_with(b".yml"))
    }

    pub(super) fn read(&self) -> Result<Contents, RuleError> {
        let read = |path: PathBuf| {
            let mut bytes = Vec::new();
            let file = File::open(&path).map_err(unreadable(&path))?;
            file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable(&path))?;
            read::check_size(bytes.len()).map_err(|cause| cause.at(&whole_file(&path)))?;
            Ok((path, bytes))
        };
        self.list()?.into_iter().map(read).collect()
    }

    pub(super) fn compile(&self, contents: Contents) -> Result<RuleSet, RuleError> {
        let mut specs = Vec::new();
        for (path, bytes) in contents {
            let text = str::from_utf8(&bytes).map_err(|error| {
                let lines = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n');
                let (line, column) = lines.fold((0, 0), |(line, _), text| (line + 1, text.len() as u32 + 1));
                Cause::NotUtf8.at(&Location { line, column, ..whole_file(&path) })
            })?;
            specs.extend(read::domains(&path.to_string_lossy(), text)?);
        }
        RuleSet::compile(specs, self.options)
    }
}

/// A link to a folder would repeat its files or loop. A ConfigMap's links are the only way to reach its subfolders.
fn is_second_name(folder: &Path) -> bool {
    fs::read_link(folder).is_ok_and(|target| !target.starts_with("..data"))
}

fn whole_file(path: &Path) -> Location {
    Location { file: path.to_string_lossy().into(), line: 0, column: 0 }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> RuleError {
    move |error| Cause::Unreadable(error).at(&whole_file(path))
}

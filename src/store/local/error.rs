//! Why a data folder cannot be opened.

use std::io;
use std::path::PathBuf;

use super::manifest::FORMAT;

#[derive(Debug, thiserror::Error)]
#[error("the data folder {} {problem}", folder.display())]
pub struct OpenError {
    pub folder: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is locked by another process. Stop that process, or give this one its own folder with --data")]
    Locked,
    #[error("is not cupo's: it holds {0:?} and no manifest. Name an empty or new folder with --data")]
    Foreign(String),
    #[error(
        "has format {0}, from a newer cupo; this one reads format {FORMAT}. Nothing was changed. Run the newer version"
    )]
    Newer(u32),
    #[error("is damaged: {0}. Nothing was changed. Restore a backup, or move the folder aside to start empty")]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

//! Why the server cannot be used.

use std::time::Duration;

use redis::{ErrorKind, RedisError};

use super::layout::FORMAT;
use crate::net::TlsError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", server_fault(.0))]
    Server(#[from] RedisError),
    #[error("no answer within {0:?}")]
    Silent(Duration),
    #[error("cannot read the password file {}: {cause}", path.display())]
    PasswordFile { path: std::path::PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("Sentinel knows no master named {0:?}")]
    UnknownMaster(String),
    #[error("Sentinel has named a new master")]
    NewMaster,
    #[error("a command was sent twice, and its first reply was lost")]
    Repeated,
    #[error("the server's reply is not what was asked for")]
    BadReply,
    #[error("the record whose key ends in {0:032x} is damaged")]
    Damaged(u128),
    #[error("its data has format {0}, and this version of cupo reads format {FORMAT}")]
    OtherFormat(u32),
    #[error("on a Cluster the key prefix cannot contain braces, which choose the slot")]
    BracesInPrefix,
    #[error("cannot start the store's thread: {0}")]
    Thread(std::io::Error),
}

fn server_fault(error: &RedisError) -> String {
    match error.kind() {
        ErrorKind::Parse => "the reply is not Valkey's or Redis's; check the port, and whether it needs TLS".into(),
        _ => error.to_string(),
    }
}

impl From<&Failure> for StoreError {
    fn from(failure: &Failure) -> Self {
        Self::Unreachable(failure.to_string())
    }
}

/// Gives up on `work` after `limit`.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Failure::Silent(limit)))
}

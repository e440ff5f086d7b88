//! The manifest says which part of each journal counts. Writing it is what commits.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::store::Secret;

pub const FORMAT: u32 = 1;

const MAGIC: &[u8; 4] = b"cupo";

/// Fixed, and within one disk sector, so that overwriting it is atomic and needs no free space.
const LENGTH: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub secret: Secret,
    /// The numbers of the committed values in each journal.
    pub counters: Range<u64>,
    pub records: Range<u64>,
}

impl Manifest {
    /// Every format must begin with the magic and its number, and end with the checksum.
    pub fn encode(&self) -> Vec<u8> {
        let start = [*MAGIC, FORMAT.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, start).expect("a manifest can be written to memory");
        bytes.resize(LENGTH - 4, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Problem> {
        let damaged = || Problem::Damaged("the manifest is cut short or altered".into());
        let checked = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        let (format, body) =
            checked.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first_chunk()).ok_or_else(damaged)?;
        match u32::from_le_bytes(*format) {
            FORMAT => postcard::from_bytes(body).map_err(|_| damaged()),
            format => Err(Problem::Newer(format)),
        }
    }
}

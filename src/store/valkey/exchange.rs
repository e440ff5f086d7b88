//! One run of `scripts/commit.lua`, on the records of one group.

use redis::Value;

use super::batch::{Entry, Step};
use super::connection::{COMMIT, Connection};
use super::failure::Failure;
use super::layout::{Group, LASTING, Layout, encode, is_listed};
use crate::clock::{DAY, MINUTE, Millis, NEVER};
use crate::store::{Class, Stored};

/// A replica that misses more changes to assignments than this reads them all again.
const FEED_LENGTH: u64 = 10_000;

/// How long a replica may be cut off and still learn whether its last spend was applied.
pub(super) const LASTING_MARK_LIFE: Millis = DAY;
/// The marks of counters only have to outlast the client's retries.
const COUNTER_MARK_LIFE: Millis = MINUTE;

// The bits of a step's first byte.
const ADD: u8 = 1;
const FEED: u8 = 2;
const INDEX: u8 = 4;
const UNINDEX: u8 = 8;

/// What is the same for all the groups of one round.
pub(super) struct Round<'a> {
    pub layout: &'a Layout,
    pub sender: u64,
    /// Rises with each of the sender's rounds.
    pub operation: u64,
    pub now: Millis,
    /// How long a key outlives its record.
    pub grace: Millis,
    /// The claims of a lower rank win.
    pub rank: u64,
    /// For how long to claim the records that turn out to differ; 0 for not at all.
    pub claim_life: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Applied,
    /// A record is not as it was believed to be.
    Differs,
    /// An older batch has claimed a record.
    Claimed,
}

pub(super) struct Reply {
    pub status: Status,
    /// What each record held before; a number stands for what it was believed to hold.
    pub priors: Vec<Value>,
}

impl Round<'_> {
    /// `chosen` are positions in `entries`, all of `group`.
    pub async fn exchange(
        &self,
        mut connection: Connection,
        group: Group,
        entries: &[Entry],
        chosen: &[usize],
    ) -> Result<Reply, Failure> {
        let layout = self.layout;
        let entries = || chosen.iter().map(|position| &entries[*position]);
        let mut own_keys = vec![layout.mark(group, self.sender), layout.own(group, "claims")];
        if entries().any(|entry| !entry.key.class().is_counter()) {
            own_keys.extend([layout.meta(), layout.feed(), layout.index()]);
        }
        let mark_life = if group == LASTING { LASTING_MARK_LIFE } else { COUNTER_MARK_LIFE };
        let Self { operation, now, grace, rank, claim_life, .. } = *self;
        let head = [operation, mark_life, now, grace, NEVER, rank, claim_life, own_keys.len() as u64, FEED_LENGTH];
        let head = head.map(number);
        let mut steps = Vec::with_capacity(chosen.len() * 33);
        entries().for_each(|entry| write_step(entry, &mut steps));

        let reply = connection.run(&COMMIT, |command| {
            command.arg(own_keys.len() + chosen.len()).arg(&own_keys);
            let mut name = Vec::with_capacity(64);
            for entry in entries() {
                layout.write_name(entry.key, &mut name);
                command.arg(&name[..]);
            }
            command.arg(head.as_flattened()).arg(&steps[..]);
        });
        let (status, priors): (u8, Value) = reply.await?;
        let status = match status {
            0 => Status::Applied,
            1 => Status::Differs,
            2 => Status::Claimed,
            _ => return Err(Failure::Repeated),
        };
        match priors {
            Value::Array(priors) if priors.len() == chosen.len() => Ok(Reply { status, priors }),
            _ => Err(Failure::BadReply),
        }
    }
}

fn number(value: u64) -> [u8; 8] {
    (value as f64).to_le_bytes()
}

fn write_step(entry: &Entry, out: &mut Vec<u8>) {
    let Entry { key, held, after, .. } = entry;
    if let Step::Add { least, most, added } = entry.step() {
        out.push(ADD);
        out.extend_from_slice([least, most, added, after.expires].map(number).as_flattened());
        return;
    }
    let indexing = match (is_listed(*key, held), is_listed(*key, after)) {
        (false, true) => INDEX,
        (true, false) => UNINDEX,
        _ => 0,
    };
    out.push(indexing | if key.class() == Class::Assignment { FEED } else { 0 });
    let mut write = |stored: &Stored| {
        let start = out.len() + 4;
        out.resize(start, 0);
        encode(*key, stored, out);
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    };
    write(held);
    write(after);
}

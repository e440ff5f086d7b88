//! Sees a batch through: sends its outcome, and runs it again on whatever the server held instead, until they agree.
//!
//! One server applies a batch whole or not at all. A Cluster applies each group's part by itself, and if a later part
//! changes a verdict, the parts already written are put right.

use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;

use super::batch::{Batch, Entry, Spend};
use super::connection::Connection;
use super::exchange::{Round, Status};
use super::failure::{Failure, within};
use super::layout::{LASTING, Layout, decode};
use super::link::Link;
use crate::clock::Millis;
use crate::store::{Stored, Transaction};

/// A first conflict usually means only that the mirror was old. From the next on, the batch claims the records.
const CONFLICTS_BEFORE_CLAIMING: u32 = 1;
/// A claim lasts about a round trip, so the first retries come at once.
const CLAIMED_ROUNDS_BEFORE_PAUSING: u32 = 4;
const PAUSE: Duration = Duration::from_millis(1);
const LONGEST_CLAIM: Millis = 50;

/// An operation on lasting records whose reply never came.
pub(super) struct Doubt {
    pub sender: u64,
    pub operation: u64,
    /// What the server has spent if it applied the operation, and if it did not.
    pub if_applied: Vec<Spend>,
    pub otherwise: Vec<Spend>,
}

/// Commits one batch at a time.
pub(super) struct Committer {
    pub batch: Batch,
    sender: u64,
    operation: u64,
    /// The last operation on lasting records, with its spends, until its reply comes.
    unanswered: Option<(u64, Vec<Spend>)>,
    /// The batch's spends that the server is known to have.
    spent: Vec<Spend>,
}

impl Committer {
    pub fn new() -> Self {
        let sender = getrandom::u64().expect("the operating system gives random bytes");
        Self { batch: Batch::default(), sender, operation: 0, unanswered: None, spent: Vec::new() }
    }

    /// After success the transactions hold their results, and the mirror their records.
    /// After a failure [`abandon`](Self::abandon) must be called.
    pub async fn commit(
        &mut self,
        link: &Link,
        connection: &Connection,
        transactions: &mut [Box<dyn Transaction>],
    ) -> Result<(), Failure> {
        self.spent.clear();
        self.batch.gather(transactions, &link.table, link.layout.is_clustered());
        within(link.patience(), self.converge(link, connection, transactions)).await?;
        for entry in self.batch.entries.drain(..) {
            link.remember(entry.key, entry.after, self.batch.now);
        }
        Ok(())
    }

    /// Takes a new name, so that the old one's mark keeps saying what became of its last operation.
    pub fn abandon(&mut self) -> Doubt {
        let Self { sender, operation, unanswered, spent, .. } = std::mem::replace(self, Self::new());
        let (operation, if_applied) = unanswered.unwrap_or_else(|| (operation, spent.clone()));
        Doubt { sender, operation, if_applied, otherwise: spent }
    }

    async fn converge(
        &mut self,
        link: &Link,
        connection: &Connection,
        transactions: &mut [Box<dyn Transaction>],
    ) -> Result<(), Failure> {
        let layout = &link.layout;
        let rank = self.batch.now * 1024 + fastrand::u64(..1024);
        let claim_life = (link.options.timeout.as_millis() as Millis / 2).clamp(1, LONGEST_CLAIM);
        let (mut conflicts, mut claimed_rounds) = (0, 0);
        self.batch.run(transactions);
        loop {
            let Batch { entries, spends, now, .. } = &mut self.batch;
            let chosen = next_to_send(entries, layout);
            let group_of = |position: &usize| layout.group(entries[*position].key);
            let parts: Vec<_> = chosen.chunk_by(|one, other| group_of(one) == group_of(other)).collect();
            let Some(first) = chosen.first() else { return Ok(()) };

            self.operation += 1;
            if group_of(first) == LASTING {
                self.unanswered = Some((self.operation, spends.iter().map(|(_, spend)| spend.clone()).collect()));
            }
            let round = Round {
                layout,
                sender: self.sender,
                operation: self.operation,
                now: *now,
                grace: link.grace,
                rank,
                claim_life: if conflicts >= CONFLICTS_BEFORE_CLAIMING { claim_life } else { 0 },
            };
            let exchanges =
                parts.iter().map(|part| round.exchange(connection.clone(), group_of(&part[0]), entries, part));
            let replies = join_all(exchanges).await;

            let (mut surprised, mut conflicted, mut claimed) = (false, false, false);
            for (part, reply) in parts.iter().zip(replies) {
                let reply = reply?;
                let applied = reply.status == Status::Applied;
                if let Some((_, spends)) = self.unanswered.take().filter(|_| applied) {
                    self.spent = spends;
                }
                for (position, prior) in part.iter().zip(&reply.priors) {
                    let entry = &mut entries[*position];
                    let prior = match prior {
                        Value::Int(_) => entry.held.clone(),
                        Value::BulkString(bytes) => decode(entry.key, Some(bytes), *now)?,
                        _ => Stored::default(),
                    };
                    surprised |= entry.learn(prior, applied, *now);
                }
                conflicted |= !applied;
                claimed |= reply.status == Status::Claimed;
            }

            conflicts += u32::from(conflicted);
            claimed_rounds = if claimed { claimed_rounds + 1 } else { 0 };
            if claimed_rounds > CLAIMED_ROUNDS_BEFORE_PAUSING {
                tokio::time::sleep(PAUSE).await;
            }
            if conflicted {
                self.batch.catch_up(link.table.now());
            }
            if surprised || conflicted {
                self.batch.run(transactions);
            }
        }
    }
}

/// The positions of the entries for the next round, by group.
///
/// On a Cluster, counters are charged before money is spent. But what a settlement gives back to a counter waits until
/// the hold is marked as settled, since two replicas may be settling it at once.
fn next_to_send(entries: &[Entry], layout: &Layout) -> Vec<usize> {
    let stage = |entry: &Entry| match layout.group(entry.key) {
        LASTING => 1,
        _ if entry.privileged => 2,
        _ => 0,
    };
    let mut chosen: Vec<_> = (0..entries.len()).filter(|position| !entries[*position].is_settled()).collect();
    if layout.is_clustered() {
        let earliest = chosen.iter().map(|position| stage(&entries[*position])).min();
        chosen.retain(|position| Some(stage(&entries[*position])) == earliest);
        chosen.sort_unstable_by_key(|position| layout.group(entries[*position].key));
    }
    chosen
}

//! Takes back spends that reached the server although their callers were told that they had failed.

use parking_lot::Mutex;

use super::batch::{Spend, makes_hold};
use super::commit::{Committer, Doubt};
use super::connection::{Connection, FENCE};
use super::exchange::LASTING_MARK_LIFE;
use super::failure::{Failure, within};
use super::layout::LASTING;
use super::link::Link;
use crate::store::{Cells, Change, Class, Record, Transaction, Wanted};

const MOST_WAITING: usize = 100_000;
const MOST_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Reversals {
    /// At most one for each lane in each outage.
    doubts: Mutex<Vec<Doubt>>,
    /// In the order in which they were made.
    spends: Mutex<Vec<Spend>>,
}

impl Reversals {
    pub fn add(&self, more: impl IntoIterator<Item = Spend>) {
        let mut spends = self.spends.lock();
        spends.extend(more);
        if spends.len() > MOST_WAITING {
            tracing::error!(spends = spends.len() - MOST_WAITING, "too many spends wait to be reversed, so some stay");
            spends.truncate(MOST_WAITING);
        }
    }

    pub fn add_doubt(&self, doubt: Doubt) {
        if !doubt.if_applied.is_empty() || !doubt.otherwise.is_empty() {
            self.doubts.lock().push(doubt);
        }
    }

    pub fn waiting(&self) -> usize {
        let in_doubt = |doubt: &Doubt| doubt.if_applied.len().max(doubt.otherwise.len());
        let in_doubt: usize = self.doubts.lock().iter().map(in_doubt).sum();
        in_doubt + self.spends.lock().len()
    }

    /// Does all that waits. After a failure the rest still waits. It must be awaited to its end.
    pub async fn work_off(
        &self,
        link: &Link,
        connection: &Connection,
        committer: &mut Committer,
    ) -> Result<(), Failure> {
        while let Some(doubt) = self.next_doubt() {
            match was_applied(link, connection.clone(), &doubt).await {
                Ok(applied) => self.add(if applied { doubt.if_applied } else { doubt.otherwise }),
                Err(failure) => {
                    self.add_doubt(doubt);
                    return Err(failure);
                }
            }
        }
        while let Some(spends) = self.latest_spends() {
            let reversal = |spend: &Spend| Box::new(Reversal::of(spend)) as Box<dyn Transaction>;
            let mut reversals: Vec<_> = spends.iter().rev().map(reversal).collect();
            if let Err(failure) = committer.commit(link, connection, &mut reversals).await {
                self.add_doubt(Doubt { if_applied: Vec::new(), otherwise: spends, ..committer.abandon() });
                return Err(failure);
            }
            tracing::info!(spends = spends.len(), "reversed spends that were answered as failed but reached the store");
        }
        Ok(())
    }

    fn next_doubt(&self) -> Option<Doubt> {
        self.doubts.lock().pop()
    }

    fn latest_spends(&self) -> Option<Vec<Spend>> {
        let mut spends = self.spends.lock();
        let first = spends.len().saturating_sub(MOST_AT_ONCE);
        (!spends.is_empty()).then(|| spends.split_off(first))
    }
}

async fn was_applied(link: &Link, mut connection: Connection, doubt: &Doubt) -> Result<bool, Failure> {
    let mark = link.layout.mark(LASTING, doubt.sender);
    let fence =
        connection.run(&FENCE, |command| _ = command.arg(1).arg(&mark).arg(doubt.operation).arg(LASTING_MARK_LIFE));
    within(link.patience(), async { Ok(fence.await?) }).await
}

#[derive(Clone)]
struct Reversal {
    wanted: Vec<Wanted>,
    changes: Spend,
}

impl Reversal {
    fn of(spend: &Spend) -> Self {
        let wanted = spend.iter().map(|change| Wanted { key: change.key, privileged: true }).collect();
        Self { wanted, changes: spend.clone() }
    }
}

impl Transaction for Reversal {
    fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    fn run(&mut self, cells: &mut Cells) {
        // A retry on another replica has passed free on this receipt, or drawn on this hold, so the spend was of use.
        let relied_on = |(change, now): (&Change, &Record)| {
            (change.key.class() == Class::Receipt || makes_hold(change))
                && *now != Record::Empty
                && *now != change.after.record
        };
        if !self.changes.iter().zip(cells.cells.iter().map(|cell| cell.record())).any(relied_on) {
            self.changes.iter().zip(&mut cells.cells).for_each(|(change, cell)| change.undo(cell.edit()));
        }
    }

    fn boxed_clone(&self) -> Box<dyn Transaction> {
        Box::new(self.clone())
    }
}

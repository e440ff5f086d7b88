//! Hands out queued webhooks. A notice is leased before it is sent, so that one replica sends it, and another takes
//! over if that one dies.

use super::subject::limits;
use super::{Control, make_durable};
use crate::clock::{Millis, NEVER};
use crate::decision::names::{self, OUTBOXES};
use crate::rules::Limit;
use crate::store::{Cell, Cells, Durability, Key, Notice, Record, StoreError};

/// A notice that no one else may send until its lease ends. Its `attempts` count this one.
#[derive(Clone, Debug)]
pub struct Claim {
    pub notice: Notice,
    outbox: Key,
}

impl Control<'_> {
    /// Takes up to `most` notices that are due.
    pub async fn claim_notices(&self, most: usize, lease: Millis) -> Result<Vec<Claim>, StoreError> {
        let store = self.engine.store();
        let all = (0..OUTBOXES).map(|number| names::outbox(store.secret(), number));
        let with_work = |cells: &mut Cells| -> Vec<Key> {
            let has_work = |cell: &&Cell| cell.record().notices().iter().any(|notice| notice.due <= cells.now);
            cells.cells.iter().filter(has_work).map(Cell::key).collect()
        };
        let mut outboxes = store.update(all, with_work).await?;
        fastrand::shuffle(&mut outboxes);
        let mut claims = Vec::new();
        for outbox in outboxes {
            let room = most - claims.len();
            if room == 0 {
                break;
            }
            match store.update([outbox], move |cells| claim(cells, room, lease)).await.flatten() {
                Ok(notices) => claims.extend(notices.into_iter().map(|notice| Claim { notice, outbox })),
                Err(error) if claims.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(claims)
    }

    /// Makes the notice due again after `retry_after`, or without that drops it.
    pub async fn release_notice(&self, claim: &Claim, retry_after: Option<Millis>) -> Result<(), StoreError> {
        let id = claim.notice.id;
        let release = move |cells: &mut Cells| {
            // A failing disk is no reason to send it again from this process.
            cells.durability = if cells.can_save { Durability::Records } else { Durability::Later };
            let mut notices = cells[0].record().notices().to_vec();
            let Some(position) = notices.iter().position(|notice| notice.id == id) else { return };
            match retry_after {
                Some(wait) => notices[position].due = cells.now + wait,
                None => drop(notices.remove(position)),
            }
            if notices.is_empty() { cells[0].clear() } else { cells[0].set(Record::Outbox(notices), NEVER) }
        };
        self.engine.store().update([claim.outbox], release).await
    }

    /// Where the rules now send this notice.
    pub fn url_for<'a>(&'a self, notice: &'a Notice) -> Option<&'a str> {
        let domain = self.rules.domain(notice.subject.domain.as_bytes())?;
        let is_it = |limit: &&Limit| limit.label == notice.rule && limit.notify.is_some();
        // Several limits may share a name, so the one that the descriptor meets goes first.
        let met = domain.find(&notice.subject.entries.iter().collect::<Vec<_>>()).node;
        let own = met.and_then(|node| node.limits.iter().find(is_it));
        Some(&own.or_else(|| limits(domain).find(is_it))?.notify.as_ref()?.url)
    }
}

fn claim(cells: &mut Cells, most: usize, lease: Millis) -> Result<Vec<Notice>, StoreError> {
    let (now, mut notices, mut taken) = (cells.now, cells[0].record().notices().to_vec(), Vec::new());
    for notice in notices.iter_mut().filter(|notice| notice.due <= now).take(most) {
        (notice.attempts, notice.due) = (notice.attempts + 1, now + lease);
        taken.push(notice.clone());
    }
    if !taken.is_empty() {
        make_durable(cells, Durability::Records)?;
        cells[0].set(Record::Outbox(notices), NEVER);
    }
    Ok(taken)
}

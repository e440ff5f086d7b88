//! Queues a webhook when a remainder first falls below its threshold.

use super::engine::Engine;
use super::judge::Check;
use super::names;
use super::outcome::Decision;
use crate::clock::NEVER;
use crate::descriptor::{Entry, Subject};
use crate::limit::{Algorithm, Count, Counting, Meter};
use crate::store::{Cells, Durability, Notice, PINNED, Record};

/// In each outbox. While one is full nothing is marked as notified, so the next call tries again.
const MOST_NOTICES: usize = 256;

impl Engine {
    /// A failure changes nothing, so the next call that is charged tries again.
    pub(super) async fn queue_notices(&self, decision: &Decision<'_>) {
        for outcome in decision.outcomes().filter(|outcome| outcome.check.verdict.crossed) {
            let Check { meter, cell, watch: Some(watch), .. } = outcome.check else { continue };
            let steps = &decision.parts[outcome.check.descriptor].found.steps;
            let notice = Notice {
                id: fastrand::u64(..),
                subject: Subject {
                    domain: String::from_utf8_lossy(decision.call.domain).into_owned(),
                    entries: steps.iter().map(|step| Entry { key: step.key, value: &step.value }).collect(),
                },
                rule: outcome.applied.label().to_owned(),
                below: watch.below,
                remaining: 0,
                at: 0,
                attempts: 0,
                due: 0,
            };
            let key = |cell: usize| decision.judge.wants.list()[cell].key;
            let outbox = names::outbox(self.store().secret(), key(*cell).short().get());
            let keys = [key(*cell), outbox].into_iter().chain(watch.flag.map(key));
            let meter = meter.clone();
            _ = self.store().update(keys, move |cells| queue(cells, &meter, &notice)).await;
        }
    }
}

/// The cells are the counter or balance, the outbox and, for a counter, its flag.
fn queue(cells: &mut Cells, meter: &Meter, notice: &Notice) {
    let now = cells.now;
    let usage = cells[0].usage(meter, now);
    let (remaining, reset) = (usage.remaining(meter), usage.reset(meter, now));
    let notified = usage.balance().map(|balance| balance.notified);
    let notified = notified.unwrap_or_else(|| cells[2].count().is_some());
    let mut notices = if let Record::Outbox(notices) = cells[1].record() { notices.clone() } else { Vec::new() };
    let no_room = cells.cells.iter().any(|cell| cell.no_room());
    if notified || remaining >= notice.below || notices.len() >= MOST_NOTICES || no_room {
        return;
    }
    match meter.algorithm {
        Algorithm::Balance { .. } => {
            cells[0].change_usage(meter, |usage| usage.balance_mut().map(|balance| balance.notified = true));
            cells.durability = Durability::Records;
        }
        Algorithm::FixedWindow(_) => cells[2].set_count(Count { used: 1, end: now + reset.unwrap_or(0) }, PINNED),
        _ => cells[2].set_count(Count { used: 1, end: now + meter.length() }, PINNED),
    }
    notices.push(Notice { remaining, at: now, ..notice.clone() });
    cells[1].set(Record::Outbox(notices), NEVER);
}

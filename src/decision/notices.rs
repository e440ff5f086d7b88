//! Queues a webhook when a remainder first falls below its threshold.

use super::engine::Engine;
use super::names;
use super::outcome::{Decision, Outcome};
use crate::clock::NEVER;
use crate::descriptor::{Entry, Subject};
use crate::limit::{Algorithm, Count, Counting, Meter};
use crate::store::{Cells, Durability, Hold, Key, Notice, Record};

/// In each outbox. While one is full nothing is marked as notified, so the next call tries again.
const MOST_NOTICES: usize = 256;
/// Flags and drafts share their room with idempotency records. They are evicted after those, but cannot shut them out.
pub(super) const NOTICE_HEAT: u8 = 1;

impl Decision<'_> {
    /// The notice that a check's limit would send. Until it is queued, its id is its counter's.
    pub(super) fn draft_notice(&self, Outcome { applied, check }: Outcome<'_>, counter: Key) -> Option<Notice> {
        let below = check.watch.as_ref()?.below;
        let mut room = Subject::MOST_BYTES;
        let mut fitting = |length: usize| {
            let taken = length.min(room);
            room -= taken;
            ..taken
        };
        let steps = self.parts[check.descriptor].found.steps.iter();
        let entries = steps.map(|step| Entry {
            key: &step.key[fitting(step.key.len())],
            value: &step.value[fitting(step.value.len())],
        });
        let subject =
            Subject { domain: String::from_utf8_lossy(self.call.domain).into_owned(), entries: entries.collect() };
        let (id, rule) = (counter.short().get(), applied.label().to_owned());
        Some(Notice { id, subject, rule, below, remaining: 0, at: 0, attempts: 0, due: 0 })
    }
}

impl Engine {
    pub(super) async fn queue_notices(&self, decision: &Decision<'_>) {
        for (outcome, counter) in decision.counters().filter(|(outcome, _)| outcome.check.verdict.crossed) {
            if let Some(draft) = decision.draft_notice(outcome, counter) {
                self.queue_notice(counter, &outcome.check.meter, draft).await;
            }
        }
    }

    /// For what settling a hold has charged. The drafts were made when it was reserved.
    pub(super) async fn queue_drafts(&self, hold: &Hold, drafts: &[Notice]) {
        for draft in drafts {
            if let Some(part) = hold.parts.iter().find(|part| part.key.short().get() == draft.id) {
                self.queue_notice(part.key, &part.meter, draft.clone()).await;
            }
        }
    }

    /// A failure changes nothing, so the next call that is charged tries again.
    async fn queue_notice(&self, counter: Key, meter: &Meter, draft: Notice) {
        let names = self.names(draft.subject.domain.as_bytes());
        let flag = (!meter.algorithm.is_balance()).then(|| names.notified(counter));
        let keys = [counter, names::outbox(self.store().secret(), draft.id)].into_iter().chain(flag);
        let (meter, notice) = (meter.clone(), Notice { id: fastrand::u64(..), ..draft });
        _ = self.store().update(keys, move |cells| queue(cells, &meter, &notice)).await;
    }
}

/// The cells are the counter or balance, the outbox and, for a counter, its flag.
fn queue(cells: &mut Cells, meter: &Meter, notice: &Notice) {
    let now = cells.now;
    let usage = cells[0].usage(meter, now);
    let (remaining, reset) = (usage.remaining(meter), usage.reset(meter, now));
    let notified = usage.balance().map(|balance| balance.notified);
    let notified = notified.unwrap_or_else(|| cells[2].count().is_some());
    let no_room = cells.cells.iter().any(|cell| cell.no_room());
    if notified || remaining >= notice.below || cells[1].record().notices().len() >= MOST_NOTICES || no_room {
        return;
    }
    match meter.algorithm {
        Algorithm::Balance { .. } => {
            cells[0].change_usage(meter, |usage| usage.balance_mut().map(|balance| balance.notified = true));
            cells.durability = Durability::Records;
        }
        Algorithm::FixedWindow(_) => cells[2].set_count(Count { used: 1, end: now + reset.unwrap_or(0) }, NOTICE_HEAT),
        _ => cells[2].set_count(Count { used: 1, end: now + meter.length() }, NOTICE_HEAT),
    }
    let mut notices = cells[1].record().notices().to_vec();
    notices.push(Notice { remaining, at: now, ..notice.clone() });
    cells[1].set(Record::Outbox(notices), NEVER);
}

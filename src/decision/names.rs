//! Which record belongs to what. All of it decides stored keys, so none of it may change.

use crate::descriptor::Entry;
use crate::limit::{Algorithm, Holder};
use crate::rules::{CountedBy, Step};
use crate::store::{Class, Key, Name, Secret};

/// Webhooks wait in this many records, so that no one of them grows large.
pub(super) const OUTBOXES: u64 = 32;

enum Mark {
    Pattern = 0,
    Block = 1,
    Overflow = 2,
    Receipt = 3,
    Notified = 4,
    Holder = 5,
}

/// Makes the keys of one domain.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub secret: Secret,
    pub domain: &'a [u8],
}

fn class_of(algorithm: &Algorithm) -> Class {
    match algorithm {
        Algorithm::FixedWindow(_) => Class::Window,
        Algorithm::Balance { .. } => Class::Balance,
        _ => Class::Counter,
    }
}

impl Names<'_> {
    fn key(self, class: Class, variant: u64, parts: impl FnOnce(&mut Name)) -> Key {
        let mut name = Name::new(self.secret);
        parts(name.push(self.domain));
        name.key(class, variant)
    }

    /// A counter or balance. `by_rule` is false for an override in the call, which knows no patterns.
    pub fn counter(self, steps: &[Step<'_>], algorithm: &Algorithm, by_rule: bool) -> Key {
        self.key(class_of(algorithm), algorithm.identity(), |name| {
            for step in steps {
                name.push(step.key);
                match step.node.map(|node| (node.counted_by, node.value.as_bytes())) {
                    Some((CountedBy::Pattern, pattern)) if by_rule => name.mark(Mark::Pattern as u8).push(pattern),
                    // Bought credit stays with the address when blocks are redrawn.
                    Some((CountedBy::ValueInBlock, block)) if !algorithm.is_balance() => {
                        name.push(&step.value).mark(Mark::Block as u8).push(block)
                    }
                    _ => name.push(&step.value),
                };
            }
        })
    }

    /// The counter that all of a limit's new keys share while the table has no room.
    pub fn overflow(self, label: &str, algorithm: &Algorithm) -> Key {
        let parts = |name: &mut Name| _ = name.mark(Mark::Overflow as u8).push(label.as_bytes());
        self.key(class_of(algorithm), algorithm.identity(), parts)
    }

    /// `idempotency_key` comes from [`digest`](Self::digest), so that a long one is read once in a call.
    pub fn receipt(self, counter: Key, steps: &[Step<'_>], idempotency_key: Key, cost: u64) -> Key {
        self.key(Class::Receipt, cost, |name| {
            name.mark(Mark::Receipt as u8).push(&counter.to_bytes()).push(&idempotency_key.to_bytes());
            steps.iter().for_each(|step| _ = name.push(&step.value));
        })
    }

    /// Exists while the webhook for a counter's present window has been queued. A hold keeps its drafts there.
    pub fn notified(self, counter: Key) -> Key {
        self.key(Class::Receipt, 0, |name| _ = name.mark(Mark::Notified as u8).push(&counter.to_bytes()))
    }

    pub fn digest(self, value: &[u8]) -> Key {
        self.key(Class::Receipt, 0, |name| _ = name.mark(Mark::Holder as u8).push(value))
    }

    pub fn holder(self, request_id: Option<&[u8]>) -> Holder {
        request_id.map(|id| self.digest(id).short())
    }

    pub fn hold(self, id: &[u8]) -> Key {
        self.key(Class::Hold, 0, |name| _ = name.push(id))
    }

    pub fn payment(self, balance: Key, idempotency_key: &[u8]) -> Key {
        self.key(Class::Payment, 0, |name| _ = name.push(&balance.to_bytes()).push(idempotency_key))
    }

    /// `entries` are normalised and sorted.
    pub fn assignment<'e>(self, entries: impl Iterator<Item = Entry<'e>>) -> Key {
        self.key(Class::Assignment, 0, |name| entries.for_each(|entry| _ = name.push(entry.key).push(entry.value)))
    }
}

pub(super) fn outbox(secret: Secret, number: u64) -> Key {
    Name::new(secret).key(Class::Outbox, number % OUTBOXES)
}

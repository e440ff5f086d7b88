//! Descriptors picked from the stream of calls, written with their secrets masked.

use std::fmt::Write;

use siphasher::sip::SipHasher13;

use super::paths::clipped;
use crate::descriptor::{Entry, Printable};
use crate::rules::Domain;
use crate::store::Secret;

/// Takes every event at the start of a second, and ever fewer as they keep coming. So light traffic is seen exactly,
/// and the samples of heavy traffic grow with the logarithm of its rate.
pub(super) struct Sampler {
    /// The rate halves after this many samples.
    step: u32,
    taken: u32,
    skip: u64,
}

impl Sampler {
    pub fn new(step: u32) -> Self {
        Self { step, taken: 0, skip: 0 }
    }

    pub fn restart(&mut self) {
        (self.taken, self.skip) = (0, 0);
    }

    /// If this event is taken, how many it stands for.
    pub fn take(&mut self) -> Option<u64> {
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        let weight = self.period();
        self.taken += 1;
        // At random, or clients that take turns would be seen always or never.
        self.skip = fastrand::u64(..2 * self.period() - 1);
        Some(weight)
    }

    fn period(&self) -> u64 {
        1 << (self.taken / self.step).min(40)
    }
}

/// Why a sample was taken, which decides its fields. The first is always the domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Then the descriptor.
    Call,
    /// Then the descriptor, the rule, and the descriptor with every value masked.
    Refusal { shadow: bool },
    /// Then the descriptor and its keys.
    Unmatched { known_domain: bool },
}

/// The fields of a sample's text. Those that it lacks are empty.
pub(super) fn fields<const N: usize>(text: &str) -> [&str; N] {
    let mut fields = text.split('\t');
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

/// All texts share one buffer, so that a sample allocates nothing.
#[derive(Default)]
pub(super) struct Samples {
    text: String,
    /// With the weight, and where the text ends.
    list: Vec<(Kind, u64, usize)>,
}

pub(super) struct Sample<'a> {
    pub kind: Kind,
    pub weight: u64,
    pub domain: &'a [u8],
    pub rules: Option<&'a Domain>,
    pub rule: &'a str,
    pub secret: Secret,
}

const MOST_ENTRIES: usize = 8;

impl Samples {
    #[cold]
    pub fn add<'a>(&mut self, sample: Sample<'_>, entries: impl Iterator<Item = Entry<'a>> + Clone) {
        let Sample { kind, weight, domain, rules, rule, secret } = sample;
        let out = &mut self.text;
        _ = write!(out, "{}\t", Printable(clipped(domain)));
        write_masked(out, entries.clone(), secret, |key| rules.is_some_and(|rules| rules.shows(key)));
        match kind {
            Kind::Call => {}
            Kind::Refusal { .. } => {
                _ = write!(out, "\t{rule}\t");
                write_masked(out, entries, secret, |_| false);
            }
            Kind::Unmatched { .. } => {
                out.push('\t');
                entries.take(MOST_ENTRIES).for_each(|entry| _ = write!(out, "{},", Printable(clipped(entry.key))));
            }
        }
        self.list.push((kind, weight, out.len()));
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Kind, u64, &str)) {
        let mut start = 0;
        for (kind, weight, end) in self.list.drain(..) {
            visit(kind, weight, &self.text[std::mem::replace(&mut start, end)..end]);
        }
        self.text.clear();
    }
}

/// A value that is masked or cut short ends in `•` and a fingerprint. That is keyed with the store's secret, so it
/// is the same after a restart and on every replica, and guesses cannot be tried against it.
pub fn write_masked<'a>(
    out: &mut String,
    entries: impl Iterator<Item = Entry<'a>>,
    secret: Secret,
    shows: impl Fn(&[u8]) -> bool,
) {
    for (position, Entry { key, value }) in entries.enumerate() {
        out.extend((position > 0).then_some(','));
        if position == MOST_ENTRIES {
            return out.push('•');
        }
        let shown = if shows(key) { clipped(value) } else { &[] };
        _ = write!(out, "{}", Entry { key: clipped(key), value: shown });
        if shown.len() < value.len() {
            _ = write!(out, "•{:08x}", SipHasher13::new_with_key(&secret.0).hash(value) as u32);
        }
    }
}

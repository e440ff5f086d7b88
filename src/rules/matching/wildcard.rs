//! Patterns in which `*` stands for any run of bytes.

use std::collections::BTreeSet;

use ahash::AHashMap;
use memchr::{memchr, memmem, memrchr};
use smallvec::SmallVec;

/// Takes time linear in the two lengths: each literal part is taken at its first place, which is never wrong.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let Some((prefix, suffix)) = ends(pattern) else { return pattern == text };
    let between = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    let parts = pattern[prefix.len()..pattern.len() - suffix.len()].split(|byte| *byte == b'*');
    between.is_some_and(|between| {
        let mut parts = parts.filter(|part| !part.is_empty());
        parts.try_fold(between, |rest, part| Some(&rest[memmem::find(rest, part)? + part.len()..])).is_some()
    })
}

/// What stands before the first `*` and after the last.
fn ends(pattern: &[u8]) -> Option<(&[u8], &[u8])> {
    Some((&pattern[..memchr(b'*', pattern)?], &pattern[memrchr(b'*', pattern)? + 1..]))
}

/// Patterns filed under their literal ends, so that a value is tried only against those whose ends it has.
#[derive(Debug, Default)]
pub struct Wildcards {
    /// The lengths of prefix and suffix that occur.
    shapes: BTreeSet<(usize, usize)>,
    /// From a hash of the two ends to positions, in rising order.
    by_ends: AHashMap<u64, SmallVec<[u32; 4]>>,
}

impl Wildcards {
    /// Positions must be added in rising order.
    pub fn push(&mut self, pattern: &[u8], position: u32) {
        let (prefix, suffix) = ends(pattern).unwrap_or_default();
        self.shapes.insert((prefix.len(), suffix.len()));
        let hash = self.by_ends.hasher().hash_one((prefix, suffix));
        self.by_ends.entry(hash).or_default().push(position);
    }

    /// Lists of positions, each in rising order, that between them hold every pattern matching `text`.
    pub fn candidates(&self, text: &[u8]) -> impl Iterator<Item = &[u32]> {
        self.shapes.iter().filter(|(prefix, suffix)| prefix + suffix <= text.len()).filter_map(|(prefix, suffix)| {
            let hash = self.by_ends.hasher().hash_one((&text[..*prefix], &text[text.len() - suffix..]));
            self.by_ends.get(&hash).map(SmallVec::as_slice)
        })
    }
}

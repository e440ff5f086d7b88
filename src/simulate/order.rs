//! Puts calls into the order of their times. Gateways log a request when it ends, so their lines are slightly unordered.

use std::ops::Range;

use smallvec::SmallVec;

use crate::clock::Millis;
use crate::descriptor::Entry;
use crate::rules::RequestDescriptors;

/// A line finds its place if no more than this many later ones were logged before it.
pub const REORDERED_LINES: usize = 65_536;
/// Fewer lines wait when their descriptors are very long.
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Vec<Waiting>,
    /// The descriptors of the waiting calls, packed.
    bytes: Vec<u8>,
    spare: Vec<u8>,
    released_until: Millis,
}

struct Waiting {
    time: Millis,
    line: u64,
    packed: Range<usize>,
}

impl Queue {
    pub fn is_too_late(&self, time: Millis) -> bool {
        time < self.released_until
    }

    pub fn push(&mut self, time: Millis, line: u64, pack: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        pack(&mut self.bytes);
        self.waiting.push(Waiting { time, line, packed: start..self.bytes.len() });
    }

    /// How many calls must go to make room. The later half stays, so a stray time far in the future just waits for
    /// the end of the log, and never moves the clock before then.
    pub fn surplus(&self) -> usize {
        let is_full = self.waiting.len() >= 2 * REORDERED_LINES || self.bytes.len() >= MOST_BYTES;
        if is_full { self.waiting.len().div_ceil(2) } else { 0 }
    }

    /// Shows the time, line number and packed descriptors of the earliest calls. Equal times keep the log's order.
    pub fn release<E>(
        &mut self,
        most: usize,
        mut visit: impl FnMut(Millis, u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.waiting.sort_by_key(|call| call.time);
        for call in self.waiting.drain(..most.min(self.waiting.len())) {
            self.released_until = call.time;
            visit(call.time, call.line, &self.bytes[call.packed])?;
        }
        self.spare.clear();
        for call in &mut self.waiting {
            let start = self.spare.len();
            self.spare.extend_from_slice(&self.bytes[call.packed.clone()]);
            call.packed = start..self.spare.len();
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
        Ok(())
    }
}

/// Appends one call's descriptors. Every list and text follows its length.
pub(super) fn pack(descriptors: &RequestDescriptors<'_>, out: &mut Vec<u8>) {
    let put = |out: &mut Vec<u8>, length: usize| out.extend_from_slice(&(length as u32).to_le_bytes());
    put(out, descriptors.iter().len());
    for entries in descriptors.iter() {
        put(out, entries.len());
        for text in entries.iter().flat_map(|entry| [entry.key, entry.value]) {
            put(out, text.len());
            out.extend_from_slice(text);
        }
    }
}

/// Takes one call's descriptors off the front of `packed`.
pub(super) fn unpack<'a>(packed: &mut &'a [u8], descriptors: &mut SmallVec<[SmallVec<[Entry<'a>; 4]>; 4]>) {
    fn length(packed: &mut &[u8]) -> usize {
        let (length, rest) = packed.split_first_chunk().expect("written by `pack`");
        *packed = rest;
        u32::from_le_bytes(*length) as usize
    }
    fn text<'a>(packed: &mut &'a [u8]) -> &'a [u8] {
        let length = length(packed);
        packed.split_off(..length).expect("written by `pack`")
    }
    for position in 0..length(packed) {
        descriptors.push(SmallVec::new());
        for _ in 0..length(packed) {
            descriptors[position].push(Entry { key: text(packed), value: text(packed) });
        }
    }
}

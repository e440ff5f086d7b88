//! Replaces an illegal `:authority` before h2 sees it.
//!
//! Unless told otherwise, Envoy sends its cluster's name as the authority, and Istio's names look like
//! `outbound|8081||host`. h2 resets such calls, and Envoy then lets every request through. Nothing here reads the
//! authority, so it is overwritten with letters. The stand-in has the same length both on the wire and decoded, which
//! keeps the frame's length true and the two ends' HPACK tables in step (RFC 7541, section 4.1).

use httlib_huffman::DecoderSpeed;
use http::uri::Authority;

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
/// HTTP/2's default, which the server never raises.
const MAX_PAYLOAD_BYTES: usize = 16_384;
/// The most that `Scanner::scan` leaves unscanned.
pub(super) const LARGEST_HELD_BYTES: usize = FRAME_HEAD_BYTES + MAX_PAYLOAD_BYTES;

const HEADERS: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// The place of `:authority` in HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
/// Letters whose Huffman codes are 5, 6, 7 and 8 bits long.
const LETTERS: [u8; 4] = *b"abjX";

/// Follows the frames that a client sends.
pub(super) struct Scanner {
    /// Bytes to pass before the next frame starts.
    skip: usize,
    /// The last Huffman-coded authority and its stand-in, if it needed one. Decoding is slow, and clients repeat it.
    last: (Vec<u8>, Option<Vec<u8>>),
}

impl Scanner {
    pub fn new() -> Self {
        Self { skip: PREFACE_BYTES, last: (Vec::new(), None) }
    }

    /// Repairs `input` in place, and returns how much of it is done. The rest must start the next call's input.
    pub fn scan(&mut self, input: &mut [u8], mut on_repair: impl FnMut()) -> usize {
        let mut done = 0;
        loop {
            let passed = self.skip.min(input.len() - done);
            self.skip -= passed;
            done += passed;
            let Some((head, rest)) = input[done..].split_first_chunk_mut::<FRAME_HEAD_BYTES>() else { return done };
            let [high, middle, low, kind, flags, ..] = *head;
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if kind == HEADERS && length <= MAX_PAYLOAD_BYTES {
                let Some(payload) = rest.get_mut(..length) else { return done };
                if find_authority(payload, flags).is_some_and(|literal| self.repair(literal)) {
                    on_repair();
                }
            }
            self.skip = FRAME_HEAD_BYTES + length;
        }
    }

    fn repair(&mut self, Literal { bytes, huffman }: Literal<'_>) -> bool {
        if !huffman {
            let illegal = is_illegal(bytes);
            if illegal {
                bytes.fill(LETTERS[0]);
            }
            return illegal;
        }
        if self.last.0 != bytes {
            self.last = (bytes.to_vec(), huffman_stand_in(bytes));
        }
        self.last.1.as_ref().map(|stand_in| bytes.copy_from_slice(stand_in)).is_some()
    }
}

struct Literal<'a> {
    bytes: &'a mut [u8],
    huffman: bool,
}

/// Walks a HEADERS frame to an authority that is spelled out. Anything malformed is left for h2 to reject.
fn find_authority(payload: &mut [u8], flags: u8) -> Option<Literal<'_>> {
    let padding = if flags & PADDED == 0 { 0 } else { usize::from(*payload.first()?) };
    let start = usize::from(flags & PADDED != 0) + if flags & PRIORITY == 0 { 0 } else { 5 };
    let end = payload.len().checked_sub(padding)?;
    let mut block = payload.get_mut(start..end)?;
    // After its first call, a client mostly sends fields that are one-byte indexes.
    if block.iter().all(|byte| *byte >= 0x80) {
        return None;
    }
    loop {
        // The leading bits give a field's kind (RFC 7541, section 6).
        let (prefix_bits, has_value) = match *block.first()? {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let index = take_integer(&mut block, prefix_bits)?;
        if has_value {
            let is_authority = match index {
                0 => take_literal(&mut block)?.bytes == b":authority",
                _ => index == AUTHORITY_INDEX,
            };
            let value = take_literal(&mut block)?;
            if is_authority {
                return Some(value);
            }
        }
    }
}

fn take_integer(block: &mut &mut [u8], prefix_bits: u32) -> Option<usize> {
    let full = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first_mut()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first_mut()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn take_literal<'a>(block: &mut &'a mut [u8]) -> Option<Literal<'a>> {
    let huffman = *block.first()? >= 0x80;
    let length = take_integer(block, 7)?;
    Some(Literal { bytes: block.split_off_mut(..length)?, huffman })
}

fn is_illegal(authority: &[u8]) -> bool {
    !authority.is_empty() && Authority::try_from(authority).is_err()
}

/// Encoders use Huffman coding only where it is no longer than the text, and [`LETTERS`] can fill any such length.
fn huffman_stand_in(coded: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    httlib_huffman::decode(coded, &mut text, DecoderSpeed::FourBits).ok()?;
    if !is_illegal(&text) {
        return None;
    }
    // The last byte may hold up to 7 bits of padding.
    let mut spare_bits = (8 * coded.len() - 7).saturating_sub(5 * text.len());
    text.fill_with(|| {
        let extra = spare_bits.min(LETTERS.len() - 1);
        spare_bits -= extra;
        LETTERS[extra]
    });
    let mut stand_in = Vec::new();
    httlib_huffman::encode(&text, &mut stand_in).ok()?;
    (stand_in.len() == coded.len()).then_some(stand_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coded(text: &[u8]) -> Vec<u8> {
        let mut coded = Vec::new();
        httlib_huffman::encode(text, &mut coded).unwrap();
        coded
    }

    /// A preface, a DATA frame that looks like a header, then a padded HEADERS frame with a priority.
    fn connection(authority: &[u8], huffman: bool) -> Vec<u8> {
        let length = authority.len() as u8;
        let fields = [0x3f, 0xe1, 0x1f, 0x83, 0x00, 1, b'|', 1, b'|', 0x41, length | u8::from(huffman) << 7];
        let payload = [&[2, 0, 0, 0, 0, 16][..], &fields, authority, &[0, 0]].concat();
        let head = [0, 0, payload.len() as u8, HEADERS, PADDED | PRIORITY, 0, 0, 0, 1];
        [&[b'P'; PREFACE_BYTES][..], &[0, 0, 3, 0, 0, 0, 0, 0, 1, 0x41, 1, b'|'], &head, &payload].concat()
    }

    fn scan_in_steps(mut input: Vec<u8>, step: usize) -> (Vec<u8>, usize) {
        let (mut scanner, mut done, mut repairs) = (Scanner::new(), 0, 0);
        for arrived in (0..input.len() + step).step_by(step) {
            let end = arrived.min(input.len());
            done += scanner.scan(&mut input[done..end], || repairs += 1);
            assert!(end - done <= LARGEST_HELD_BYTES);
        }
        input.truncate(done);
        (input, repairs)
    }

    #[test]
    fn only_an_illegal_authority_changes_however_the_input_is_cut() {
        let istio = coded(b"outbound|8081||ratelimit.default.svc.cluster.local");
        let stand_in = huffman_stand_in(&istio).unwrap();
        let legal = coded(b"ratelimit:8081");
        for step in 1..100 {
            assert_eq!(scan_in_steps(connection(b"a/b|c", false), step), (connection(b"aaaaa", false), 1));
            assert_eq!(scan_in_steps(connection(&istio, true), step), (connection(&stand_in, true), 1));
            assert_eq!(scan_in_steps(connection(b"[::1]:80", false), step), (connection(b"[::1]:80", false), 0));
            assert_eq!(scan_in_steps(connection(&legal, true), step), (connection(&legal, true), 0));
        }
    }

    #[test]
    fn a_stand_in_is_legal_and_keeps_both_lengths() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut name = vec![b'/'];
            name.extend((0..random.usize(..80)).map(|_| *random.choice(b"aeio0189.-_|/:# XZkq").unwrap()));
            let original = coded(&name);
            if original.len() <= name.len() {
                let (stand_in, mut text) = (huffman_stand_in(&original).unwrap(), Vec::new());
                httlib_huffman::decode(&stand_in, &mut text, DecoderSpeed::FourBits).unwrap();
                assert_eq!((stand_in.len(), text.len(), is_illegal(&text)), (original.len(), name.len(), false));
            }
        }
    }

    #[test]
    fn damaged_frames_never_panic_or_pile_up() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let mut input = connection(&coded(b"outbound|8081||host"), true);
            for _ in 0..random.usize(1..6) {
                let at = random.usize(PREFACE_BYTES..input.len());
                input[at] = random.u8(..);
            }
            scan_in_steps(input, random.usize(1..100));
        }
    }
}

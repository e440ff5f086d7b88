//! The `:authority` repair gives the same bytes however a connection's input is split, and holds back only a frame.
#![no_main]

// It is private to the network layer, and needs nothing else of cupo's.
#[path = "../../src/net/grpc/authority.rs"]
mod authority;

use authority::{LARGEST_HELD_BYTES, Scanner};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((step, frames)) = input.split_first() else { return };
    let sent = [PREFACE, frames].concat();
    let (whole, _) = repair(&sent, sent.len());
    assert_eq!(repair(&sent, usize::from(*step) + 1).0, whole);
    assert_eq!(repair(&whole, whole.len()).1, 0, "a stand-in needs repair itself");
});

/// The bytes after reading them `step` at a time, and the number of repairs.
fn repair(sent: &[u8], step: usize) -> (Vec<u8>, usize) {
    let (mut scanner, mut bytes, mut done, mut repairs) = (Scanner::new(), Vec::new(), 0, 0);
    for part in sent.chunks(step) {
        bytes.extend_from_slice(part);
        done += scanner.scan(&mut bytes[done..], || repairs += 1);
        assert!(bytes.len() - done <= LARGEST_HELD_BYTES);
    }
    (bytes, repairs)
}

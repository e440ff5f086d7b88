//! Just enough protobuf to write calls and check replies without allocating.

use std::fmt::Display;
use std::io::Write;

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::driver::Verdict;

pub fn number(out: &mut Vec<u8>, tag: u32, value: u64) {
    encode_key(tag, WireType::Varint, out);
    encode_varint(value, out);
}

/// Its length must fit in one byte.
pub fn message(out: &mut Vec<u8>, tag: u32, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(tag, WireType::LengthDelimited, out);
    let length_at = out.len();
    out.push(0);
    write(out);
    out[length_at] = i8::try_from(out.len() - length_at - 1).expect("the field is short") as u8;
}

pub fn text(out: &mut Vec<u8>, tag: u32, value: impl Display) {
    message(out, tag, |out| write!(out, "{value}").unwrap());
}

/// One entry of a `RateLimitDescriptor`.
pub fn entry(out: &mut Vec<u8>, key: &str, value: impl Display) {
    message(out, 1, |out| {
        message(out, 1, |out| out.extend_from_slice(key.as_bytes()));
        text(out, 2, value);
    });
}

/// A descriptor of one entry, in the place that it has in a call.
pub fn descriptor(out: &mut Vec<u8>, key: &str, value: impl Display) {
    message(out, 2, |out| entry(out, key, value));
}

/// The fields with this tag, each as its number or its bytes.
pub fn fields(mut message: &[u8], wanted: u32) -> impl Iterator<Item = (u64, &[u8])> {
    let next = move || {
        let (tag, kind) = decode_key(&mut message).ok()?;
        let value = decode_varint(&mut message).ok()?;
        let bytes = message.split_off(..if kind == WireType::LengthDelimited { value as usize } else { 0 })?;
        Some((tag, value, bytes))
    };
    std::iter::from_fn(next).filter(move |(tag, ..)| *tag == wanted).map(|(_, value, bytes)| (value, bytes))
}

/// Judges a `RateLimitResponse`. A status with no limit met no rule, which is too cheap to count as a decision.
pub fn decision(reply: &[u8]) -> Verdict {
    if fields(reply, 2).any(|(_, status)| fields(status, 2).next().is_none()) {
        return Verdict::Failed;
    }
    overall_code(reply)
}

pub fn overall_code(reply: &[u8]) -> Verdict {
    match fields(reply, 1).next() {
        Some((1, _)) => Verdict::Admitted,
        Some((2, _)) => Verdict::Refused,
        _ => Verdict::Failed,
    }
}

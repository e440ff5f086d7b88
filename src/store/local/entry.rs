//! One record as bytes: its key (16), expiry (6), heat (1) and form (1), and then the record in that form.

use crate::clock::{Millis, NEVER};
use crate::limit::{Count, Usage};
use crate::store::{Key, Record, Stored};

/// A count that ends when it expires, in four bytes. Nearly every fixed window is one.
const SMALL_COUNT: u8 = 0;
const POSTCARD: u8 = 1;

/// The length of a fixed window's entry.
pub const USUAL_BYTES: u64 = 28;

pub fn encode(out: &mut Vec<u8>, key: Key, record: &Record, expires: Millis, heat: u8) {
    let tag = |form: u8| (expires.min(NEVER) | u64::from(heat) << 48 | u64::from(form) << 56).to_le_bytes();
    out.extend_from_slice(&key.to_bytes());
    if let Record::Usage(Usage::Count(count)) = record
        && count.end == expires.min(NEVER)
        && let Ok(used) = u32::try_from(count.used)
    {
        out.extend_from_slice(&tag(SMALL_COUNT));
        out.extend_from_slice(&used.to_le_bytes());
    } else {
        out.extend_from_slice(&tag(POSTCARD));
        postcard::to_io(record, out).expect("a record can be written to memory");
    }
}

/// The first entry and the bytes after it.
pub fn decode(bytes: &[u8]) -> Option<(Key, Stored, &[u8])> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (tag @ [.., heat, form], rest) = rest.split_first_chunk::<8>()?;
    let expires = u64::from_le_bytes(*tag) & NEVER;
    let (record, rest) = match *form {
        SMALL_COUNT => {
            let (used, rest) = rest.split_first_chunk()?;
            (Record::Usage(Usage::Count(Count { used: u32::from_le_bytes(*used).into(), end: expires })), rest)
        }
        POSTCARD => postcard::take_from_bytes(rest).ok()?,
        _ => return None,
    };
    Some((Key::from_bytes(*key), Stored { record, expires, heat: *heat }, rest))
}

//! Reads a `RateLimitRequest` in place.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use smallvec::SmallVec;

use crate::decision::{CallLimit, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES};
use crate::descriptor::Entry;
use crate::limit::Unit;
use crate::proto::common::rate_limit_descriptor::RateLimitOverride;

#[derive(Debug, thiserror::Error)]
pub(in crate::server) enum Malformed {
    #[error(transparent)]
    Protobuf(#[from] DecodeError),
    #[error("failed to decode Protobuf message: a field is longer than its message")]
    CutShort,
}

#[derive(Default)]
pub(in crate::server) struct ParsedRequest<'a> {
    pub domain: &'a [u8],
    pub hits: u32,
    /// Those of all the descriptors, in a row.
    entries: SmallVec<[Entry<'a>; 4]>,
    descriptors: SmallVec<[ParsedDescriptor; 2]>,
}

#[derive(Default)]
struct ParsedDescriptor {
    entry_count: usize,
    cost: Option<u64>,
    refund: bool,
    limit: Option<RateLimitOverride>,
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

#[inline(always)]
fn next_field<'a>(message: &mut &'a [u8]) -> Result<(u32, Field<'a>), Malformed> {
    // Nearly every field is a short text or message, whose key and length take a byte each.
    if let [key @ 8..0x80, length @ ..0x80, rest @ ..] = *message
        && key & 7 == WireType::LengthDelimited as u8
        && let Some((bytes, rest)) = rest.split_at_checked(usize::from(*length))
    {
        *message = rest;
        return Ok((u32::from(key >> 3), Field::Bytes(bytes)));
    }
    any_field(message)
}

#[inline(never)]
fn any_field<'a>(message: &mut &'a [u8]) -> Result<(u32, Field<'a>), Malformed> {
    let (number, wire_type) = decode_key(message)?;
    let field = match wire_type {
        WireType::Varint => Field::Number(decode_varint(message)?),
        WireType::LengthDelimited => {
            let length = decode_varint(message)?.try_into().unwrap_or(usize::MAX);
            Field::Bytes(message.split_off(..length).ok_or(Malformed::CutShort)?)
        }
        _ => skip_field(wire_type, number, message, DecodeContext::default()).map(|()| Field::Other)?,
    };
    Ok((number, field))
}

pub(super) fn call_limit(limit: RateLimitOverride) -> CallLimit {
    let (unit, multiplier) = (Unit::from_wire_number(limit.unit), limit.unit_multiplier.unwrap_or(1));
    CallLimit { amount: limit.requests_per_unit, unit, multiplier }
}

impl<'a> ParsedRequest<'a> {
    /// Keeps one descriptor or entry more than a call may have, which is enough for it to be refused.
    pub fn read(&mut self, mut message: &'a [u8]) -> Result<(), Malformed> {
        while !message.is_empty() {
            match next_field(&mut message)? {
                (1, Field::Bytes(domain)) => self.domain = domain,
                (2, Field::Bytes(descriptor)) if self.descriptors.len() <= MOST_DESCRIPTORS => {
                    self.read_descriptor(descriptor)?;
                }
                (3, Field::Number(hits)) => self.hits = hits as u32,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_descriptor(&mut self, mut message: &'a [u8]) -> Result<(), Malformed> {
        let mut descriptor = ParsedDescriptor::default();
        while !message.is_empty() {
            match next_field(&mut message)? {
                (1, Field::Bytes(entry)) if descriptor.entry_count <= MOST_ENTRIES => {
                    self.entries.push(read_entry(entry)?);
                    descriptor.entry_count += 1;
                }
                (2, Field::Bytes(limit)) => descriptor.limit.get_or_insert_default().merge(limit)?,
                (3, Field::Bytes(cost)) => descriptor.cost.get_or_insert_default().merge(cost)?,
                (4, Field::Number(refund)) => descriptor.refund = refund != 0,
                _ => {}
            }
        }
        self.descriptors.push(descriptor);
        Ok(())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Descriptor<'_>> {
        let mut entries = &self.entries[..];
        self.descriptors.iter().map(move |descriptor| Descriptor {
            entries: entries.split_off(..descriptor.entry_count).unwrap_or_default(),
            cost: descriptor.cost,
            refund: descriptor.refund,
            limit: descriptor.limit.map(call_limit),
        })
    }
}

fn read_entry(mut message: &[u8]) -> Result<Entry<'_>, Malformed> {
    let mut entry = Entry { key: b"", value: b"" };
    while !message.is_empty() {
        match next_field(&mut message)? {
            (1, Field::Bytes(key)) => entry.key = key,
            (2, Field::Bytes(value)) => entry.value = value,
            _ => {}
        }
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::common::RateLimitDescriptor;
    use crate::proto::common::rate_limit_descriptor::Entry as WireEntry;
    use crate::proto::ratelimit::RateLimitRequest;
    use crate::server::wire;

    fn random_request(random: &mut fastrand::Rng) -> RateLimitRequest {
        let mut descriptor = |entries: usize| RateLimitDescriptor {
            entries: (0..entries).map(|n| WireEntry { key: "k".into(), value: vec![0xFF; n * 100].into() }).collect(),
            limit: random.bool().then(|| RateLimitOverride {
                requests_per_unit: random.u32(..),
                unit: random.i32(..9),
                unit_multiplier: random.bool().then_some(3),
            }),
            hits_addend: [None, Some(0), Some(u64::MAX)][random.usize(..3)],
            is_negative_hits: random.bool(),
        };
        let descriptors = [1, 0, 3].map(&mut descriptor).into();
        RateLimitRequest { domain: "d".into(), descriptors, hits_addend: random.u32(..3) }
    }

    #[test]
    fn whatever_prost_reads_is_read_alike_even_when_damaged() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..5000 {
            let mut bytes = random_request(&mut random).encode_to_vec();
            for _ in 0..random.usize(..3) {
                let position = random.usize(..80);
                bytes[position] = random.u8(..);
            }
            let mut parsed = ParsedRequest::default();
            let result = parsed.read(&bytes);
            let Ok(expected) = RateLimitRequest::decode(&bytes[..]) else { continue };
            result.unwrap();
            assert_eq!((parsed.domain, parsed.hits), (&expected.domain[..], expected.hits_addend));
            let entries = wire::entries(&expected.descriptors);
            assert_eq!(
                format!("{:?}", parsed.descriptors().collect::<Vec<_>>()),
                format!("{:?}", wire::descriptors(&expected.descriptors, &entries)),
            );
            compared += 1;
        }
        assert!((2000..5000).contains(&compared), "{compared}");
    }

    #[test]
    fn a_flood_of_empty_descriptors_is_not_kept() {
        let bytes = [0x12, 0].repeat(100_000);
        let mut parsed = ParsedRequest::default();
        parsed.read(&bytes).unwrap();
        assert_eq!(parsed.descriptors().count(), MOST_DESCRIPTORS + 1);
    }
}

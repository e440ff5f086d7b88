//! Reads a `RateLimitRequest`, borrowing its text from the body.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};
use smallvec::SmallVec;

use crate::decision::{CallLimit, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES};
use crate::descriptor::Entry;
use crate::limit::Unit;
use crate::proto::types::RateLimitUnit;

pub(super) fn read(json: &[u8]) -> serde_json::Result<Message<'_>> {
    serde_json::from_slice(json).map(|Object(message)| message)
}

// Every field is optional, because `null` stands for its default.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Message<'a> {
    #[serde(borrow)]
    domain: Option<Text<'a>>,
    #[serde(borrow)]
    descriptors: Option<List<JsonDescriptor<'a>, MOST_DESCRIPTORS>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonDescriptor<'a> {
    #[serde(borrow)]
    entries: Option<List<JsonEntry<'a>, MOST_ENTRIES>>,
    limit: Option<Object<JsonLimit>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEntry<'a> {
    #[serde(borrow)]
    key: Option<Text<'a>>,
    #[serde(borrow)]
    value: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonLimit {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Whole<u32>>,
    unit: Option<UnitNumber>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Whole<u32>>,
}

impl Message<'_> {
    pub fn domain(&self) -> &[u8] {
        bytes(&self.domain)
    }

    pub fn hits(&self) -> u32 {
        self.hits_addend.map_or(0, |hits| hits.0)
    }

    /// The entries of all the descriptors, in a row.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let entries = items(&self.descriptors).iter().flat_map(|descriptor| items(&descriptor.entries));
        entries.map(|entry| Entry { key: bytes(&entry.key), value: bytes(&entry.value) })
    }

    /// `entries` is what [`entries`](Self::entries) gave.
    pub fn descriptors<'e>(&self, mut entries: &'e [Entry<'e>]) -> impl Iterator<Item = Descriptor<'e>> {
        items(&self.descriptors).iter().map(move |descriptor| Descriptor {
            entries: entries.split_off(..items(&descriptor.entries).len()).unwrap_or_default(),
            cost: descriptor.hits_addend.map(|cost| cost.0),
            refund: descriptor.is_negative_hits.unwrap_or(false),
            limit: descriptor.limit.as_ref().map(|Object(limit)| CallLimit {
                amount: limit.requests_per_unit.map_or(0, |amount| amount.0),
                unit: limit.unit.and_then(|unit| Unit::from_wire_number(unit.0)),
                multiplier: limit.unit_multiplier.map_or(1, |multiplier| multiplier.0),
            }),
        })
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn bytes<'t>(text: &'t Option<Text<'_>>) -> &'t [u8] {
    text.as_ref().map_or(&[], |text| text.0.as_bytes())
}

/// A derived struct alone would also take an array of its fields.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }
        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// Keeps one object more than a call may have, which is enough for it to be refused.
struct List<T, const MOST: usize>(SmallVec<[T; 2]>);

fn items<T, const MOST: usize>(list: &Option<List<T, MOST>>) -> &[T] {
    list.as_ref().map_or(&[], |list| &list.0)
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for List<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(SmallVec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for List<T, MOST> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Object(item)) = items.next_element()? {
            if self.0.len() <= MOST {
                self.0.push(item);
            }
        }
        Ok(self)
    }
}

/// A whole number, quoted or not, which may be written as `1.0` or `1e3`.
#[derive(Clone, Copy)]
struct Whole<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(WholeVisitor)?;
        let too_large = |_| D::Error::custom(format_args!("{number} does not fit in {} bits", 8 * size_of::<T>()));
        T::try_from(number).map(Self).map_err(too_large)
    }
}

struct WholeVisitor;

impl Visitor<'_> for WholeVisitor {
    type Value = u64;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a whole number from 0 to 2^64-1")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<u64, E> {
        let fits = number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number);
        fits.then_some(number as u64).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<u64, E> {
        let number: serde_json::Number = text.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))?;
        number.deserialize_any(self).map_err(E::custom)
    }
}

/// A unit by its name, or by any number, as protobuf's enums are open.
#[derive(Clone, Copy)]
struct UnitNumber(i32);

impl<'de> Deserialize<'de> for UnitNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnitVisitor).map(Self)
    }
}

struct UnitVisitor;

impl Visitor<'_> for UnitVisitor {
    type Value = i32;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("SECOND, MINUTE, HOUR, DAY, MONTH, YEAR or a unit's number")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<i32, E> {
        number.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<i32, E> {
        number.try_into().map_err(|_| E::invalid_value(Unexpected::Signed(number), &self))
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<i32, E> {
        RateLimitUnit::from_str_name(name).map(i32::from).ok_or_else(|| E::invalid_value(Unexpected::Str(name), &self))
    }
}

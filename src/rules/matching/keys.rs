//! How the values of a key are read, in calls and in rules.

use std::borrow::Cow;

use ipnet::IpNet;

use super::address::{self, Grouping};
use super::{NOT_AN_ADDRESS, Selector, Templates, route};
use crate::rules::Cause;

/// One item of `keys`.
#[derive(Debug, PartialEq)]
pub struct KeyRules {
    pub key_type: KeyType,
    pub show: bool,
}

#[derive(Debug, PartialEq)]
pub enum KeyType {
    Text,
    Ip(Grouping),
    Route(Box<Templates>),
}

/// An entry's value, ready to be matched.
pub struct Reading<'a> {
    /// As it is counted.
    pub value: Cow<'a, [u8]>,
    pub match_by: MatchBy,
    pub may_be_exempt: bool,
}

#[derive(Clone, Copy)]
pub enum MatchBy {
    Value,
    /// The full address, or the block that was sent, where the value is only its group.
    Address(IpNet),
    KeyAlone,
}

impl KeyType {
    #[inline(always)]
    pub fn read<'a>(&'a self, value: &'a [u8]) -> Reading<'a> {
        let (value, match_by, may_be_exempt) = match self {
            Self::Text => (Cow::Borrowed(value), MatchBy::Value, true),
            Self::Ip(grouping) => match grouping.group(value) {
                Some((address, group)) => (group, MatchBy::Address(address), true),
                None => (Cow::Borrowed(NOT_AN_ADDRESS), MatchBy::KeyAlone, true),
            },
            Self::Route(templates) => {
                let (value, was_normal) = route::normalise(value, templates);
                (value, MatchBy::Value, was_normal)
            }
        };
        Reading { value, match_by, may_be_exempt }
    }

    /// A rule's value in canonical form, and what it selects.
    pub fn selector(&self, key: &str, value: String) -> Result<(String, Selector), Cause> {
        let value = match self {
            _ if key.contains('*') => return Ok((value, Selector::KeyWildcard)),
            _ if value.is_empty() => return Ok((value, Selector::AnyValue)),
            Self::Ip(_) => {
                let block = address::parse_block(&value)?;
                return Ok((address::block_text(block), Selector::Block(block)));
            }
            Self::Route(templates) => templates.rule_value(&value)?,
            Self::Text => value,
        };
        let selector = if value.contains('*') { Selector::Wildcard } else { Selector::Exact };
        Ok((value, selector))
    }
}

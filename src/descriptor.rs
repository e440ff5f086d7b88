//! Descriptor entries, and the `key=value,key=value` form in which people write them.

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Keys and values are bytes, because gateways forward header values that are not UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// The entries of one descriptor, owned, as (key, value).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entries(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Entries {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        self.0.iter().map(|(key, value)| Entry { key, value })
    }
}

impl<'a> FromIterator<Entry<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(entries: I) -> Self {
        Self(entries.into_iter().map(|entry| (entry.key.to_vec(), entry.value.to_vec())).collect())
    }
}

/// Whom an override, plan, balance or webhook is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub domain: String,
    pub entries: Entries,
}

impl Subject {
    /// Of the keys and values of one that is stored.
    pub const MOST_BYTES: usize = 2048;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDescriptor {
    #[error("`{0}` is not key=value (a comma inside a value is written \\,)")]
    NotAPair(String),
    #[error("a backslash must be followed by one of , = \\ or by x and two hex digits")]
    BadEscape,
}

/// Reads `tenant=a,route=b`. `\,`, `\=`, `\\` and `\xFF` stand for one byte each.
impl FromStr for Entries {
    type Err = BadDescriptor;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut entries = Vec::new();
        let (mut key, mut current) = (None, Vec::new());
        let mut bytes = text.bytes();
        loop {
            match bytes.next() {
                Some(b'\\') => current.push(unescape(&mut bytes).ok_or(BadDescriptor::BadEscape)?),
                Some(b'=') if key.is_none() && !current.is_empty() => key = Some(std::mem::take(&mut current)),
                end @ (Some(b',') | None) => {
                    let key = key.take().ok_or_else(|| BadDescriptor::NotAPair(Printable(&current).to_string()))?;
                    entries.push((key, std::mem::take(&mut current)));
                    if end.is_none() {
                        return Ok(Self(entries));
                    }
                }
                Some(byte) => current.push(byte),
            }
        }
    }
}

fn unescape(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    match bytes.next()? {
        byte @ (b',' | b'=' | b'\\') => Some(byte),
        b'x' => {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            u8::try_from(digit()? * 16 + digit()?).ok()
        }
        _ => None,
    }
}

/// Writes the form that [`FromStr`] reads, safe to print.
impl fmt::Display for Entries {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, entry) in self.iter().enumerate() {
            if position > 0 {
                out.write_char(',')?;
            }
            entry.fmt(out)?;
        }
        Ok(())
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(out, self.key, &[',', '=', '\\'])?;
        out.write_char('=')?;
        write_escaped(out, self.value, &[',', '\\'])
    }
}

/// Shows a caller's bytes in a terminal or log: what could drive either is written as `\xNN`.
pub struct Printable<'a>(pub &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(out, self.0, &[])
    }
}

fn write_escaped(out: &mut fmt::Formatter<'_>, text: &[u8], special: &[char]) -> fmt::Result {
    let hex =
        |out: &mut fmt::Formatter<'_>, bytes: &[u8]| bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02X}"));
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders_text = matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders_text {
                hex(out, character.encode_utf8(&mut [0; 4]).as_bytes())?;
            } else if special.contains(&character) {
                write!(out, "\\{character}")?;
            } else {
                out.write_char(character)?;
            }
        }
        hex(out, chunk.invalid())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_writing_and_reading() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes =
            |least| (0..random.usize(least..6)).map(|_| b"a,=\\x\x1b\xff\xc3\xa9"[random.usize(..9)]).collect();
        for _ in 0..2000 {
            let entries = Entries(vec![(bytes(1), bytes(0)), (bytes(1), bytes(0))]);
            let text = entries.to_string();
            assert!(!text.contains('\x1b'));
            assert_eq!(text.parse(), Ok(entries));
        }
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!("a=1,b".parse::<Entries>(), Err(BadDescriptor::NotAPair("b".into())));
        assert_eq!("a=\\xZ1".parse::<Entries>(), Err(BadDescriptor::BadEscape));
    }
}

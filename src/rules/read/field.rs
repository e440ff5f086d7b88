//! Typed access to YAML values, with errors that name the key and the place.

use smallvec::SmallVec;

use super::sections::Section;
use super::yaml::{Kind, Yaml};
use crate::clock::{Millis, parse_duration};
use crate::rules::error::excerpt;
use crate::rules::{Cause, RuleError};

/// A value and what it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    /// The key in a map; for a list's item or a document, the value itself.
    pub key: Yaml<'a>,
    pub value: Yaml<'a>,
    is_item: bool,
}

impl<'a> Field<'a> {
    pub fn document(value: Yaml<'a>) -> Self {
        Self { name: "", key: value, value, is_item: true }
    }

    pub fn fail(self, cause: Cause) -> RuleError {
        cause.at(&self.value.location())
    }

    pub fn expected(self, expected: impl Into<String>) -> RuleError {
        let subject = match (self.is_item, excerpt(self.name)) {
            (true, name) if name.is_empty() => "a rule file".into(),
            (true, name) => format!("each item of `{name}`"),
            (false, name) => format!("`{name}`"),
        };
        self.fail(Cause::BadValue { subject, expected: expected.into(), found: describe(self.value) })
    }

    /// This key cannot stand beside the key or setting `with`.
    pub fn conflict(self, with: impl Into<String>) -> RuleError {
        Cause::Conflict { key: excerpt(self.name), with: with.into() }.at(&self.key.location())
    }

    pub fn text(self) -> Result<&'a str, RuleError> {
        self.value.text().ok_or_else(|| self.expected("text"))
    }

    pub fn parsed<T>(self, expected: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T, RuleError> {
        self.value.text().and_then(parse).ok_or_else(|| self.expected(expected))
    }

    pub fn flag(self) -> Result<bool, RuleError> {
        self.parsed("true or false", boolean)
    }

    pub fn number(self) -> Result<u64, RuleError> {
        self.number_in(0, u64::MAX)
    }

    pub fn number_in(self, least: u64, most: u64) -> Result<u64, RuleError> {
        let number = self.value.text().and_then(integer).and_then(|number| u64::try_from(number).ok());
        let number = number.filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| self.expected(format!("a whole number from {least} to {most}")))
    }

    pub fn duration(self) -> Result<Millis, RuleError> {
        let expected = "a whole number and a unit, such as 500ms, 90s, 5m, 12h or 7d, from 1ms to 36500d";
        self.parsed(expected, |text| parse_duration(text).ok())
    }

    /// One of a few words, in any case.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, RuleError> {
        let text = self.value.text().unwrap_or_default();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.expected(format!("one of {}", names.join(", ")))
        })
    }

    pub fn list<T>(self, mut read: impl FnMut(Self) -> Result<T, RuleError>) -> Result<Vec<T>, RuleError> {
        if self.value.kind() != Kind::List {
            return Err(self.expected("a list"));
        }
        let mut items = Vec::with_capacity(self.value.children().len());
        for value in self.value.children() {
            items.push(read(Self { name: self.name, key: value, value, is_item: true })?);
        }
        Ok(items)
    }

    /// Visits a map's pairs so that the one which counts comes last. A `<<` stands for the pairs it names, in its own
    /// place, so it overrides the keys above it; within its list, the earlier map wins.
    pub fn each_pair(self, visit: &mut impl FnMut(Self) -> Result<(), RuleError>) -> Result<(), RuleError> {
        if self.value.kind() != Kind::Map {
            return Err(self.expected("a map"));
        }
        let mut children = self.value.children();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let name = key.text().ok_or_else(|| {
                Cause::BadValue { subject: "a key".into(), expected: "text".into(), found: describe(key) }
                    .at(&key.location())
            })?;
            let field = Self { name, key, value, is_item: false };
            match (name, key.kind(), value.kind()) {
                ("<<", Kind::Plain, Kind::List) => {
                    value.children().rev().try_for_each(|value| Self { value, ..field }.each_pair(visit))?;
                }
                ("<<", Kind::Plain, _) => field.each_pair(visit)?,
                _ => visit(field)?,
            }
        }
        Ok(())
    }

    pub fn fields(self, section: &Section) -> Result<Fields<'a>, RuleError> {
        Fields::overlaid([self], section)
    }
}

/// The pairs of a map whose keys are fixed.
pub struct Fields<'a>(SmallVec<[Field<'a>; 8]>);

impl<'a> Fields<'a> {
    /// The pairs of several maps, later ones overriding earlier ones.
    pub fn overlaid(maps: impl IntoIterator<Item = Field<'a>>, section: &Section) -> Result<Self, RuleError> {
        let mut fields = SmallVec::new();
        for map in maps {
            map.each_pair(&mut |field| {
                section.check(field.name).map_err(|cause| cause.at(&field.key.location()))?;
                fields.push(field);
                Ok(())
            })?;
        }
        Ok(Self(fields))
    }

    /// The last value of a key. A null counts as absent.
    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.0.iter().rfind(|field| field.name == name).filter(|field| field.value.kind() != Kind::Null).copied()
    }

    /// Every value of a repeated key since its last null, in written order.
    pub fn all(&self, name: &str) -> impl Iterator<Item = Field<'a>> {
        let last_null = self.0.iter().rposition(|field| field.name == name && field.value.kind() == Kind::Null);
        self.0[last_null.map_or(0, |index| index + 1)..].iter().filter(move |field| field.name == name).copied()
    }

    pub fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, RuleError>,
    ) -> Result<Option<T>, RuleError> {
        self.get(name).map(read).transpose()
    }

    /// Empty when absent.
    pub fn text(&self, name: &str) -> Result<String, RuleError> {
        Ok(self.read(name, Field::text)?.unwrap_or_default().to_owned())
    }

    /// False when absent.
    pub fn flag(&self, name: &str) -> Result<bool, RuleError> {
        Ok(self.read(name, Field::flag)?.unwrap_or_default())
    }

    /// Empty when absent.
    pub fn list<T>(
        &self,
        name: &str,
        read: impl FnMut(Field<'a>) -> Result<T, RuleError>,
    ) -> Result<Vec<T>, RuleError> {
        Ok(self.read(name, |field| field.list(read))?.unwrap_or_default())
    }

    /// Refuses the first of `names` that is present.
    pub fn forbid(&self, names: &[&str], with: impl FnOnce() -> String) -> Result<(), RuleError> {
        names.iter().find_map(|name| self.get(name)).map_or(Ok(()), |field| Err(field.conflict(with())))
    }
}

fn describe(value: Yaml<'_>) -> String {
    match (value.kind(), value.text().unwrap_or_default()) {
        (Kind::List, _) => "a list".into(),
        (Kind::Map, _) => "a map".into(),
        (_, "") => "empty".into(),
        (_, text) => format!("`{}`", excerpt(text)),
    }
}

/// The booleans of YAML 1.1.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

/// The integers of YAML 1.1: a sign, `_` between digits, and `0x`, `0b`, `0o` or a leading `0` for other bases.
pub fn integer(text: &str) -> Option<i128> {
    let text = Some(text).filter(|text| !text.starts_with('_'))?.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -size } else { size })
}

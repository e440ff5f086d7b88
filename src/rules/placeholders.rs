//! Text with `${name}` in it.

use memchr::{memchr, memmem};

use super::Cause;
use super::error::excerpt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece<T> {
    Text(Box<[u8]>),
    Placeholder(T),
}

/// `known` lists, for the error, the names that `resolve` accepts.
pub(super) fn split<T>(
    mut text: &[u8],
    known: &'static str,
    resolve: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<Piece<T>>, Cause> {
    let literal = |text: &[u8]| (!text.is_empty()).then(|| Piece::Text(text.into()));
    let mut pieces = Vec::new();
    while let Some(start) = memmem::find(text, b"${") {
        let rest = &text[start + 2..];
        let name = &rest[..memchr(b'}', rest).ok_or(Cause::UnclosedPlaceholder)?];
        let placeholder = resolve(name).ok_or_else(|| Cause::UnknownPlaceholder { name: excerpt(name), known })?;
        pieces.extend(literal(&text[..start]));
        pieces.push(Piece::Placeholder(placeholder));
        text = &rest[name.len() + 1..];
    }
    pieces.extend(literal(text));
    Ok(pieces)
}

//! Brings `PATH` or `METHOD PATH` to one spelling.

use std::borrow::Cow;

use memchr::{memchr2, memchr3, memrchr};
use smallvec::SmallVec;

use super::Templates;

type Text = SmallVec<[u8; 256]>;

/// The value as it is counted, and whether it was already normal, so that every server reads it as the same route.
pub fn normalise<'a>(value: &'a [u8], templates: &'a Templates) -> (Cow<'a, [u8]>, bool) {
    let route = &value[..memchr2(b'?', b'#', value).unwrap_or(value.len())];
    let has_fragment = value.get(route.len()) == Some(&b'#');
    let (method, path) = split(route);
    if !method.iter().any(u8::is_ascii_lowercase) && is_plain(path) {
        return (Cow::Borrowed(templates.fit(method, path).unwrap_or(route)), !has_fragment);
    }
    let normal = respell(route);
    let (method, path) = split(&normal);
    let was_normal = *normal == *route && !has_fragment && !may_hide_segments(path);
    let counted = match templates.fit(method, path) {
        Some(template) => Cow::Borrowed(template),
        None if *normal == *route => Cow::Borrowed(route),
        None => Cow::Owned(normal.into_vec()),
    };
    (counted, was_normal)
}

/// The method, empty if there is none, and the path.
pub fn split(route: &[u8]) -> (&[u8], &[u8]) {
    match route.iter().position(|byte| !(is_unreserved(*byte) || *byte == b'*')) {
        Some(end) if end > 0 && route[end] == b' ' => (&route[..end], &route[end + 1..]),
        _ => (&[], route),
    }
}

/// The common case: a path that is normal at a glance.
fn is_plain(path: &[u8]) -> bool {
    let mut previous = 0;
    let all_plain = path.iter().all(|byte| {
        let may_be_empty_or_dots = std::mem::replace(&mut previous, *byte) == b'/' && matches!(byte, b'/' | b'.');
        byte.is_ascii_graphic() && !matches!(byte, b'%' | b'\\') && !may_be_empty_or_dots
    });
    all_plain && path.starts_with(b"/") && (previous != b'/' || path.len() == 1)
}

/// Some servers take an escaped slash or a backslash for a separator, and `..;` for `..`.
fn may_hide_segments(normal_path: &[u8]) -> bool {
    normal_path.windows(3).any(|bytes| matches!(bytes, b"%2F" | b"%5C" | b"..;"))
}

/// The normal form of a route that has no query.
pub fn respell(route: &[u8]) -> Text {
    let (method, path) = split(route.trim_ascii());
    let mut out: Text = method.iter().map(u8::to_ascii_uppercase).collect();
    if !method.is_empty() {
        out.push(b' ');
    }
    let path = without_origin(path.trim_ascii_start());
    if path == b"*" {
        out.push(b'*');
        return out;
    }
    let root = out.len();
    for segment in path.split(|byte| *byte == b'/') {
        let start = out.len();
        out.push(b'/');
        write_segment(segment, &mut out);
        match &out[start + 1..] {
            b"" | b"." => out.truncate(start),
            b".." => out.truncate(memrchr(b'/', &out[..start]).unwrap_or(root)),
            _ => {}
        }
    }
    if out.len() == root {
        out.push(b'/');
    }
    out
}

/// A request line may hold a whole URL, and servers route it by its path.
pub fn without_origin(target: &[u8]) -> &[u8] {
    let after = |scheme: &[u8]| {
        let (start, rest) = target.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then(|| &rest[memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())..])
    };
    after(b"http://").or_else(|| after(b"https://")).unwrap_or(target)
}

/// Decodes the escapes of unreserved bytes, writes the others in upper case, and escapes what a URL cannot hold.
/// A stray `%` is escaped too, or decoding what follows it could make a new escape.
fn write_segment(mut rest: &[u8], out: &mut Text) {
    while let [first, after @ ..] = rest {
        let (byte, stays_bare) = match escaped_byte(rest) {
            Some(byte) => {
                rest = &rest[3..];
                (byte, is_unreserved(byte))
            }
            None => {
                rest = after;
                (*first, first.is_ascii_graphic() && !matches!(first, b'%' | b'\\'))
            }
        };
        if stays_bare {
            out.push(byte);
        } else {
            out.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        }
    }
}

fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = text else { return None };
    Some((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8)
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

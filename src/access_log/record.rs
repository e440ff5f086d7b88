//! What one line says about its request, as places in a text, so that reading a line allocates nothing.

use std::net::IpAddr;
use std::ops::Range;

use http::HeaderName;
use memchr::memchr;

use super::Reason;
use crate::clock::Millis;
use crate::rules::Request;

pub type Span = Range<usize>;

#[derive(Debug, Default)]
pub struct Record {
    pub time: Millis,
    pub peer: Option<IpAddr>,
    pub method: Span,
    pub path: Span,
    headers: Vec<(Name, Span)>,
}

/// A header's name, in lower case.
#[derive(Debug)]
pub enum Name {
    Known(&'static str),
    Logged(Span),
}

impl Record {
    pub fn clear(&mut self) {
        self.peer = None;
        self.headers.clear();
    }

    pub fn add_header(&mut self, name: Name, value: Span, text: &[u8]) {
        if !is_absent(&text[value.clone()]) {
            self.headers.push((name, value));
        }
    }
}

/// Logs write a dash or nothing for what a request lacked.
pub fn is_absent(value: &[u8]) -> bool {
    matches!(value, b"" | b"-")
}

/// The method and target of `GET /path HTTP/1.1`, which lies at `line` in `text`.
pub fn split_request_line(text: &[u8], line: Span) -> Result<(Span, Span), Reason> {
    let request = &text[line.clone()];
    let (method, rest) = request.split_at(memchr(b' ', request).ok_or(Reason::NoRequest)?);
    let target = match rest.iter().rposition(|byte| *byte == b' ') {
        Some(last) if last > 0 && rest[last..].starts_with(b" HTTP/") => &rest[1..last],
        _ => &rest[1..],
    };
    let is_method = method.first().is_some_and(u8::is_ascii_alphabetic) && method.iter().all(u8::is_ascii_graphic);
    if !is_method || is_absent(target) {
        return Err(Reason::NoRequest);
    }
    let path = line.start + method.len() + 1;
    Ok((line.start..path - 1, path..path + target.len()))
}

/// A request as its gateway logged it. Headers that the log does not keep are absent, and a client that it gives only
/// by host name has no address.
#[derive(Clone, Copy, Debug)]
pub struct LoggedRequest<'a> {
    /// From 1.
    pub line: u64,
    pub time: Millis,
    record: &'a Record,
    text: &'a [u8],
}

impl<'a> LoggedRequest<'a> {
    pub(super) fn new(line: u64, record: &'a Record, text: &'a [u8]) -> Self {
        Self { line, time: record.time, record, text }
    }
}

impl Request for LoggedRequest<'_> {
    fn peer(&self) -> Option<IpAddr> {
        self.record.peer
    }

    fn method(&self) -> &[u8] {
        &self.text[self.record.method.clone()]
    }

    fn path(&self) -> &[u8] {
        &self.text[self.record.path.clone()]
    }

    fn header(&self, wanted: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
        let lines = self.record.headers.iter().filter(move |(name, _)| match name {
            Name::Known(name) => *name == wanted.as_str(),
            Name::Logged(name) => self.text[name.clone()] == *wanted.as_str().as_bytes(),
        });
        lines.map(|(_, value)| &self.text[value.clone()])
    }

    fn is_logged(&self) -> bool {
        true
    }
}

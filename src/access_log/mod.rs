//! Reads access logs as a stream of requests, for replaying them against rules.
//!
//! Each line is recognised by itself: common or combined (nginx, Apache, Traefik), Envoy's default format, or JSON.

mod json;
mod record;
#[cfg(test)]
mod tests;
mod text;
mod time;

use std::io::{self, Read};

pub use record::LoggedRequest;
use record::Record;
use time::Times;

use crate::lines::{LONGEST_LINE, Line, Lines};

pub struct AccessLog<'r> {
    lines: Lines<'r>,
    times: Times,
    record: Record,
    /// The decoded strings of a JSON line.
    decoded: Vec<u8>,
}

/// A line that gives no request. The lines after it can still be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct UnreadableLine {
    /// From 1.
    pub line: u64,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("longer than {} KiB", LONGEST_LINE / 1024)]
    TooLong,
    #[error("not in common, combined, Envoy or JSON format")]
    UnknownFormat,
    #[error("invalid JSON near column {column}")]
    BadJson { column: usize },
    #[error("no time field, such as `time`, `timestamp` or `start_time`")]
    NoTime,
    #[error("the time is not a date since 1970 with its offset from UTC, nor a Unix time")]
    BadTime,
    #[error("no HTTP method and path")]
    NoRequest,
}

impl<'r> AccessLog<'r> {
    /// `source` is plain or gzipped, and needs no buffering.
    pub fn open(source: impl Read + 'r) -> io::Result<Self> {
        Ok(Self {
            lines: Lines::open(source)?,
            times: Times::default(),
            record: Record::default(),
            decoded: Vec::new(),
        })
    }

    /// The next line that is not blank, or `None` at the end. An I/O error, such as a gzip stream that is cut short,
    /// comes after every whole line before it.
    pub fn next_request(&mut self) -> io::Result<Option<Result<LoggedRequest<'_>, UnreadableLine>>> {
        let Some(Line { number, text }) = self.lines.next()? else { return Ok(None) };
        self.record.clear();
        let text = match text {
            None => Err(Reason::TooLong),
            Some(line) if line.starts_with(b"{") => {
                json::read(line, &mut self.times, &mut self.record, &mut self.decoded).map(|()| &*self.decoded)
            }
            Some(line) => text::read(line, &mut self.times, &mut self.record).map(|()| &*line),
        };
        let request = text.map(|text| LoggedRequest::new(number, &self.record, text));
        Ok(Some(request.map_err(|reason| UnreadableLine { line: number, reason })))
    }
}

//! Splits a stream into lines inside one buffer of fixed size.

use std::io::{self, Cursor, Read};
use std::ops::Range;

use flate2::read::MultiGzDecoder;
use memchr::memchr2;

/// Room for a request with 60 kB of headers, each byte escaped as four.
pub const LONGEST_LINE: usize = 256 * 1024;

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct Lines<'r> {
    source: Box<dyn Read + 'r>,
    buffer: Box<[u8]>,
    unread: Range<usize>,
    count: u64,
    /// The last line ended with CR, so an LF that follows ends no other.
    after_return: bool,
}

pub struct Line<'a> {
    pub number: u64,
    /// Trimmed. `None` for a line that is too long.
    pub text: Option<&'a mut [u8]>,
}

impl<'r> Lines<'r> {
    pub fn open(mut source: impl Read + 'r) -> io::Result<Self> {
        let mut start = Vec::new();
        source.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(source);
        let source: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Self { source, buffer: vec![0; 2 * LONGEST_LINE].into(), unread: 0..0, count: 0, after_return: false })
    }

    /// Passes over blank lines.
    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        loop {
            let Some((line, fits)) = self.next_span()? else { return Ok(None) };
            self.count += 1;
            if !fits {
                return Ok(Some(Line { number: self.count, text: None }));
            }
            // Files that were joined each bring their own mark.
            let text = &self.buffer[line.clone()];
            let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_start();
            let (start, length) = (line.end - text.len(), text.trim_ascii_end().len());
            if length > 0 {
                return Ok(Some(Line { number: self.count, text: Some(&mut self.buffer[start..start + length]) }));
            }
        }
    }

    /// Where the next line lies in the buffer, and whether all of it does.
    fn next_span(&mut self) -> io::Result<Option<(Range<usize>, bool)>> {
        let (mut searched, mut fits) = (0, true);
        loop {
            let Range { start, end } = self.unread;
            if let Some(offset) = memchr2(b'\n', b'\r', &self.buffer[start + searched..end]) {
                let length = searched + offset;
                self.unread.start += length + 1;
                let after_return = std::mem::replace(&mut self.after_return, self.buffer[start + length] == b'\r');
                if after_return && !self.after_return && length == 0 && fits {
                    continue;
                }
                return Ok(Some((start..start + length, fits && length <= LONGEST_LINE)));
            }
            if self.unread.len() > LONGEST_LINE {
                (self.unread, fits) = (0..0, false);
            }
            searched = self.unread.len();
            if self.fill()? == 0 {
                let last = std::mem::take(&mut self.unread);
                return Ok((!last.is_empty() || !fits).then_some((last, fits)));
            }
        }
    }

    fn fill(&mut self) -> io::Result<usize> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        loop {
            match self.source.read(&mut self.buffer[self.unread.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.inspect(|count| self.unread.end += count),
            }
        }
    }
}

//! The formats whose fields are known by their position.

use memchr::{memchr, memchr_iter, memchr2};

use super::Reason;
use super::record::{Name, Record, Span, split_request_line};
use super::time::{COMMON_LENGTH, Times};
use crate::rules::parse_address;

/// Escapes are undone in place, so `record` refers to `line` as this leaves it.
pub fn read(line: &mut [u8], times: &mut Times, record: &mut Record) -> Result<(), Reason> {
    // Every format has `[TIME] "REQUEST"`. A user name before it may hold brackets, but no bare quote.
    let quote = memchr_iter(b'"', line).find(|quote| line[..*quote].ends_with(b"] ")).ok_or(Reason::UnknownFormat)?;
    let time_end = quote - 2;
    let time_start = match time_end.checked_sub(COMMON_LENGTH) {
        Some(start) if line[..start].ends_with(b"[") => start,
        _ => line[..time_end].iter().rposition(|byte| *byte == b'[').ok_or(Reason::UnknownFormat)? + 1,
    };
    record.time = times.read(&line[time_start..time_end]).ok_or(Reason::BadTime)?;
    if time_start == 1 {
        return envoy(line, quote, record);
    }
    // Apache's `vhost_combined` puts the virtual host first.
    record.peer = words(&line[..time_start]).take(2).find_map(parse_address);
    combined(line, quote, record)
}

/// `"REQUEST" STATUS BYTES`, then perhaps `"REFERER" "USER-AGENT"`, then in nginx's `main` format `"FORWARDED-FOR"`.
fn combined(line: &mut [u8], quote: usize, record: &mut Record) -> Result<(), Reason> {
    let (request, mut next) = unescape(line, quote).ok_or(Reason::UnknownFormat)?;
    (record.method, record.path) = split_request_line(line, request)?;
    next += memchr(b'"', &line[next..]).unwrap_or(0);
    for name in ["referer", "user-agent", "x-forwarded-for"] {
        let Some((value, end)) = unescape(line, next) else { break };
        record.add_header(Name::Known(name), value, line);
        next = end + 1;
    }
    Ok(())
}

/// The contents of the field that opens at `quote`, and the place after it. nginx writes `\x22` and Apache `\"`.
fn unescape(line: &mut [u8], quote: usize) -> Option<(Span, usize)> {
    line.get(quote).filter(|byte| **byte == b'"')?;
    let (mut read, mut written) = (quote + 1, quote + 1);
    loop {
        let plain = memchr2(b'"', b'\\', &line[read..])?;
        if written < read {
            line.copy_within(read..read + plain, written);
        }
        (read, written) = (read + plain, written + plain);
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let (byte, length) = match line[read..] {
            [b'"', ..] => return Some((quote + 1..written, read + 1)),
            [_, b'x', high, low, ..] if let Some((high, low)) = digit(high).zip(digit(low)) => {
                ((high * 16 + low) as u8, 4)
            }
            [_, byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [_, b't', ..] => (b'\t', 2),
            _ => (b'\\', 1),
        };
        line[written] = byte;
        (read, written) = (read + length, written + 1);
    }
}

/// `"REQUEST"`, some numbers, then `"FORWARDED-FOR" "USER-AGENT" "REQUEST-ID" "AUTHORITY" "UPSTREAM"`. Istio adds a
/// quoted field among the numbers, and has the peer as the fourth word after the upstream.
fn envoy(line: &[u8], quote: usize, record: &mut Record) -> Result<(), Reason> {
    let mut next = quote;
    // Envoy escapes nothing, so a field ends at the first quote after which the next word starts as expected.
    let mut field = |may_follow: fn(&u8) -> bool| {
        let start = next + memchr(b'"', &line[next..])? + 1;
        let mut quotes = memchr_iter(b'"', &line[start..]).map(|offset| start + offset);
        next = 1 + quotes.find(|end| match &line[end + 1..] {
            [b' ', first, ..] => may_follow(first),
            rest => rest.is_empty(),
        })?;
        Some(start..next - 1)
    };
    (record.method, record.path) = split_request_line(line, field(u8::is_ascii_digit).ok_or(Reason::UnknownFormat)?)?;
    let first = field(|byte| *byte == b'"' || byte.is_ascii_digit()).ok_or(Reason::UnknownFormat)?;
    let is_istio = line.get(first.end + 2).is_some_and(u8::is_ascii_digit);
    let mut pending = Some(first).filter(|_| !is_istio);
    for name in ["x-forwarded-for", "user-agent", "x-request-id", "host"] {
        let value = pending.take().or_else(|| field(|byte| *byte == b'"')).ok_or(Reason::UnknownFormat)?;
        record.add_header(Name::Known(name), value, line);
    }
    if is_istio && let Some(upstream) = field(|_| true) {
        record.peer = words(&line[upstream.end + 1..]).nth(3).and_then(parse_address);
    }
    Ok(())
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b' ').filter(|word| !word.is_empty())
}

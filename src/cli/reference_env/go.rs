//! Values as Go programs spell them.

use std::time::Duration;

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// Reads `0`, `150us`, `1.5s` or `1h30m`.
pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a length of time such as 500ms, 1.5s or 1h30m";
    // What Go's 64 bits of nanoseconds can hold.
    const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|letter| !numeric(letter)).ok_or(EXPECTED)?);
        let (unit, after) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1e-9,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(EXPECTED),
        };
        seconds += number.parse::<f64>().map_err(|_| EXPECTED)? * unit;
        rest = after;
        if rest.is_empty() {
            return Duration::try_from_secs_f64(seconds).ok().filter(|length| *length <= LONGEST).ok_or(EXPECTED);
        }
    }
}

/// Reads `key:value,key:value`.
pub(super) fn map(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let pair = |pair: &str| pair.split_once(':').map(|(key, value)| (key.to_owned(), value.to_owned()));
    text.split(',').map(pair).collect::<Option<_>>().ok_or("expected KEY:VALUE,KEY:VALUE")
}

//! Values that several flags take.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use crate::clock::{BadDuration, parse_duration};

pub(super) fn duration(text: &str) -> Result<Duration, BadDuration> {
    parse_duration(text).map(Duration::from_millis)
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Reads `name=value,name=value`, with percent-escapes in the values.
pub(super) fn otlp_headers(text: &str) -> Result<HeaderMap, &'static str> {
    let header = |text: &str| {
        let (name, value) = pair(text).ok()?;
        let mut value = HeaderValue::try_from(percent_decode_str(&value).collect::<Vec<u8>>()).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    text.split(',').map(header).collect::<Option<_>>().ok_or("expected NAME=VALUE,NAME=VALUE")
}

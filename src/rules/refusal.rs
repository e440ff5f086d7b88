//! The body of a refusal.

use serde::de::IgnoredAny;

use super::Cause;
use super::placeholders::{self, Piece};
use crate::descriptor::Printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub content_type: String,
    escaping: Escaping,
    body: Box<[Piece<Fact>]>,
}

/// What a refusal body may mention.
pub struct RefusalFacts<'a> {
    /// In seconds; `None` when waiting cannot help.
    pub retry_after: Option<u64>,
    pub limit: u64,
    pub rule: &'a str,
    pub request_id: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fact {
    RetryAfter,
    Limit,
    Rule,
    RequestId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Escaping {
    Json,
    Markup,
    Plain,
}

impl Refusal {
    pub(super) fn new(content_type: &str, body: &str) -> Result<Self, Cause> {
        let known = "${retry_after}, ${limit}, ${rule} or ${request_id}";
        let body = placeholders::split(body.as_bytes(), known, |name| match name {
            b"retry_after" => Some(Fact::RetryAfter),
            b"limit" => Some(Fact::Limit),
            b"rule" => Some(Fact::Rule),
            b"request_id" => Some(Fact::RequestId),
            _ => None,
        })?;
        Ok(Self { content_type: content_type.into(), escaping: Escaping::of(content_type), body: body.into() })
    }

    pub fn render(&self, facts: &RefusalFacts<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        let mut digits = itoa::Buffer::new();
        for piece in &self.body {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Placeholder(Fact::RetryAfter) => {
                    out.extend_from_slice(facts.retry_after.map_or("null", |wait| digits.format(wait)).as_bytes());
                }
                Piece::Placeholder(Fact::Limit) => out.extend_from_slice(digits.format(facts.limit).as_bytes()),
                Piece::Placeholder(Fact::Rule) => self.escaping.write(facts.rule.as_bytes(), &mut out),
                Piece::Placeholder(Fact::RequestId) => self.escaping.write(facts.request_id, &mut out),
            }
        }
        out
    }

    /// The body is sent as JSON but is none, or would take a caller's text outside a string.
    pub(super) fn is_broken_json(&self) -> bool {
        let sample = RefusalFacts { retry_after: Some(1), limit: 1, rule: "rule", request_id: b"id" };
        self.escaping == Escaping::Json && serde_json::from_slice::<IgnoredAny>(&self.render(&sample)).is_err()
    }
}

impl Escaping {
    fn of(content_type: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if media_type.ends_with("json") {
            Self::Json
        } else if media_type.ends_with("xml") || media_type.ends_with("html") {
            Self::Markup
        } else {
            Self::Plain
        }
    }

    fn write(self, text: &[u8], out: &mut Vec<u8>) {
        if text.iter().all(|byte| matches!(byte, b' '..=b'~') && !b"\"'\\&<>".contains(byte)) {
            return out.extend_from_slice(text);
        }
        match self {
            Self::Json => {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(text)).to_string();
                out.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
            }
            Self::Markup => {
                for byte in Printable(text).to_string().bytes() {
                    match byte {
                        b'&' => out.extend_from_slice(b"&amp;"),
                        b'<' => out.extend_from_slice(b"&lt;"),
                        b'>' => out.extend_from_slice(b"&gt;"),
                        b'"' => out.extend_from_slice(b"&quot;"),
                        b'\'' => out.extend_from_slice(b"&#39;"),
                        _ => out.push(byte),
                    }
                }
            }
            Self::Plain => out.extend_from_slice(Printable(text).to_string().as_bytes()),
        }
    }
}

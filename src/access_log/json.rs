//! JSON lines, whose fields are known by the names that nginx, Envoy, Caddy and Traefik give them.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Reason;
use super::record::{Name, Record, Span, is_absent, split_request_line};
use super::time::{self, Times};
use crate::clock::Millis;
use crate::rules::parse_address;

/// Where a line has several fields for one thing, the lowest rank wins.
type Rank = u8;

#[derive(Clone, Copy)]
enum Role {
    Time(Rank),
    Peer(Rank),
    Method,
    Path(Rank),
    /// A request line, or an object that holds more fields.
    Request,
    /// An object of headers.
    Headers,
    Header(&'static str),
    /// A header named after the field.
    Other,
}

const REQUEST_LINE_RANK: Rank = 1;

impl Role {
    /// `name` is in lower case, with `-` for `_`.
    fn of(name: &[u8]) -> Self {
        match name {
            b"start-time" | b"startutc" | b"msec" => Self::Time(0),
            b"time" | b"timestamp" | b"@timestamp" | b"ts" | b"time-iso8601" | b"time-local" => Self::Time(1),
            // These two are the client as Caddy and Traefik made it out behind their own trusted proxies.
            b"client-ip" | b"clienthost" => Self::Peer(0),
            b"remote-addr" | b"remote-ip" | b"remote-address" | b"clientaddr" => Self::Peer(1),
            b"downstream-remote-address" | b"downstream-remote-address-without-port" => Self::Peer(1),
            b"method" | b"request-method" | b"requestmethod" => Self::Method,
            b"request-uri" | b"requestpath" | b"x-envoy-origin-path" => Self::Path(0),
            // nginx's `$uri` is decoded and may be rewritten, so its request line is better.
            b"path" | b"uri" | b"url" => Self::Path(2),
            b"request" => Self::Request,
            b"headers" | b"request-headers" => Self::Headers,
            b"authority" | b":authority" | b"requesthost" => Self::Header("host"),
            b"request-id" => Self::Header("x-request-id"),
            _ => Self::Other,
        }
    }
}

/// `record` refers to `decoded`, which is overwritten.
pub fn read(line: &[u8], times: &mut Times, record: &mut Record, decoded: &mut Vec<u8>) -> Result<(), Reason> {
    decoded.clear();
    let mut found = Found { times, record, decoded, time: None, peer: None, method: None, path: None };
    // nginx logs a client's bytes as they came.
    let line = String::from_utf8_lossy(line);
    let mut parser = serde_json::Deserializer::from_str(&line);
    let parsed = Value { found: &mut found, role: Role::Request, name: 0..0 }.deserialize(&mut parser);
    parsed.and_then(|()| parser.end()).map_err(|error| Reason::BadJson { column: error.column() })?;
    let Found { time, peer, method, path, .. } = found;
    record.time = time.ok_or(Reason::NoTime)?.1.ok_or(Reason::BadTime)?;
    (record.method, (_, record.path)) = method.zip(path).ok_or(Reason::NoRequest)?;
    // Traefik's `ClientHost` can be a whole `x-forwarded-for`.
    record.peer = peer.and_then(|(_, peer)| parse_address(decoded[peer].rsplit(|byte| *byte == b',').next()?));
    Ok(())
}

struct Found<'a> {
    times: &'a mut Times,
    record: &'a mut Record,
    decoded: &'a mut Vec<u8>,
    /// The inner `None` is a time that cannot be read.
    time: Option<(Rank, Option<Millis>)>,
    peer: Option<(Rank, Span)>,
    method: Option<Span>,
    path: Option<(Rank, Span)>,
}

fn offer<T>(best: &mut Option<(Rank, T)>, rank: Rank, value: T) {
    if best.as_ref().is_none_or(|(best, _)| rank < *best) {
        *best = Some((rank, value));
    }
}

impl Found<'_> {
    fn keep(&mut self, text: &[u8]) -> Span {
        self.decoded.extend_from_slice(text);
        self.decoded.len() - text.len()..self.decoded.len()
    }

    fn time(&mut self, rank: Rank, time: Option<Millis>) {
        offer(&mut self.time, if time.is_some() { rank } else { Rank::MAX }, time);
    }

    fn text(&mut self, role: Role, name: Span, text: &[u8]) {
        if is_absent(text) {
            return;
        }
        let value = self.keep(text);
        match role {
            Role::Time(rank) => {
                let time = self.times.read(text);
                self.time(rank, time);
            }
            Role::Peer(rank) => offer(&mut self.peer, rank, value),
            // Traefik logs a client's `Method` header after the method, under a name that reads the same.
            Role::Method => _ = self.method.get_or_insert(value),
            Role::Path(rank) => offer(&mut self.path, rank, value),
            Role::Request => {
                if let Ok((method, path)) = split_request_line(self.decoded, value) {
                    self.method = Some(method);
                    offer(&mut self.path, REQUEST_LINE_RANK, path);
                }
            }
            Role::Headers => {}
            Role::Header(name) => self.record.add_header(Name::Known(name), value, self.decoded),
            Role::Other => self.record.add_header(Name::Logged(name), value, self.decoded),
        }
    }
}

/// Keeps a field's name in the form of a header's.
struct FieldName<'f, 'a>(&'f mut Found<'a>);

impl<'de> DeserializeSeed<'de> for FieldName<'_, '_> {
    type Value = Span;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Span, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for FieldName<'_, '_> {
    type Value = Span;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a field's name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Span, E> {
        let start = self.0.decoded.len();
        self.0.decoded.extend(name.bytes().map(|byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() }));
        Ok(start..self.0.decoded.len())
    }
}

/// Files a field's value under its role.
struct Value<'f, 'a> {
    found: &'f mut Found<'a>,
    role: Role,
    name: Span,
}

impl<'de> DeserializeSeed<'de> for Value<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.found.text(self.role, self.name, text.as_bytes());
        Ok(())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        if let Role::Time(rank) = self.role {
            self.found.time(rank, time::unix(number));
        }
        Ok(())
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    /// Caddy lists the lines of each header.
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { found, role, name } = self;
        while items.next_element_seed(Value { found, role, name: name.clone() })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        if !matches!(self.role, Role::Request | Role::Headers) {
            return IgnoredAny.visit_map(fields).map(drop);
        }
        while let Some(mut name) = fields.next_key_seed(FieldName(self.found))? {
            // A client names its own headers, so none of them may pass for the log's time or peer.
            let mut role = Role::Other;
            if let Role::Request = self.role {
                let text = &self.found.decoded[name.clone()];
                role = Role::of(text);
                // nginx has `http_x_api_key` and Traefik `request_X-Api-Key`.
                name.start += ["http-", "request-"]
                    .iter()
                    .find(|prefix| text.starts_with(prefix.as_bytes()))
                    .map_or(0, |prefix| prefix.len());
            }
            fields.next_value_seed(Value { found: self.found, role, name })?;
        }
        Ok(())
    }
}

//! Spans of decisions, which join the gateway's trace.

use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;

use super::counts::{Event, Method};
use super::paths::clipped;
use crate::decision::{Call, CallError, Decision};
use crate::descriptor::Printable;

/// Spans that wait for the collector. Past this they are dropped.
const QUEUE: usize = 8192;

/// It holds no descriptor values.
#[derive(Clone, Debug)]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    pub parent_id: Option<u64>,
    pub method: Method,
    pub start: SystemTime,
    pub length: Duration,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}

/// A span that has begun.
pub(super) struct Open {
    trace_id: u128,
    parent_id: Option<u64>,
    start: (SystemTime, Instant),
}

pub(super) struct Tracer {
    sampling_rate: f64,
    queue: Mutex<Vec<Span>>,
}

/// The trace, the parent and whether they are sampled, from a W3C `traceparent`.
pub(super) fn parse_parent(text: &str) -> Option<(u128, u64, bool)> {
    let mut fields = text.split('-');
    let mut hex = |digits| {
        let well_formed = |field: &&str| field.len() == digits && field.bytes().all(|byte| byte.is_ascii_hexdigit());
        u128::from_str_radix(fields.next().filter(well_formed)?, 16).ok()
    };
    let (version, trace, parent, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // Later versions may add fields.
    let valid = version != 0xFF && trace != 0 && parent != 0 && (version > 0 || fields.next().is_none());
    valid.then_some((trace, parent as u64, flags & 1 == 1))
}

impl Tracer {
    pub fn new(sampling_rate: f64) -> Self {
        Self { sampling_rate, queue: Mutex::default() }
    }

    pub fn take(&self) -> Vec<Span> {
        std::mem::take(&mut self.queue.lock())
    }

    /// `None` if the call is not sampled.
    pub fn begin(&self, headers: &HeaderMap) -> Option<Box<Open>> {
        static NAME: HeaderName = HeaderName::from_static("traceparent");
        let (trace_id, parent_id) = match headers.get(&NAME).and_then(|value| parse_parent(value.to_str().ok()?)) {
            Some((trace, parent, sampled)) => sampled.then_some((trace, Some(parent)))?,
            None => (fastrand::f64() < self.sampling_rate).then(|| (fastrand::u128(1..), None))?,
        };
        Some(Box::new(Open { trace_id, parent_id, start: (SystemTime::now(), Instant::now()) }))
    }

    /// Returns whether the queue had room.
    pub fn end(&self, open: &Open, method: Method, call: &Call<'_>, result: Result<&Decision<'_>, &CallError>) -> bool {
        let Open { trace_id, parent_id, start: (start, since) } = *open;
        let length = since.elapsed();
        let mut attributes = vec![
            ("cupo.domain", Printable(clipped(call.domain)).to_string()),
            ("cupo.verdict", Event::of_result(result).verdict().into()),
        ];
        if let Ok(decision) = result {
            attributes.extend(decision.refused_by().map(|rule| ("cupo.refused_by", rule.into())));
            attributes.extend(decision.shadow_refused_by().map(|rule| ("cupo.shadow_refused_by", rule.into())));
        }
        let (id, error) = (fastrand::u64(1..), result.err().map(CallError::to_string));
        let mut queue = self.queue.lock();
        let has_room = queue.len() < QUEUE;
        if has_room {
            queue.push(Span { trace_id, id, parent_id, method, start, length, attributes, error });
        }
        has_room
    }
}

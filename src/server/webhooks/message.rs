//! A webhook's body and signature. docs/credits.md describes both for receivers.

use ring::hmac;
use serde_json::json;

use crate::clock::{Millis, SECOND};
use crate::store::{Notice, Secret};

fn hex(tag: hmac::Tag) -> String {
    tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn signing_key(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret)
}

/// Replicas and restarts agree on it, and it tells nothing of the store's own secret.
pub(in crate::server) fn default_secret(store: Secret) -> String {
    hex(hmac::sign(&signing_key(&store.0), b"cupo webhooks"))
}

pub(super) fn event_id(notice: &Notice) -> String {
    format!("{:016x}", notice.id)
}

/// The same in every attempt.
pub(super) fn body(notice: &Notice) -> String {
    let text = String::from_utf8_lossy;
    let entries =
        notice.subject.entries.iter().map(|entry| json!({"key": text(entry.key), "value": text(entry.value)}));
    let at = jiff::Timestamp::from_millisecond(notice.at as i64).unwrap_or_default();
    let body = json!({
        "id": event_id(notice),
        "type": "limit.low",
        "at": at.to_string(),
        "domain": notice.subject.domain,
        "rule": notice.rule,
        "descriptor": notice.subject.entries.to_string(),
        "entries": entries.collect::<Vec<_>>(),
        "below": notice.below,
        "remaining": notice.remaining,
    });
    body.to_string()
}

/// The time is signed too, so that a receiver can refuse a replay.
pub(super) fn signature(key: &hmac::Key, body: &str, now: Millis) -> String {
    let seconds = now / SECOND;
    format!("t={seconds},v1={}", hex(hmac::sign(key, format!("{seconds}.{body}").as_bytes())))
}

//! Reads the settings that stand beside `domain`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::field::{Field, Fields};
use super::sections;
use crate::limit::Zone;
use crate::rules::from_request::{DescriptorTemplate, X_FORWARDED_FOR};
use crate::rules::matching::address::{self, Grouping};
use crate::rules::matching::{Blocks, KeyRules, KeyType, Templates};
use crate::rules::spec::Settings;
use crate::rules::{Cause, ChargeMode, FromRequest, HeaderStyle, OnStoreFailure, Refusal, RuleError};

const HEADER_STYLES: [(&str, HeaderStyle); 5] = [
    ("retry_after", HeaderStyle::RetryAfter),
    ("none", HeaderStyle::None),
    ("ratelimit", HeaderStyle::RateLimit),
    ("x_ratelimit", HeaderStyle::XRateLimit),
    ("ietf", HeaderStyle::Ietf),
];

const FAILURE_ANSWERS: [(&str, OnStoreFailure); 4] = [
    ("local", OnStoreFailure::Local),
    ("allow", OnStoreFailure::Allow),
    ("deny", OnStoreFailure::Deny),
    ("error", OnStoreFailure::Error),
];

const LOOPBACK: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
];

pub fn read(file: &Fields<'_>) -> Result<Settings, RuleError> {
    let zone =
        |field: Field<'_>| field.parsed("an IANA time zone such as Europe/Madrid", |name| Zone::named(name).ok());
    Ok(Settings {
        charge: file.read("charge", |field| field.choice(&ChargeMode::NAMED))?,
        headers: file.read("headers", |field| field.choice(&HEADER_STYLES))?,
        refusal: file.read("refusal", refusal)?,
        zone: file.read("timezone", zone)?,
        on_store_failure: file.read("on_store_failure", |field| field.choice(&FAILURE_ANSWERS))?,
        from_request: file.read("from_request", from_request)?,
        keys: file.read("keys", keys)?.unwrap_or_default(),
    })
}

pub fn refusal(field: Field<'_>) -> Result<Refusal, RuleError> {
    let fields = field.fields(&sections::REFUSAL)?;
    let content_type = fields.read("content_type", |field| {
        field.parsed("a media type in printable ASCII, such as text/plain", |text| {
            let is_safe = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
            (is_safe && text.contains('/')).then(|| text.trim())
        })
    })?;
    let body =
        fields.get("body").ok_or_else(|| field.fail(Cause::Missing { owner: "`refusal`", needed: "a `body`" }))?;
    let text = body.parsed("text (put JSON between single quotes)", Some)?;
    Refusal::new(content_type.unwrap_or("application/json"), text).map_err(|cause| body.fail(cause))
}

fn keys(field: Field<'_>) -> Result<Vec<(String, KeyRules)>, RuleError> {
    let mut keys = std::collections::BTreeMap::new();
    field.each_pair(&mut |key| {
        keys.insert(key.name.to_owned(), key_rules(key)?);
        Ok(())
    })?;
    Ok(keys.into_iter().collect())
}

fn key_rules(key: Field<'_>) -> Result<KeyRules, RuleError> {
    let fields = key.fields(&sections::KEY)?;
    let type_name = fields.read("type", |field| field.choice(&[("ip", "ip"), ("route", "route")]))?;
    for (name, owner, needed, type_needed) in [
        ("ipv4_prefix", "`ipv4_prefix`", "`type: ip`", "ip"),
        ("ipv6_prefix", "`ipv6_prefix`", "`type: ip`", "ip"),
        ("templates", "`templates`", "`type: route`", "route"),
    ] {
        if let Some(field) = fields.get(name).filter(|_| type_name != Some(type_needed)) {
            return Err(Cause::Missing { owner, needed }.at(&field.key.location()));
        }
    }
    let prefix = |name, bits| fields.read(name, |field| Ok(field.number_in(0, bits)? as u8));
    let key_type = match type_name {
        None => KeyType::Text,
        Some("ip") => KeyType::Ip(Grouping {
            ipv4_prefix: prefix("ipv4_prefix", 32)?.unwrap_or(32),
            ipv6_prefix: prefix("ipv6_prefix", 128)?.unwrap_or(64),
        }),
        Some(_) => {
            let mut templates = Box::<Templates>::default();
            fields.list("templates", |item| templates.insert(item.text()?).map_err(|cause| item.fail(cause)))?;
            KeyType::Route(templates)
        }
    };
    Ok(KeyRules { key_type, show: fields.read("show", Field::flag)?.unwrap_or(type_name.is_some()) })
}

fn from_request(field: Field<'_>) -> Result<FromRequest, RuleError> {
    let fields = field.fields(&sections::FROM_REQUEST)?;
    let header = fields.read("client_ip_header", |field| field.parsed("a header name", |name| name.parse().ok()))?;
    let block = |item: Field<'_>| address::parse_block(item.text()?).map_err(|cause| item.fail(cause));
    let mut trusted_proxies = Blocks::default();
    for block in fields.read("trusted_proxies", |field| field.list(block))?.unwrap_or_else(|| LOOPBACK.into()) {
        trusted_proxies.insert(block, ());
    }
    let template = |item: Field<'_>| DescriptorTemplate::parse(item.text()?).map_err(|cause| item.fail(cause));
    let descriptors = fields.list("descriptors", template)?;
    if descriptors.is_empty() {
        return Err(
            field.fail(Cause::Missing { owner: "`from_request`", needed: "at least one item in `descriptors`" })
        );
    }
    let client_ip_header = header.unwrap_or(X_FORWARDED_FOR);
    Ok(FromRequest { client_ip_header, trusted_proxies, descriptors })
}

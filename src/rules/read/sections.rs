//! The keys that each part of a rule file may have.

use crate::rules::Cause;
use crate::rules::error::excerpt;
use crate::rules::spelling::nearest;

pub struct Section {
    place: &'static str,
    pub keys: &'static [&'static str],
}

pub const FILE: Section = Section {
    place: "at the top level",
    keys: &[
        "domain",
        "descriptors",
        "charge",
        "headers",
        "refusal",
        "timezone",
        "keys",
        "on_store_failure",
        "from_request",
    ],
};

pub const DESCRIPTOR: Section = Section {
    place: "in a descriptor",
    keys: &[
        "key",
        "value",
        "rate_limit",
        "rate_limits",
        "descriptors",
        "exempt",
        "shadow_mode",
        "quota_mode",
        "detailed_metric",
        "value_to_metric",
        "share_threshold",
        "metadata",
    ],
};

pub const LIMIT: Section = Section {
    place: "in a `rate_limit`",
    keys: &[
        "unit",
        "requests_per_unit",
        "name",
        "unlimited",
        "replaces",
        "window",
        "unit_multiplier",
        "algorithm",
        "burst",
        "max_in_flight",
        "lease",
        "cost",
        "plans",
        "idempotent",
        "notify",
        "refusal",
    ],
};

pub const REPLACES: Section = Section { place: "in an item of `replaces`", keys: &["name"] };
pub const NOTIFY: Section = Section { place: "in `notify`", keys: &["below", "url"] };
pub const REFUSAL: Section = Section { place: "in `refusal`", keys: &["content_type", "body"] };
pub const KEY: Section =
    Section { place: "in an item of `keys`", keys: &["type", "ipv4_prefix", "ipv6_prefix", "templates", "show"] };
pub const FROM_REQUEST: Section =
    Section { place: "in `from_request`", keys: &["client_ip_header", "trusted_proxies", "descriptors"] };

const ALL: [&Section; 8] = [&FILE, &DESCRIPTOR, &LIMIT, &REPLACES, &NOTIFY, &REFUSAL, &KEY, &FROM_REQUEST];

impl Section {
    pub fn check(&self, key: &str) -> Result<(), Cause> {
        if self.keys.contains(&key) {
            return Ok(());
        }
        if let Some(home) = ALL.iter().find(|section| section.keys.contains(&key)) {
            return Err(Cause::MisplacedKey { key: key.into(), place: self.place, home: home.place });
        }
        let nearest_in = |section: &Self| nearest(key, section.keys.iter().copied());
        let elsewhere = || ALL.iter().find_map(|section| Some((nearest_in(section)?, section.place)));
        let hint = match (nearest_in(self), elsewhere()) {
            _ if key.contains('\u{A0}') => "it has a no-break space (U+00A0) where YAML needs a plain one".into(),
            (Some(meant), _) => format!("did you mean `{meant}`?"),
            (None, Some((meant, home))) => format!("did you mean `{meant}`, which goes {home}?"),
            (None, None) => format!("the keys here are {}", self.keys.join(", ")),
        };
        Err(Cause::UnknownKey { key: excerpt(key), place: self.place, hint })
    }
}

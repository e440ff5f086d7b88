//! Random settings, rule files and calls.
//!
//! They stay clear of the reference's defects that would corrupt its later answers: no name holds an underscore, no
//! override differs in unit from another limit on its counter, and no two rules nest metadata under one key.

use std::fmt;

use cupo::limit::Unit;
use cupo::proto::common::RateLimitDescriptor;
use cupo::proto::common::rate_limit_descriptor::{Entry, RateLimitOverride};
use cupo::proto::ratelimit::RateLimitRequest;
use fastrand::Rng;

/// What the names of shadow limits start with, so that their statuses can be told.
pub const SHADOW: &str = "shadow";

const KEYS: [&str; 4] = ["a", "b", "A", "path.key"];
/// As written in YAML, and as sent.
const VALUES: [(&str, &str); 10] = [
    ("x", "x"),
    ("xy", "xy"),
    ("'xyx'", "xyx"),
    ("\"y\"", "y"),
    ("X", "X"),
    ("200", "200"),
    ("010", "010"),
    ("yes", "yes"),
    ("/é z", "/é z"),
    ("~", ""),
];
const WILDCARDS: [&str; 7] = ["x*", "'*'", "'*y'", "x*x", "'*y*'", "x*y*", "'*0'"];
const NAMES: [&str; 3] = ["one", "two", "three"];

fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub struct Switches {
    pub quota_mode: bool,
    shadow_mode: bool,
    headers: bool,
    metadata: bool,
}

impl Switches {
    pub fn new(rng: &mut Rng) -> Self {
        Self { quota_mode: one_in(rng, 6), shadow_mode: one_in(rng, 8), headers: rng.bool(), metadata: rng.bool() }
    }
}

impl fmt::Display for Switches {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { quota_mode, shadow_mode, headers, metadata } = self;
        write!(out, "QUOTA_MODE={quota_mode} SHADOW_MODE={shadow_mode} RESPONSE_DYNAMIC_METADATA={metadata} ")?;
        write!(out, "LIMIT_RESPONSE_HEADERS_ENABLED={headers} LIMIT_RESET_HEADER=X-Reset")
    }
}

pub struct RandomDomain {
    pub file: String,
    name: String,
    rng: Rng,
    /// Every limit has this unit, so that any descriptor may carry an override.
    only_unit: Option<Unit>,
    /// Otherwise its rules may have metric flags, under which the reference loses metadata.
    has_metadata: bool,
    /// The entries that lead to each rule. `None` where many values do.
    paths: Vec<Vec<(&'static str, Option<&'static str>)>>,
}

impl RandomDomain {
    pub fn new(name: String, mut rng: Rng) -> Self {
        let (only_unit, has_metadata) = (rng.bool().then(|| pick(&mut rng, &Unit::ALL)), rng.bool());
        let mut this =
            Self { file: format!("domain: {name}\n"), name, rng, only_unit, has_metadata, paths: Vec::new() };
        this.write_level(&[]);
        this
    }

    fn write(&mut self, depth: usize, line: impl fmt::Display) {
        self.file += &format!("{:indent$}{line}\n", "", indent = depth * 2);
    }

    fn write_level(&mut self, parent: &[(&'static str, Option<&'static str>)]) {
        let (depth, mut taken) = (parent.len(), Vec::new());
        self.write(depth, "descriptors:");
        for _ in 0..self.rng.usize(1..8 - 2 * depth) {
            let key = pick(&mut self.rng, &KEYS);
            let (written, sent) = match self.rng.u32(..3) {
                0 => ("", ""),
                1 => (pick(&mut self.rng, &WILDCARDS), ""),
                _ => pick(&mut self.rng, &VALUES),
            };
            let identity = (key, if written == "~" { "" } else { written });
            if taken.contains(&identity) {
                continue;
            }
            taken.push(identity);
            let path = [parent, &[(key, Some(sent).filter(|sent| !sent.is_empty()))]].concat();
            self.write(depth, format_args!("- key: {key}"));
            if !written.is_empty() {
                self.write(depth + 1, format_args!("value: {written}"));
            }
            if written.contains('*') && self.rng.bool() {
                self.write(depth + 1, "share_threshold: true");
            }
            self.write_settings(depth + 1);
            if depth < 2 && one_in(&mut self.rng, 3) {
                self.write_level(&path);
            }
            self.paths.push(path);
        }
    }

    fn write_settings(&mut self, depth: usize) {
        let shadow = one_in(&mut self.rng, 10);
        let metrics = !self.has_metadata;
        for (flag, on) in [
            ("shadow_mode", shadow),
            ("quota_mode", one_in(&mut self.rng, 5)),
            ("detailed_metric", metrics && one_in(&mut self.rng, 5)),
            ("value_to_metric", metrics && one_in(&mut self.rng, 5)),
        ] {
            if on {
                let spelling = pick(&mut self.rng, &["true", "yes", "On"]);
                self.write(depth, format_args!("{flag}: {spelling}"));
            }
        }
        if self.has_metadata && self.rng.bool() {
            let (shared, own) = (pick(&mut self.rng, &NAMES), self.file.len());
            self.write(depth, format_args!("metadata: {{{shared}: {own}, at{own}: {{list: [1.5, text, true]}}}}"));
        }
        if one_in(&mut self.rng, 6) {
            return;
        }
        let rng = &mut self.rng;
        let mut fields = vec![if one_in(rng, 12) {
            "unlimited: true".to_owned()
        } else {
            let unit = self.only_unit.unwrap_or_else(|| pick(rng, &Unit::ALL)).name();
            let unit = if one_in(rng, 4) { unit.to_uppercase() } else { unit.to_owned() };
            format!("unit: {unit}, requests_per_unit: {}", pick(rng, &[0, 1, 2, 5, 10, 30, 100, 300, 4_000_000_000u32]))
        }];
        let name = if shadow { Some(SHADOW) } else { rng.bool().then(|| pick(rng, &NAMES)) };
        fields.extend(name.map(|name| format!("name: {name}")));
        let replaced = pick(rng, &["one", "two", SHADOW, "absent"]);
        if one_in(rng, 5) && name != Some(replaced) {
            fields.push(format!("replaces: [{{name: {replaced}}}]"));
        }
        self.write(depth, format_args!("rate_limit: {{{}}}", fields.join(", ")));
    }

    pub fn call(&mut self) -> RateLimitRequest {
        let domain = match self.rng.u32(..200) {
            0 => String::new(),
            1 | 2 => "unknown".to_owned(),
            _ => self.name.clone(),
        };
        let count = if one_in(&mut self.rng, 200) { 0 } else { self.rng.usize(1..5) };
        let descriptors = (0..count).map(|_| self.descriptor()).collect();
        RateLimitRequest { domain: domain.into(), descriptors, hits_addend: pick(&mut self.rng, &[0, 0, 0, 1, 2, 7]) }
    }

    fn descriptor(&mut self) -> RateLimitDescriptor {
        let rng = &mut self.rng;
        let mut path = self.paths[rng.usize(..self.paths.len())].clone();
        match rng.u32(..16) {
            0 => _ = path.pop(),
            1 => path.push((pick(rng, &KEYS), None)),
            2 => path[0] = (pick(rng, &KEYS), None),
            _ => {}
        }
        // An override has no word for a week.
        let limit = (one_in(rng, 12) && self.only_unit != Some(Unit::Week)).then(|| {
            if self.only_unit.is_none() {
                path = vec![("overridden", None)];
            }
            let unit = self.only_unit.unwrap_or(Unit::Minute).wire_number();
            RateLimitOverride { requests_per_unit: pick(rng, &[0, 3, 50]), unit, unit_multiplier: None }
        });
        let entry = |(key, value): (&'static str, Option<&'static str>)| Entry {
            key: key.into(),
            value: value.unwrap_or_else(|| pick(rng, &VALUES).1).into(),
        };
        let entries = path.into_iter().map(entry).collect();
        let hits_addend = one_in(rng, 6).then(|| pick(rng, &[0, 1, 1, 2, 3, 3, 20, 5_000_000_000]));
        RateLimitDescriptor { entries, limit, hits_addend, is_negative_hits: false }
    }
}

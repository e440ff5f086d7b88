//! Checks specs against each other and builds the tree that calls walk.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicU32;

use ahash::AHashMap;

use super::error::excerpt;
use super::matching::{KeyRules, KeyType, Level, Selector};
use super::spec::{AlgorithmSpec, DescriptorSpec, DomainSpec, LimitSpec, Settings, WindowSpec};
use super::{Cause, CountedBy, Domain, Limit, Node, RuleError, RuleSet, label, read};
use crate::clock::{MINUTE, Millis};
use crate::limit::{Algorithm, Window, Zone};

const DEFAULT_LEASE: Millis = MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoadOptions {
    /// A domain defined twice gets the rules of both, where otherwise that is an error.
    pub merge_domains: bool,
}

impl RuleSet {
    /// Loads the text of one file.
    pub fn parse(file_name: &str, text: &str) -> Result<Self, RuleError> {
        Self::compile(read::domains(file_name, text)?, LoadOptions::default())
    }

    /// One error refuses the whole set.
    pub fn compile(specs: Vec<DomainSpec>, options: LoadOptions) -> Result<Self, RuleError> {
        let mut by_name = BTreeMap::new();
        for spec in specs {
            if spec.name.is_empty() {
                return Err(Cause::Missing { owner: "a rule file", needed: "a non-empty `domain`" }.at(&spec.location));
            }
            match by_name.entry(spec.name.clone()) {
                Entry::Vacant(vacant) => _ = vacant.insert(spec),
                Entry::Occupied(mut first) if options.merge_domains => {
                    let first = first.get_mut();
                    first.descriptors.extend(spec.descriptors);
                    merge_settings(&mut first.settings, spec.settings).map_err(|cause| cause.at(&spec.location))?;
                }
                Entry::Occupied(first) => {
                    let first = first.get().location.clone();
                    return Err(Cause::DuplicateDomain { name: excerpt(&spec.name), first }.at(&spec.location));
                }
            }
        }
        let domains = by_name.into_iter().map(|(name, spec)| Ok((name.into_bytes().into(), domain(spec)?)));
        Ok(Self { domains: domains.collect::<Result<_, _>>()?, awaited: false })
    }
}

fn merge_settings(first: &mut Settings, second: Settings) -> Result<(), Cause> {
    fn merge<T: PartialEq>(name: &str, first: &mut Option<T>, second: Option<T>) -> Result<(), Cause> {
        if first.is_none() {
            *first = second;
        } else if second.is_some() && *first != second {
            return Err(Cause::SettingDiffers(name.into()));
        }
        Ok(())
    }
    merge("charge", &mut first.charge, second.charge)?;
    merge("headers", &mut first.headers, second.headers)?;
    merge("refusal", &mut first.refusal, second.refusal)?;
    merge("timezone", &mut first.zone, second.zone)?;
    merge("on_store_failure", &mut first.on_store_failure, second.on_store_failure)?;
    merge("from_request", &mut first.from_request, second.from_request)?;
    for (key, rules) in second.keys {
        match first.keys.iter().find(|(known, _)| *known == key) {
            None => first.keys.push((key, rules)),
            Some((_, known)) if *known == rules => {}
            Some(_) => return Err(Cause::SettingDiffers(format!("keys.{}", excerpt(key)))),
        }
    }
    Ok(())
}

fn domain(spec: DomainSpec) -> Result<Domain, RuleError> {
    let settings = spec.settings;
    let keys = settings.keys.into_iter().map(|(key, rules)| (key.into_bytes().into(), rules)).collect();
    let zone = settings.zone.unwrap_or_default();
    let root = Compiler { keys: &keys, zone: &zone }.level(spec.descriptors, "")?;
    Ok(Domain {
        name: spec.name,
        charge: settings.charge,
        headers: settings.headers.unwrap_or_default(),
        refusal: settings.refusal,
        zone,
        on_store_failure: settings.on_store_failure.unwrap_or_default(),
        from_request: settings.from_request,
        location: spec.location,
        statistics_slot: AtomicU32::new(0),
        keys,
        root,
    })
}

struct Compiler<'a> {
    keys: &'a AHashMap<Box<[u8]>, KeyRules>,
    zone: &'a Zone,
}

impl Compiler<'_> {
    fn level(&self, specs: Vec<DescriptorSpec>, parent_path: &str) -> Result<Level, RuleError> {
        let count = specs.len();
        Level::new(count, specs.into_iter().map(|spec| self.node(spec, parent_path)))
    }

    fn node(&self, spec: DescriptorSpec, parent_path: &str) -> Result<(Node, Selector), RuleError> {
        let located = |cause: Cause| cause.at(&spec.location);
        if spec.key.is_empty() {
            return Err(located(Cause::Missing { owner: "a descriptor", needed: "a non-empty `key`" }));
        }
        let key_type = self.keys.get(spec.key.as_bytes()).map_or(&KeyType::Text, |rules| &rules.key_type);
        let (value, selector) = key_type.selector(&spec.key, spec.value).map_err(located)?;
        let counted_by = match (&selector, spec.share_threshold) {
            (Selector::Block(_), false) => CountedBy::ValueInBlock,
            (_, false) => CountedBy::Value,
            (Selector::Block(_) | Selector::Wildcard | Selector::KeyWildcard, true) => CountedBy::Pattern,
            (Selector::Exact | Selector::AnyValue, true) => return Err(located(Cause::NothingToShare)),
        };
        let path = label::of_node(parent_path, &spec.key, &value);
        let limits = self.limits(spec.limits, &path)?.into_iter().collect();
        let children = (!spec.descriptors.is_empty()).then(|| self.level(spec.descriptors, &path)).transpose()?;
        let node = Node {
            key: spec.key,
            value,
            counted_by,
            limits,
            exempt: spec.exempt,
            shadow_mode: spec.shadow_mode,
            quota_mode: spec.quota_mode,
            detailed_metric: spec.detailed_metric,
            value_to_metric: spec.value_to_metric,
            metadata: spec.metadata.filter(|metadata| !metadata.is_empty()),
            location: spec.location,
            children: children.map(Box::new),
        };
        Ok((node, selector))
    }

    fn limits(&self, specs: Vec<LimitSpec>, path: &str) -> Result<Vec<Limit>, RuleError> {
        let count = specs.len();
        let unnamed = specs.iter().filter(|spec| spec.name.is_empty()).count();
        let mut limits: Vec<Limit> = Vec::with_capacity(count);
        let mut identities = AHashMap::new();
        for spec in specs {
            let located = |cause: Cause| cause.at(&spec.location);
            check_names(&spec).map_err(located)?;
            let algorithm = self.algorithm(&spec).map_err(located)?;
            if count > 1 {
                let algorithm = algorithm.as_ref().ok_or_else(|| located(Cause::UnlimitedAmongOthers))?;
                if let Some(earlier) = identities.insert(algorithm.identity(), limits.len()) {
                    let first = limits[earlier].location.clone();
                    return Err(located(if algorithm.is_balance() || algorithm.is_concurrency() {
                        Cause::SecondOfKind { algorithm: algorithm.name(), first }
                    } else {
                        Cause::DuplicateLimit(first)
                    }));
                }
            }
            let name = Some(spec.name).filter(|name| !name.is_empty());
            limits.push(Limit {
                label: match (&name, &algorithm) {
                    (Some(name), _) => label::of_name(name),
                    (None, Some(algorithm)) if unnamed > 1 => label::among_several(path, algorithm),
                    (None, _) => path.to_owned(),
                },
                name,
                algorithm,
                amount: spec.amount.unwrap_or(0),
                cost: spec.cost.unwrap_or(1),
                plans: spec.plans,
                replaces: spec.replaces,
                idempotent: spec.idempotent,
                notify: spec.notify,
                refusal: spec.refusal,
                location: spec.location,
                statistics_slot: AtomicU32::new(0),
            });
        }
        Ok(limits)
    }

    /// `None` for an unlimited limit.
    fn algorithm(&self, spec: &LimitSpec) -> Result<Option<Algorithm>, Cause> {
        if spec.unlimited {
            let conflict = |_| Err(Cause::Conflict { key: "unit".into(), with: "unlimited: true".into() });
            return spec.window.map_or(Ok(None), conflict);
        }
        let missing = |owner, needed| Cause::Missing { owner, needed };
        let window = |owner| {
            let window = spec.window.ok_or_else(|| missing(owner, "a `unit` or a `window`"))?;
            spec.amount.ok_or_else(|| missing(owner, "`requests_per_unit`"))?;
            Ok::<_, Cause>(match window {
                WindowSpec::Units { unit, multiplier } => Window::of_unit(unit, multiplier, self.zone),
                WindowSpec::Length(length) => Window::of_length(length),
            })
        };
        Ok(Some(match spec.algorithm {
            AlgorithmSpec::FixedWindow => Algorithm::FixedWindow(window("a limit")?),
            AlgorithmSpec::SlidingWindow => Algorithm::SlidingWindow(window("a limit")?),
            AlgorithmSpec::TokenBucket { burst } => Algorithm::TokenBucket { window: window("a limit")?, burst },
            AlgorithmSpec::Concurrency { lease } => {
                spec.amount.ok_or_else(|| missing("a concurrency limit", "`max_in_flight`"))?;
                Algorithm::Concurrency { lease: lease.unwrap_or(DEFAULT_LEASE) }
            }
            AlgorithmSpec::Balance => {
                let has_allowance = spec.window.is_some() || spec.amount.is_some() || !spec.plans.is_empty();
                Algorithm::Balance { allowance: has_allowance.then(|| window("a balance's allowance")).transpose()? }
            }
        }))
    }
}

fn check_names(spec: &LimitSpec) -> Result<(), Cause> {
    if spec.name.contains(char::is_control) {
        Err(Cause::UnsafeName(excerpt(&spec.name)))
    } else if spec.replaces.iter().any(String::is_empty) {
        Err(Cause::Missing { owner: "an item of `replaces`", needed: "a non-empty `name`" })
    } else if spec.replaces.contains(&spec.name) {
        Err(Cause::ReplacesItself(excerpt(&spec.name)))
    } else {
        Ok(())
    }
}

//! Reads one limit.

use std::collections::BTreeMap;

use url::Url;

use super::field::{Field, Fields};
use super::{sections, settings};
use crate::clock::LONGEST;
use crate::limit::Unit;
use crate::rules::spec::{AlgorithmSpec, LimitSpec, WindowSpec};
use crate::rules::{Cause, Location, Notify, RuleError};

const ALGORITHMS: [(&str, AlgorithmSpec); 5] = [
    ("fixed_window", AlgorithmSpec::FixedWindow),
    ("sliding_window", AlgorithmSpec::SlidingWindow),
    ("token_bucket", AlgorithmSpec::TokenBucket { burst: None }),
    ("concurrency", AlgorithmSpec::Concurrency { lease: None }),
    ("balance", AlgorithmSpec::Balance),
];

pub fn read(fields: &Fields<'_>, location: Location) -> Result<LimitSpec, RuleError> {
    let name = fields.text("name")?;
    let replaces = fields.list("replaces", |item| item.fields(&sections::REPLACES)?.text("name"))?;
    let requests_per_unit = fields.read("requests_per_unit", Field::number)?;
    if fields.flag("unlimited")? {
        check_unlimited(fields)?;
        return Ok(LimitSpec { name, replaces, unlimited: true, location, ..LimitSpec::default() });
    }
    Ok(LimitSpec {
        name,
        unlimited: false,
        algorithm: algorithm(fields)?,
        window: window(fields)?,
        amount: requests_per_unit.or(fields.read("max_in_flight", Field::number)?),
        cost: fields.read("cost", Field::number)?,
        plans: fields.read("plans", plans)?.unwrap_or_default(),
        replaces,
        idempotent: fields.flag("idempotent")?,
        notify: fields.read("notify", notify)?,
        refusal: fields.read("refusal", settings::refusal)?,
        location,
    })
}

/// As in envoyproxy/ratelimit, an unlimited limit may keep a `requests_per_unit`, and a `unit` that names no unit.
fn check_unlimited(fields: &Fields<'_>) -> Result<(), RuleError> {
    let fits = |key: &&str| match *key {
        "unit" => fields.get(key).is_none_or(|field| unit(field).is_err()),
        _ => matches!(*key, "unlimited" | "name" | "replaces" | "requests_per_unit") || fields.get(key).is_none(),
    };
    let misfit = sections::LIMIT.keys.iter().copied().find(|key| !fits(key));
    fields.forbid(misfit.as_slice(), || "unlimited: true".into())
}

fn algorithm(fields: &Fields<'_>) -> Result<AlgorithmSpec, RuleError> {
    let chosen = fields.read("algorithm", |field| field.choice(&ALGORITHMS.map(|choice| (choice.0, choice))))?;
    let (name, algorithm) = chosen.unwrap_or(ALGORITHMS[0]);
    let forbid = |keys| fields.forbid(keys, || format!("algorithm: {name}"));
    match algorithm {
        AlgorithmSpec::TokenBucket { .. } => {
            forbid(&["max_in_flight", "lease"])?;
            Ok(AlgorithmSpec::TokenBucket { burst: fields.read("burst", |field| field.number_in(1, u64::MAX))? })
        }
        AlgorithmSpec::Concurrency { .. } => {
            forbid(&["unit", "window", "unit_multiplier", "requests_per_unit", "burst", "cost"])?;
            Ok(AlgorithmSpec::Concurrency { lease: fields.read("lease", Field::duration)? })
        }
        _ => forbid(&["burst", "max_in_flight", "lease"]).map(|()| algorithm),
    }
}

fn unit(field: Field<'_>) -> Result<Unit, RuleError> {
    field.choice(&Unit::ALL.map(|unit| (unit.name(), unit)))
}

fn window(fields: &Fields<'_>) -> Result<Option<WindowSpec>, RuleError> {
    if let Some(length) = fields.read("window", Field::duration)? {
        fields.forbid(&["unit", "unit_multiplier"], || "window".into())?;
        return Ok(Some(WindowSpec::Length(length)));
    }
    match (fields.read("unit", unit)?, fields.get("unit_multiplier")) {
        (unit, None) => Ok(unit.map(WindowSpec::from)),
        (None, Some(field)) => Err(field.fail(Cause::Missing { owner: "`unit_multiplier`", needed: "a `unit`" })),
        (Some(unit), Some(field)) => {
            let most = (LONGEST / unit.nominal_length()).min(u32::MAX.into());
            Ok(Some(WindowSpec::Units { unit, multiplier: field.number_in(1, most)? as u32 }))
        }
    }
}

fn plans(field: Field<'_>) -> Result<Vec<(String, u64)>, RuleError> {
    let mut plans = BTreeMap::new();
    field.each_pair(&mut |plan| {
        if plan.name.is_empty() {
            return Err(plan.fail(Cause::Missing { owner: "a plan", needed: "a name" }));
        }
        plans.insert(plan.name.to_owned(), plan.number()?);
        Ok(())
    })?;
    Ok(plans.into_iter().collect())
}

fn notify(field: Field<'_>) -> Result<Notify, RuleError> {
    let fields = field.fields(&sections::NOTIFY)?;
    let required =
        |name, needed| fields.get(name).ok_or_else(|| field.fail(Cause::Missing { owner: "`notify`", needed }));
    let web_url = |text| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(Notify {
        below: required("below", "`below`")?.number()?,
        url: required("url", "a `url`")?.parsed("an http:// or https:// URL", web_url)?.into(),
    })
}

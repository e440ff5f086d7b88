//! Turns xDS resources into rules.

use prost::Message;
use prost_types::value::Kind;
use prost_types::{Any, Struct, Value};
use serde_json::{Map, Value as Json};

use crate::descriptor::Printable;
use crate::limit::Unit;
use crate::proto::config::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy};
use crate::rules::spec::{DescriptorSpec, DomainSpec, LimitSpec};
use crate::rules::{Cause, LoadOptions, Location, RuleError, RuleSet};

pub(super) const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// Every rule repeats its resource's name in its location.
const LONGEST_NAME: usize = 120;

/// One error refuses the whole set.
pub(super) fn compile(resources: &[Any], options: LoadOptions) -> Result<RuleSet, RuleError> {
    let domains = resources.iter().map(domain);
    RuleSet::compile(domains.collect::<Result<_, _>>()?, options)
}

fn location(place: String) -> Location {
    Location { file: place.into(), ..Location::default() }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_NAME)]
}

fn domain(resource: &Any) -> Result<DomainSpec, RuleError> {
    let refused = |found| RuleError {
        location: location("xds".into()),
        cause: Cause::BadValue { subject: "a resource".into(), expected: "a RateLimitConfig".into(), found },
    };
    if resource.type_url != TYPE_URL {
        return Err(refused(format!("`{}`", Printable(shortened(&resource.type_url).as_bytes()))));
    }
    let config = RateLimitConfig::decode(resource.value.as_slice());
    let config = config.map_err(|error| refused(format!("damaged bytes ({})", shortened(&error.to_string()))))?;
    let place = format!("xds:{}", shortened(if config.name.is_empty() { &config.domain } else { &config.name }));
    Ok(DomainSpec {
        name: config.domain,
        descriptors: level(config.descriptors, &format!("{place}:descriptors")),
        location: location(place),
        ..DomainSpec::default()
    })
}

/// With no lines to point at, a rule is placed by its position at each level: `xds:edge:descriptors[2][0]`.
fn level(descriptors: Vec<RateLimitDescriptor>, parent: &str) -> Vec<DescriptorSpec> {
    let convert = |(index, descriptor): (usize, RateLimitDescriptor)| {
        let location = location(format!("{parent}[{index}]"));
        DescriptorSpec {
            key: descriptor.key,
            value: descriptor.value,
            limits: descriptor.rate_limit.into_iter().map(|policy| limit(policy, location.clone())).collect(),
            descriptors: level(descriptor.descriptors, &location.file),
            shadow_mode: descriptor.shadow_mode,
            quota_mode: descriptor.quota_mode,
            detailed_metric: descriptor.detailed_metric,
            metadata: descriptor.metadata.map(object),
            location,
            ..DescriptorSpec::default()
        }
    };
    descriptors.into_iter().enumerate().map(convert).collect()
}

fn limit(policy: RateLimitPolicy, location: Location) -> LimitSpec {
    LimitSpec {
        name: policy.name,
        unlimited: policy.unlimited,
        window: Unit::from_wire_number(policy.unit).map(Into::into),
        // Protobuf cannot tell 0 from absent, and 0 is how a management server blocks a client.
        amount: Some(policy.requests_per_unit.into()),
        replaces: policy.replaces.into_iter().map(|replaced| replaced.name).collect(),
        location,
        ..LimitSpec::default()
    }
}

fn object(fields: Struct) -> Map<String, Json> {
    fields.fields.into_iter().map(|(key, value)| (key, json(value))).collect()
}

fn json(value: Value) -> Json {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Json::Null,
        Some(Kind::BoolValue(truth)) => truth.into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(json).collect(),
        Some(Kind::StructValue(fields)) => object(fields).into(),
    }
}

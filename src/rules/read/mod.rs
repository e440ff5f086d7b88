//! Turns the text of a rule file into specs. Mistakes that one key shows are caught here, where its position is known.

mod field;
mod limit;
mod metadata;
pub(super) mod sections;
mod settings;
mod yaml;

use field::{Field, Fields};
use yaml::{Kind, Tree};
pub(super) use yaml::{LARGEST_FILE, check_size};

use super::spec::{DescriptorSpec, DomainSpec, LimitSpec};
use super::{Location, RuleError};

/// One spec for each document that is not empty. A file with none gives a nameless spec, which does not compile.
pub(super) fn domains(file_name: &str, text: &str) -> Result<Vec<DomainSpec>, RuleError> {
    let tree = Tree::parse(file_name, text)?;
    let documents = tree.documents().filter(|document| document.kind() != Kind::Null);
    let mut specs = documents.map(|document| domain(Field::document(document))).collect::<Result<Vec<_>, _>>()?;
    if specs.is_empty() {
        let location = Location { file: file_name.into(), line: 1, column: 1 };
        specs.push(DomainSpec { location, ..DomainSpec::default() });
    }
    Ok(specs)
}

fn domain(document: Field<'_>) -> Result<DomainSpec, RuleError> {
    let fields = document.fields(&sections::FILE)?;
    Ok(DomainSpec {
        name: fields.text("domain")?,
        settings: settings::read(&fields)?,
        descriptors: fields.list("descriptors", descriptor)?,
        location: fields.get("domain").unwrap_or(document).key.location(),
    })
}

fn descriptor(item: Field<'_>) -> Result<DescriptorSpec, RuleError> {
    let fields = item.fields(&sections::DESCRIPTOR)?;
    Ok(DescriptorSpec {
        key: fields.text("key")?,
        value: fields.text("value")?,
        limits: limits(&fields)?,
        exempt: fields.flag("exempt")?,
        shadow_mode: fields.flag("shadow_mode")?,
        quota_mode: fields.flag("quota_mode")?,
        detailed_metric: fields.flag("detailed_metric")?,
        value_to_metric: fields.flag("value_to_metric")?,
        share_threshold: fields.flag("share_threshold")?,
        metadata: Some(metadata::object(fields.all("metadata"))?),
        descriptors: fields.list("descriptors", descriptor)?,
        location: item.value.location(),
    })
}

fn limits(descriptor: &Fields<'_>) -> Result<Vec<LimitSpec>, RuleError> {
    let Some(single) = descriptor.get("rate_limit") else {
        let read = |item: Field<'_>| limit::read(&item.fields(&sections::LIMIT)?, item.value.location());
        return descriptor.list("rate_limits", read);
    };
    descriptor.forbid(&["rate_limits"], || "rate_limit".into())?;
    // As in envoyproxy/ratelimit, a `rate_limit` written over a merged one changes only the keys that it states.
    let fields = Fields::overlaid(descriptor.all("rate_limit"), &sections::LIMIT)?;
    Ok(vec![limit::read(&fields, single.key.location())?])
}

//! Reads free-form `metadata` as JSON.

use serde_json::{Map, Number, Value};

use super::field::{Field, boolean, integer};
use super::yaml::Kind;
use crate::rules::RuleError;

/// The pairs of all the maps, later ones winning.
pub fn object<'a>(maps: impl Iterator<Item = Field<'a>>) -> Result<Map<String, Value>, RuleError> {
    let mut object = Map::new();
    for map in maps {
        map.each_pair(&mut |field| {
            object.insert(field.name.to_owned(), value(field)?);
            Ok(())
        })?;
    }
    Ok(object)
}

fn value(field: Field<'_>) -> Result<Value, RuleError> {
    Ok(match field.value.kind() {
        Kind::Null => Value::Null,
        Kind::Quoted => field.text()?.into(),
        Kind::Plain => {
            let text = field.text()?;
            boolean(text).map(Value::Bool).or_else(|| number(text).map(Value::Number)).unwrap_or_else(|| text.into())
        }
        Kind::List => field.list(value)?.into(),
        Kind::Map => object(std::iter::once(field))?.into(),
    })
}

/// JSON has no infinity or NaN, so those stay text.
fn number(text: &str) -> Option<Number> {
    let float = || Some(text).filter(|text| !text.starts_with('_'))?.replace('_', "").parse().ok();
    integer(text).and_then(Number::from_i128).or_else(|| Number::from_f64(float()?))
}

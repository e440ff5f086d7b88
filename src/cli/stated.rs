//! Tells a flag that was given from one left at its default.

use std::collections::BTreeMap;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, Error};

/// The flags given on the command line or through their variables, by field name. It adds no flag of its own.
///
/// It must be the first field of its command, because clap removes each value as it fills a field.
pub(super) struct Stated(BTreeMap<String, IsOff>);

/// A switch whose variable says false.
type IsOff = bool;

impl Stated {
    pub fn has(&self, field: &str) -> bool {
        self.0.contains_key(field)
    }

    /// Sets `target` to the flag's value if the flag was given.
    pub fn set<T>(&self, field: &str, target: &mut T, value: T) {
        if self.has(field) {
            *target = value;
        }
    }

    /// Whether any flag of a family asks for something.
    pub fn has_any(&self, prefix: &str) -> bool {
        self.0.iter().any(|(field, is_off)| field.starts_with(prefix) && !is_off)
    }
}

impl clap::FromArgMatches for Stated {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let stated = matches.ids().filter(|id| matches.value_source(id.as_str()) != Some(ValueSource::DefaultValue));
        let is_off = |id: &str| matches!(matches.try_get_one(id), Ok(Some(false)));
        Ok(Self(stated.map(|id| (id.to_string(), is_off(id.as_str()))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.append(&mut Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl clap::Args for Stated {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

//! Translates the environment of envoyproxy/ratelimit ("the reference") into cupo's settings.
//!
//! A variable that is set is honoured, explained in the log, or stops the start. Whatever a cupo flag or a `CUPO_*`
//! variable states is left alone.

mod catalogue;
mod decisions;
mod go;
mod listeners;
mod rules;
mod store;
mod telemetry;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::OsString;
use std::path::Path;

pub(super) use self::variables::{EnvError, Note, Variables};
use super::logging::Logging;
use super::stated::Stated;
use crate::server::Settings;

/// The name under which the reference's image holds its binary.
const REFERENCE_NAME: &str = "ratelimit";

pub(super) fn runs_as_reference() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(REFERENCE_NAME))
}

/// The process's arguments. Under the reference's name, `serve` needs no saying.
pub(super) fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let is_flag = |first: &OsString| first.as_encoded_bytes().starts_with(b"--") && first != "--version";
    if runs_as_reference() && arguments.get(1).is_none_or(is_flag) {
        arguments.insert(1, "serve".into());
    }
    arguments
}

pub(super) struct Translation<'a> {
    pub variables: Variables,
    pub stated: &'a Stated,
    /// The binary runs under the reference's name, so its listeners default to every interface.
    pub as_reference: bool,
}

impl Translation<'_> {
    /// Returns what the log should say, once it has started.
    pub fn apply(mut self, settings: &mut Settings, logging: &mut Logging) -> Result<Vec<Note>, EnvError> {
        self.logging(logging)?;
        self.listeners(settings)?;
        self.health(&mut settings.health_needs)?;
        self.decisions(&mut settings.decisions)?;
        self.store(&mut settings.store)?;
        self.telemetry(settings)?;
        self.rules(&mut settings.rules)?;
        catalogue::explain_unused(&mut self.variables);
        Ok(self.variables.into_notes())
    }
}

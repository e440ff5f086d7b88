//! Reads variables, and keeps track of those that nothing has read.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::go;
use crate::net::ClientIdentity;

/// None of these repeats a value, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum EnvError {
    #[error("{name}: {cause}")]
    Variable { name: &'static str, cause: String },
    #[error(
        "there are no rules to serve: pass --rules PATH or --xds ADDR, \
         or set RUNTIME_ROOT or CONFIG_TYPE as for envoyproxy/ratelimit"
    )]
    NoRules,
    #[error("{} is not a folder; RUNTIME_ROOT, RUNTIME_SUBDIRECTORY and RUNTIME_APPDIRECTORY lead there", .0.display())]
    NoRuleFolder(PathBuf),
}

pub(super) fn refused(name: &'static str, cause: impl Display) -> EnvError {
    EnvError::Variable { name, cause: cause.to_string() }
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::cli) enum Note {
    /// Nothing is lost.
    Harmless(String),
    /// cupo does not do what the deployment expects.
    Warning(String),
}

impl Note {
    pub fn log(&self) {
        match self {
            Self::Harmless(text) => tracing::info!("{text}"),
            Self::Warning(text) => tracing::warn!("{text}"),
        }
    }
}

pub(in crate::cli) struct Variables {
    unread: BTreeMap<String, String>,
    notes: Vec<Note>,
}

impl FromIterator<(String, String)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self { unread: variables.into_iter().collect(), notes: Vec::new() }
    }
}

impl Variables {
    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// Each variable is read once. `Some("")` if it is set but empty.
    pub(super) fn raw(&mut self, name: &str) -> Option<String> {
        self.unread.remove(name)
    }

    /// Templates write an empty value for a setting that was left out, so that counts as unset.
    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.raw(name).filter(|text| !text.is_empty())
    }

    pub(super) fn path(&mut self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    pub(super) fn parsed<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, EnvError> {
        self.text(name).map(|text| parse(text.trim()).map_err(|cause| refused(name, cause))).transpose()
    }

    pub(super) fn boolean(&mut self, name: &'static str) -> Result<Option<bool>, EnvError> {
        self.parsed(name, go::boolean)
    }

    /// A boolean that is off unless set.
    pub(super) fn is_on(&mut self, name: &'static str) -> Result<bool, EnvError> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    pub(super) fn duration(&mut self, name: &'static str) -> Result<Option<Duration>, EnvError> {
        self.parsed(name, go::duration)
    }

    /// One of some words, in any case.
    pub(super) fn choice<T: Copy>(&mut self, name: &'static str, words: &[(&str, T)]) -> Result<Option<T>, EnvError> {
        self.parsed(name, |text| {
            let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, meaning)| *meaning);
            let known: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            found.ok_or_else(|| format!("expected one of {}", known.join(", ")))
        })
    }

    pub(super) fn port(&mut self, name: &'static str) -> Result<Option<u16>, EnvError> {
        if self.unread.get(name).is_some_and(|value| is_service_link(name, value)) {
            self.raw(name);
            self.harmless(format!("{name} is skipped: it is the link that Kubernetes sets for a Service, not a port"));
        }
        self.parsed(name, |text| text.parse().map_err(|_| "expected a port from 0 to 65535"))
    }

    pub(super) fn identity(
        &mut self,
        cert: &'static str,
        key: &'static str,
    ) -> Result<Option<ClientIdentity>, EnvError> {
        match (self.path(cert), self.path(key)) {
            (Some(cert), Some(key)) => Ok(Some(ClientIdentity { cert, key })),
            (None, None) => Ok(None),
            (Some(_), None) => Err(refused(cert, format_args!("it needs {key} too"))),
            (None, Some(_)) => Err(refused(key, format_args!("it needs {cert} too"))),
        }
    }

    /// The names of the variables that have a value which nothing has read.
    pub(super) fn unread(&self) -> Vec<String> {
        let unread = self.unread.iter().filter(|(name, value)| !value.is_empty() && !is_service_link(name, value));
        unread.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn harmless(&mut self, text: impl Into<String>) {
        self.notes.push(Note::Harmless(text.into()));
    }

    pub(super) fn warn(&mut self, text: impl Into<String>) {
        self.notes.push(Note::Warning(text.into()));
    }

    pub(super) fn into_notes(self) -> Vec<Note> {
        self.notes
    }
}

/// For a Service named `redis`, Kubernetes gives each pod `REDIS_PORT=tcp://10.0.0.1:6379`, `REDIS_SERVICE_HOST`,
/// `REDIS_PORT_6379_TCP_ADDR` and more.
fn is_service_link(name: &str, value: &str) -> bool {
    let names_port = name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|next: char| next.is_ascii_digit()));
    let is_url = name.ends_with("_PORT") && value.contains("://");
    is_url || names_port || name.ends_with("_SERVICE_HOST") || name.contains("_SERVICE_PORT")
}

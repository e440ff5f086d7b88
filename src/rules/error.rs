//! Why rules do not load.

use super::Location;
use crate::descriptor::{BadDescriptor, Printable};

#[derive(Debug, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct RuleError {
    pub location: Location,
    pub cause: Cause,
}

/// Text taken from the rules is already shortened and safe to print.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot be read: {0}")]
    Unreadable(std::io::Error),
    #[error("the folder holds no *.yaml or *.yml file")]
    NoFiles,
    #[error("the file is not UTF-8 text; save it as UTF-8")]
    NotUtf8,
    #[error("the file is larger than {0} MiB")]
    TooLarge(usize),
    #[error("nested more than {0} levels deep")]
    TooDeep(usize),
    #[error("aliases expand to more than {0} MiB")]
    TooManyAliases(usize),
    #[error("an alias cannot be used inside its own anchor")]
    AliasLoop,
    #[error("invalid YAML: {0}")]
    Syntax(String),
    #[error("{subject} must be {expected}, not {found}")]
    BadValue { subject: String, expected: String, found: String },
    #[error("unknown key `{key}` {place}; {hint}")]
    UnknownKey { key: String, place: &'static str, hint: String },
    #[error("`{key}` does not belong {place}; it goes {home}")]
    MisplacedKey { key: String, place: &'static str, home: &'static str },
    #[error("{owner} needs {needed}")]
    Missing { owner: &'static str, needed: &'static str },
    #[error("`{key}` cannot be used with `{with}`")]
    Conflict { key: String, with: String },
    #[error("duplicate domain `{name}`, first defined at {first}")]
    DuplicateDomain { name: String, first: Location },
    #[error("`{0}` differs from an earlier definition of the same domain")]
    SettingDiffers(String),
    #[error("duplicate descriptor `{rule}`, first defined at {first}")]
    DuplicateRule { rule: String, first: Location },
    #[error("duplicate limit: the one at {0} has the same algorithm and window, so they would share a counter")]
    DuplicateLimit(Location),
    #[error("a descriptor can have one `{algorithm}` limit, and there is one at {first}")]
    SecondOfKind { algorithm: &'static str, first: Location },
    #[error("an `unlimited` limit cannot stand beside other limits")]
    UnlimitedAmongOthers,
    #[error("`replaces` names the limit itself, `{0}`")]
    ReplacesItself(String),
    #[error("`share_threshold` needs a value with a `*` wildcard, or a CIDR block on a key of `type: ip`")]
    NothingToShare,
    #[error("the name `{0}` holds a control character, which is unsafe in a header")]
    UnsafeName(String),
    #[error("`{0}` is not an IP address or a CIDR block such as 10.0.0.0/8")]
    BadBlock(String),
    #[error("bad route template or value `{route}`: {reason}")]
    BadRoute { route: String, reason: &'static str },
    #[error("unknown placeholder `${{{name}}}`; use {known}")]
    UnknownPlaceholder { name: String, known: &'static str },
    #[error("a `${{` is never closed by `}}`")]
    UnclosedPlaceholder,
    #[error("bad descriptor: {0}")]
    BadDescriptor(BadDescriptor),
}

impl Cause {
    pub(super) fn at(self, location: &Location) -> RuleError {
        RuleError { location: location.clone(), cause: self }
    }
}

/// The start of a user's text, safe to print.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 120;
    match text.as_ref() {
        text if text.len() > LONGEST => format!("{}...", Printable(&text[..LONGEST])),
        text => Printable(text).to_string(),
    }
}

//! Rules: reading, checking, compiling and matching them.
//!
//! `files` finds the text, `read` turns it into a [`spec`], `compile` turns that into the `model`, and `matching`
//! walks the model for each call.

mod compile;
mod error;
mod files;
mod from_request;
mod label;
mod matching;
mod model;
mod placeholders;
mod read;
mod refusal;
pub mod spec;
mod spelling;
mod watcher;

pub use compile::LoadOptions;
pub use error::{Cause, RuleError};
pub use files::RuleFiles;
pub use from_request::{FromRequest, Request, RequestDescriptors};
pub use matching::NOT_AN_ADDRESS;
pub use model::*;
pub use refusal::{Refusal, RefusalFacts};
pub use watcher::Watcher;

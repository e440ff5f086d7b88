//! Rules: reading, checking, compiling and matching them.
//!
//! `files` finds the text, `read` turns it into a [`spec`], `compile` turns that into the `model`, and `matching`
//! walks the model for each call.

mod compile;
mod error;
pub mod explain;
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
#[cfg(test)]
mod tests;
mod warnings;
mod watcher;

pub use compile::LoadOptions;
pub use error::{Cause, RuleError, excerpt};
pub use files::RuleFiles;
pub use from_request::{FromRequest, Request, RequestDescriptors};
pub use matching::NOT_AN_ADDRESS;
pub use matching::address::parse as parse_address;
pub use matching::route::without_origin;
pub use model::*;
pub use refusal::{Refusal, RefusalFacts};
pub use warnings::{Doubt, Warning};
pub use watcher::Watcher;

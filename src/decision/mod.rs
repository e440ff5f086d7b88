//! The one path from a call to a decision, used by every interface.
//!
//! `plan` matches the call against the rules and lists its checks, `judge` runs them in the store as one transaction,
//! and `outcome`, `headers` and `metadata` say what came of it.

mod assigned;
mod call;
pub mod control;
mod engine;
mod headers;
mod holds;
mod judge;
mod metadata;
mod names;
mod notices;
mod outcome;
mod plan;
mod wants;

pub use call::{Call, CallError, CallLimit, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES};
pub use engine::{Engine, Options};
pub use headers::HeaderNames;
pub use holds::{HoldError, Reservation, Settled, SettledPart};
pub use judge::{Check, Fault, Payment, Verdict};
pub use outcome::{Decision, Outcome, Status};
pub use plan::{Applied, CALL_OVERRIDE, Part, PartKind, Source};

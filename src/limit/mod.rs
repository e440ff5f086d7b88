//! Windows and algorithms. Everything here is pure: state, limit, time and cost in; verdict and state out.

mod algorithm;
mod window;

pub use algorithm::Algorithm;
pub use window::{Unit, UnknownZone, Window, Zone};

//! Windows and algorithms. Everything here is pure: state, limit, time and cost in; verdict and state out.

mod algorithm;
mod balance;
mod bucket;
mod fixed;
mod meter;
#[cfg(test)]
mod tests;
mod timeline;
mod usage;
mod window;

pub use algorithm::Algorithm;
pub use balance::Balance;
pub use bucket::Bucket;
pub use fixed::Count;
pub use meter::{Charge, Counting, Holder, Meter};
pub use timeline::Timeline;
pub use usage::Usage;
pub use window::{Unit, UnknownZone, Window, Zone};

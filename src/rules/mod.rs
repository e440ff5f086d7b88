//! Rules: reading, checking, compiling and matching them.

mod model;

pub use model::*;

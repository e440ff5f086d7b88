//! What the data folder keeps.

mod crashes;
mod format;

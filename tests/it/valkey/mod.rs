//! The Valkey store, against real servers.

mod access;
mod faults;
mod histories;
mod replicas;

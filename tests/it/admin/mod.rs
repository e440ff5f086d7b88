//! The admin service and its commands.

mod access;
mod commands;
mod credit;
mod transfer;

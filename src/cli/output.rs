//! Printing for people.

use std::error::Error;
use std::io::{self, Write};

use tonic::{Code, Status};

use crate::descriptor::Printable;
use crate::net::root_cause;

/// A reader that has gone is no error, so that the command still ends with its own exit code.
pub(super) fn print(text: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Lines up columns. No cell can drive the terminal.
pub(super) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let safe = |row: [String; N]| row.map(|cell| Printable(cell.as_bytes()).to_string());
    let rows: Vec<_> = std::iter::once(head.map(str::to_owned)).chain(rows.into_iter().map(safe)).collect();
    // One long value should not push every other row apart.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `1 domain`, `2 domains`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn sorted_table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_unstable();
    table(head, rows)
}

/// To the second, in UTC.
pub(super) fn moment(timestamp: prost_types::Timestamp) -> String {
    prost_types::Timestamp { nanos: 0, ..timestamp }.to_string()
}

/// In its two largest units, such as `3d 4h`.
pub(super) fn span(length: prost_types::Duration) -> String {
    match length.seconds {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// Why a call to `service` failed. `flag` gave its address.
pub(super) fn failure(status: &Status, service: &str, flag: &str) -> String {
    let message = Printable(status.message().as_bytes());
    match status.code() {
        Code::Unimplemented => format!("this address does not serve {service}; check {flag}"),
        _ if let Some(cause) = status.source() => {
            format!("{service} gave no answer: {}; check {flag}, and whether it needs --tls", root_cause(cause))
        }
        // What tonic makes of an HTTP reply that is not gRPC.
        Code::Internal => format!("unexpected reply ({message}); check that {flag} is the address of {service}"),
        _ => message.to_string(),
    }
}

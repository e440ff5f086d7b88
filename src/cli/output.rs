//! Printing for people.

use std::io::{self, Write};

use crate::descriptor::Printable;

/// Unlike `println!`, it does not panic when the reader has gone.
pub(super) fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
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

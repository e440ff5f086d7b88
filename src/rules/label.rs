//! What limits are called in headers, metrics and logs.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::limit::Algorithm;

/// Besides everything that is not ASCII: what would end a header, or a quoted string in one.
const UNSAFE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// A longer label is cut here and ends in a checksum of the whole.
const LONGEST: usize = 200;

pub(super) fn of_name(name: &str) -> String {
    finish(utf8_percent_encode(name, UNSAFE).collect())
}

/// `parent.key=value`.
pub(super) fn of_node(parent: &str, key: &str, value: &str) -> String {
    let dot = if parent.is_empty() { "" } else { "." };
    let equals = if value.is_empty() { "" } else { "=" };
    let parts = [parent, dot, key, equals, value];
    finish(parts.into_iter().flat_map(|part| utf8_percent_encode(part, UNSAFE)).collect())
}

/// Tells apart the unnamed limits of one node by what their counters differ in, so reordering them renames none.
pub(super) fn among_several(path: &str, algorithm: &Algorithm) -> String {
    match algorithm {
        Algorithm::FixedWindow(window) => format!("{path}[{window}]"),
        Algorithm::SlidingWindow(window) | Algorithm::TokenBucket { window, .. } => {
            format!("{path}[{}/{window}]", algorithm.name())
        }
        Algorithm::Concurrency { .. } | Algorithm::Balance { .. } => format!("{path}[{}]", algorithm.name()),
    }
}

fn finish(mut label: String) -> String {
    if label.len() > LONGEST {
        label = format!("{}~{:08x}", &label[..LONGEST], crc32fast::hash(label.as_bytes()));
    }
    // A header's value cannot start or end with a space.
    if label.starts_with(' ') {
        label.replace_range(..1, "%20");
    }
    if label.ends_with(' ') {
        label.replace_range(label.len() - 1.., "%20");
    }
    label
}

//! Bar charts and short numbers.

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The last `width` values as bars, top row first. `top` fills every row, and anything above 0 shows.
pub(super) fn bars(values: &[u32], top: u32, width: usize, height: usize) -> Vec<String> {
    let values = &values[values.len().saturating_sub(width)..];
    let eighths = |value: u32| (u64::from(value) * 8 * height as u64).div_ceil(top.max(1).into()) as usize;
    let row = |row: usize| {
        let bars: String = values.iter().map(|value| BLOCKS[eighths(*value).saturating_sub(8 * row).min(8)]).collect();
        format!("{bars:>width$}")
    };
    (0..height).rev().map(row).collect()
}

/// `0.4`, `1280`, `12.8k`, `3.1M`.
pub(super) fn short(number: f64) -> String {
    let (scaled, suffix) = match number {
        ..1e4 => (number, ""),
        ..999_500.0 => (number / 1e3, "k"),
        ..999_500_000.0 => (number / 1e6, "M"),
        _ => (number / 1e9, "G"),
    };
    let digits = if scaled < 100.0 { (scaled * 10.0).round() / 10.0 } else { scaled.round() };
    format!("{digits}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_stack_and_the_smallest_value_shows() {
        assert_eq!(bars(&[9, 0, 1, 500, 750, 1000], 1000, 5, 2), ["   ▄█", " ▁███"]);
        assert_eq!(bars(&[], 0, 3, 1), ["   "]);
    }

    #[test]
    fn numbers_are_shortened() {
        assert_eq!([0.0, 0.4, 1280.2, 12_849.0, 999_999.0].map(short), ["0", "0.4", "1280", "12.8k", "1M"]);
    }
}

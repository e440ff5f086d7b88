//! The one source of wall-clock time, so that tests and replays can supply their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, de};

/// Milliseconds: since the Unix epoch for a moment, otherwise a length of time.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// The expiry of what never expires. Moments fit in 48 bits, which reach the year 10889.
pub const NEVER: Millis = (1 << 48) - 1;

#[derive(Clone, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    /// The system's, plus so many milliseconds. Clones share the shift.
    Shifted(Arc<AtomicI64>),
    Manual(ManualClock),
}

impl Clock {
    pub fn now(&self) -> Millis {
        match self {
            Self::System => SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_secs() * SECOND + Millis::from(since.subsec_millis())),
            Self::Shifted(shift) => Self::System.now().saturating_add_signed(shift.load(Ordering::Relaxed)),
            Self::Manual(clock) => clock.now(),
        }
    }

    /// Sets a shifted clock by another, which showed `theirs` at some moment since this one showed `asked`.
    /// It moves no further than that proves necessary, so a slow answer does it no harm.
    pub fn follow(&self, theirs: Millis, asked: Millis) {
        if let Self::Shifted(shift) = self {
            let nearest = theirs.max(asked).min(self.now());
            shift.fetch_add(theirs.wrapping_sub(nearest).cast_signed(), Ordering::Relaxed);
        }
    }
}

/// A clock that moves only when told to. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    pub fn at(now: Millis) -> Self {
        Self(Arc::new(AtomicU64::new(now)))
    }

    pub fn now(&self) -> Millis {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, now: Millis) {
        self.0.store(now, Ordering::Relaxed);
    }

    pub fn advance(&self, by: Millis) {
        self.0.fetch_add(by, Ordering::Relaxed);
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self::Manual(clock)
    }
}

/// Whole seconds, rounded up so that a client who waits this long has waited enough.
pub fn seconds_up(length: Millis) -> u64 {
    length.div_ceil(SECOND)
}

const SUFFIXES: [(&str, Millis); 5] = [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)];

/// The longest length of time that a rule or flag may state: a hundred years.
pub const LONGEST: Millis = 36_500 * DAY;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a whole number and a unit, such as 500ms, 90s, 5m, 12h or 7d, from 1ms to 36500d")]
pub struct BadDuration;

/// Reads `500ms`, `90s`, `5m`, `12h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Millis, BadDuration> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).ok_or(BadDuration)?);
    let (_, unit) = SUFFIXES.iter().find(|(name, _)| *name == suffix).ok_or(BadDuration)?;
    let length = number.parse::<u64>().ok().and_then(|count| count.checked_mul(*unit));
    length.filter(|length| (1..=LONGEST).contains(length)).ok_or(BadDuration)
}

/// For serde: refuses a stored number outside `LEAST..=MOST`, which arithmetic on times relies on.
pub(crate) fn within<'de, const LEAST: u64, const MOST: u64, D, T>(stored: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Copy + Into<u64>,
{
    let number = Some(T::deserialize(stored)?).filter(|number| (LEAST..=MOST).contains(&(*number).into()));
    number.ok_or_else(|| de::Error::custom("a time is out of range"))
}

/// The inverse of [`parse_duration`], in the largest unit that divides the length.
pub fn format_duration(length: Millis) -> String {
    let divides = |(_, unit): &(&str, Millis)| length >= *unit && length.is_multiple_of(*unit);
    let (suffix, unit) = SUFFIXES.into_iter().find(divides).unwrap_or(("s", SECOND));
    format!("{}{suffix}", length / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip() {
        for text in ["500ms", "90s", "5m", "12h", "7d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn bad_durations_are_refused() {
        for text in ["", "5", "s", "0s", "-1s", "1.5s", "1w", "99999999999999999999d", "36501d"] {
            assert_eq!(parse_duration(text), Err(BadDuration), "{text}");
        }
    }
}

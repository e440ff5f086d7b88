//! The ways in which logs write a time.

use jiff::Timestamp;

use crate::clock::{HOUR, MINUTE, Millis, NEVER, SECOND};

/// The length of `10/Oct/2000:13:55:36 -0700`.
pub const COMMON_LENGTH: usize = 26;

/// Remembers the last day read, so that most lines cost only the reading of their time of day.
#[derive(Default)]
pub struct Times {
    /// A midnight in the common log format, and its Unix time in milliseconds.
    midnight: Option<([u8; COMMON_LENGTH], i64)>,
}

impl Times {
    /// RFC 3339, the common log format, or a Unix time.
    pub fn read(&mut self, text: &[u8]) -> Option<Millis> {
        if let Ok(common @ [_, _, b'/', ..]) = <&[u8; COMMON_LENGTH]>::try_from(text) {
            return self.common(common);
        }
        let text = str::from_utf8(text).ok()?;
        match text.parse() {
            Ok(number) => unix(number),
            Err(_) => text.parse::<Timestamp>().ok()?.as_millisecond().try_into().ok(),
        }
    }

    fn common(&mut self, text: &[u8; COMMON_LENGTH]) -> Option<Millis> {
        let mut day = *text;
        let mut since_midnight = 0;
        for (place, most, unit) in [(12, 23, HOUR), (15, 59, MINUTE), (18, 60, SECOND)] {
            let digit = |place: usize| char::from(text[place]).to_digit(10).map(Millis::from);
            since_midnight += Some(digit(place)? * 10 + digit(place + 1)?).filter(|count| *count <= most)? * unit;
            day[place..place + 2].fill(b'0');
        }
        let midnight = match self.midnight {
            Some((known, midnight)) if known == day => midnight,
            _ => self.midnight.insert((day, Timestamp::strptime("%d/%b/%Y:%T %z", day).ok()?.as_millisecond())).1,
        };
        since_midnight.checked_add_signed(midnight)
    }
}

/// A Unix time in seconds, milliseconds, microseconds or nanoseconds. For dates from 1974 on, its size tells which.
pub fn unix(number: f64) -> Option<Millis> {
    let micros = match number {
        0.0..1e11 => number * 1e6,
        1e11..1e14 => number * 1e3,
        1e14..1e17 => number,
        1e17.. => number / 1e3,
        _ => return None,
    };
    // Rounding first keeps a fraction such as .123, which a float holds as .12299..., in its own millisecond.
    Some(micros.round() as u64 / 1000).filter(|millis| *millis < NEVER)
}

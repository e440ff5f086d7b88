//! Spans of time: where they start and end, and how replies name them.

use std::fmt;
use std::sync::Arc;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::clock::{DAY, HOUR, LONGEST, MINUTE, Millis, NEVER, SECOND, format_duration, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    pub const ALL: [Self; 7] = [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        ["second", "minute", "hour", "day", "week", "month", "year"][self as usize]
    }

    /// A month counts as 30 days and a year as 365, as in Envoy's headers.
    pub fn nominal_length(self) -> Millis {
        [SECOND, MINUTE, HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY][self as usize]
    }

    /// The unit's number in Envoy's protobuf enums, where 0 is unknown.
    pub fn wire_number(self) -> i32 {
        [1, 2, 3, 4, 7, 5, 6][self as usize]
    }

    pub fn from_wire_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.wire_number() == number)
    }
}

/// The time zone whose midnights bound days, weeks, months and years. UTC by default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(Option<Arc<TimeZone>>);

#[derive(Debug, thiserror::Error)]
#[error("expected an IANA time zone such as Europe/Madrid")]
pub struct UnknownZone;

impl Zone {
    pub fn named(name: &str) -> Result<Self, UnknownZone> {
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or(UnknownZone)?;
        Ok(Self((zone != TimeZone::UTC).then(|| Arc::new(zone))))
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC")
    }
}

impl TryFrom<String> for Zone {
    type Error = UnknownZone;

    fn try_from(name: String) -> Result<Self, UnknownZone> {
        Self::named(&name)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

/// Consecutive spans of time, aligned to the Unix epoch or to a calendar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    #[serde(deserialize_with = "within::<1, LONGEST, _, _>")]
    length: Millis,
    unit: Option<Unit>,
    #[serde(deserialize_with = "within::<1, { u64::MAX }, _, _>")]
    multiplier: u32,
    /// Present when boundaries follow the calendar.
    calendar: Option<Zone>,
}

impl Window {
    /// `multiplier` units at a time. It is brought into the range from one unit to a hundred years.
    pub fn of_unit(unit: Unit, multiplier: u32, zone: &Zone) -> Self {
        let most = u32::try_from(LONGEST / unit.nominal_length()).unwrap_or(u32::MAX);
        let multiplier = multiplier.clamp(1, most);
        let follows_calendar = match unit {
            Unit::Second | Unit::Minute | Unit::Hour => false,
            Unit::Day => zone.0.is_some(),
            Unit::Week | Unit::Month | Unit::Year => true,
        };
        let length = unit.nominal_length() * Millis::from(multiplier);
        Self { length, unit: Some(unit), multiplier, calendar: follows_calendar.then(|| zone.clone()) }
    }

    /// A fixed length, reported as the largest unit up to a day that divides it.
    pub fn of_length(length: Millis) -> Self {
        let length = length.clamp(1, LONGEST);
        let units = [Unit::Day, Unit::Hour, Unit::Minute, Unit::Second];
        let unit = units.into_iter().find(|unit| length.is_multiple_of(unit.nominal_length()));
        let multiplier = unit.map_or(1, |unit| (length / unit.nominal_length()) as u32);
        Self { length, unit, multiplier, calendar: None }
    }

    /// The nominal length: calendar windows vary around it.
    pub fn length(&self) -> Millis {
        self.length
    }

    pub fn unit(&self) -> Option<Unit> {
        self.unit
    }

    pub fn follows_calendar(&self) -> bool {
        self.calendar.is_some()
    }

    pub fn multiplier(&self) -> u32 {
        self.multiplier
    }

    /// Equal for windows that share counters: `60s` and `minute` do, `30d` and `month` do not.
    /// It is part of stored keys, so it must not change.
    pub fn identity(&self) -> u64 {
        let calendar = match self.unit {
            Some(unit @ (Unit::Week | Unit::Month | Unit::Year)) => unit.wire_number() as u64,
            _ => 0,
        };
        self.length | calendar << 48
    }

    /// The first moment after the window that holds `now`.
    pub fn end(&self, now: Millis) -> Millis {
        match &self.calendar {
            None => (now - now % self.length + self.length).min(NEVER),
            Some(zone) => self.calendar_end(zone, now).unwrap_or(NEVER),
        }
    }

    fn calendar_end(&self, zone: &Zone, now: Millis) -> Option<Millis> {
        static UTC: TimeZone = TimeZone::UTC;
        let zone = zone.0.as_deref().unwrap_or(&UTC);
        let mut day = zone.to_datetime(Timestamp::from_millisecond(now.try_into().ok()?).ok()?).date();
        // Where clocks go back across midnight, the first boundary found has already passed.
        loop {
            day = self.next_first_day(day)?;
            let end = zone.to_timestamp(day.at(0, 0, 0, 0)).ok()?.as_millisecond().try_into().ok()?;
            if end > now {
                return Some(end);
            }
        }
    }

    fn next_first_day(&self, today: Date) -> Option<Date> {
        let round_up = |count: i64, step: i64| {
            let step = step * i64::from(self.multiplier);
            (count.div_euclid(step) + 1) * step
        };
        let by_days = |origin: Date, step| {
            let days = round_up(today.duration_since(origin).as_hours() / 24, step);
            origin.checked_add(Span::new().try_days(days).ok()?).ok()
        };
        let by_months = |step| {
            let months = round_up(i64::from(today.year() - 1970) * 12 + i64::from(today.month() - 1), step);
            Date::new((1970 + months / 12).try_into().ok()?, (months % 12 + 1) as i8, 1).ok()
        };
        const MONDAY_BEFORE_EPOCH: Date = date(1969, 12, 29);
        match self.unit? {
            Unit::Year => by_months(12),
            Unit::Month => by_months(1),
            Unit::Week => by_days(MONDAY_BEFORE_EPOCH, 7),
            _ => by_days(date(1970, 1, 1), 1),
        }
    }
}

/// `minute`, `12h` or `3 months`.
impl fmt::Display for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.unit, self.multiplier, &self.calendar) {
            (Some(unit), 1, _) => out.write_str(unit.name()),
            (Some(unit), count, Some(_)) => write!(out, "{count} {}s", unit.name()),
            _ => out.write_str(&format_duration(self.length)),
        }
    }
}

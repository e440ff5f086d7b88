//! Each algorithm's promise, held against seeded random histories.

use std::num::NonZeroU64;

use super::*;
use crate::clock::{DAY, HOUR, MINUTE, Millis, SECOND};
use crate::descriptor::{Entries, Subject};

const START: Millis = 1_800_000_000_000;

fn meters(length: Millis, amount: u64) -> [Meter; 5] {
    let window = Window::of_length(length);
    [
        Algorithm::FixedWindow(window.clone()),
        Algorithm::SlidingWindow(window.clone()),
        Algorithm::TokenBucket { window: window.clone(), burst: None },
        Algorithm::Concurrency { lease: length },
        Algorithm::Balance { allowance: Some(window) },
    ]
    .map(|algorithm| Meter { algorithm, amount })
}

fn admit(usage: &mut Usage, meter: &Meter, now: Millis, cost: u64) -> bool {
    usage.advance(meter, now);
    let fits = cost <= usage.remaining(meter);
    if fits {
        usage.charge(meter, now, cost, None);
    }
    fits
}

fn remaining_at(usage: &Usage, meter: &Meter, now: Millis) -> u64 {
    let mut usage = usage.clone();
    usage.advance(meter, now);
    usage.remaining(meter)
}

/// Calls `look` after each random call with the meter, its state, the time and the calls admitted so far.
fn histories(kind: usize, mut look: impl FnMut(&Meter, &Usage, Millis, &[(Millis, u64)])) {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let length = [7, 19, 500, SECOND, 90 * SECOND][random.usize(..5)];
        let meter = &meters(length, random.u64(1..30))[kind];
        let (mut usage, mut now, mut admitted) = (Usage::unused(&meter.algorithm), START, Vec::new());
        for _ in 0..150 {
            now += random.u64(..=length / 5);
            let cost = random.u64(1..5);
            if admit(&mut usage, meter, now, cost) {
                admitted.push((now, cost));
            }
            look(meter, &usage, now, &admitted);
        }
    }
}

fn admitted_since(admitted: &[(Millis, u64)], from: Millis) -> u64 {
    admitted.iter().filter(|(at, _)| *at >= from).map(|(_, cost)| cost).sum()
}

#[test]
fn a_fixed_window_counts_from_the_clock_boundary() {
    histories(0, |meter, usage, now, admitted| {
        assert_eq!(usage.remaining(meter), meter.amount - admitted_since(admitted, now - now % meter.length()));
    });
}

#[test]
fn no_span_of_a_sliding_window_admits_more_than_the_limit_and_capacity_is_at_most_a_tenth_late() {
    histories(1, |meter, usage, now, admitted| {
        let span_start = now - meter.length() + 1;
        assert!(admitted_since(admitted, span_start) <= meter.amount);
        assert!(usage.used(meter) <= admitted_since(admitted, span_start - meter.length() / 10));
    });
}

#[test]
fn a_bucket_admits_its_burst_and_its_rate_and_no_more() {
    histories(2, |meter, usage, now, admitted| {
        let (rate, length) = (i128::from(meter.amount), i128::from(meter.length()));
        let excess = |from: Millis| i128::from(admitted_since(admitted, from)) * length - i128::from(now - from) * rate;
        let missing = admitted.iter().map(|(at, _)| excess(*at)).max().unwrap_or(0).max(0);
        assert!(missing <= rate * length);
        assert_eq!(i128::from(usage.remaining(meter)), (rate * length - missing) / length);
    });
}

#[test]
fn slots_in_flight_never_pass_the_limit() {
    histories(3, |meter, _, now, admitted| assert!(admitted_since(admitted, now - meter.length() + 1) <= meter.amount));
}

#[test]
fn a_retry_passes_after_the_wait_and_not_a_millisecond_sooner() {
    for kind in 0..5 {
        histories(kind, |meter, usage, now, _| {
            let cost = usage.remaining(meter) + 1;
            match usage.wait(meter, now, cost) {
                Some(wait) => {
                    assert!(remaining_at(usage, meter, now + wait) >= cost, "{meter:?}");
                    assert!(remaining_at(usage, meter, now + wait - 1) < cost, "{meter:?}");
                }
                None => assert!(cost > meter.amount),
            }
        });
    }
}

#[test]
fn the_limit_is_whole_at_its_reset_and_at_expiry() {
    for kind in 0..5 {
        histories(kind, |meter, usage, now, _| {
            assert_eq!(remaining_at(usage, meter, now + usage.reset(meter, now).unwrap()), meter.amount);
            assert_eq!(remaining_at(usage, meter, usage.expires(meter).max(now)), meter.amount);
        });
    }
}

#[test]
fn a_clock_set_back_neither_locks_out_nor_erases() {
    for meter in meters(MINUTE, 5) {
        let mut usage = Usage::unused(&meter.algorithm);
        assert!(admit(&mut usage, &meter, START, 5));
        assert!(!admit(&mut usage, &meter, START - HOUR, 1));
        assert!(admit(&mut usage, &meter, START - HOUR + MINUTE, 5), "{meter:?}");
    }
    let just_past_midnight = START - START % DAY + MINUTE;
    for meter in meters(DAY, 5) {
        let mut usage = Usage::unused(&meter.algorithm);
        assert!(admit(&mut usage, &meter, just_past_midnight, 5));
        for now in [just_past_midnight - HOUR, just_past_midnight, just_past_midnight + HOUR] {
            assert!(!admit(&mut usage, &meter, now, 1), "{meter:?}");
        }
    }
}

#[test]
fn huge_costs_saturate_and_a_bucket_owes_at_most_one_burst() {
    for meter in meters(SECOND, 10) {
        let mut usage = Usage::unused(&meter.algorithm);
        usage.advance(&meter, START);
        (0..3).for_each(|_| _ = usage.charge(&meter, START, u64::MAX, None));
        assert_eq!(usage.remaining(&meter), 0);
        assert_eq!(usage.wait(&meter, START, u64::MAX), None);
        assert_eq!(remaining_at(&usage, &meter, START + 2 * SECOND), 10);
    }
}

#[test]
fn only_its_holder_releases_a_slot() {
    let meter = &meters(MINUTE, 2)[3];
    let mut usage = Usage::unused(&meter.algorithm);
    usage.charge(meter, START, 1, NonZeroU64::new(1));
    usage.charge(meter, START, 1, None);
    for (holder, remaining) in [(0, 0), (2, 0), (1, 1), (1, 1)] {
        usage.refund(meter, 1, NonZeroU64::new(holder));
        assert_eq!(usage.remaining(meter), remaining);
    }
}

#[test]
fn unused_amounts_go_back_only_to_the_window_that_was_charged() {
    for meter in meters(MINUTE, 10) {
        let mut usage = Usage::unused(&meter.algorithm);
        usage.advance(&meter, START);
        let charge = usage.charge(&meter, START, 8, None);
        usage.give_back(&meter, START, 3, charge);
        assert_eq!(usage.remaining(&meter), 5);
        assert!(admit(&mut usage, &meter, START + MINUTE, 10));
        usage.give_back(&meter, START + MINUTE, 3, charge);
        assert_eq!(usage.remaining(&meter), 0, "{meter:?}");
    }
}

#[test]
fn a_balance_spends_its_allowance_first_and_is_never_overdrawn() {
    let meter = &meters(DAY, 5)[4];
    let mut balance = Balance::default();
    balance.top_up(&Subject { domain: "d".into(), entries: Entries::default() }, 10).unwrap();
    balance.advance(meter, START);
    let charge = balance.charge(meter, START, 8, None);
    assert_eq!((charge.credit, balance.credit, balance.allowance.used), (3, 7, 5));
    balance.give_back(meter, START, 4, charge);
    assert_eq!((balance.credit, balance.allowance.used), (10, 4));
    assert_eq!(balance.charge(meter, START, 99, None).credit, 10);
    assert_eq!(balance.remaining(meter), 0);
}

#[test]
fn undoing_a_charge_keeps_later_ones() {
    for meter in meters(MINUTE, 10) {
        let mut usage = Usage::unused(&meter.algorithm);
        admit(&mut usage, &meter, START, 1);
        let before = usage.clone();
        admit(&mut usage, &meter, START, 2);
        let after = usage.clone();
        admit(&mut usage, &meter, START + 1, 4);
        usage.undo(&before, &after);
        assert_eq!(usage.remaining(&meter), 5, "{meter:?}");
    }
}

#[test]
fn calendar_windows_follow_the_zone_across_daylight_saving() {
    let at = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as Millis;
    let madrid = Zone::named("Europe/Madrid").unwrap();
    for (unit, zone, now, end) in [
        (Unit::Day, &madrid, "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),
        (Unit::Day, &madrid, "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),
        (Unit::Day, &Zone::named("America/Santiago").unwrap(), "2027-09-04T12:00-04:00", "2027-09-05T01:00-03:00"),
        (Unit::Week, &Zone::default(), "2027-01-07T12:00Z", "2027-01-11T00:00Z"),
        (Unit::Month, &Zone::default(), "2028-02-29T23:59Z", "2028-03-01T00:00Z"),
        (Unit::Month, &madrid, "2027-10-01T00:00+02:00", "2027-11-01T00:00+01:00"),
        (Unit::Year, &madrid, "2027-12-31T23:30Z", "2029-01-01T00:00+01:00"),
    ] {
        let meter = Meter { algorithm: Algorithm::FixedWindow(Window::of_unit(unit, 1, zone)), amount: 1 };
        let mut usage = Usage::unused(&meter.algorithm);
        assert!(admit(&mut usage, &meter, at(now), 1));
        assert!(!usage.advance(&meter, at(now)), "a long day is not a clock set back");
        assert!(!admit(&mut usage, &meter, at(end) - 1, 1), "{now}");
        assert!(admit(&mut usage, &meter, at(end), 1), "{now}");
    }
}

#[test]
fn stored_times_that_arithmetic_cannot_take_do_not_decode() {
    fn decodes<T: serde::de::DeserializeOwned>(fields: impl serde::Serialize) -> bool {
        postcard::from_bytes::<T>(&postcard::to_stdvec(&fields).unwrap()).is_ok()
    }
    let window = |length: u64, multiplier: u32| decodes::<Window>((length, Some(Unit::Month), multiplier, Some("UTC")));
    assert_eq!([window(DAY, 1), window(0, 1), window(u64::MAX, 1), window(DAY, 0)], [true, false, false, false]);
    assert_eq!([MINUTE, u64::MAX].map(|lease| decodes::<Algorithm>((3_u8, lease))), [true, false]);
    assert_eq!([START, u64::MAX].map(|at| decodes::<Charge>((at, 0_u64))), [true, false]);
}

#[test]
fn undoing_a_refund_keeps_later_charges() {
    let holder = NonZeroU64::new(7);
    for meter in meters(MINUTE, 10).iter().filter(|meter| !meter.algorithm.is_balance()) {
        let mut usage = Usage::unused(&meter.algorithm);
        admit(&mut usage, meter, START, 1);
        usage.charge(meter, START, 2, holder);
        let before = usage.clone();
        usage.refund(meter, 2, holder);
        let after = usage.clone();
        admit(&mut usage, meter, START + 1, 4);
        usage.undo(&before, &after);
        assert_eq!(usage.remaining(meter), 3, "{meter:?}");
    }
}

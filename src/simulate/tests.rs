use super::report::{Lowest, Report};
use super::*;
use crate::clock::{DAY, HOUR, MINUTE, SECOND};
use crate::rules::RuleSet;

/// The start of a day.
const START: Millis = 1_799_971_200_000;

fn replay(rules: &str) -> Replay {
    let text = format!("domain: d\nfrom_request: {{descriptors: ['user=${{header.user}}', 'all=all']}}\n{rules}");
    Replay::new(RuleSet::parse("rules.yaml", &text).unwrap(), None).unwrap()
}

fn per_user(limit: &str) -> String {
    format!("keys: {{user: {{show: true}}}}\ndescriptors: [{{key: user, rate_limit: {{{limit}}}}}]")
}

/// Each call is a time after [`START`] and a user.
fn log(calls: impl IntoIterator<Item = (Millis, u64)>) -> String {
    let line = |(time, user)| format!("{{\"ts\":{},\"request\":\"GET /\",\"user\":\"u{user}\"}}\n", START + time);
    calls.into_iter().map(line).collect()
}

fn run(rules: &str, log: &str) -> Report {
    let simulation = Simulation { rules: replay(rules), against: None, most_clients: 3, on_refusal: None };
    simulation.run(AccessLog::open(log.as_bytes()).unwrap()).unwrap()
}

/// A few busy users among many quiet ones, with bursts and lulls.
fn uneven_traffic(seed: u64, calls: usize) -> String {
    let (mut random, mut time) = (fastrand::Rng::with_seed(seed), 0);
    log((0..calls).map(|_| {
        let pause = if time / 5000 % 3 == 0 { 20 } else { 200 };
        time += random.u64(1..pause);
        let among = random.u64(1..30);
        (time, random.u64(..among))
    }))
}

#[test]
fn the_lowest_limits_admit_their_share_and_one_less_does_not() {
    let cases = [
        ("auto", "fixed_window"),
        ("always", "fixed_window, cost: 3"),
        ("auto", "sliding_window"),
        ("always", "sliding_window, cost: 2"),
        ("in_order", "token_bucket, cost: 2"),
        ("always", "token_bucket"),
        ("auto", "token_bucket, burst: 5"),
    ];
    for (seed, (charge, algorithm)) in (0..).zip(cases) {
        let log = uneven_traffic(seed, 2000);
        let with = |amount| {
            let limit = per_user(&format!("window: 3s, requests_per_unit: {amount}, algorithm: {algorithm}"));
            run(&format!("charge: {charge}\n{limit}"), &log)
        };
        let Lowest { p99, p99_9, all } = with(4).rules[0].lowest_limit;
        assert!(p99 < all, "{algorithm}");
        for (lowest, tolerance) in [(p99, 20), (p99_9, 2), (all, 0)] {
            let refused = [lowest.unwrap(), lowest.unwrap() - 1].map(|amount| with(amount).counts.refused);
            assert!(refused[0] <= tolerance && tolerance < refused[1], "{charge} {algorithm} {lowest:?} {refused:?}");
        }
    }
}

#[test]
fn a_lowest_limit_does_not_depend_on_other_limits() {
    let (log, limit) = (uneven_traffic(9, 500), "{key: all, rate_limit: {unit: second, requests_per_unit: 1}}");
    let strict = "{key: user, rate_limit: {unit: day, requests_per_unit: 1}}";
    let alone = run(&format!("descriptors: [{limit}]"), &log);
    let behind = run(&format!("charge: in_order\ndescriptors: [{limit}, {strict}]"), &log);
    assert_eq!(alone.rules[0].lowest_limit, behind.rules[0].lowest_limit);
    assert!(behind.rules[0].counts.refused < alone.rules[0].counts.refused);
}

#[test]
fn no_rate_makes_up_for_a_small_burst() {
    let log = log((0..200).map(|call| (call * SECOND, 1)).chain([(HOUR, 1); 3]));
    let report = run(&per_user("algorithm: token_bucket, unit: minute, requests_per_unit: 1, burst: 2"), &log);
    assert_eq!(report.rules[0].lowest_limit, Lowest { p99: Some(60), p99_9: None, all: None });
}

#[test]
fn lines_are_judged_in_order_of_time_unless_far_too_late() {
    let count = 2 * REORDERED_LINES as u64 + 100;
    // One call a second, with each ten lines reversed.
    let shuffled = (0..count - count % 10).map(|line| ((line / 10 * 10 + 9 - line % 10) * SECOND, 1));
    let stray = [(50 * 365 * DAY, 1)];
    let log = log(stray.into_iter().chain(shuffled).chain([(0, 1), (5, 1)]));
    let report = run(&per_user("algorithm: sliding_window, unit: second, requests_per_unit: 1"), &log);
    let lines = log.lines().count() as u64;
    assert_eq!((report.counts.calls, report.counts.refused), (lines - 2, 0));
    assert_eq!((report.too_late.lines, report.too_late.first_line), (2, Some(lines - 1)));
    assert_eq!((report.chart.stray_calls, report.chart.step_seconds), (1, 3 * 3600));
    assert_eq!(report.chart.periods.iter().map(|period| period.counts.calls).sum::<u64>(), lines - 3);
    assert_eq!(report.rules[0].lowest_limit.all, Some(1));
}

#[test]
fn the_chart_shows_gaps_and_keeps_a_sparse_log_whole() {
    let rules = per_user("unit: minute, requests_per_unit: 1");
    let chart = run(&rules, &log([(0, 1), (1, 1), (20 * MINUTE, 1)])).chart;
    let calls: Vec<_> = chart.periods.iter().map(|period| (period.counts.calls, period.counts.refused)).collect();
    assert_eq!(calls, [vec![(2, 1)], vec![(0, 0); 19], vec![(1, 0)]].concat());
    assert_eq!(run(&rules, &log((0..12).map(|month| (month * 30 * DAY, 1)))).chart.stray_calls, 0);
    assert!(run(&rules, "").chart.periods.is_empty());
}

#[test]
fn a_heavy_client_stands_out_from_more_clients_than_are_followed() {
    let log = log((0..40_000).map(|call| (call, if call > 30_000 && call % 100 == 0 { 0 } else { call + 1 })));
    let report = run(&per_user("unit: day, requests_per_unit: 0"), &log);
    assert_eq!((report.clients[0].descriptor.as_str(), report.clients[0].exact), ("user=u0", false));
    assert!((90..=99).contains(&report.clients[0].calls));
}

#[test]
fn slots_and_balances_refuse_nothing_but_their_neighbours_do() {
    let rules = "descriptors:
      - {key: all, rate_limit: {name: credit, algorithm: balance}}
      - key: user
        rate_limits:
          - {name: slots, algorithm: concurrency, max_in_flight: 1}
          - {name: rate, unit: day, requests_per_unit: 3, plans: {pro: 9}}";
    let report = run(rules, &log([(0, 1); 5]));
    assert_eq!(report.not_simulated, ["credit", "slots"]);
    assert_eq!((report.rules.len(), report.rules[0].counts.refused, report.counts.refused), (1, 2, 2));
}

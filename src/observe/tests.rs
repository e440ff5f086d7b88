use std::sync::Arc;

use futures_util::FutureExt;
use http::HeaderMap;

use super::recorder::MOST_DETAILS;
use super::slots::MOST_SLOTS;
use super::*;
use crate::clock::{HOUR, MINUTE, ManualClock, SECOND};
use crate::decision::{Call, Descriptor, Engine, Options};
use crate::descriptor::Entries;
use crate::rules::RuleSet;
use crate::store::MemoryStore;
use crate::store::memory::TableOptions;

struct Bench {
    engine: Engine,
    observer: Observer,
    clock: ManualClock,
}

impl Bench {
    fn new(rules: &str) -> Self {
        Self::with(rules, &Settings::default(), Options::default())
    }

    fn with(rules: &str, settings: &Settings, options: Options) -> Self {
        let clock = ManualClock::at(1_800_000_000_000);
        let store = Arc::new(MemoryStore::unswept(TableOptions { clock: clock.clone().into(), max_counters: 1 << 20 }));
        let observer = Observer::new(settings, 2, &*store);
        let bench = Self { engine: Engine::new(RuleSet::default(), store, options), observer, clock };
        bench.load(rules);
        bench
    }

    fn load(&self, descriptors: &str) {
        let text = format!("domain: d\nkeys: {{ip: {{type: ip}}, who: {{show: true}}}}\ndescriptors: [{descriptors}]");
        let rules = RuleSet::parse("rules.yaml", &text).unwrap();
        self.observer.rules_loaded(&rules, self.clock.now());
        self.engine.replace_rules(rules);
    }

    fn ask(&self, descriptor: &str) {
        self.ask_in("d", descriptor, None);
    }

    fn ask_in(&self, domain: &str, descriptor: &str, cost: Option<u64>) {
        let owned: Entries = descriptor.parse().unwrap();
        let entries: Vec<_> = owned.iter().collect();
        let descriptors = [Descriptor { cost, ..Descriptor::new(&entries) }];
        let (rules, call) = (self.engine.rules(), Call::new(domain.as_bytes(), &descriptors));
        let started = self.observer.start(Method::ShouldRateLimit, &HeaderMap::new());
        let result = self.engine.decide(&rules, call).now_or_never().unwrap();
        self.observer.record(started, &call, result.as_deref());
    }

    fn pass(&self, time: u64) {
        self.clock.advance(time);
        self.observer.tick(self.clock.now());
    }

    /// The labels and value of each series of a metric.
    fn series(&self, name: &str) -> Vec<String> {
        let text = self.observer.prometheus(self.engine.store());
        text.lines().filter_map(|line| Some(line.strip_prefix(name)?.trim().to_owned())).collect()
    }

    fn sum(&self, name: &str) -> u64 {
        self.series(name).iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    fn status(&self) -> Status {
        self.observer.status(self.engine.store())
    }
}

const TOTAL_HITS: &str = "ratelimit_service_rate_limit_total_hits";
const TEN: &str = "rate_limit: {unit: day, requests_per_unit: 10}";

#[test]
fn hits_are_split_at_the_thresholds_as_the_reference_splits_them() {
    let bench = Bench::new(&format!("{{key: k, {TEN}}}, {{key: s, shadow_mode: true, {TEN}}}"));
    let counts = || {
        ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"]
            .map(|kind| bench.sum(&format!("ratelimit_service_rate_limit_{kind}")))
    };
    for (descriptor, cost, expected) in [
        ("k=a", 7, [7, 7, 0, 0, 0]),
        ("k=a", 2, [9, 9, 1, 0, 0]),
        ("k=a", 4, [13, 9, 2, 3, 0]),
        ("k=a", 5, [18, 9, 2, 8, 0]),
        ("s=a", 12, [30, 9, 4, 10, 2]),
    ] {
        bench.ask_in("d", descriptor, Some(cost));
        assert_eq!(counts(), expected, "after {descriptor} at {cost}");
    }
    (0..2).for_each(|_| bench.ask_in("d", "k=b", Some(u64::MAX)));
    assert_eq!(bench.series(TOTAL_HITS)[0], format!(r#"{{domain="d",key1="k"}} {}"#, u64::MAX));
}

#[test]
fn several_limits_count_a_hit_once_and_a_call_each() {
    let limits = "[{name: a, unit: day, requests_per_unit: 9}, {name: b, unit: hour, requests_per_unit: 1}]";
    let bench = Bench::new(&format!("{{key: k, rate_limits: {limits}}}"));
    (0..3).for_each(|_| bench.ask("k=1"));
    assert_eq!((bench.sum(TOTAL_HITS), bench.sum("ratelimit_service_rate_limit_over_limit")), (3, 2));
    assert_eq!(bench.sum("cupo_rule_calls_total"), 6);
    assert_eq!(bench.series("cupo_rule_refusals_total"), [r#"{domain="d",rule="a"} 0"#, r#"{domain="d",rule="b"} 2"#]);
}

#[test]
fn labels_hold_a_callers_value_only_where_a_rule_asks() {
    let bench = Bench::new(&format!(
        "{{key: plain, value: 'a:b', descriptors: [{{key: x, descriptors: [{{key: y, {TEN}}}, {{key: z, {TEN}}}]}}]}},
         {{key: ip, descriptors: [{{key: host, detailed_metric: true, {TEN}}}]}},
         {{key: own, value_to_metric: true, descriptors: [{{key: secret, {TEN}}}]}},
         {{key: shared, value: 'v*', share_threshold: true, detailed_metric: true, {TEN}}}"
    ));
    for descriptor in [
        "plain=a:b,x=1,y=1",
        "plain=a:b,x=1,z=1",
        "ip=192.0.2.1,host=example.com",
        "own=\"\\\\\\x0A,secret=hunter2",
        "shared=v1",
    ] {
        bench.ask(descriptor);
    }
    let used: Vec<_> = bench.series(TOTAL_HITS).into_iter().filter(|line| !line.ends_with(" 0")).collect();
    let expected = [
        r#"{domain="d",key1="ip_192_0_2_1",key2="host_example.com"} 1"#,
        r#"{domain="d",key1="own_\"\\\\x0A",key2="secret"} 1"#,
        r#"{domain="d",key1="plain_a_b",key2="x"} 2"#,
        r#"{domain="d",key1="shared_v*"} 1"#,
    ];
    assert_eq!(used, expected);
}

#[test]
fn a_flood_of_values_or_domains_is_counted_in_bounded_series_that_idleness_frees() {
    let bench = Bench::new(&format!("{{key: k, detailed_metric: true, {TEN}}}"));
    for number in 0..100_000 {
        bench.ask(&format!("k={number}"));
        bench.ask_in(&format!("domain{number}"), "k=1", None);
        if number % 10_000 == 0 {
            bench.pass(SECOND);
        }
    }
    assert_eq!((bench.series(TOTAL_HITS).len(), bench.sum(TOTAL_HITS)), (MOST_DETAILS + 1, 100_000));
    assert_eq!(bench.sum("cupo_folded_details_total"), 100_000 - MOST_DETAILS as u64);
    let unknown = "cupo_unknown_domain_calls_total";
    assert_eq!((bench.series(unknown).len(), bench.sum(unknown)), (101, 100_000));
    assert!(bench.status().unmatched.len() <= 40);

    bench.pass(HOUR + MINUTE);
    bench.ask("k=new");
    assert_eq!(bench.series(TOTAL_HITS)[1..], [r#"{domain="d",key1="k_new"} 1"#]);
}

#[test]
fn a_reload_keeps_the_counts_of_rules_that_stay_and_drops_the_rest() {
    let rule = |key: &str, amount| format!("{{key: {key}, rate_limit: {{unit: day, requests_per_unit: {amount}}}}}");
    let bench = Bench::new(&format!("{}, {}", rule("a", 1), rule("b", 1)));
    ["a=1", "b=1", "b=1"].into_iter().for_each(|descriptor| bench.ask(descriptor));
    for next in ["c", "e", "f"] {
        bench.load(&format!("{}, {}", rule(next, 1), rule("a", 5)));
        bench.ask("a=1");
    }
    assert_eq!(bench.series("cupo_rule_calls_total"), [r#"{domain="d",rule="a"} 4"#, r#"{domain="d",rule="f"} 0"#]);
    assert_eq!(bench.series(TOTAL_HITS).len(), 2);
    assert_eq!(bench.status().rules[0].limit, "5 per day");
}

#[test]
fn rules_past_the_cap_share_a_series_until_a_reload_makes_room() {
    let rules = |key| (0..MOST_SLOTS + 50).map(|n| format!("{{key: {key}, value: v{n}, {TEN}}},")).collect::<String>();
    let bench = Bench::new(&rules("k"));
    (0..MOST_SLOTS + 50).for_each(|number| bench.ask(&format!("k=v{number}")));
    let series = bench.series("cupo_rule_calls_total");
    assert_eq!((series.len(), &*series[0]), (MOST_SLOTS + 1, r#"{domain="(other)",rule="(other)"} 50"#));
    assert_eq!(bench.status().rules.len(), 100);

    bench.load(&rules("new"));
    bench.ask("new=v7");
    assert_eq!(bench.series("cupo_rule_calls_total")[1..], [r#"{domain="d",rule="new=v7"} 1"#]);
}

#[test]
fn calls_on_several_threads_are_all_counted_while_scrapes_go_on() {
    let bench = Bench::new(&format!("{{key: k, {TEN}}}"));
    std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| (0..5_000).for_each(|_| bench.ask("k=1")))));
        (0..20).for_each(|_| drop(bench.status()));
    });
    assert_eq!((bench.sum("cupo_rule_calls_total"), bench.sum("cupo_rule_refusals_total")), (15_000, 14_990));
    let timed = bench.sum("ratelimit_service_response_time_seconds_count");
    assert!((14_800..=15_000).contains(&timed), "{timed}");
}

#[test]
fn history_follows_the_clock_also_when_it_is_set_back() {
    let bench = Bench::new(&format!("{{key: k, {TEN}}}"));
    (0..12).for_each(|_| bench.ask("k=1"));
    bench.pass(2 * SECOND);
    bench.ask("k=2");
    bench.clock.set(bench.clock.now() - HOUR);
    bench.pass(0);
    let status = bench.status();
    let seconds: Vec<_> = status.rules[0].traffic.seconds.iter().map(|second| (second.calls, second.refused)).collect();
    assert_eq!(seconds[56..], [(0, 0), (12, 2), (0, 0), (1, 0)]);

    bench.pass(2 * MINUTE);
    let status = bench.status();
    assert_eq!((status.traffic.total.calls, status.heaviest.len()), (13, 0));
    assert!(status.traffic.seconds.iter().all(|second| second.calls == 0));
}

#[test]
fn heavy_clients_stand_out_of_a_crowd_and_a_rare_refusal_is_exact() {
    fastrand::seed(7);
    let bench = Bench::new(&format!("{{key: who, rate_limit: {{unlimited: true}}}}, {{key: ip, {TEN}}}"));
    for number in 0..100_000 {
        bench.ask(&match number % 20 {
            0..4 => "who=heavy".into(),
            4 => "who=second".into(),
            _ => format!("who={number}"),
        });
        if number % 7_000 == 0 {
            bench.ask("ip=192.0.2.1");
        }
    }
    let status = bench.status();
    for (client, (name, calls)) in status.heaviest.iter().zip([("who=heavy", 20_000), ("who=second", 5_000)]) {
        assert!(
            client.descriptor == name && client.estimated && client.calls.abs_diff(calls) < calls / 4,
            "{client:?}"
        );
    }
    assert!(status.heaviest[2].calls < 100, "{:?}", status.heaviest[2]);
    let [refused] = &status.most_refused[..] else { panic!("{status:?}") };
    assert_eq!(
        (&*refused.descriptor, &*refused.rule, refused.calls, refused.estimated),
        ("ip=192.0.2.1", "ip", 5, false)
    );
}

#[test]
fn secrets_are_masked_but_told_apart() {
    let bench = Bench::new(&format!("{{key: who, descriptors: [{{key: token, {TEN}}}]}}"));
    ["who=a,token=sk-1", "who=a,token=sk-1", "who=a,token=sk-2", "tokn=sk-3"].into_iter().for_each(|it| bench.ask(it));
    bench.ask_in("typo", "who=sk-4", None);
    bench.ask(&format!("who={},token=sk-5", "x".repeat(60_000)));
    let status = bench.status();
    assert_eq!(status.heaviest.iter().map(|client| client.calls).collect::<Vec<_>>(), [2, 1, 1]);
    assert!(status.heaviest[0].descriptor.starts_with("who=a,token=•") && status.heaviest[2].descriptor.len() < 300);
    assert_eq!(status.unmatched.iter().map(|row| row.known_domain).collect::<Vec<_>>(), [false, true]);
    assert!(!format!("{status:?}{}", bench.observer.prometheus(bench.engine.store())).contains("sk-"));
}

#[test]
fn one_mistake_with_many_values_leaves_room_for_others() {
    let bench = Bench::new(&format!("{{key: k, {TEN}}}"));
    (0..2).for_each(|_| bench.ask("rare=1"));
    (0..60).for_each(|number| bench.ask(&format!("who={number}")));
    let rows = bench.status().unmatched;
    assert_eq!((rows.len(), &*rows[0].descriptor, rows[3].calls), (4, "who=59", 2));
    assert_eq!(bench.sum("cupo_unmatched_descriptors_total"), 62);
}

#[test]
fn the_servers_shadow_mode_turns_refusals_into_shadow_refusals() {
    let options = Options { shadow_mode: true, ..Options::default() };
    let bench = Bench::with(&format!("{{key: k, {TEN}}}"), &Settings::default(), options);
    (0..13).for_each(|_| bench.ask("k=1"));
    let status = bench.status();
    let expected = Tally { calls: 13, refused: 0, shadow_refused: 3 };
    assert_eq!((status.traffic.total, status.rules[0].traffic.total), (expected, expected));
    assert_eq!((status.most_refused.len(), status.most_shadow_refused[0].calls), (0, 3));
    assert_eq!(bench.sum("ratelimit_service_global_shadow_mode"), 3);
}

#[test]
fn statsd_is_sent_what_changed_and_no_value_can_start_a_line() {
    let tags = vec![("zone".into(), "a.b".into()), ("app".into(), "x".into())];
    let statsd = Statsd { prefix: "p".into(), tags, ..Statsd::default() };
    let settings = Settings { statsd: Some(statsd.clone()), ..Settings::default() };
    let bench = Bench::with(&format!("{{key: k, detailed_metric: true, {TEN}}}"), &settings, Options::default());
    let mut sender = StatsdSender::new(statsd);
    let mut counters = || {
        let mut lines = sender.lines(&bench.observer, bench.engine.store());
        lines.retain(|line| line.starts_with("p.ratelimit.") && !line.contains("within"));
        lines
    };
    assert_eq!(counters(), ["p.ratelimit.service.config_load_success.__app=x.__zone=a_b:1|c\n"]);
    (0..2).for_each(|_| bench.ask("k=a:1|c\nb"));
    assert_eq!(counters(), ["p.ratelimit.service.rate_limit.d.k_a_1_c\\x0Ab.total_hits.__app=x.__zone=a_b:2|c\n"]);
    assert!(counters().is_empty());
}

#[test]
fn only_a_well_formed_traceparent_is_joined() {
    let ids = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331";
    let parsed = |sampled| Some((0x0af7651916cd43dd8448eb211c80319c, 0xb7ad6b7169203331, sampled));
    assert_eq!(traces::parse_parent(&format!("00-{ids}-03")), parsed(true));
    assert_eq!(traces::parse_parent(&format!("01-{ids}-00-more")), parsed(false));
    let zero = format!("00-{:032}-b7ad6b7169203331-01", 0);
    for bad in [format!("ff-{ids}-01"), format!("00-{ids}-01-more"), format!("00-{ids}-+1"), zero, String::new()] {
        assert_eq!(traces::parse_parent(&bad), None, "{bad}");
    }
}

#[test]
fn spans_that_nobody_takes_are_dropped_and_counted() {
    let traces = Traces::new("http://localhost".parse().unwrap(), OtlpProtocol::Http);
    let settings = Settings { traces: Some(traces), ..Settings::default() };
    let bench = Bench::with(&format!("{{key: k, {TEN}}}"), &settings, Options::default());
    (0..10_000).for_each(|_| bench.ask("k=1"));
    assert_eq!((bench.observer.take_spans().len(), bench.sum("cupo_dropped_spans_total")), (8192, 10_000 - 8192));
}

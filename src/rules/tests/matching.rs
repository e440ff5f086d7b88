use super::*;
use crate::rules::CountedBy;

#[test]
fn exact_values_come_first_then_wildcards_in_written_order_then_the_key() {
    let rules = load(
        "descriptors: [{key: p}, {key: p, value: '*.png'}, {key: p, value: /a/*}, {key: p, value: /a/b/*},
          {key: p, value: /a/free.png}]",
    );
    for (value, rule) in [
        ("/a/free.png", "p=/a/free.png"),
        ("/a/x.png", "p=*.png"),
        ("/a/b/c", "p=/a/*"),
        ("/a/", "p=/a/*"),
        ("/A/b", "p"),
        ("", "p"),
        (r"/a/\xFF", "p=/a/*"),
    ] {
        assert_eq!(matched(&rules, &format!("p={value}")), rule);
    }
    assert_eq!(matched(&rules, "P=/a/"), "none");
}

#[test]
fn the_wildcard_index_agrees_with_trying_each_pattern_in_turn() {
    fn fits(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'*', rest @ ..] => (0..=text.len()).any(|skipped| fits(rest, &text[skipped..])),
            [first, rest @ ..] => text.first() == Some(first) && fits(rest, &text[1..]),
        }
    }
    let mut random = fastrand::Rng::with_seed(3);
    let mut word = |letters: &[u8], least| -> String {
        (0..random.usize(least..7)).map(|_| char::from(letters[random.usize(..letters.len())])).collect()
    };
    for _ in 0..200 {
        let mut patterns: Vec<String> = Vec::new();
        for pattern in (0..8).map(|_| word(b"aabb*", 1)) {
            patterns.extend((!patterns.contains(&pattern)).then_some(pattern));
        }
        let items: String = patterns.iter().map(|pattern| format!("{{key: k, value: '{pattern}'}},")).collect();
        let rules = load(&format!("descriptors: [{items}]"));
        for value in (0..30).map(|_| word(b"ab", 0)) {
            let exact = patterns.iter().find(|pattern| **pattern == value);
            let first = exact.or_else(|| patterns.iter().find(|pattern| fits(pattern.as_bytes(), value.as_bytes())));
            let expected = first.map_or("none".into(), |pattern| format!("k={pattern}"));
            assert_eq!(matched(&rules, &format!("k={value}")), expected, "{value} among {patterns:?}");
        }
    }
}

#[test]
fn a_key_may_be_a_pattern_too() {
    let rules = load("descriptors: [{key: x-*}, {key: x-a, value: v*}, {key: x-a, value: v}]");
    assert_eq!(
        [matched(&rules, "x-b=1"), matched(&rules, "x-a=v1"), matched(&rules, "x-a=v")],
        ["x-*", "x-*", "x-a=v"]
    );
}

#[test]
fn the_walk_never_goes_back_nor_falls_back_to_an_ancestor() {
    let rules = load("descriptors: [{key: t, LIMIT, descriptors: [{key: r, LIMIT}]}, {key: t, value: a, LIMIT}]");
    assert_eq!(matched(&rules, "t=b,r=1"), "r");
    for descriptor in ["t=a,r=1", "t=b,r=1,x=1", "r=1,t=b"] {
        assert_eq!(matched(&rules, descriptor), "none");
    }
    assert!(domain(&rules).find(&[]).node.is_none());
}

#[test]
fn keys_and_values_that_join_to_the_same_text_stay_apart() {
    let rules = load("descriptors: [{key: a_b, value: c}, {key: a, value: b_c}]");
    assert_eq!([matched(&rules, "a_b=c"), matched(&rules, "a=b_c")], ["a_b=c", "a=b_c"]);
}

#[test]
fn share_threshold_counts_by_the_pattern() {
    let rules = load("descriptors: [{key: k, value: a*, share_threshold: true}, {key: k, value: b*}]");
    let counted_by: Vec<_> = nodes(&rules).iter().map(|node| node.counted_by).collect();
    assert_eq!(counted_by, [CountedBy::Pattern, CountedBy::Value]);
}

#[test]
fn only_a_descriptor_that_ends_on_an_exempt_rule_is_exempt() {
    let rules = load("descriptors: [{key: t, value: us, exempt: true, descriptors: [{key: r, LIMIT}]}]");
    assert_eq!(["t=us", "t=us,r=1", "t=them"].map(|descriptor| is_exempt(&rules, descriptor)), [true, false, false]);
}

#[test]
fn unnamed_limits_are_called_by_their_path_in_text_fit_for_a_header() {
    let rules = load(
        r#"descriptors:
        - key: t
          descriptors:
          - {key: r, value: "é\"\n", LIMIT}
          - {key: s, rate_limits: [{unit: second, requests_per_unit: 1}, {window: 5m, requests_per_unit: 9}]}"#,
    );
    let labels: Vec<_> = nodes(&rules).into_iter().flat_map(|node| &node.limits).map(|limit| &limit.label).collect();
    assert_eq!(labels, ["t.r=%C3%A9%22%0A", "t.s[second]", "t.s[5m]"]);
}

#[test]
fn typed_keys_and_keys_marked_show_are_shown() {
    let rules = load("keys: {a: {type: ip}, b: {show: true}, c: {type: route, show: false}}");
    assert_eq!([b"a", b"b", b"c", b"d"].map(|key| domain(&rules).shows(key)), [true, true, false, false]);
}

use serde_json::json;

use super::*;
use crate::rules::Cause;

fn cause(text: &str) -> Cause {
    RuleSet::parse("r.yaml", text).unwrap_err().cause
}

#[test]
fn values_keep_their_text() {
    for text in ["200", "true", "yes", "010", "1.10", "0x1F", "1e3", "2024-01-01", "12:30"] {
        assert_eq!(nodes(&load(&format!("descriptors:\n- key: k\n  value: {text}")))[0].value, text);
    }
    assert_eq!(nodes(&load("descriptors: [{key: k, value: 'null'}]"))[0].value, "null");
}

#[test]
fn an_empty_or_null_value_makes_a_key_only_rule() {
    for text in ["''", "~", "null", ""] {
        assert_eq!(matched(&load(&format!("descriptors:\n- key: k\n  value: {text}")), "k=any"), "k");
    }
}

#[test]
fn booleans_numbers_and_units_are_read_as_in_yaml_1_1() {
    for (text, flag) in [("yes", true), ("On", true), ("y", true), ("'true'", true), ("NO", false), ("off", false)] {
        assert_eq!(nodes(&load(&format!("descriptors: [{{key: k, shadow_mode: {text}}}]")))[0].shadow_mode, flag);
    }
    for (text, amount) in [("1_000", 1000), ("010", 8), ("0x10", 16), ("+5", 5), ("'12'", 12), ("0", 0)] {
        let rules = load(&format!("descriptors: [{{key: k, rate_limit: {{unit: HoUr, requests_per_unit: {text}}}}}]"));
        assert_eq!(nodes(&rules)[0].limits[0].amount, amount, "{text}");
    }
}

#[test]
fn merges_and_repeated_keys_apply_in_written_order() {
    let rules = load(
        "descriptors:
        - {key: a, rate_limit: &one {unit: hour, requests_per_unit: 1}}
        - {key: b, rate_limit: &two {<<: *one, requests_per_unit: 2}}
        - {key: c, rate_limit: {requests_per_unit: 3, <<: *one}}
        - {key: d, rate_limit: {<<: [*two, *one]}}
        - &e {key: e, rate_limit: {unit: hour, requests_per_unit: 4, requests_per_unit: 5}}
        - {<<: *e, key: f, rate_limit: {requests_per_unit: 6}}
        - {key: g, rate_limit: *two}",
    );
    let amounts: Vec<_> = nodes(&rules).iter().map(|node| node.limits[0].amount).collect();
    assert_eq!(amounts, [1, 2, 1, 2, 5, 6, 2]);
}

#[test]
fn metadata_is_free_form() {
    let rules = load("descriptors: [{key: k, metadata: {a: 1.5, b: [yes, '7', ~, 7], c: {unit: x}}}]");
    let expected = json!({"a": 1.5, "b": [true, "7", null, 7], "c": {"unit": "x"}});
    assert_eq!(nodes(&rules)[0].metadata.as_ref(), expected.as_object());
}

#[test]
fn every_document_loads() {
    let rules = RuleSet::parse("r.yaml", "---\ndomain: a\n---\n---\ndomain: b\n...\n").unwrap();
    assert!(rules.domain(b"a").is_some() && rules.domain(b"b").is_some());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "domain: d\nrefusal:\n  body: |\n    {\n    }\ndescriptors:\n  - key: k\n    rate_limit:\n      unit: hour\n      requests_per_unit: 5\n";
    let loaded = |text: &str| {
        let rules = RuleSet::parse("r.yaml", text).unwrap();
        format!("{:?} {:?} {}", nodes(&rules), domain(&rules).refusal, domain(&rules).location)
    };
    let crlf = clean.replace('\n', "\r\n");
    let spaced = clean.replace("hour", "hour \t");
    for saved in [&format!("\u{FEFF}{crlf}"), &crlf, &clean.replace('5', "\"5\""), &spaced, clean.trim_end()] {
        assert_eq!(loaded(saved), loaded(clean), "{saved:?}");
    }
}

#[test]
fn alias_bombs_are_refused_without_being_expanded() {
    for (open, close) in [("[", "]"), ("{<<: [", "]}")] {
        let mut text = source("descriptors:\n- key: k\n  metadata:\n    a0: &a0 {x: y}\n");
        for level in 1..40 {
            let aliases = format!("*a{},", level - 1).repeat(9);
            text += &format!("    a{level}: &a{level} {open}{aliases}{close}\n");
        }
        assert!(matches!(cause(&text), Cause::TooManyAliases(_)));
    }
    assert!(matches!(cause("domain: d\ndescriptors: &a [{key: k, descriptors: *a}]"), Cause::AliasLoop));
}

#[test]
fn nesting_is_bounded_above_the_longest_descriptor() {
    let nested = |depth| format!("{}{}", "descriptors: [{key: k, ".repeat(depth), "}]".repeat(depth));
    assert_eq!(matched(&load(&nested(64)), &["k=v"; 64].join(",")), "k");
    assert!(matches!(cause(&source(&nested(100))), Cause::TooDeep(_)));
    for opening in ["[", "{a: ", "- "] {
        assert!(matches!(cause(&opening.repeat(1_000_000)), Cause::TooDeep(_) | Cause::Syntax(_)));
    }
    let chain: String = (1..200).map(|level| format!("- &a{level} [*a{}]\n", level - 1)).collect();
    assert!(matches!(cause(&format!("- &a0 []\n{chain}")), Cause::TooDeep(_)));
}

#[test]
fn damaged_text_never_panics() {
    let clean = source(
        "keys: {ip: {type: ip}, r: {type: route, templates: ['GET /a/{b}']}}
refusal: {body: '${rule}'}
descriptors:
  - &a {key: ip, value: '::ffff:1.2.3.0/120', LIMIT}
  - {<<: *a, key: r, value: 'é /a/*', descriptors: [{key: é, LIMIT}]}",
    );
    let mut random = fastrand::Rng::with_seed(2);
    let alphabet: Vec<char> = clean.chars().chain("\t\r\"|!%#\\\0".chars()).collect();
    let mut loaded = 0;
    for _ in 0..2000 {
        let mut text: Vec<char> = clean.chars().collect();
        for _ in 0..random.usize(1..3) {
            let place = random.usize(..text.len());
            text[place] = alphabet[random.usize(..alphabet.len())];
        }
        match RuleSet::parse("r.yaml", &text.into_iter().collect::<String>()) {
            Ok(rules) => {
                rules.warnings();
                loaded += 1;
            }
            Err(error) => assert!(error.location.line > 0, "{error}"),
        }
    }
    assert!(loaded > 0);
}

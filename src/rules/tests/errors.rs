use super::*;

/// Each mistake is one line, in which `^` marks the column that the error must give.
#[track_caller]
fn assert_errors(before: &str, after: &str, cases: &[(&str, &str)]) {
    for (mistake, cause) in cases {
        let line = format!("{before}{mistake}{after}");
        let column = line.find('^').unwrap() + 1;
        let said = error(&line.replace('^', ""));
        assert!(said.starts_with(&format!("r.yaml:2:{column}: ")) && said.contains(cause), "{line}\n{said}");
    }
}

#[test]
fn mistakes_beside_the_domain_are_located() {
    let cases = [
        ("^descriptor: []", "unknown key `descriptor` at the top level; did you mean `descriptors`?"),
        ("^zebra: 1", "the keys here are domain, descriptors,"),
        ("^1: 2", "unknown key `1`"),
        ("? ^[a]\n: b", "a key must be text, not a list"),
        ("^rate_limit: {}", "`rate_limit` does not belong at the top level; it goes in a descriptor"),
        ("descriptors: ^{key: a}", "`descriptors` must be a list, not a map"),
        ("descriptors: [^a]", "each item of `descriptors` must be a map, not `a`"),
        ("charge: ^never", "one of auto, admitted, in_order, always, not `never`"),
        ("headers: ^draft", "one of retry_after, none, ratelimit, x_ratelimit, ietf"),
        ("on_store_failure: ^open", "one of local, allow, deny, error"),
        ("timezone: ^Mars/Olympus", "an IANA time zone"),
        ("refusal: ^{content_type: text/plain}", "`refusal` needs a `body`"),
        ("refusal: {body: ^{a: b}}", "single quotes"),
        ("refusal: {body: ^'${wait}'}", "unknown placeholder `${wait}`"),
        ("refusal: {body: ^'${limit'}", "never closed"),
        (r#"refusal: {body: a, content_type: ^"a/b\r\nx: y"}"#, "a media type"),
        ("keys: {ip: {type: ^address}}", "one of ip, route"),
        ("keys: {ip: {type: ip, ipv4_prefix: ^33}}", "from 0 to 32"),
        ("keys: {ip: {^ipv6_prefix: 48}}", "needs `type: ip`"),
        ("keys: {r: {type: route, templates: [^v1/a]}}", "expected `/path` or `METHOD /path`"),
        ("keys: {r: {type: route, templates: [^/a/*]}}", "no wildcards"),
        ("keys: {r: {type: route, templates: [^'/a?b']}}", "without their query"),
        ("keys: {r: {type: route, templates: [^'/a{b}']}}", "a whole segment"),
        ("keys: {r: {type: route, templates: ['/a/{b}', ^'/a/:c']}}", "duplicate"),
        ("from_request: ^{}", "at least one item"),
        ("from_request: {descriptors: [^ip]}", "not key=value"),
        ("from_request: {descriptors: [^'a=${ip}']}", "unknown placeholder `${ip}`"),
        ("from_request: {trusted_proxies: [^10.0.0.0/33]}", "not an IP address or a CIDR block"),
        ("from_request: {client_ip_header: ^a b}", "a header name"),
    ];
    assert_errors("", "", &cases);
}

#[test]
fn mistakes_in_a_descriptor_are_located() {
    let cases = [
        ("^{value: a}", "a non-empty `key`"),
        ("{key: ^[a]}", "`key` must be text, not a list"),
        ("{key: a, ^ratelimit: {}}", "did you mean `rate_limit`?"),
        ("{key: a, ^Shadow-Mode: true}", "did you mean `shadow_mode`?"),
        ("{key: a, ^unit: hour}", "it goes in a `rate_limit`"),
        ("{key: a, ^request_per_unit: 1}", "did you mean `requests_per_unit`, which goes in a `rate_limit`?"),
        ("{key: a, exempt: ^maybe}", "true or false"),
        ("{key: a, metadata: ^[]}", "a map"),
        ("^{key: a, value: b, share_threshold: true}", "needs a value with a `*`"),
        ("{key: a, value: b}, ^{key: a, value: b}", "duplicate descriptor `a=b`, first defined at r.yaml:2:15"),
        ("{key: a}, ^{key: a, value: ''}", "duplicate descriptor `a`"),
        ("{key: a, value: b*}, ^{key: a, value: b*}", "duplicate descriptor `a=b*`"),
        ("{key: a, ^rate_limits: [], LIMIT}", "`rate_limits` cannot be used with `rate_limit`"),
        ("{key: a, ^rate_limit: {unit: hour}}", "needs `requests_per_unit`"),
        ("{key: a, ^rate_limit: {requests_per_unit: 1}}", "needs a `unit` or a `window`"),
        ("{key: a, ^rate_limit: {algorithm: concurrency}}", "needs `max_in_flight`"),
        ("{key: a, ^rate_limit: {algorithm: balance, unit: day}}", "allowance needs `requests_per_unit`"),
        ("{key: a, ^rate_limit: {unlimited: true, name: n, replaces: [{name: n}]}}", "names the limit itself"),
        ("{key: a, ^rate_limit: {unlimited: true, replaces: [{name: ''}]}}", "a non-empty `name`"),
        (r#"{key: a, ^rate_limit: {unlimited: true, name: "a\nb"}}"#, r"`a\x0Ab` holds a control character"),
        ("{key: a, rate_limits: [{algorithm: balance}, ^{algorithm: balance}]}", "one `balance` limit"),
        ("{key: a, rate_limits: [{algorithm: balance}, ^{unlimited: true}]}", "beside other limits"),
        (
            "{key: a, rate_limits: [{unit: minute, requests_per_unit: 1}, ^{window: 60s, requests_per_unit: 2}]}",
            "the same algorithm and window",
        ),
    ];
    assert_errors("descriptors: [", "]", &cases);
}

#[test]
fn mistakes_in_a_limit_are_located() {
    let cases = [
        ("^shadow_mode: true", "it goes in a descriptor"),
        ("unit: ^minutes", "one of second, minute, hour, day, week, month, year, not `minutes`"),
        ("requests_per_unit: ^-1", "a whole number"),
        ("requests_per_unit: ^1.5", "a whole number"),
        ("requests_per_unit: ^'1,000'", "a whole number"),
        ("requests_per_unit: ^18446744073709551616", "a whole number"),
        ("window: ^90", "such as 500ms"),
        ("window: 1m, ^unit: hour", "`unit` cannot be used with `window`"),
        ("unlimited: true, ^unit: hour", "`unit` cannot be used with `unlimited: true`"),
        ("unit_multiplier: ^2", "needs a `unit`"),
        ("unit: hour, unit_multiplier: ^0", "from 1 to"),
        ("algorithm: ^leaky", "one of fixed_window,"),
        ("^burst: 5", "cannot be used with `algorithm: fixed_window`"),
        ("algorithm: token_bucket, burst: ^0", "from 1 to"),
        ("algorithm: concurrency, ^unit: hour", "cannot be used with `algorithm: concurrency`"),
        ("plans: {pro: ^lots}", "`pro` must be a whole number"),
        ("notify: ^{below: 1}", "needs a `url`"),
        ("notify: {below: 1, url: ^'ftp://a'}", "http://"),
        ("replaces: [^other]", "each item of `replaces` must be a map"),
    ];
    assert_errors("descriptors: [{key: a, rate_limit: {", "}}]", &cases);
}

#[test]
fn block_style_mistakes_give_their_own_line() {
    let said = error("descriptors:\n  - key: k\n    rate_limit:\n      unit: hour\n      shadow_mode: true\n");
    assert!(said.starts_with("r.yaml:6:7: `shadow_mode`"), "{said}");
    let said = error("descriptors:\n  - key: k\n   value: v\n");
    assert!(said.starts_with("r.yaml:4:") && said.contains("invalid YAML"), "{said}");
}

#[test]
fn a_pasted_no_break_space_is_named() {
    for body in ["charge:\u{A0}auto\n\n# a note\nheaders: none", "descriptors:\n\u{A0}\u{A0}- key: a"] {
        assert!(error(body).contains("no-break space"), "{}", error(body));
    }
}

#[test]
fn a_domain_is_needed_and_unique() {
    for text in ["", "# nothing\n", "descriptors: []", "domain:", "domain: ''"] {
        let said = RuleSet::parse("r.yaml", text).unwrap_err().to_string();
        assert_eq!(said, "r.yaml:1:1: a rule file needs a non-empty `domain`");
    }
    assert_eq!(error("---\ndomain: d"), "r.yaml:3:1: duplicate domain `d`, first defined at r.yaml:1:1");
}

#[test]
fn errors_are_short_and_cannot_drive_a_terminal() {
    let said = error(&format!("charge: \"\\e[2J{}\"", "x".repeat(10_000)));
    assert!(said.contains(r"\x1B[2J") && !said.contains('\x1b') && said.len() < 300, "{said}");
}

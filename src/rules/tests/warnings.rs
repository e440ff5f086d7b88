use super::*;

fn warnings(body: &str) -> Vec<String> {
    load(body).warnings().iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_warns(body: &str, expected: &str) {
    let said = warnings(body);
    assert!(said.len() == 1 && said[0].contains(expected), "{body}\n{said:#?}");
}

#[test]
fn a_wildcard_hides_later_patterns_and_the_key_only_rule() {
    assert_warns(
        "descriptors:\n- {key: p, value: /a/*}\n- {key: p, value: /a/*/b}",
        "r.yaml:4:3: `p=/a/*/b` never matches: the wildcard `p=/a/*` at r.yaml:3:3",
    );
    assert_warns("descriptors: [{key: p}, {key: p, value: '*'}]", "`p` never matches");
    assert_warns("descriptors: [{key: x-*}, {key: x-a, value: b*}]", "`x-a=b*` never matches");
}

#[test]
fn a_specific_branch_hides_what_it_does_not_repeat() {
    let general = "{key: t, descriptors: [{key: r, value: a, LIMIT}, {key: r, value: b, LIMIT}]}";
    assert_warns(&format!("descriptors: [{general}, {{key: t, value: big, LIMIT}}]"), "`t=big,r=a` gets no limit");
    let partial = "{key: t, value: big, descriptors: [{key: r, value: a, LIMIT}]}";
    assert_warns(&format!("descriptors: [{general}, {partial}]"), "`t=big,r=b` gets no limit");
    assert_warns(&format!("descriptors: [{{key: t, value: b*, LIMIT}}, {partial}]"), "general `t=b*`");
}

#[test]
fn routes_that_calls_never_spell_are_named() {
    let keys = "keys: {r: {type: route, templates: ['GET /a/:id']}}";
    assert_warns(&format!("{keys}\ndescriptors: [{{key: r, value: GET /a/7}}]"), "template `GET /a/{id}`");
    assert_warns(&format!("{keys}\ndescriptors: [{{key: r, value: 'GET /b/:id'}}]"), "add it to the key's `templates`");
}

#[test]
fn settings_without_effect_are_named() {
    for (body, expected) in [
        (
            "descriptors: [{key: a, rate_limit: {name: basic, unlimited: true}},
              {key: b, rate_limit: {unlimited: true, replaces: [{name: basci}]}}]",
            "no limit in this domain has that name; did you mean `basic`?",
        ),
        (
            "keys: {r: {type: route, templates: ['/items/{id}']}}\ndescriptors: [{key: r, value: DELETE /items/*, LIMIT}]",
            "misses the routes that are first turned into the template `/items/{id}`",
        ),
        ("descriptors: [{key: cupo.hold, LIMIT}]", "carries a value"),
        ("descriptors: [{key: a, exempt: true, LIMIT}]", "its limits never apply"),
        ("descriptors: [{key: a, shadow_mode: true, descriptors: [{key: b, LIMIT}]}]", "do not inherit"),
        ("descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 4, cost: 5}}]", "`cost` is 5"),
        ("keys: {client-ip: {type: ip}}\ndescriptors: [{key: client_ip}]", "did you mean `client_ip`?"),
        ("from_request: {descriptors: ['a=1,b=2']}\ndescriptors: [{key: a, LIMIT}]", "the keys `a,b`"),
        (r#"refusal: {body: '{"id": ${request_id}}'}"#, "not valid JSON"),
    ] {
        assert_warns(body, expected);
    }
}

#[test]
fn sound_rules_get_no_warning() {
    let body = r#"
keys: {ip: {type: ip}, r: {type: route, templates: ['GET /a/:id']}, plan: {show: true}}
refusal: {body: '{"id": "${request_id}", "wait": ${retry_after}}'}
from_request: {descriptors: ['t=1,r=2', cupo.request_id=3]}
descriptors:
  - {key: p, value: /a/b/*, LIMIT}
  - {key: p, value: /a/*, LIMIT}
  - {key: p, value: /a/free}
  - {key: p, LIMIT}
  - {key: ip, value: 10.0.0.0/8, exempt: true}
  - {key: ip, LIMIT}
  - {key: t, descriptors: [{key: r, value: 'GET /a/{id}', LIMIT}]}
  - {key: t, value: big, descriptors: [{key: r, LIMIT}]}
  - {key: t, value: ours, rate_limit: {unlimited: true}}"#;
    assert_eq!(warnings(body), [""; 0]);
}

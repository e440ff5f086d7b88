use std::borrow::Cow;

use super::*;
use crate::descriptor::Entry;

fn rules() -> RuleSet {
    load(
        "keys:
  r:
    type: route
    templates: ['GET /v1/item/:id', GET /v1/item/list, 'GET /v1/{kind}/list/all', 'HEAD /v1/item/own', '/any/{id}']
descriptors:
  - {key: r, value: 'GET /v1/item/{other_name}', LIMIT}
  - {key: r, value: post /v1//send/, LIMIT}
  - {key: r, value: GET /health, exempt: true}
  - {key: r, value: GET /public/*, exempt: true}
  - {key: r, value: options *, exempt: true}",
    )
}

#[test]
fn paths_are_normalised() {
    let rules = rules();
    for (sent, normal) in [
        ("/a/b?x=/../c", "/a/b"),
        ("/a#b", "/a"),
        ("//a/./b/../c/", "/a/c"),
        ("/../../a", "/a"),
        ("/%61%2e%7E/%2e%2E/b", "/b"),
        ("/a%2fb", "/a%2Fb"),
        ("/%2561", "/%2561"),
        ("/%%361", "/%2561"),
        (r"/caf\xC3\xA9\xFF", "/caf%C3%A9%FF"),
        ("get  HTTP://host:80/a", "GET /a"),
        ("/.well-known/a", "/.well-known/a"),
        ("", "/"),
    ] {
        assert_eq!(counted(&rules, &format!("r={sent}")), normal, "{sent}");
    }
}

#[test]
fn the_most_specific_template_replaces_the_path() {
    let rules = rules();
    for (sent, template) in [
        ("GET /v1/item/7", "GET /v1/item/{id}"),
        ("GET /v1/item/list", "GET /v1/item/list"),
        ("GET /v1/item/list/all", "GET /v1/{kind}/list/all"),
        ("HEAD /v1/item/7", "GET /v1/item/{id}"),
        ("HEAD /v1/item/own", "HEAD /v1/item/own"),
        ("PUT /v1/item/7", "PUT /v1/item/7"),
        ("GET /v1/item/7/8", "GET /v1/item/7/8"),
        ("PUT /any/7", "/any/{id}"),
        ("/any/7", "/any/{id}"),
    ] {
        assert_eq!(counted(&rules, &format!("r={sent}")), template, "{sent}");
    }
}

#[test]
fn respelling_a_route_neither_dodges_its_limit_nor_earns_an_exemption() {
    let rules = rules();
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..1000 {
        for (method, path, rule) in [
            ("GET", "/v1/item/a-7", "GET /v1/item/{id}"),
            ("POST", "/v1/send", "POST /v1/send"),
            ("GET", "/health", "GET /health"),
        ] {
            let mut sent = String::new();
            for byte in path.bytes() {
                match (byte, random.u8(..8)) {
                    (b'/', pick) => {
                        sent += ["/", "/", "/", "/", "//", "/./", "/x/../", "/y/%2E%2e/"][usize::from(pick)]
                    }
                    (_, 0) => sent += &format!("%{byte:02x}"),
                    _ => sent.push(byte.into()),
                }
            }
            sent += ["", "", "/", "/.", "#top"][random.usize(..5)];
            let descriptor = format!("r={method} {sent}{}", ["", "?a=/b"][random.usize(..2)]);
            assert_eq!(
                [counted(&rules, &descriptor), matched(&rules, &descriptor)],
                [rule.into(), format!("r={rule}")]
            );
            assert_eq!(is_exempt(&rules, &descriptor), sent == "/health", "{descriptor}");
        }
    }
}

#[test]
fn normalising_twice_changes_nothing() {
    let rules = rules();
    let normalise = |value: &[u8]| domain(&rules).normalise(Entry { key: b"r", value }).into_owned();
    let parts: [&[u8]; 15] =
        [b"/", b"/", b".", b"%", b"2", b"e", b"F", b"5", b" ", b"get ", b"\\", b"\xFF", b"*", b"http://", b"any"];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let sent: Vec<u8> = (0..random.usize(..9)).flat_map(|_| parts[random.usize(..15)].to_vec()).collect();
        let once = normalise(&sent);
        assert_eq!(normalise(&once), once, "{}", sent.escape_ascii());
    }
}

#[test]
fn an_exempt_wildcard_does_not_cover_paths_that_a_server_may_read_otherwise() {
    let rules = rules();
    assert!(is_exempt(&rules, "r=GET /public/a%20b.css?v=1") && is_exempt(&rules, "r=OPTIONS /v1/send"));
    for path in ["/public/..%2Fadmin", "/public/..;/admin", r"/public/..\\admin", "/admin/../public/a"] {
        assert!(!is_exempt(&rules, &format!("r=GET {path}")), "{path}");
    }
}

#[test]
fn a_normal_route_is_not_copied() {
    let rules = rules();
    for value in [&b"GET /v1/item/7?a=b"[..], b"POST /other"] {
        assert!(matches!(domain(&rules).normalise(Entry { key: b"r", value }), Cow::Borrowed(_)));
    }
}

#[test]
fn a_route_that_is_denied_its_exemption_meets_the_general_limit() {
    let rules =
        load("keys: {r: {type: route}}\ndescriptors: [{key: r, value: GET /static/*, exempt: true}, {key: r, LIMIT}]");
    assert_eq!(matched(&rules, "r=GET /static/a.css"), "r=GET /static/*");
    assert_eq!(matched(&rules, "r=GET /static/..;/login"), matched(&rules, "r=GET /login"));
}

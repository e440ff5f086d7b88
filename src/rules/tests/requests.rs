//! `from_request` and `refusal`.

use std::net::IpAddr;

use http::HeaderName;

use super::*;
use crate::rules::{RefusalFacts, Request};

struct Sent<'a> {
    peer: &'a str,
    headers: &'a [(&'a str, &'a str)],
}

impl Request for Sent<'_> {
    fn peer(&self) -> Option<IpAddr> {
        self.peer.parse().ok()
    }

    fn method(&self) -> &[u8] {
        b"GET"
    }

    fn path(&self) -> &[u8] {
        b"/a?b"
    }

    fn header(&self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers.iter().filter(move |(sent, _)| name == sent).map(|(_, value)| value.as_bytes())
    }
}

fn descriptors(from_request: &str, peer: &str, headers: &[(&str, &str)]) -> Vec<String> {
    let rules = load(&format!("from_request: {{{from_request}}}"));
    let mut buffer = Vec::new();
    let built = domain(&rules).from_request.as_ref().unwrap().build(&Sent { peer, headers }, &mut buffer);
    built.iter().map(|entries| entries.iter().copied().collect::<Entries>().to_string()).collect()
}

#[test]
fn forged_headers_do_not_choose_the_address() {
    let settings = "trusted_proxies: [10.0.0.0/8], descriptors: ['ip=${client_ip}']";
    for (peer, lines, client) in [
        ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
        ("127.0.0.1", &["198.51.100.1"], "127.0.0.1"),
        ("10.0.0.1", &[], "10.0.0.1"),
        ("10.0.0.1", &["198.51.100.1, 192.0.2.1, 10.0.0.2"], "192.0.2.1"),
        ("::ffff:10.0.0.1", &["198.51.100.1", "[2001:DB8::1]:80,"], "2001:db8::1"),
        ("10.0.0.1", &["10.0.0.3, 192.0.2.1"], "192.0.2.1"),
        ("10.0.0.1", &["198.51.100.1, unknown"], "not-an-address"),
        ("no peer", &["198.51.100.1"], "not-an-address"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| ("x-forwarded-for", *line)).collect();
        assert_eq!(descriptors(settings, peer, &headers), [format!("ip={client}")], "{peer} {lines:?}");
    }
}

#[test]
fn loopback_is_trusted_by_default_and_only_about_the_chosen_header() {
    let settings = "client_ip_header: CF-Connecting-IP, descriptors: ['ip=${client_ip}']";
    let headers = [("x-forwarded-for", "198.51.100.1"), ("cf-connecting-ip", "192.0.2.1")];
    assert_eq!(descriptors(settings, "::1", &headers), ["ip=192.0.2.1"]);
    assert_eq!(descriptors(settings, "::1", &headers[..1]), ["ip=::1"]);
    assert_eq!(descriptors(settings, "10.0.0.1", &headers), ["ip=10.0.0.1"]);
}

#[test]
fn an_absent_header_leaves_its_descriptor_out_and_a_present_one_stays_one_value() {
    let settings = "descriptors: ['route=${method} ${path},tenant=${header.X-Tenant}', all=1]";
    assert_eq!(descriptors(settings, "::1", &[]), ["all=1"]);
    let built = descriptors(settings, "::1", &[("x-tenant", "a,b=${path}"), ("x-tenant", "second")]);
    assert_eq!(built, [r"route=GET /a?b,tenant=a\,b=${path}", "all=1"]);
}

fn render(refusal: &str, retry_after: Option<u64>, request_id: &[u8]) -> String {
    let rules = load(&format!("refusal: {refusal}"));
    let facts = RefusalFacts { retry_after, limit: 10, rule: "per-key", request_id };
    String::from_utf8(domain(&rules).refusal.as_ref().unwrap().render(&facts)).unwrap()
}

#[test]
fn any_request_id_stays_one_json_string() {
    let refusal = r#"{body: '{"id":"${request_id}","wait":${retry_after},"of":${limit},"rule":"${rule}"}'}"#;
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..300 {
        let id: Vec<u8> = (0..6).map(|_| b"a\"\\\n\0}$\xFF\xC3\xA9"[random.usize(..10)]).collect();
        let wait = random.bool().then_some(3);
        let body: serde_json::Value = serde_json::from_str(&render(refusal, wait, &id)).unwrap();
        assert_eq!(
            body,
            serde_json::json!({"id": String::from_utf8_lossy(&id), "wait": wait, "of": 10, "rule": "per-key"})
        );
    }
}

#[test]
fn markup_and_plain_text_are_escaped_in_their_own_way() {
    let body = |content_type| {
        render(&format!("{{content_type: '{content_type}', body: '${{request_id}}'}}"), None, b"<a b='\"'>&\n")
    };
    assert_eq!(body("Text/HTML; charset=utf-8"), r"&lt;a b=&#39;&quot;&#39;&gt;&amp;\x0A");
    assert_eq!(body("text/plain"), r#"<a b='"'>&\x0A"#);
    assert_eq!(body("application/problem+json"), r#"<a b='\"'>&\n"#);
}

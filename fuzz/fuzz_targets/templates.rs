//! Route templates, `from_request` descriptors and refusal bodies. The input is a template, a line end, and the text
//! that a caller sends.
#![no_main]

use std::net::IpAddr;

use cupo::descriptor::Entry;
use cupo::rules::{RefusalFacts, Request, RuleSet};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (template, sent) = input.split_at(input.iter().position(|byte| *byte == b'\n').unwrap_or(input.len()));
    let (Ok(template), sent) = (str::from_utf8(template), sent.get(1..).unwrap_or_default()) else { return };
    let quoted = serde_json::Value::from(template).to_string();
    let load = |settings: String| RuleSet::parse("rules.yaml", &format!("domain: d\n{settings}"));

    let routes = quoted.replace('|', "\", \"");
    if let Ok(rules) = load(format!("keys: {{route: {{type: route, templates: [{routes}]}}}}")) {
        rules.domain(b"d").unwrap().normalise(Entry { key: b"route", value: sent });
    }
    if let Ok(rules) = load(format!("from_request: {{descriptors: [{quoted}]}}")) {
        let (from_request, mut buffer) = (rules.domain(b"d").unwrap().from_request.as_ref().unwrap(), Vec::new());
        assert_eq!(from_request.build(&Everywhere(sent), &mut buffer).iter().len(), 1);
    }
    if let Ok(rules) = load(format!("refusal: {{content_type: text/html, body: {quoted}}}")) {
        let refusal = rules.domain(b"d").unwrap().refusal.as_ref().unwrap();
        let tags = |request_id| {
            let body = refusal.render(&RefusalFacts { retry_after: None, limit: 1, rule: "rule", request_id });
            body.iter().filter(|byte| b"<>\"'".contains(byte)).count()
        };
        assert_eq!(tags(sent), tags(b"id"), "a caller's text became markup");
    }
});

/// A request through a trusted proxy, with the same text in every part.
struct Everywhere<'a>(&'a [u8]);

impl Request for Everywhere<'_> {
    fn peer(&self) -> Option<IpAddr> {
        Some([127, 0, 0, 1].into())
    }

    fn method(&self) -> &[u8] {
        self.0
    }

    fn path(&self) -> &[u8] {
        self.0
    }

    fn header(&self, _: &http::HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
        std::iter::once(self.0)
    }
}

//! Any text either loads or gives an error that is safe to print, and what loads can be checked and walked.
#![no_main]

use cupo::descriptor::Entry;
use cupo::rules::{Node, RuleSet};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let rules = match RuleSet::parse("rules.yaml", text) {
        Ok(rules) => rules,
        Err(error) => return assert_printable(error),
    };
    rules.warnings().into_iter().for_each(assert_printable);
    for domain in rules.domains() {
        for node in domain.nodes().take(8) {
            let branch = std::iter::successors(Some(node), |node| node.children().first());
            let entries: Vec<_> = branch.map(entry).collect();
            assert_printable(rules.explain(domain.name.as_bytes(), &entries).to_string().replace('\n', " "));
            let mut labels = node.limits.iter().map(|limit| &limit.label);
            assert!(labels.all(|label| http::HeaderValue::from_str(label).is_ok()));
        }
    }
});

fn entry(node: &Node) -> Entry<'_> {
    Entry { key: node.key.as_bytes(), value: node.value.as_bytes() }
}

fn assert_printable(message: impl ToString) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}

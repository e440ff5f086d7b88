//! A descriptor that can be read is written back safely, reads the same again, and can be explained.
#![no_main]

use std::sync::LazyLock;

use cupo::descriptor::Entries;
use cupo::rules::RuleSet;

static RULES: LazyLock<RuleSet> =
    LazyLock::new(|| RuleSet::parse("rules.yaml", include_str!("../seeds/rules/everything.yaml")).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(entries) = text.parse::<Entries>() else { return };
    let written = entries.to_string();
    let explained = RULES.explain(b"d", &entries.iter().collect::<Vec<_>>()).to_string().replace('\n', " ");
    assert!(!written.contains(char::is_control) && !explained.contains(char::is_control));
    assert_eq!(written.parse(), Ok(entries));
});

//! Every line of any log gives a request or a reason, and every request gives descriptors.
#![no_main]

use std::sync::LazyLock;

use cupo::access_log::AccessLog;
use cupo::clock::NEVER;
use cupo::rules::RuleSet;

static RULES: LazyLock<RuleSet> =
    LazyLock::new(|| RuleSet::parse("rules.yaml", include_str!("../seeds/rules/everything.yaml")).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let from_request = RULES.domain(b"d").unwrap().from_request.as_ref().unwrap();
    let (mut log, mut buffer, mut last_line) = (AccessLog::open(bytes).unwrap(), Vec::new(), 0);
    while let Ok(Some(line)) = log.next_request() {
        let number = line.map_or_else(|unreadable| unreadable.line, |request| request.line);
        assert!(number > std::mem::replace(&mut last_line, number));
        if let Ok(request) = line {
            assert!(request.time < NEVER);
            assert!(!from_request.build(&request, &mut buffer).is_empty());
        }
    }
});

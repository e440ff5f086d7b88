//! `cupo export` and `cupo import`.

use std::fs;

use rustix::process::Signal;

use crate::harness::Cupo;

const RULES: &str = "
domain: d
keys: {ip: {type: ip}}
descriptors:
  - key: account
    rate_limits:
      - {name: calls, window: 36500d, requests_per_unit: 9, plans: {pro: 40, max: 50}}
      - {name: credit, algorithm: balance, notify: {below: 0, url: 'http://127.0.0.1:1/'}}
  - {key: team, value: 'eu-*', share_threshold: true, rate_limit: {algorithm: balance}}
  - {key: ip, value: '2001:db8::7', rate_limit: {algorithm: balance}}
";

fn export(cupo: &Cupo) -> Vec<String> {
    let mut lines: Vec<_> = cupo.run(&["export"]).ok().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// Fills `from`, moves everything to `to`, and checks it there.
async fn move_everything(from: &Cupo, to: &Cupo) {
    for line in [
        "plan set d account=a pro",
        "override set d calls account=a --limit 30 --ttl 1h",
        r"override set d credit account=\xFF\,b --notify-below 3",
        "balance add d account=a 20",
        "balance add d team=eu-west 7",
        "balance add d ip=2001:db8::7 8",
    ] {
        from.run(&line.split(' ').collect::<Vec<_>>()).ok();
    }
    assert_eq!(from.client().await.repeat(2, "d", &["account=a"]).await, "OK*2");
    let lines = export(from);
    fs::write(to.path("backup"), lines.join("\n")).unwrap();
    for _ in 0..2 {
        assert_eq!(to.run(&["import", "backup"]).ok(), "imported 6 settings\n");
        assert_eq!(export(to), lines);
    }
    for (descriptor, credit) in [("account=a", 18), ("team=eu-north", 7), ("ip=2001:db8::7", 8)] {
        assert_eq!(to.client().await.remaining("d", descriptor).await, credit);
    }
}

#[tokio::test]
async fn an_export_moves_to_another_store_and_a_second_import_brings_no_credit_back() {
    let mut to = Cupo::start(RULES).await;
    move_everything(&Cupo::start_with(RULES, &["--store", "memory"]).await, &to).await;
    to.restart(Signal::KILL).await;
    assert_eq!(to.client().await.repeat(1, "d", &["team=eu-west;cost=7"]).await, "OK");
    assert!(to.run(&["import", "backup"]).ok().contains("kept 1 balance"));
    assert_eq!(to.client().await.remaining("d", "team=eu-west").await, 0);
    to.run(&["import", "backup", "--replace-credit"]).ok();
    assert_eq!(to.client().await.remaining("d", "team=eu-west").await, 7);
}

#[tokio::test]
async fn bad_lines_are_named_and_the_others_imported_in_order() {
    let cupo = Cupo::start(RULES).await;
    let plan =
        |account, plan| format!(r#"{{"plan": {{"domain": "d", "subject": "account={account}", "plan": "{plan}"}}}}"#);
    let mut lines: Vec<_> = (0..6000).map(|account| plan(account, "pro")).collect();
    lines[2] = r#"{"plan": {"domain": "d""#.to_owned();
    lines[3] = String::new();
    lines[4] = "{}".to_owned();
    lines[5499] = plan(5499, "gold");
    let expired =
        r#"{"domain": "d", "rule": "calls", "subject": "account=1", "limit": 1, "expiresAt": "2020-01-01T00:00:00Z"}"#;
    lines.extend([plan(5999, "max"), format!(r#"{{"override": {expired}}}"#)]);
    fs::write(cupo.path("plans"), format!("\u{FEFF}{}\r\n", lines.join("\r\n"))).unwrap();

    let ran = cupo.run(&["import", "plans"]);
    assert_eq!((ran.code, ran.out.as_str()), (1, "imported 5997 settings\nleft out 1 expired override\n"));
    let causes = ["3 bad lines", "plans:3: EOF", "plans:5: expected `override`", "plans:5500: there is no plan `gold`"];
    assert!(
        ran.err.lines().count() == 4 && ran.err.lines().zip(causes).all(|(line, cause)| line.contains(cause)),
        "{ran:?}"
    );
    assert_eq!(export(&cupo).len(), 5996);
    assert!(cupo.run(&["plan", "list", "d", "account=5999"]).ok().ends_with("account=5999  max\n"));
    assert!(cupo.run(&["import", "absent"]).err.contains("cannot read absent"));
}

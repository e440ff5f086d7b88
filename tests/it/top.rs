//! `cupo top`, and the `Status` method behind it.

use std::fs;
use std::process::Command;

use cupo::clock::SECOND;
use serde_json::{Value, json};

use crate::harness::{BINARY, Cupo, InProcess, Program, Ran, eventually, run};

const RULES: &str = "
domain: api
keys: {ip: {type: ip}, tenant: {show: true}}
descriptors:
  - {key: ip, rate_limit: {name: per-address, unit: hour, requests_per_unit: 5}}
  - {key: tenant, rate_limit: {name: per-tenant, unit: hour, requests_per_unit: 100}}
  - {key: api_key, shadow_mode: true, rate_limit: {name: trial, unit: hour, requests_per_unit: 1}}
";

/// Two seconds of calls.
async fn busy_server() -> InProcess {
    let server = InProcess::start(RULES).await;
    let client = server.client().await;
    client.repeat(15, "api", &["ip=192.0.2.1"]).await;
    client.repeat(3, "api", &["api_key=sk-secret"]).await;
    client.ask("api", &["tenant=\x1b]owned\x07\r\n\u{9b}2J<b>"]).await;
    client.ask("api", &["tennant=sk-secret"]).await;
    client.ask("\x1b[2J", &["\x1b[31m=sk-secret"]).await;
    server.clock.advance(SECOND);
    top(&server, &[]);
    client.repeat(5, "api", &["ip=192.0.2.1"]).await;
    server.clock.advance(SECOND);
    server
}

fn top(server: &InProcess, flags: &[&str]) -> String {
    run(&[&["top", "--admin", &server.addresses.admin.to_string()], flags].concat()).ok()
}

#[tokio::test]
async fn json_gives_rates_history_and_clients() {
    let status: Value = serde_json::from_str(&top(&busy_server().await, &["--json"])).unwrap();
    let rule = &status["rules"][0];
    assert_eq!((&rule["rule"], &rule["limit"]), (&json!("per-address"), &json!("5 per hour")));
    assert_eq!(rule["traffic"]["calls"]["perSecond"], 4.0);
    assert_eq!(rule["traffic"]["refused"]["history"].as_array().unwrap()[57..], [0, 10, 5]);
    let refused = json!({"domain": "api", "descriptor": "ip=192.0.2.1", "rule": "per-address", "calls": "15", "estimated": false});
    assert_eq!(status["mostRefusedClients"], json!([refused]));
    assert_eq!(status["mostShadowRefusedClients"][0]["calls"], "2");
    assert_eq!(status["unmatched"].as_array().unwrap().len(), 2);
    assert_eq!((&status["store"]["liveCounters"], &status["reload"]["limits"]), (&json!("3"), &json!(3)));
    assert!(!status.to_string().contains("sk-secret"));
}

#[tokio::test]
async fn a_frame_shows_everything_as_plain_text() {
    let frame = top(&busy_server().await, &[]);
    let squeezed = frame.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for expected in [
        "store memory, healthy, 3 live counters",
        "per-address api 4 █▃ 3 ▆▃ 0 5 per hour 20 15",
        "ip=192.0.2.1 api 15 per-address",
        r"tenant=\x1B]owned\x07\x0D\x0A\xC2\x9B2J<b> api 1",
        r"\x1B[2J (unknown)",
        "tennant=•",
    ] {
        assert!(squeezed.contains(expected), "no `{expected}` in\n{frame}");
    }
    assert!(
        !frame.contains("sk-secret") && !frame.contains(|character: char| character.is_control() && character != '\n')
    );
}

#[tokio::test]
async fn it_needs_the_token_and_shows_a_refused_reload() {
    let cupo = Cupo::start_with(RULES, &["--admin-token", "letmein"]).await;
    let Ran { code, err, .. } = cupo.run(&["top"]);
    assert!(code == 1 && err.contains("CUPO_ADMIN_TOKEN"), "{err}");
    fs::write(cupo.path("rules.yaml"), "domain: api\ndescriptor: []").unwrap();
    let frame = || cupo.run(&["top", "--admin-token", "letmein"]).ok();
    let frame =
        eventually("the reload failed", async || Some(frame()).filter(|frame| frame.contains("rules.yaml:2:1"))).await;
    assert!(frame.contains("3 limits in 1 domain"), "{frame}");
}

#[tokio::test]
#[ignore = "needs script, of util-linux"]
async fn on_a_terminal_it_refreshes_within_the_screen_and_restores_it() {
    let server = busy_server().await;
    let folder = tempfile::tempdir().unwrap();
    let command = format!("stty rows 24 cols 80; {BINARY} top --interval 50ms --admin {}", server.addresses.admin);
    let keys = "until [ -e quit ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done; printf q";
    let pipeline = format!("({keys}) | script -qefc \"$0\" /dev/null");
    let mut terminal = Program::start(Command::new("sh").args(["-c", &pipeline, &command]).current_dir(&folder));
    terminal.wait_for_line("per-address").await;
    server.client().await.repeat(30, "api", &["tenant=newcomer"]).await;
    terminal.wait_for_line("tenant=newcomer").await;
    fs::write(folder.path().join("quit"), "").unwrap();
    assert!(terminal.wait_for_exit().await.success());

    let output = terminal.output();
    assert!(output.ends_with("\x1b[?25h\x1b[?1049l") && !output.contains("\x1b]"));
    assert!(output.split("\x1b[H").all(|frame| frame.lines().count() <= 24));
}

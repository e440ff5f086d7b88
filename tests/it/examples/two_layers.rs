//! examples/two-layers.yaml.

use cupo::clock::{MINUTE, SECOND};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{ACME, Example, GLOBEX, reserve, rules};
use crate::harness::{Backend, InProcess, NOON, connect_from, header, http, verdicts};

const INIT: &str = "POST /v1/verify/init";
const SUBMIT: &str = "POST /v1/verify/submit";
const STATUS: &str = "GET /v1/verify/v1";
const UPLOAD: &str = "PUT /v1/verify/upload/v1/selfie";
const CHALLENGE: &str = "GET /v1/verify/challenge/v1/next";
const HOME: (&str, &str) = from("192.0.2.1");
/// 12:04:59.
const LAST_SECOND: u64 = NOON + 5 * MINUTE - SECOND;

const fn from(address: &str) -> (&str, &str) {
    ("cf-connecting-ip", address)
}

async fn start() -> Example {
    Example::start("two-layers").await
}

/// Takes the `# ` off the line that starts with `line`.
async fn start_uncommented(line: &str) -> Example {
    let changed = rules("two-layers").replace(&format!("# {line}"), line);
    assert_eq!(changed.len() + 2, rules("two-layers").len());
    Example::start_with("two-layers", InProcess::start(&changed).await, &Backend::plain().await).await
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn an_address_has_100_a_minute_across_all_routes() {
    let api = start().await;
    for route in [INIT, SUBMIT, STATUS, UPLOAD, CHALLENGE] {
        assert_eq!(api.repeat(20, route, &[HOME, ACME]).await, "OK*20");
    }
    assert_eq!(api.repeat(1, "GET /elsewhere", &[HOME, GLOBEX]).await, "OVER");
    assert_eq!(api.repeat(1, STATUS, &[from("::ffff:192.0.2.1"), ACME]).await, "OVER");
    assert_eq!(api.repeat(1, STATUS, &[from("192.0.2.2"), ACME]).await, "OK");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn without_the_header_the_peer_is_counted_and_only_the_cdn_may_connect() {
    let api = start().await;
    assert_eq!(api.repeat(101, STATUS, &[ACME, ("x-forwarded-for", "192.0.2.9")]).await, "OK*100 OVER");
    assert_eq!(api.client.remaining("verify", "ip=127.0.0.1").await, 0);

    let (mut stranger, mut reply) = (connect_from("127.0.0.2", &api.envoy.address).await, Vec::new());
    _ = stranger.write_all(b"GET /health HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await;
    _ = stranger.read_to_end(&mut reply).await;
    assert_eq!(reply, b"");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn the_address_is_judged_before_any_key_is_read() {
    let api = start().await;
    let guess = [HOME, ("authorization", "Bearer guess")];
    for _ in 0..100 {
        assert_eq!(api.send(INIT, &guess, "").await.status, 401);
    }
    assert_eq!(api.repeat(1, INIT, &guess).await, "OVER");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn health_and_options_are_exempt() {
    let api = start().await;
    let exempt = ["GET /health", "GET /health?deep=1", "OPTIONS /v1/verify/init", "OPTIONS /"];
    for route in exempt {
        assert_eq!(api.repeat(1, route, &[HOME]).await, "OK");
    }
    assert_eq!(api.repeat(101, STATUS, &[HOME, ACME]).await, "OK*100 OVER");
    for route in exempt {
        assert_eq!(api.repeat(1, route, &[HOME]).await, "OK");
    }
    for route in ["POST /health", "GET /v1/../health", STATUS] {
        assert_eq!(api.repeat(1, route, &[HOME, ACME, ("x-route", "GET /health")]).await, "OVER", "{route}");
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_tenant_has_one_counter_for_each_route() {
    let api = start().await;
    let routes = [
        (INIT, 62, "OK*60 OVER*2"),
        ("POST //v1/verify/%69nit/", 1, "OVER"),
        (SUBMIT, 32, "OK*30 OVER*2"),
        ("GET /v1/verify/v@", 602, "OK*600 OVER*2"),
        ("PUT /v1/verify/upload/v1/selfie", 602, "OK*602"),
        ("GET /v1/verify/challenge/v1/next", 602, "OK*602"),
    ];
    for (route, times, expected) in routes {
        let mut admitted = Vec::new();
        for n in 0..times {
            let address = format!("198.18.{}.{}", n / 256, n % 256);
            let headers = [from(&address), ACME, ("x-tenant", "globex")];
            admitted.push(api.send(&route.replace('@', &n.to_string()), &headers, "").await.status == 200);
        }
        assert_eq!(verdicts(admitted), expected, "{route}");
    }
    assert_eq!(api.repeat(61, INIT, &[HOME, GLOBEX]).await, "OK*60 OVER");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn layer_1_spares_the_tenant_and_layer_2_does_not_spare_the_address() {
    let api = start().await;
    assert_eq!(api.repeat(100, SUBMIT, &[HOME, ACME]).await, "OK*30 OVER*70");
    assert_eq!(api.repeat(5, INIT, &[HOME, ACME]).await, "OVER*5");
    assert_eq!(api.client.remaining("verify", &format!("tenant=acme,route={INIT}")).await, 60);
}

#[tokio::test]
async fn the_layers_are_the_same_in_one_call_and_at_check() {
    let cupo = InProcess::start(&rules("two-layers")).await;
    let client = cupo.client().await;
    let (route, tenant) = (format!("route={SUBMIT}"), format!("tenant=acme,route={SUBMIT}"));
    assert_eq!(client.repeat(99, "verify", &[&route, "ip=192.0.2.1", &tenant]).await, "OK*30 OVER*69");
    for (route, expected) in [(SUBMIT, Some("layer2-tenant-submit")), (INIT, Some("layer1-ip")), ("GET /health", None)]
    {
        let answer =
            http(&cupo.addresses.http, &route.replace(' ', " /check/verify"), &[HOME, ("x-tenant", "acme")], "").await;
        assert_eq!((answer.status != 200).then(|| answer.json()["detail"]["rule"].clone()), expected.map(Into::into));
    }
    assert_eq!(client.remaining("verify", &format!("tenant=acme,route={INIT}")).await, 60);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn windows_follow_the_clock() {
    let api = start().await;
    api.cupo.clock.set(LAST_SECOND);
    assert_eq!(api.repeat(100, STATUS, &[HOME, ACME]).await, "OK*100");
    assert_eq!(api.send(STATUS, &[HOME, ACME], "").await.header("retry-after"), Some("1"));
    api.cupo.clock.advance(SECOND);
    assert_eq!(api.repeat(101, STATUS, &[HOME, ACME]).await, "OK*100 OVER");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn polling_every_500_ms_meets_the_address_limit() {
    let api = start().await;
    for poll in 0..120 {
        let answer = api.send(STATUS, &[HOME, ACME], "").await;
        assert_eq!(answer.status, if poll < 100 { 200 } else { 429 });
        assert!(poll < 100 || answer.json()["detail"]["rule"] == "layer1-ip", "{answer:?}");
        api.cupo.clock.advance(500);
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn a_refusal_says_which_layer_and_for_how_long() {
    let api = start().await;
    api.cupo.clock.advance(17_500);
    for (times, rule) in [(30, "layer2-tenant-submit"), (69, "layer1-ip")] {
        api.repeat(times, SUBMIT, &[HOME, ACME]).await;
        let answer = api.send(SUBMIT, &[HOME, ACME], "").await;
        assert_eq!((answer.status, answer.header("retry-after")), (429, Some("43")));
        assert_eq!(answer.header("content-type"), Some("application/json"));
        let body = answer.json();
        assert_eq!(body["error"], "rate_limited");
        assert_eq!(body["message"], "Too many requests. Try again in 43 s.");
        assert_eq!(body["requestId"].as_str().unwrap().len(), 36, "it is Envoy's UUID");
        assert_eq!(body["detail"], serde_json::json!({"retry_after": 43, "rule": rule}));
    }
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn one_line_removes_the_boundary_burst() {
    let api = start_uncommented("algorithm: sliding_window").await;
    api.cupo.clock.set(LAST_SECOND);
    assert_eq!(api.repeat(100, STATUS, &[HOME, ACME]).await, "OK*100");
    api.cupo.clock.advance(SECOND);
    let wait: u64 = api.send(STATUS, &[HOME, ACME], "").await.header("retry-after").unwrap().parse().unwrap();
    assert!(wait >= 59, "{wait}");
    api.cupo.clock.advance(wait * SECOND);
    assert_eq!(api.repeat(1, STATUS, &[HOME, ACME]).await, "OK");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn one_line_gives_a_carrier_more_room() {
    let api = start_uncommented("- {key: ip, value: 198.51.100.0/24").await;
    assert_eq!(api.repeat(1001, UPLOAD, &[from("198.51.100.7"), ACME]).await, "OK*1000 OVER");
    assert_eq!(api.repeat(1, UPLOAD, &[from("198.51.100.8"), ACME]).await, "OK");
    assert_eq!(api.repeat(101, UPLOAD, &[HOME, ACME]).await, "OK*100 OVER");
}

/// Users behind one address take turns at a 26-request flow. Gives how far each got before its first refusal.
async fn interleave(api: &Example, holds: &[String]) -> Vec<usize> {
    let flow = [INIT].into_iter().chain([UPLOAD, CHALLENGE, STATUS].repeat(8)).chain([SUBMIT]);
    let mut progress = vec![0; holds.len()];
    for (step, route) in flow.enumerate() {
        for (done, hold) in progress.iter_mut().zip(holds).filter(|(done, _)| **done == step) {
            *done += usize::from(api.send(route, &[HOME, ACME, ("x-flow-hold", hold)], "").await.status == 200);
        }
    }
    progress
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn without_holds_ten_users_behind_one_address_all_fail_midway() {
    let made_up: Vec<_> = (0..10).map(|user| format!("no-such-hold-{user}")).collect();
    assert_eq!(interleave(&start().await, &made_up).await, [10; 10]);
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn with_holds_three_finish_and_seven_are_refused_before_they_begin() {
    let api = start().await;
    let mut holds = Vec::new();
    for user in 0..10 {
        let reply = reserve(&api.client, "verify", "ip=192.0.2.1", 26).await;
        assert_eq!(header(reply.decision.as_ref().unwrap(), "retry-after"), (user >= 3).then_some("60"));
        holds.extend(Some(reply.hold_id).filter(|id| !id.is_empty()));
    }
    // Others use up the rest of the address's minute.
    assert_eq!(api.repeat(23, STATUS, &[HOME, GLOBEX]).await, "OK*22 OVER");
    assert_eq!(interleave(&api, &holds).await, [26; 3]);
    assert_eq!(api.repeat(1, STATUS, &[HOME, ACME, ("x-flow-hold", &holds[0])]).await, "OVER");
    api.cupo.clock.advance(MINUTE);
    assert_ne!(reserve(&api.client, "verify", "ip=192.0.2.1", 26).await.hold_id, "");
}

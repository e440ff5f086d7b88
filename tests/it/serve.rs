//! `serve`, `check` and `ask` as an operator meets them, and the first clients: tonic, grpcurl and Envoy.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::join_all;
use rustix::process::Signal;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{Client, Cupo, Envoy, InProcess, Ran, eventually, get, header, http, repo_file, request, run};

/// A window so long that no test meets its end.
fn rules(limit: u32) -> String {
    format!("domain: d\ndescriptors: [{{key: k, rate_limit: {{window: 36500d, requests_per_unit: {limit}}}}}]\n")
}

async fn wait_for_limit(client: &Client, limit: u32) {
    let in_force = async || {
        let response = client.ask("d", &["k=probe;cost=0"]).await;
        (response.statuses[0].current_limit.as_ref()?.requests_per_unit == limit).then_some(())
    };
    eventually("the new limit is in force", in_force).await;
}

#[tokio::test]
async fn a_reply_has_what_envoy_reads() {
    let server = InProcess::start(&repo_file("examples/edge.yaml")).await;
    let client = server.client().await;
    server.clock.advance(15_500);
    let call = ["ip=192.0.2.1", "tenant=acme,route=/search", "other=x"];
    assert_eq!(client.repeat(6, "edge", &call).await, "OK*5 OVER");
    let response = client.ask("edge", &call).await;
    let [address, search, other] = &response.statuses[..] else { panic!("{response:?}") };
    assert_eq!((address.code(), address.limit_remaining), (Code::Ok, 55));
    assert_eq!((search.code(), search.duration_until_reset.unwrap().seconds), (Code::OverLimit, 45));
    let limit = search.current_limit.as_ref().unwrap();
    assert_eq!(
        (limit.name.as_str(), limit.requests_per_unit, limit.unit, limit.unit_multiplier),
        ("search", 5, 2, None)
    );
    assert_eq!((other.code(), &other.current_limit, other.duration_until_reset), (Code::Ok, &None, None));
    assert_eq!(header(&response, "retry-after"), Some("45"));
    assert_eq!(response.dynamic_metadata.unwrap().fields["refused_by"], "search".to_owned().into());
}

#[tokio::test]
async fn wide_numbers_saturate_and_long_windows_have_a_multiplier() {
    let rules = "{domain: d, descriptors: [{key: k, rate_limit: {window: 12h, requests_per_unit: 30000000000}}]}";
    let server = InProcess::start(rules).await;
    let status = server.client().await.ask("d", &["k=a;cost=5000000000"]).await.statuses.remove(0);
    let limit = status.current_limit.unwrap();
    assert_eq!((status.limit_remaining, limit.requests_per_unit), (u32::MAX, u32::MAX));
    assert_eq!((limit.unit, limit.unit_multiplier), (3, Some(12)));
}

#[tokio::test]
async fn malformed_calls_are_errors_and_oversized_ones_are_refused() {
    let server = InProcess::start(&rules(1)).await;
    let client = server.client().await;
    for malformed in [request("", &["k=a"]), request("d", &[])] {
        assert_eq!(client.send(malformed).await.unwrap_err().code(), tonic::Code::InvalidArgument);
    }
    let long = vec!["k=a"; 65].join(",");
    for (descriptors, cause) in [(vec!["x=y"; 5000], "too_many_descriptors"), (vec![&long], "too_many_entries")] {
        let response = client.ask("d", &descriptors).await;
        assert_eq!(response.overall_code(), Code::OverLimit);
        assert_eq!(response.dynamic_metadata.unwrap().fields["refused_by"], cause.to_owned().into());
    }
    assert_eq!(client.repeat(1, "d", &["x=y"; 1024]).await, "OK");
    for value in ["\\xFF", "\\xFE", "", &"v".repeat(60_000)] {
        assert_eq!(client.repeat(2, "d", &[&format!("k={value}")]).await, "OK OVER");
    }
}

#[tokio::test]
async fn parallel_calls_on_several_threads_never_overshoot() {
    let cupo = Cupo::start_with(&rules(100), &["--threads", "4"]).await;
    let clients = join_all((0..8).map(|_| cupo.client())).await;
    let calls = (0..600).map(|n| clients[n % 8].ask("d", if n % 3 == 0 { &["k=a", "k=b"] } else { &["k=b", "k=a"] }));
    assert_eq!(join_all(calls).await.iter().filter(|response| response.overall_code() == Code::Ok).count(), 100);
}

#[tokio::test]
async fn a_reload_keeps_counts_and_a_bad_one_keeps_the_rules() {
    let mut cupo = Cupo::start(&rules(3)).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(9, "d", &["k=a"]).await, "OK*3 OVER*6");
    fs::write(cupo.path("rules.yaml"), rules(5)).unwrap();
    wait_for_limit(&client, 5).await;
    assert_eq!(client.repeat(3, "d", &["k=a"]).await, "OK*2 OVER");

    fs::write(cupo.path("rules.yaml"), rules(7).replace("window", "windw")).unwrap();
    cupo.program.signal(Signal::HUP);
    assert!(cupo.program.wait_for_line("last good rules").await.contains("rules.yaml:2:"));
    assert_eq!(client.repeat(6, "d", &["k=b"]).await, "OK*5 OVER");
}

#[tokio::test]
async fn a_config_map_swap_is_picked_up() {
    let folder = tempfile::tempdir().unwrap();
    let mount = folder.path().join("mount");
    let publish = |limit| {
        fs::create_dir_all(mount.join(format!("..{limit}"))).unwrap();
        fs::write(mount.join(format!("..{limit}/d.yaml")), rules(limit)).unwrap();
        symlink(format!("..{limit}"), mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    publish(1);
    symlink("..data/d.yaml", mount.join("d.yaml")).unwrap();
    let cupo = Cupo::start_in(folder, &["--rules", "mount"]).await;
    publish(2);
    wait_for_limit(&cupo.client().await, 2).await;
}

#[tokio::test]
async fn after_sigterm_health_fails_while_calls_are_answered_and_saved() {
    let mut cupo = Cupo::start_with(&rules(3), &["--drain", "10s"]).await;
    let client = cupo.client().await;
    let health = async |service: &str| {
        let request = HealthCheckRequest { service: service.into() };
        HealthClient::new(client.0.clone()).check(request).await.unwrap().into_inner().status()
    };
    let names = ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService", "cupo.v1.Holds"];
    assert_eq!(join_all(names.map(&health)).await, [ServingStatus::Serving; 4]);
    assert_eq!(get(&cupo.addresses.http, "/healthcheck").await.body, "OK");

    cupo.program.signal(Signal::TERM);
    cupo.program.wait_for_line("stopping").await;
    assert_eq!(join_all(names.map(&health)).await, [ServingStatus::NotServing; 4]);
    assert_eq!(get(&cupo.addresses.http, "/healthcheck").await.status, 500);
    assert_eq!(client.repeat(2, "d", &["k=a"]).await, "OK*2");
    assert!(cupo.program.wait_for_exit().await.success());
    cupo.resume().await;
    assert_eq!(cupo.client().await.repeat(2, "d", &["k=a"]).await, "OK OVER");
}

#[test]
fn bad_rules_stop_check_and_serve_with_their_place_and_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.yaml");
    fs::write(&path, rules(1)).unwrap();
    assert_eq!(run(&["check", path.to_str().unwrap()]).ok(), "ok: 1 domain, 1 limit\n");
    fs::write(&path, rules(1).replace("window", "windw")).unwrap();
    for ran in [run(&["check", path.to_str().unwrap()]), Ran::of(&mut Cupo::command(folder.path()))] {
        assert_eq!(ran.code, 1);
        assert!(ran.err.contains("rules.yaml:2:37") && ran.err.contains("`window`"), "{ran:?}");
    }
    assert!(!folder.path().join("cupo-data").exists());
}

#[tokio::test]
async fn ask_exits_with_the_verdict_also_over_a_unix_socket() {
    let mut cupo = Cupo::start_with(&rules(1), &["--grpc", "unix:cupo.sock"]).await;
    assert!(cupo.run(&["ask", "d", "k=a"]).ok().starts_with("OK\n"));
    let refused = cupo.run(&["ask", "d", "k=a", "--json"]);
    let reply: serde_json::Value = serde_json::from_str(&refused.out).unwrap();
    assert_eq!((refused.code, &reply["overallCode"]), (3, &"OVER_LIMIT".into()));
    cupo.stop(Signal::TERM).await;
    let failed = cupo.run(&["ask", "d", "k=a"]);
    assert!(failed.code == 1 && failed.err.contains("cannot connect to unix:"), "{failed:?}");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_lists_describes_and_calls_without_proto_files() {
    let cupo = Cupo::start(&rules(1)).await;
    let address = cupo.addresses.grpc.to_string();
    let grpcurl = |flags: &[&str], words: &[&str]| {
        Ran::of(Command::new("grpcurl").arg("-plaintext").args(flags).arg(&address).args(words)).ok()
    };
    let services = grpcurl(&[], &["list"]);
    assert!(services.contains("envoy.service.ratelimit.v3.RateLimitService\n") && !services.contains("Admin"));
    assert!(grpcurl(&[], &["describe"]).contains("rpc Reserve"));
    let entry = grpcurl(&[], &["describe", "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry"]);
    assert!(entry.contains("string value = 2"), "{entry}");
    let call = r#"{"domain":"d","descriptors":[{"entries":[{"key":"k","value":"192.0.2.1"}]}]}"#;
    for code in ["OK", "OVER_LIMIT"] {
        let reply = grpcurl(&["-d", call], &["envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"]);
        assert!(reply.contains(&format!("\"overallCode\": \"{code}\"")), "{reply}");
    }
    assert!(grpcurl(&[], &["grpc.health.v1.Health/Check"]).contains("\"SERVING\""));
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_answers_200_then_429_also_for_a_header_that_is_not_utf8() {
    let server = InProcess::start(&repo_file("examples/edge.yaml")).await;
    // The tenant is read from a header that authentication leaves alone.
    let config = repo_file("examples/envoy/edge.yaml").replace("header_name: x-tenant", "header_name: x-raw");
    let envoy = Envoy::start(&config, &server.addresses.grpc).await;
    for tenant in [&b"acme"[..], b"\xFF\xFE"] {
        let headers = [("authorization", &b"Bearer acme-key"[..]), ("x-raw", tenant)];
        for remaining in ["4", "3", "2", "1", "0"] {
            let answer = http(&envoy.address, "GET /search?q=1", &headers, "").await;
            assert_eq!((answer.status, answer.header("ratelimit-remaining")), (200, Some(remaining)));
        }
        let answer = http(&envoy.address, "GET /search", &headers, "").await;
        assert_eq!((answer.status, answer.header("retry-after")), (429, Some("60")));
        assert_eq!(answer.header("ratelimit-rule"), Some("search"));
    }
    let by_address = server.client().await.ask("edge", &["ip=127.0.0.1;cost=0"]).await;
    assert_eq!(by_address.statuses[0].limit_remaining, 50);
}

#[tokio::test]
async fn commands_keep_their_exit_code_and_name_a_wrong_port() {
    let cupo = Cupo::start(&rules(0)).await;
    let ask = |address: &dyn std::fmt::Display| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cupo"));
        command.args(["ask", "d", "k=a", "--grpc", &address.to_string()]).env("CUPO_JSON", "1");
        command
    };
    let (_, unread) = std::io::pipe().unwrap();
    assert_eq!(ask(&cupo.addresses.grpc).stdout(unread).status().unwrap().code(), Some(3));
    for address in [&cupo.addresses.http, &cupo.addresses.admin] {
        let error = String::from_utf8(ask(address).output().unwrap().stderr).unwrap();
        assert!(error.contains("--grpc") && error.contains("the rate-limit service"), "{error}");
    }
    cupo.run(&["usage", "d", "k=a", "--actor", "José"]).ok();
}

#[tokio::test]
async fn an_interrupt_ends_the_drain_and_empty_or_false_variables_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yaml"), rules(1)).unwrap();
    let mut command = Cupo::command(folder.path());
    command.envs([("CUPO_DRAIN", "1h"), ("CUPO_LOG_LEVEL", ""), ("CUPO_XDS_TLS", "false")]);
    let (mut program, _) = Cupo::spawn(&mut command).await;
    program.signal(Signal::TERM);
    program.wait_for_line("stopping").await;
    program.signal(Signal::INT);
    assert!(program.wait_for_exit().await.success());
}

#[tokio::test]
async fn only_the_thread_that_loads_rules_has_a_lower_priority() {
    let cupo = Cupo::start(&rules(1)).await;
    let lowered = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", cupo.program.pid().as_raw_pid())).unwrap();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).ok());
        let own = rustix::process::getpriority_process(None).unwrap().to_string();
        stats.filter(|stat| stat.split(' ').nth(18) != Some(&own)).collect::<Vec<_>>()
    };
    let lowered = eventually("a thread was lowered", async || Some(lowered()).filter(|it| !it.is_empty())).await;
    assert!(matches!(&lowered[..], [only] if only.contains("(cupo-rules)")), "{lowered:?}");
}

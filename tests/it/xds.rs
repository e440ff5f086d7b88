//! Rules from a management server.

use std::net::TcpStream;

use cupo::proto::config::{RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit};
use prost_types::{Any, Struct};
use rustix::process::Signal;
use tonic::Code;

use crate::harness::{Ca, Client, Cupo, Management, Program, free_port, get, request, resource, yearly_rule};

/// `cupo serve --xds`, whose ports may not be open yet.
struct Subscriber {
    program: Program,
    grpc: u16,
    http: u16,
}

impl Subscriber {
    fn start(management_port: u16, flags: &str) -> Self {
        let (grpc, http) = (free_port(), free_port());
        let flags = format!(
            "--store memory --xds 127.0.0.1:{management_port} --grpc 127.0.0.1:{grpc} --http 127.0.0.1:{http} {flags}"
        );
        let mut command = Cupo::command(&std::env::temp_dir());
        Self { program: Program::start(command.env_remove("CUPO_RULES").args(flags.split_whitespace())), grpc, http }
    }

    async fn client(&mut self) -> Client {
        self.program.wait_for_line("\"serving\"").await;
        Client::connect(&format!("127.0.0.1:{}", self.grpc).parse().unwrap()).await
    }
}

fn pair(flags: &str) -> (Management, Subscriber) {
    let port = free_port();
    (Management::start(port, None), Subscriber::start(port, flags))
}

fn edge(limit: u32) -> Vec<Any> {
    vec![resource("edge", vec![yearly_rule("ip", limit)])]
}

#[tokio::test]
async fn each_response_replaces_the_rules_and_keeps_the_counts() {
    let (mut management, mut cupo) = pair("--xds-node gateway --xds-metadata zone=a --xds-header authorization:key");
    let (mut stream, subscription) = management.accept().await;
    let node = subscription.node.unwrap();
    assert_eq!((node.id, &node.metadata.unwrap().fields["zone"]), ("gateway".into(), &"a".into()));
    assert_eq!(stream.metadata.get("authorization").unwrap(), "key");
    assert!(subscription.resource_names.is_empty());

    stream.install("1", edge(2)).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(3, "edge", &["ip=a"]).await, "OK*2 OVER");
    stream.install("2", edge(3)).await;
    assert_eq!(client.repeat(2, "edge", &["ip=a"]).await, "OK OVER");
    cupo.program.signal(Signal::HUP);
    cupo.program.wait_for_line("nothing to reload").await;
    stream.install("3", vec![]).await;
    assert_eq!(client.ask("edge", &["ip=a"]).await.statuses[0].current_limit, None);
}

#[tokio::test]
async fn every_field_means_what_it_does_in_a_file() {
    let (mut management, mut cupo) = pair("--response-metadata");
    let with = |key: &str, policy| RateLimitDescriptor { rate_limit: Some(policy), ..yearly_rule(key, 0) };
    let weekly = RateLimitPolicy { unit: RateLimitUnit::Week.into(), name: "base".into(), ..Default::default() };
    let replaces = vec![RateLimitReplace { name: "base".into() }];
    let metadata = Struct { fields: [("tier".to_owned(), 2.into())].into() };
    let nested = vec![RateLimitDescriptor { metadata: Some(metadata.clone()), ..yearly_rule("path", 9) }];
    let rules = vec![
        with("blocked", weekly),
        with("staff", RateLimitPolicy { unlimited: true, replaces, ..Default::default() }),
        RateLimitDescriptor { shadow_mode: true, ..yearly_rule("shadow", 0) },
        RateLimitDescriptor { quota_mode: true, ..yearly_rule("spent", 0) },
        RateLimitDescriptor { quota_mode: true, ..yearly_rule("spare", 9) },
        RateLimitDescriptor { key: "tenant".into(), value: "a*".into(), descriptors: nested, ..Default::default() },
    ];
    management.accept().await.0.install("1", vec![resource("edge", rules)]).await;
    let client = cupo.client().await;

    let limit = client.ask("edge", &["blocked=a"]).await.statuses.remove(0).current_limit.unwrap();
    assert_eq!((&*limit.name, limit.unit), ("base", 7));
    for (descriptors, verdict) in [
        (&["blocked=a"][..], "OVER"),
        (&["blocked=a", "staff=a"], "OK"),
        (&["shadow=a"], "OK"),
        (&["spent=a"], "OVER"),
        (&["spent=a", "spare=a"], "OK"),
    ] {
        assert_eq!(client.repeat(1, "edge", descriptors).await, verdict, "{descriptors:?}");
    }
    let echo = client.ask("edge", &["tenant=acme,path=/"]).await.dynamic_metadata.unwrap();
    assert_eq!(echo.fields["metadata"], metadata.fields.into());
}

#[tokio::test]
async fn bad_rules_are_rejected_with_the_cause_and_the_last_good_stay() {
    let (mut management, mut cupo) = pair("");
    let (mut stream, _) = management.accept().await;
    stream.install("good", edge(1)).await;
    let no_unit = RateLimitDescriptor { rate_limit: Some(RateLimitPolicy::default()), ..yearly_rule("b", 0) };
    let damaged = vec![Any { value: vec![0xff], ..resource("edge", vec![]) }];
    for (resources, cause) in [
        (vec![resource("edge", vec![yearly_rule("a", 1), no_unit])], "xds:edge:descriptors[1]: a limit needs a `unit`"),
        ([edge(5), edge(6)].concat(), "duplicate domain `edge`"),
        (vec![Any { type_url: "Cluster".into(), value: vec![] }], "must be a RateLimitConfig, not `Cluster`"),
        (damaged.clone(), "damaged bytes"),
        (damaged, "damaged bytes"),
    ] {
        let (version, refusal) = stream.offer("bad", resources).await;
        assert!(version == "good" && refusal.as_ref().is_some_and(|text| text.contains(cause)), "{refusal:?}");
    }
    assert_eq!(cupo.client().await.repeat(2, "edge", &["ip=a"]).await, "OK OVER");
    assert_eq!(cupo.program.output().matches("damaged bytes").count(), 1);
}

#[tokio::test]
async fn the_ports_stay_closed_until_good_rules_arrive() {
    let (mut management, mut cupo) = pair("");
    let (mut stream, _) = management.accept().await;
    assert!(stream.offer("1", vec![resource("", vec![])]).await.1.is_some());
    assert!([cupo.grpc, cupo.http].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()));
    cupo.program.signal(Signal::TERM);
    assert!(cupo.program.wait_for_exit().await.success());
}

#[tokio::test]
async fn a_server_started_empty_is_healthy_but_admits_nothing_unseen() {
    let (mut management, mut cupo) = pair("--xds-start-empty");
    let client = cupo.client().await;
    assert_eq!(get(format!("127.0.0.1:{}", cupo.http), "/healthcheck").await.status, 200);
    assert_eq!(client.send(request("edge", &["ip=a"])).await.unwrap_err().code(), Code::Unavailable);
    management.accept().await.0.install("1", edge(1)).await;
    assert_eq!(client.repeat(2, "edge", &["ip=a"]).await, "OK OVER");
}

#[tokio::test]
async fn it_outlasts_a_management_server_that_is_late_hangs_up_and_restarts() {
    let port = free_port();
    let mut cupo = Subscriber::start(port, "");
    cupo.program.wait_for_line("there are no rules yet").await;
    let mut management = Management::start(port, None);
    management.accept().await.0.install("1", edge(1)).await;
    let (_stream, _) = management.accept().await;
    drop(management);
    let client = cupo.client().await;
    assert_eq!(client.repeat(2, "edge", &["ip=a"]).await, "OK OVER");

    // A new process may use the same version for other rules.
    let mut management = Management::start(port, None);
    let (mut stream, subscription) = management.accept().await;
    assert_eq!(subscription.version_info, "");
    stream.install("1", edge(2)).await;
    assert_eq!(client.repeat(2, "edge", &["ip=a"]).await, "OK OVER");
}

#[tokio::test]
async fn a_response_past_grpc_s_usual_4_mib_loads() {
    let (mut management, mut cupo) = pair("");
    let value = |index: u32| format!("{index:0>1000}");
    let rules = (0..6000).map(|index| RateLimitDescriptor { value: value(index), ..yearly_rule("key", 1) });
    management.accept().await.0.install("1", vec![resource("edge", rules.collect())]).await;
    assert_eq!(cupo.client().await.repeat(2, "edge", &[&format!("key={}", value(5999))]).await, "OK OVER");
}

#[tokio::test]
async fn both_ends_are_verified() {
    let (ca, stranger, port) = (Ca::new(), Ca::new(), free_port());
    let files = cupo::net::TlsFiles { client_ca: Some(ca.path()), ..ca.server_files() };
    let mut management = Management::start(port, Some(files));
    let identity = ca.issue("client.test");
    let flags = |trusted: &Ca| {
        let (trusted, cert, key) = (trusted.path(), identity.cert.display(), identity.key.display());
        let trusted = trusted.display();
        format!("--xds-tls-server-name cupo.test --xds-tls-ca {trusted} --xds-tls-cert {cert} --xds-tls-key {key}")
    };
    Subscriber::start(port, &flags(&stranger)).program.wait_for_line("invalid peer certificate").await;

    let mut absent = Subscriber::start(port, "--xds-tls-ca absent.crt");
    assert_eq!(absent.program.wait_for_exit().await.code(), Some(1));
    assert!(absent.program.output().contains("cannot read absent.crt"));

    let mut cupo = Subscriber::start(port, &flags(&ca));
    management.accept().await.0.install("1", edge(1)).await;
    assert_eq!(cupo.client().await.repeat(2, "edge", &["ip=a"]).await, "OK OVER");
}

use std::time::Duration;

use clap::Parser;
use tracing::level_filters::LevelFilter;

use super::catalogue::{HARMLESS, TRANSLATED, WARNED};
use super::{Note, go};
use crate::cli::logging::LogFormat;
use crate::cli::serve::{Args, Resolved};
use crate::observe::{OtlpProtocol, StatsdTransport};
use crate::rules::ChargeMode;
use crate::server::{RuleSource, Settings, StoreChoice};
use crate::store::valkey::{Password, Topology, ValkeyOptions};

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    args: Args,
}

/// A folder that exists, as the rules' folder must.
const RULES: &str = "RUNTIME_ROOT=. RUNTIME_APPDIRECTORY=examples";

/// `line` is written as for a shell: variables, then `ratelimit` or `serve`, then flags.
fn resolve(line: &str) -> Result<Resolved, String> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (variables, command) = words.split_at(words.iter().position(|word| !word.contains('=')).unwrap());
    let variables = variables.iter().map(|word| word.split_once('=').unwrap());
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let args = Serve::try_parse_from(command).unwrap().args;
    args.resolve(variables, command[0] == "ratelimit").map_err(|error| error.to_string())
}

fn settings(line: &str) -> Settings {
    resolve(&format!("{RULES} {line}")).unwrap().settings
}

fn notes(line: &str) -> Vec<Note> {
    resolve(&format!("{RULES} {line}")).unwrap().notes
}

fn error(line: &str) -> String {
    resolve(line).err().unwrap_or_else(|| panic!("{line} was accepted"))
}

fn addresses(line: &str) -> String {
    let Settings { grpc, http, admin, .. } = settings(line);
    format!("{} {} {}", grpc.address, http.address, admin.address)
}

fn valkey(line: &str) -> ValkeyOptions {
    let StoreChoice::Valkey(options) = settings(line).store else { panic!("{line} chose another store") };
    *options
}

fn warns(notes: &[Note], name: &str) -> bool {
    notes.iter().any(|note| matches!(note, Note::Warning(text) if text.starts_with(name)))
}

fn all_names() -> impl Iterator<Item = &'static str> {
    let untranslated = HARMLESS.iter().chain(WARNED).map(|(names, _)| *names);
    untranslated.chain([TRANSLATED]).flat_map(str::split_whitespace)
}

#[test]
fn durations_are_read_as_go_reads_them() {
    for (text, micros) in [("0", 0), ("150us", 150), ("2µs", 2), (".5s", 500_000), ("+1m1.5s", 61_500_000), ("0h", 0)]
    {
        assert_eq!(go::duration(text), Ok(Duration::from_micros(micros)), "{text}");
    }
    for text in ["", "5", "s", "1d", "-1s", "1h30", "1..5s", "1e3s", "9999999999999h"] {
        assert!(go::duration(text).is_err(), "{text}");
    }
}

#[test]
fn only_the_reference_s_name_opens_every_interface_and_never_for_admin() {
    assert_eq!(addresses("ratelimit"), ":8081 :8080 127.0.0.1:6070");
    assert_eq!(addresses("serve"), "127.0.0.1:8081 127.0.0.1:8080 127.0.0.1:6070");
    let moved = "GRPC_HOST=[::1] GRPC_PORT=1 HOST=0.0.0.0 PORT=2 DEBUG_HOST=0.0.0.0 DEBUG_PORT=3 serve";
    assert_eq!(addresses(moved), "[::1]:1 :2 127.0.0.1:3");
    assert!(warns(&notes(moved), "DEBUG_HOST"));
    assert_eq!(addresses("GRPC_UDS=/run/a.sock GRPC_PORT=1 ratelimit"), "unix:/run/a.sock :8080 127.0.0.1:6070");
}

#[test]
fn flags_win_even_when_they_state_the_default() {
    let line = "GRPC_PORT=1 PORT=2 LOG_LEVEL=debug LOG_FORMAT=JSON REDIS_URL=redis:6379 BACKEND_TYPE=memcache \
        STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=false \
        ratelimit --grpc 127.0.0.1:8081 --log-level info --store local --charge auto --rules other.yaml";
    let Resolved { settings, logging, .. } = resolve(line).unwrap();
    assert_eq!(addresses(line), "127.0.0.1:8081 :2 127.0.0.1:6070");
    assert_eq!((logging.log_level, logging.log_format), (LevelFilter::INFO, LogFormat::Json));
    assert!(matches!(settings.store, StoreChoice::Local { .. }));
    assert!(matches!(settings.rules, RuleSource::Files(files) if files.path.ends_with("other.yaml")));
    assert_eq!(settings.decisions.charge, ChargeMode::Auto);
    assert_eq!(valkey("REDIS_URL=redis:1 ratelimit --store-timeout 50ms").timeout, Duration::from_millis(50));
    let line = "TRACING_ENABLED=true TRACING_SAMPLING_RATE=1 NEAR_LIMIT_RATIO=0.5 \
        ratelimit --trace-sampling 0.01 --near-limit-ratio 0.8";
    let observe = self::settings(line).observe;
    assert_eq!((observe.traces.unwrap().sampling_rate, observe.near_limit_ratio), (0.01, 0.8));
}

#[test]
fn with_rules_of_its_own_cupo_reads_none_of_them() {
    let line = "PORT=1 SHADOW_MODE=true REDIS_URL=redis:6379 LOG_LEVEL=loud serve --rules a.yaml";
    assert_eq!(addresses(line), "127.0.0.1:8081 127.0.0.1:8080 127.0.0.1:6070");
    assert!(!settings(line).decisions.shadow_mode && notes(line).is_empty());
}

#[test]
fn decisions_follow_the_switches() {
    let options = settings(
        "SHADOW_MODE=1 QUOTA_MODE=T RESPONSE_DYNAMIC_METADATA=True STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=FALSE \
         LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_RESET_HEADER=X-Reset LIMIT_REQUEST_HEADERS_ENABLED= ratelimit",
    )
    .decisions;
    assert!(options.shadow_mode && options.quota_mode && options.response_metadata);
    assert_eq!((options.charge, options.request_headers), (ChargeMode::Always, None));
    let names = options.response_headers.unwrap();
    assert_eq!([names.limit, names.reset], ["RateLimit-Limit", "X-Reset"]);
}

#[test]
fn every_kind_of_redis_is_understood() {
    for (variables, topology) in [
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=redis:6380", "redis:6380"),
        ("REDIS_URL=/run/redis.sock", "/run/redis.sock"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=redis://redis/2", "redis:6379"),
        ("REDIS_TYPE=cluster REDIS_URL=a:1,[::1]:2", "Cluster a:1,[::1]:2"),
        ("REDIS_TYPE=SENTINEL REDIS_URL=main,a:1,redis://b:2", "main through Sentinel a:1,b:2"),
    ] {
        assert_eq!(valkey(&format!("{variables} ratelimit")).topology.to_string(), topology);
    }
    let options = valkey(
        "REDIS_TYPE=sentinel REDIS_URL=main,a:1 REDIS_AUTH=app:p:w REDIS_SENTINEL_AUTH=watch CACHE_KEY_PREFIX=eu_ \
         REDIS_TLS=true REDIS_TLS_CACERT=ca REDIS_TLS_CLIENT_CERT=c REDIS_TLS_CLIENT_KEY=k ratelimit",
    );
    assert_eq!(options.credentials.user.as_deref(), Some("app"));
    assert_eq!(options.credentials.password, Some(Password::Text("p:w".into())));
    let Topology::Sentinel { credentials, .. } = options.topology else { panic!() };
    assert_eq!((credentials.user, credentials.password), (None, Some(Password::Text("watch".into()))));
    assert_eq!(options.prefix, "eu_cupo:");
    assert!(options.tls.is_some_and(|tls| tls.ca.is_some() && tls.identity.is_some()));
}

#[test]
fn xds_takes_the_variables_and_then_the_flags() {
    let line = "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=dns:///plane:18001 CONFIG_GRPC_XDS_NODE_ID=a \
        CONFIG_GRPC_XDS_NODE_METADATA=zone=b CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=x-one:1,x-two:2 \
        CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_SERVER_TLS_CACERT=ca MERGE_DOMAIN_CONFIG=true \
        XDS_CLIENT_BACKOFF_MAX_INTERVAL=1m ratelimit --xds-node mine --xds-tls-server-name plane.test";
    let RuleSource::Xds(options) = settings(line).rules else { panic!() };
    assert_eq!([options.server.to_string(), options.node_id], ["plane:18001", "mine"]);
    assert_eq!((options.node_metadata, options.headers.len()), (vec![("zone".into(), "b".into())], 2));
    assert!(options.tls.is_some_and(|tls| tls.ca.is_some() && tls.server_name.is_some()));
    assert!(options.load.merge_domains && options.wait_for_rules && options.longest_retry.as_secs() == 60);
}

#[test]
fn metrics_and_traces_go_only_where_they_are_asked_to() {
    let silent = settings("ratelimit").observe;
    assert!(silent.prometheus.is_none() && silent.statsd.is_none() && silent.traces.is_none());
    let observe = settings(
        "USE_PROMETHEUS=true PROMETHEUS_ADDR=:19001 STATSD_HOST=stats EXTRA_TAGS=a:b NEAR_LIMIT_RATIO=0.5 \
         TRACING_ENABLED=true OTEL_EXPORTER_OTLP_ENDPOINT=http://otel:4318/base/ OTEL_EXPORTER_OTLP_HEADERS=k=a%20b \
         ratelimit",
    )
    .observe;
    assert_eq!((observe.prometheus.unwrap().address.to_string(), observe.near_limit_ratio), (":19001".into(), 0.5));
    let (statsd, traces) = (observe.statsd.unwrap(), observe.traces.unwrap());
    assert_eq!(
        (&*statsd.host, statsd.port, statsd.transport, statsd.tags.len()),
        ("stats", 8125, StatsdTransport::Tcp, 1)
    );
    assert_eq!((traces.endpoint.as_str(), traces.protocol), ("http://otel:4318/base/v1/traces", OtlpProtocol::Http));
    assert_eq!(traces.headers["k"], "a b");
    let dog = settings("USE_DOG_STATSD=true USE_STATSD=false ratelimit").observe.statsd.unwrap();
    assert!(dog.dogstatsd && dog.transport == StatsdTransport::Udp);
    assert!(settings("USE_STATSD=true DISABLE_STATS=true ratelimit").observe.statsd.is_none());
}

#[test]
fn a_prometheus_port_that_is_taken_does_not_stop_the_start() {
    for (port, warned) in [(8080, false), (8081, true), (6070, true)] {
        let line = format!("USE_PROMETHEUS=true PROMETHEUS_ADDR=0.0.0.0:{port} ratelimit");
        assert!(settings(&line).observe.prometheus.is_none());
        assert_eq!(warns(&notes(&line), "PROMETHEUS_ADDR"), warned);
    }
}

#[test]
fn links_that_kubernetes_sets_for_services_are_no_settings() {
    let line = "REDIS_URL=redis:6379 USE_STATSD=true REDIS_PORT=tcp://10.0.0.1:6379 REDIS_SERVICE_HOST=10.0.0.1 \
        REDIS_SERVICE_PORT_REDIS=6379 REDIS_PORT_6379_TCP_PROTO=tcp GRPC_PORT=tcp://10.0.0.2:80 \
        STATSD_PORT=udp://10.0.0.3:9125 ratelimit";
    assert_eq!(addresses(line), ":8081 :8080 127.0.0.1:6070");
    assert!(!warns(&notes(line), ""), "{:?}", notes(line));
}

#[test]
fn what_cannot_be_honoured_stops_the_start_and_shows_no_secret() {
    for (variables, cause) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE: cupo cannot keep counts in memcached"),
        ("SHADOW_MODE=yes", "SHADOW_MODE: expected true or false"),
        ("LOG_LEVEL=loud", "LOG_LEVEL: expected one of panic, fatal"),
        ("PORT=80800", "PORT: expected a port"),
        ("CONFIG_TYPE=DELTA", "CONFIG_TYPE: expected one of FILE, GRPC_XDS_SOTW"),
        ("GRPC_SERVER_USE_TLS=true", "it needs GRPC_SERVER_TLS_CERT"),
        ("GRPC_SERVER_USE_TLS=1 GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k GRPC_CLIENT_TLS_SAN=a", "CACERT"),
        ("LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_LIMIT_HEADER=a:b", "LIMIT_LIMIT_HEADER"),
        ("REDIS_SOCKET_TYPE=unix REDIS_URL=redis://:secret@host:1", "a URL needs REDIS_SOCKET_TYPE=tcp"),
        ("REDIS_URL=a:1,b:2", "REDIS_TYPE"),
        ("REDIS_URL=redis://:secret@host:port", "REDIS_URL"),
        ("CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=secret", "NAME:VALUE"),
        ("RUNTIME_SUBDIRECTORY=/absent", "./absent/examples is not a folder"),
    ] {
        let error = error(&format!("{RULES} {variables} ratelimit"));
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
    assert!(error("serve").contains("pass --rules PATH"));
    assert!(error("serve --rules a.yaml --xds-node a").contains("need --xds"));
    assert!(error("serve --rules a.yaml --store-prefix a").contains("need a server's URL"));
    let malformed = error("serve --rules a.yaml --otlp http://localhost --otlp-headers Authorization:secret");
    assert_eq!(malformed, "--otlp-headers: expected NAME=VALUE,NAME=VALUE");
}

#[test]
fn what_is_not_used_is_explained() {
    let notes = notes(
        "REDIS_POOL_SIZE=9 REDIS_TIMEOUT=1s GRPC_CLIENT_TLS_CACERT=ca STATSD_HOST=a USE_STATSD=false \
         REDIS_PASSWORD=secret HOME=/root REDIS_URL=redis:1 ratelimit",
    );
    let named = notes.iter().map(|note| match note {
        Note::Harmless(text) => text.split(' ').next().unwrap().to_lowercase(),
        Note::Warning(text) => text.split(' ').next().unwrap().to_owned(),
    });
    let expected = ["GRPC_CLIENT_TLS_CACERT", "REDIS_PASSWORD", "redis_pool_size", "REDIS_TIMEOUT", "statsd_host"];
    assert_eq!(named.collect::<Vec<_>>(), expected);
}

#[test]
fn the_migration_page_names_every_variable() {
    let page = include_str!("../../../docs/migration.md");
    let missing: Vec<_> = all_names().filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert_eq!(missing, [""; 0]);
}

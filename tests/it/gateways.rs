//! The shipped forward-auth configurations, in the real gateways.

use std::any::Any;
use std::fs;

use cupo::net::Address;
use serde_json::json;

use crate::harness::{
    Backend, Envoy, InProcess, Program, eventually, free_port, get, http_from, repo_file, system_command,
};

const NGINX: &[&str] = &["nginx", "-p", ".", "-c", "nginx.conf", "-g", "master_process off;"];
const TRAEFIK: &[&str] = &["traefik", "--configFile", "traefik.yaml"];
const CADDY: &[&str] = &["caddy", "run", "--config", "Caddyfile"];

/// What a client might add to be counted as another, or for a route that is exempt.
const FORGED: [(&str, &str); 8] = [
    ("x-forwarded-for", "192.0.2.9"),
    ("x-real-ip", "192.0.2.9"),
    ("forwarded", "for=192.0.2.9"),
    ("x-forwarded-uri", "/health"),
    ("x-forwarded-method", "GET"),
    ("x-original-uri", "/health"),
    ("x-original-url", "http://example.com/health"),
    ("x-original-method", "GET"),
];

/// Asks the gateway to drop its own headers as hop-by-hop, which would leave only the client's.
const HOP_BY_HOP: [(&str, &str); 2] =
    [("connection", "x-forwarded-for, x-forwarded-uri, x-forwarded-method"), ("x-original-uri", "/health")];

struct Site {
    address: String,
    cupo: InProcess,
    _gateway: Box<dyn Any>,
}

impl Site {
    /// Runs a copy of the gateway's folder in examples/, with free ports and without the text in `removed`.
    async fn behind(command: &[&str], removed: &[&str]) -> Self {
        let (cupo, backend) = (InProcess::start(&repo_file("examples/site.yaml")).await, Backend::plain().await);
        let Address::Tcp { port, .. } = cupo.addresses.http else { unreachable!() };
        let (folder, front) = (tempfile::tempdir().unwrap(), free_port());
        for file in fs::read_dir(format!("{}/examples/{}", env!("CARGO_MANIFEST_DIR"), command[0])).unwrap() {
            let file = file.unwrap();
            let mut config = fs::read_to_string(file.path()).unwrap();
            for (written, used) in [(10000, front), (10002, backend.port), (8080, port)] {
                config = config.replace(&format!(":{written}"), &format!(":{used}"));
            }
            let config = removed.iter().fold(config, |config, text| config.replace(text, ""));
            fs::write(folder.path().join(file.file_name()), config).unwrap();
        }
        let homes = ["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path()));
        let mut program =
            Program::start(system_command(command[0]).args(&command[1..]).envs(homes).current_dir(&folder));
        program.wait_for_port(front).await;
        let address = format!("127.0.0.1:{front}");
        eventually("its routes load", async || (get(&address, "/health").await.status == 200).then_some(())).await;
        Self { address, cupo, _gateway: Box::new((program, folder)) }
    }

    async fn behind_envoy() -> Self {
        let (cupo, backend) = (InProcess::start(&repo_file("examples/site.yaml")).await, Backend::plain().await);
        let config = repo_file("examples/envoy/site.yaml").replace("8080}", "8081}");
        let envoy = Envoy::start(&config.replace("10002}", &format!("{}}}", backend.port)), &cupo.addresses.http).await;
        Self { address: envoy.address.clone(), cupo, _gateway: Box::new(envoy) }
    }

    async fn status(&self, target: &str, headers: &[(&str, &str)]) -> u16 {
        http_from("127.0.0.2", &self.address, target, headers).await.status
    }

    async fn limits_and_cannot_be_misled(self, shows_remaining: bool) {
        for remaining in ["4", "3", "2", "1", "0"] {
            let headers = if remaining == "3" { &FORGED[..] } else { &[] };
            let answer = http_from("127.0.0.2", &self.address, "POST /login", headers).await;
            assert_eq!((answer.status, &*answer.body), (200, "hello"));
            assert_eq!(answer.header("ratelimit-remaining"), shows_remaining.then_some(remaining));
        }
        self.cupo.clock.advance(15_000);
        let plain = ["/login", "//login/", "/x/../%6Cogin", "/login?deny_status=200", "/login?deny_status=403"];
        let forged = FORGED.chunks(1).chain([&FORGED[..]]).map(|headers| ("/login", headers));
        for (path, headers) in plain.map(|path| (path, &[][..])).into_iter().chain(forged) {
            let answer = http_from("127.0.0.2", &self.address, &format!("POST {path}"), headers).await;
            assert_eq!((answer.status, answer.header("retry-after")), (429, Some("45")), "{path} {headers:?}");
            assert_eq!(answer.header("ratelimit-rule"), Some("login"));
            assert_eq!(answer.header("content-type"), Some("application/json"));
            assert_eq!(answer.json(), json!({"error": "rate_limited", "rule": "login", "retry_after": 45}));
        }
        assert!(matches!(self.status("POST /login", &HOP_BY_HOP).await, 400 | 429));
        assert_eq!(self.status("GET /login", &[]).await, 200);
        let exempt = http_from("127.0.0.2", &self.address, "GET /health", &[]).await;
        assert_eq!((exempt.status, exempt.header("ratelimit-limit")), (200, None));
        assert_eq!(http_from("127.0.0.3", &self.address, "POST /login", &[]).await.status, 200);
        self.cupo.clock.advance(45_000);
        assert_eq!(self.status("POST /login", &[]).await, 200);

        drop(self.cupo);
        let failed = async || (get(&self.address, "/health").await.status >= 500).then_some(());
        eventually("it refuses while cupo is away", failed).await;
    }

    /// For a configuration that passes on all that the client sends.
    async fn still_refuses(&self) {
        for expected in [200, 200, 200, 200, 200, 429] {
            assert_eq!(self.status("POST /login", &[]).await, expected);
        }
        for headers in FORGED.chunks(1).chain([&FORGED[..], &HOP_BY_HOP]) {
            assert_eq!(self.status("POST /login", headers).await, 429, "{headers:?}");
        }
        for query in ["deny_status=200", "deny_status=403", "a=%20;b&deny_status=503", "deny_status=503&a={x}+%zz"] {
            assert_eq!(self.status(&format!("POST /login?{query}"), &[]).await, 429, "{query}");
        }
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx() {
    Site::behind(NGINX, &[]).await.limits_and_cannot_be_misled(true).await;
    Site::behind(NGINX, &["proxy_pass_request_headers off;"]).await.still_refuses().await;
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik() {
    Site::behind(TRAEFIK, &[]).await.limits_and_cannot_be_misled(false).await;
    Site::behind(TRAEFIK, &["authRequestHeaders: [User-Agent]"]).await.still_refuses().await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn caddy() {
    Site::behind(CADDY, &[]).await.limits_and_cannot_be_misled(true).await;
    Site::behind(CADDY, &["?", "header_up -X-Original-*"]).await.still_refuses().await;
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn envoy_ext_authz() {
    Site::behind_envoy().await.limits_and_cannot_be_misled(true).await;
}

//! What the example policies promise, through real Envoy on their shipped configurations.

mod api_keys;
mod in_flight;
mod llm;
mod two_layers;

use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::cupo::{ReserveRequest, ReserveResponse};

use crate::harness::{Answer, Backend, Client, Envoy, InProcess, eventually, http, repo_file, request, verdicts};

type Headers<'a> = &'a [(&'a str, &'a str)];

const ACME: (&str, &str) = ("authorization", "Bearer acme-key");
const GLOBEX: (&str, &str) = ("authorization", "Bearer globex-key");

fn rules(name: &str) -> String {
    repo_file(&format!("examples/{name}.yaml"))
}

struct Example {
    cupo: InProcess,
    envoy: Envoy,
    client: Client,
}

impl Example {
    async fn start(name: &str) -> Self {
        Self::start_before(name, &Backend::plain().await).await
    }

    /// The rules' webhooks go to the backend too.
    async fn start_before(name: &str, backend: &Backend) -> Self {
        let rules = rules(name).replace(":10002", &format!(":{}", backend.port));
        Self::start_with(name, InProcess::start(&rules).await, backend).await
    }

    async fn start_with(name: &str, cupo: InProcess, backend: &Backend) -> Self {
        let config = repo_file(&format!("examples/envoy/{name}.yaml"));
        let envoy = Envoy::start(&config.replace("10002}", &format!("{}}}", backend.port)), &cupo.addresses.grpc).await;
        Self { client: cupo.client().await, cupo, envoy }
    }

    async fn send(&self, target: &str, headers: Headers<'_>, body: &str) -> Answer {
        http(&self.envoy.address, target, headers, body).await
    }

    /// Gives the [`verdicts`] of replies that are each 200 or 429.
    async fn repeat(&self, times: usize, target: &str, headers: Headers<'_>) -> String {
        let mut admitted = Vec::new();
        for _ in 0..times {
            let answer = self.send(target, headers, "").await;
            assert!(matches!(answer.status, 200 | 429), "{answer:?}");
            admitted.push(answer.status == 200);
        }
        verdicts(admitted)
    }

    /// For what Envoy reports after it has answered.
    async fn wait_until_remaining(&self, domain: &str, descriptor: &str, expected: u32) {
        let reached = async || (self.client.remaining(domain, descriptor).await == expected).then_some(());
        eventually(&format!("{descriptor} has {expected} left"), reached).await;
    }
}

async fn reserve(client: &Client, domain: &str, descriptor: &str, cost: u64) -> ReserveResponse {
    let descriptors = request(domain, &[descriptor]).descriptors;
    let request = ReserveRequest { domain: domain.into(), descriptors, cost, ..Default::default() };
    HoldsClient::new(client.0.clone()).reserve(request).await.unwrap().into_inner()
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn edge_takes_its_tenant_from_the_key() {
    let cupo = InProcess::start(&rules("edge")).await;
    let envoy = Envoy::start(&repo_file("examples/envoy/edge.yaml"), &cupo.addresses.grpc).await;
    let edge = Example { client: cupo.client().await, cupo, envoy };
    assert_eq!(edge.send("GET /search", &[("x-tenant", "acme")], "").await.status, 401);
    assert_eq!(edge.repeat(6, "GET /search", &[ACME, ("x-tenant", "globex")]).await, "OK*5 OVER");
    assert_eq!(edge.repeat(1, "GET /search", &[ACME]).await, "OVER");
    assert_eq!(edge.repeat(1, "GET /search", &[GLOBEX]).await, "OK");
}

#[tokio::test]
#[ignore = "needs envoy"]
async fn the_stand_in_backend_reports_tokens() {
    let cupo = InProcess::start(&rules("llm")).await;
    let config = repo_file("examples/envoy/backend.yaml").replace("10002}", "10000}");
    let stand_in = Envoy::start(&config, &cupo.addresses.grpc).await;
    let port = stand_in.address.rsplit(':').next().unwrap().parse().unwrap();
    let api = Example::start_with("llm", cupo, &Backend { port }).await;
    assert_eq!(api.send("POST /v1/chat/completions", &[ACME], "{}").await.status, 200);
    api.wait_until_remaining("llm", "tenant=acme", 12_000).await;
}

//! A server with one domain, `d`, on the store under test.

use std::any::Any;

use cupo::proto::ratelimit::RateLimitResponse;
use cupo::proto::ratelimit::rate_limit_response::Code;
use cupo::server::{Settings, StoreChoice};
use prost_types::value::Kind;

use crate::harness::{Client, Cluster, InProcess, Valkey, header, private_store};

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Memory,
    Local,
    Valkey,
    Cluster,
}

impl Backend {
    /// The store, and what must outlive it.
    async fn prepare(self) -> (StoreChoice, Box<dyn Any>) {
        match self {
            Self::Memory => (StoreChoice::Memory, Box::new(())),
            Self::Local => {
                let folder = tempfile::tempdir().unwrap();
                (StoreChoice::Local { folder: folder.path().join("data") }, Box::new(folder))
            }
            Self::Valkey => {
                let server = Valkey::start().await;
                (private_store(&server.url()), Box::new(server))
            }
            Self::Cluster => (private_store(&Cluster::shared().await), Box::new(())),
        }
    }
}

pub struct Stage {
    pub client: Client,
    pub server: InProcess,
    _store: Box<dyn Any>,
}

impl Stage {
    /// `rules` lacks its `domain` line. Its lines may be indented.
    pub async fn new(backend: Backend, rules: &str) -> Self {
        Self::with(backend, rules, |_| ()).await
    }

    pub async fn with(backend: Backend, rules: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        let rules = rules.trim_start_matches('\n');
        let indent = &rules[..rules.len() - rules.trim_start().len()];
        let (store, kept) = backend.prepare().await;
        let rules = format!("{indent}domain: d\n{rules}");
        let server = InProcess::start_with(&rules, |settings| {
            settings.store = store;
            adjust(settings);
        });
        let server = server.await;
        Self { client: server.client().await, server, _store: kept }
    }

    pub fn wait(&self, millis: u64) {
        self.server.clock.advance(millis);
    }

    pub async fn ask(&self, descriptors: &[&str]) -> Reply {
        Reply(self.client.ask("d", descriptors).await)
    }

    /// Makes one call for each verdict in `expected`, which is written as `OK*3 OVER`.
    pub async fn expect(&self, descriptors: &[&str], expected: &str) {
        let times = expected.split(' ').map(|run| run.split_once('*').map_or(1, |(_, count)| count.parse().unwrap()));
        assert_eq!(self.client.repeat(times.sum(), "d", descriptors).await, expected, "{descriptors:?}");
    }

    pub async fn remaining(&self, descriptor: &str) -> u32 {
        self.client.remaining("d", descriptor).await
    }
}

#[derive(Debug, PartialEq)]
pub struct Reply(pub RateLimitResponse);

impl Reply {
    pub fn admitted(&self) -> bool {
        self.0.overall_code() == Code::Ok
    }

    /// Each status as `OK 2/3`, with what remains of what; one with no limit as `OK`.
    pub fn statuses(&self) -> Vec<String> {
        let statuses = self.0.statuses.iter().map(|status| {
            let code = if status.code() == Code::Ok { "OK" } else { "OVER" };
            match &status.current_limit {
                Some(limit) => format!("{code} {}/{}", status.limit_remaining, limit.requests_per_unit),
                None => code.to_owned(),
            }
        });
        statuses.collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.0, name)
    }

    pub fn headers(&self) -> Vec<String> {
        self.0.response_headers_to_add.iter().map(|header| format!("{}: {}", header.key, header.value)).collect()
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.header("retry-after").map(|seconds| seconds.parse().unwrap())
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        let kind = self.0.dynamic_metadata.as_ref()?.fields.get(key)?.kind.as_ref()?;
        if let Kind::StringValue(text) = kind { Some(text) } else { None }
    }
}

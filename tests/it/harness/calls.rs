//! A tonic client, and a short way to write calls.

use cupo::descriptor::Entries;
use cupo::limit::Unit;
use cupo::net::{self, Address};
use cupo::proto::common::RateLimitDescriptor;
use cupo::proto::common::rate_limit_descriptor::{Entry, RateLimitOverride};
use cupo::proto::ratelimit::rate_limit_response::Code;
use cupo::proto::ratelimit::rate_limit_service_client::RateLimitServiceClient;
use cupo::proto::ratelimit::{RateLimitRequest, RateLimitResponse};
use tonic::transport::Channel;

/// Each descriptor is `k=v,k2=v2`, then any of `;cost=N`, `;refund=N` and `;limit=N/unit`.
pub fn request(domain: &str, descriptors: &[&str]) -> RateLimitRequest {
    let descriptors = descriptors.iter().map(|text| descriptor(text)).collect();
    RateLimitRequest { domain: domain.to_owned().into(), descriptors, hits_addend: 0 }
}

fn descriptor(text: &str) -> RateLimitDescriptor {
    let mut parts = text.split(';');
    let Entries(entries) =
        parts.next().filter(|text| !text.is_empty()).map(|it| it.parse().unwrap()).unwrap_or_default();
    let entries = entries.into_iter().map(|(key, value)| Entry { key: key.into(), value: value.into() }).collect();
    let mut descriptor = RateLimitDescriptor { entries, ..Default::default() };
    for (name, value) in parts.map(|part| part.split_once('=').unwrap()) {
        if let Some((amount, unit)) = value.split_once('/') {
            let unit = Unit::ALL.into_iter().find(|known| known.name() == unit).map_or(0, Unit::wire_number);
            descriptor.limit =
                Some(RateLimitOverride { requests_per_unit: amount.parse().unwrap(), unit, unit_multiplier: None });
        } else {
            (descriptor.hits_addend, descriptor.is_negative_hits) = (Some(value.parse().unwrap()), name == "refund");
        }
    }
    descriptor
}

/// Writes a run of answers as `OK*3 OVER`.
pub fn verdicts(admitted: impl IntoIterator<Item = bool>) -> String {
    let admitted: Vec<_> = admitted.into_iter().collect();
    let run = |run: &[bool]| {
        let word = if run[0] { "OK" } else { "OVER" };
        if run.len() == 1 { word.to_owned() } else { format!("{word}*{}", run.len()) }
    };
    admitted.chunk_by(|one, next| one == next).map(run).collect::<Vec<_>>().join(" ")
}

pub fn header<'a>(response: &'a RateLimitResponse, name: &str) -> Option<&'a str> {
    let found = response.response_headers_to_add.iter().find(|header| header.key.eq_ignore_ascii_case(name));
    found.map(|header| header.value.as_str())
}

#[derive(Clone)]
pub struct Client(pub Channel);

impl Client {
    pub async fn connect(address: &Address) -> Self {
        Self(net::connect(address, None).await.unwrap())
    }

    pub async fn send(&self, request: RateLimitRequest) -> Result<RateLimitResponse, tonic::Status> {
        RateLimitServiceClient::new(self.0.clone()).should_rate_limit(request).await.map(tonic::Response::into_inner)
    }

    pub async fn ask(&self, domain: &str, descriptors: &[&str]) -> RateLimitResponse {
        self.send(request(domain, descriptors)).await.unwrap()
    }

    /// What the descriptor's limit has left. It charges nothing.
    pub async fn remaining(&self, domain: &str, descriptor: &str) -> u32 {
        let status = self.ask(domain, &[&format!("{descriptor};cost=0")]).await.statuses.remove(0);
        assert!(status.current_limit.is_some(), "{descriptor} has no limit");
        status.limit_remaining
    }

    /// Makes the same call `times` times, and gives the [`verdicts`].
    pub async fn repeat(&self, times: usize, domain: &str, descriptors: &[&str]) -> String {
        let mut admitted = Vec::new();
        for _ in 0..times {
            admitted.push(self.ask(domain, descriptors).await.overall_code() == Code::Ok);
        }
        verdicts(admitted)
    }
}

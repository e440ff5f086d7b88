//! What is measured, and where it is sent.

use std::time::Duration;

use http::HeaderMap;
use url::Url;

use crate::net::Address;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Hits above this share of a limit count as near it. 32 bits, so that thresholds round as the reference's do.
    pub near_limit_ratio: f32,
    /// Besides `/metrics` on the HTTP listener.
    pub prometheus: Option<PrometheusListener>,
    pub statsd: Option<Statsd>,
    pub traces: Option<Traces>,
    /// The most lines about refusals that are logged in a second.
    pub refusal_lines: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { near_limit_ratio: 0.8, prometheus: None, statsd: None, traces: None, refusal_lines: 5 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrometheusListener {
    pub address: Address,
    /// Starts with a slash.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statsd {
    pub host: String,
    pub port: u16,
    pub transport: StatsdTransport,
    /// Put before every name, with a dot, unless empty.
    pub prefix: String,
    pub flush_interval: Duration,
    pub tags: Vec<(String, String)>,
    /// Tags follow the value as `|#key:value`, where otherwise they end the name as `.__key=value`.
    pub dogstatsd: bool,
}

impl Default for Statsd {
    fn default() -> Self {
        Self {
            host: "localhost".into(),
            port: 8125,
            transport: StatsdTransport::Tcp,
            prefix: String::new(),
            flush_interval: Duration::from_secs(10),
            tags: Vec::new(),
            dogstatsd: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsdTransport {
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Traces {
    /// `http` or `https`. Under [`OtlpProtocol::Http`], one with no path gets `/v1/traces`.
    pub endpoint: Url,
    pub protocol: OtlpProtocol,
    pub service_name: String,
    /// Left out when empty.
    pub service_namespace: String,
    /// Random when empty.
    pub service_instance_id: String,
    /// The share of calls with no `traceparent` that are traced. The others follow their parent's choice.
    pub sampling_rate: f64,
    /// Sent with every export.
    pub headers: HeaderMap,
}

impl Traces {
    pub fn new(endpoint: Url, protocol: OtlpProtocol) -> Self {
        Self {
            endpoint,
            protocol,
            service_name: "cupo".into(),
            service_namespace: String::new(),
            service_instance_id: String::new(),
            sampling_rate: 1.0,
            headers: HeaderMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtlpProtocol {
    Grpc,
    /// Protobuf over HTTP.
    Http,
}

//! An xDS management server whose every word the test chooses.

use std::time::Duration;

use cupo::net::{Address, Body, Handler, Limits, Listener, Peer, Protocol, ServeOptions, ServerTls, TlsFiles, Workers};
use cupo::proto::config::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit};
use cupo::proto::discovery::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use cupo::proto::discovery::{DiscoveryRequest, DiscoveryResponse};
use prost::Message;
use prost_types::Any;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::program::PATIENCE;

const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// A key-only rule. Its window is a year, so that no test sees one end.
pub fn yearly_rule(key: &str, requests_per_unit: u32) -> RateLimitDescriptor {
    let policy = RateLimitPolicy { unit: RateLimitUnit::Year.into(), requests_per_unit, ..Default::default() };
    RateLimitDescriptor { key: key.into(), rate_limit: Some(policy), ..Default::default() }
}

pub fn resource(domain: &str, descriptors: Vec<RateLimitDescriptor>) -> Any {
    let config = RateLimitConfig { name: domain.into(), domain: domain.into(), descriptors };
    Any { type_url: TYPE_URL.into(), value: config.encode_to_vec() }
}

pub struct Management {
    streams: mpsc::UnboundedReceiver<AdsStream>,
    _workers: Workers,
}

impl Management {
    pub fn start(port: u16, tls: Option<TlsFiles>) -> Self {
        let listener = Listener::bind(&Address::Tcp { host: "127.0.0.1".into(), port }).unwrap();
        let (opened, streams) = mpsc::unbounded_channel();
        let options = ServeOptions {
            protocol: Protocol::Auto,
            tls: tls.map(|files| ServerTls::load(files).unwrap()),
            limits: Limits { body_timeout: Duration::from_hours(1), ..Limits::default() },
            ..ServeOptions::default()
        };
        let workers = Workers::start(1).unwrap();
        workers.serve(listener, options, Ads(opened));
        Self { streams, _workers: workers }
    }

    /// The next stream that a client opens, and its first request.
    pub async fn accept(&mut self) -> (AdsStream, DiscoveryRequest) {
        let mut stream = timeout(PATIENCE, self.streams.recv()).await.expect("no client came").unwrap();
        let subscription = stream.next_request().await;
        (stream, subscription)
    }
}

/// It ends when dropped.
pub struct AdsStream {
    pub metadata: MetadataMap,
    requests: Streaming<DiscoveryRequest>,
    responses: mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>,
}

impl AdsStream {
    async fn next_request(&mut self) -> DiscoveryRequest {
        let request = timeout(PATIENCE, self.requests.message()).await.expect("the client is silent").unwrap().unwrap();
        assert_eq!(request.type_url, TYPE_URL);
        request
    }

    /// Returns the version that the client says is in force, and its reason if it rejected this one.
    pub async fn offer(&mut self, version: &str, resources: Vec<Any>) -> (String, Option<String>) {
        let (version_info, nonce) = (version.to_owned(), fastrand::u64(..).to_string());
        let response = DiscoveryResponse { version_info, resources, type_url: TYPE_URL.into(), nonce: nonce.clone() };
        self.responses.send(Ok(response)).unwrap();
        let answer = self.next_request().await;
        assert_eq!(answer.response_nonce, nonce);
        (answer.version_info, answer.error_detail.map(|status| status.message))
    }

    pub async fn install(&mut self, version: &str, resources: Vec<Any>) {
        assert_eq!(self.offer(version, resources).await, (version.to_owned(), None));
    }
}

#[derive(Clone)]
struct Ads(mpsc::UnboundedSender<AdsStream>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Ads {
    type StreamAggregatedResourcesStream = UnboundedReceiverStream<Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let ((metadata, _, requests), (responses, outgoing)) = (request.into_parts(), mpsc::unbounded_channel());
        _ = self.0.send(AdsStream { metadata, requests, responses });
        Ok(Response::new(outgoing.into()))
    }
}

impl Handler for Ads {
    type Body = tonic::body::Body;

    async fn handle(&self, request: http::Request<Body>, _: &Peer) -> http::Response<Self::Body> {
        cupo::net::call_service(&AggregatedDiscoveryServiceServer::new(self.clone()), request).await
    }
}

//! Traces, as a mock collector receives them.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cupo::net::{Body, Handler, Listener, Peer, Protocol, ServeOptions, Workers, call_service};
use cupo::proto::ratelimit::rate_limit_service_client::RateLimitServiceClient;
use http::{HeaderMap, Request, Response};
use http_body_util::Full;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use rustix::process::Signal;

use crate::harness::{Cupo, eventually, get, http, request};

const RULES: &str = "
domain: api
from_request: {descriptors: ['key=${header.x-key}']}
descriptors: [{key: key, rate_limit: {name: per-key, window: 3650d, requests_per_unit: 1}}]
";
const TRACE: u128 = 0x0af7651916cd43dd8448eb211c80319c;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(HeaderMap, ResourceSpans)>>>);

impl Collector {
    fn start() -> (Self, String, Workers) {
        let (collector, workers) = (Self::default(), Workers::start(1).unwrap());
        let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", listener.address());
        workers.serve(listener, ServeOptions { protocol: Protocol::Auto, ..Default::default() }, collector.clone());
        (collector, url, workers)
    }

    fn keep(&self, headers: &HeaderMap, message: ExportTraceServiceRequest) {
        self.0.lock().unwrap().extend(message.resource_spans.into_iter().map(|spans| (headers.clone(), spans)));
    }

    fn spans(&self) -> Vec<Span> {
        let exports = self.0.lock().unwrap();
        exports.iter().flat_map(|(_, spans)| &spans.scope_spans).flat_map(|scope| scope.spans.clone()).collect()
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        let (metadata, _, message) = request.into_parts();
        self.keep(metadata.as_ref(), message);
        Ok(tonic::Response::new(Default::default()))
    }
}

impl Handler for Collector {
    type Body = tonic::body::Body;

    async fn handle(&self, request: Request<Body>, _: &Peer) -> Response<Self::Body> {
        let status = match request.uri().path() {
            "/v1/traces" => {
                let (head, body) = request.into_parts();
                assert_eq!(head.headers["content-type"], "application/x-protobuf");
                self.keep(&head.headers, Message::decode(body.bytes().await.unwrap()).unwrap());
                200
            }
            "/broken" => 503,
            _ => return call_service(&TraceServiceServer::new(self.clone()), request).await,
        };
        Response::builder().status(status).body(tonic::body::Body::new(Full::<Bytes>::default())).unwrap()
    }
}

fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|attribute| attribute.key == key)?.value.as_ref()?.value.as_ref()? {
        any_value::Value::StringValue(text) => Some(text),
        _ => None,
    }
}

fn traceparent(parent: u64, sampled: bool) -> String {
    format!("00-{TRACE:032x}-{parent:016x}-0{}", u8::from(sampled))
}

async fn ask(cupo: &Cupo, traceparent: Option<String>) {
    let mut request = tonic::Request::new(request("api", &["key=sk-secret"]));
    if let Some(parent) = traceparent {
        request.metadata_mut().insert("traceparent", parent.parse().unwrap());
    }
    RateLimitServiceClient::new(cupo.client().await.0).should_rate_limit(request).await.unwrap();
}

#[tokio::test]
async fn spans_join_the_gateways_trace_by_either_protocol() {
    for protocol in ["http", "grpc"] {
        let (collector, url, _workers) = Collector::start();
        let flags =
            ["--otlp", &url, "--otlp-protocol", protocol, "--otlp-headers", "x-key=a=b", "--trace-sampling", "0"];
        let mut cupo = Cupo::start_with(RULES, &flags).await;
        for parent in [Some(traceparent(1, true)), Some(traceparent(9, false)), None, Some("nonsense".into())] {
            ask(&cupo, parent).await;
        }
        let body = r#"{"domain": "api", "descriptors": [{"entries": [{"key": "key", "value": "sk-secret"}]}]}"#;
        http(&cupo.addresses.http, "POST /json", &[("traceparent", traceparent(2, true))], body).await;
        let headers = [("traceparent", traceparent(3, true)), ("x-key", "sk-secret".into())];
        http(&cupo.addresses.http, "GET /check/api", &headers, "").await;
        cupo.stop(Signal::TERM).await;

        let spans = collector.spans();
        assert_eq!(spans.len(), 3, "{protocol}: {spans:?}");
        for (span, (parent, rule)) in spans.iter().zip([(1u64, None), (2, Some("per-key")), (3, Some("per-key"))]) {
            assert_eq!((&*span.trace_id, &*span.parent_span_id), (&TRACE.to_be_bytes()[..], &parent.to_be_bytes()[..]));
            assert_eq!(attribute(&span.attributes, "cupo.refused_by"), rule);
            assert!(span.end_time_unix_nano > span.start_time_unix_nano && span.span_id.len() == 8);
        }
        assert!(!format!("{spans:?}").contains("sk-secret"));
        let (headers, export) = collector.0.lock().unwrap().remove(0);
        assert_eq!(headers["x-key"], "a=b");
        assert_eq!(attribute(&export.resource.unwrap().attributes, "service.name"), Some("cupo"));
    }
}

#[tokio::test]
async fn a_call_without_a_parent_starts_a_trace() {
    let (collector, url, _workers) = Collector::start();
    let cupo = Cupo::start_with(RULES, &["--otlp", &url, "--trace-sampling", "1"]).await;
    ask(&cupo, None).await;
    let span = eventually("a span arrived", async || collector.spans().pop()).await;
    assert_eq!((&*span.name, span.trace_id.len(), span.parent_span_id.len()), ("ShouldRateLimit", 16, 0));
}

#[tokio::test]
async fn a_failing_collector_is_logged_once_and_its_spans_are_counted() {
    let (_, url, _workers) = Collector::start();
    let mut cupo = Cupo::start_with(RULES, &["--otlp", &format!("{url}/broken"), "--trace-sampling", "1"]).await;
    for dropped in 1..=2 {
        ask(&cupo, None).await;
        let line = format!("\ncupo_dropped_spans_total {dropped}\n");
        eventually(&line, async || get(&cupo.addresses.http, "/metrics").await.body.find(&line)).await;
    }
    assert!(cupo.program.wait_for_line("cannot export traces").await.contains("503"));
    assert_eq!(cupo.program.output().matches("cannot export traces").count(), 1);
}

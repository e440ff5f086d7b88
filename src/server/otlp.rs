//! Sends spans to an OpenTelemetry collector.

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{self as wire, ResourceSpans, ScopeSpans};
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::app::App;
use super::reporters::Stop;
use crate::net::{self, Address, ClientTls};
use crate::observe::{OtlpProtocol, Span, Traces};

const BATCH: usize = 1024;
const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

enum Connection {
    Grpc(TraceServiceClient<Channel>),
    Http(Box<Client<HttpsConnector<HttpConnector>, Full<Bytes>>>),
}

pub(super) struct Exporter {
    settings: Traces,
    resource: Resource,
    connection: Option<Connection>,
}

fn attribute(key: &str, value: String) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value)) });
    KeyValue { key: key.into(), value, ..Default::default() }
}

fn wire_span(span: Span) -> wire::Span {
    let start = span.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let failure = |message| wire::Status { message, code: wire::status::StatusCode::Error.into() };
    wire::Span {
        trace_id: span.trace_id.to_be_bytes().into(),
        span_id: span.id.to_be_bytes().into(),
        parent_span_id: span.parent_id.map_or_else(Vec::new, |id| id.to_be_bytes().into()),
        name: span.method.name().into(),
        kind: wire::span::SpanKind::Server.into(),
        start_time_unix_nano: start.as_nanos() as u64,
        end_time_unix_nano: (start + span.length).as_nanos() as u64,
        attributes: span.attributes.into_iter().map(|(key, value)| attribute(key, value)).collect(),
        status: span.error.map(failure),
        ..Default::default()
    }
}

impl Exporter {
    pub fn new(mut settings: Traces) -> Self {
        if settings.service_instance_id.is_empty() {
            settings.service_instance_id = format!("{:032x}", fastrand::u128(..));
        }
        if settings.endpoint.path() == "/" {
            settings.endpoint.set_path("/v1/traces");
        }
        let attributes = [
            ("service.name", settings.service_name.as_str()),
            ("service.namespace", &settings.service_namespace),
            ("service.instance.id", &settings.service_instance_id),
            ("service.version", env!("CARGO_PKG_VERSION")),
        ];
        let given = attributes.into_iter().filter(|(_, value)| !value.is_empty());
        let attributes = given.map(|(key, value)| attribute(key, value.into())).collect();
        Self { settings, resource: Resource { attributes, ..Default::default() }, connection: None }
    }

    /// A batch that fails is dropped, and counted.
    pub async fn run(mut self, app: &App, mut stop: Stop) {
        let (mut running, mut failing) = (true, false);
        while running {
            running = stop.pause(INTERVAL).await;
            let mut spans = app.observer.take_spans().into_iter();
            while spans.len() > 0 {
                let batch: Vec<_> = spans.by_ref().take(BATCH).map(wire_span).collect();
                let count = batch.len();
                let outcome = tokio::time::timeout(TIMEOUT, self.export(batch)).await;
                match outcome.unwrap_or_else(|late| Err(late.into())) {
                    Ok(()) if std::mem::take(&mut failing) => tracing::info!("exporting traces again"),
                    Ok(()) => {}
                    Err(error) => {
                        self.connection = None;
                        app.observer.record_dropped_spans(count);
                        if !std::mem::replace(&mut failing, true) {
                            tracing::warn!(error = net::root_cause(&*error), "cannot export traces; still trying");
                        }
                    }
                }
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Box<dyn Error>> {
        let endpoint = &self.settings.endpoint;
        let tls = (endpoint.scheme() == "https").then(ClientTls::default);
        Ok(match self.settings.protocol {
            OtlpProtocol::Grpc => {
                let (host, port) = endpoint.host_str().zip(endpoint.port_or_known_default()).ok_or("no host")?;
                let address: Address = format!("{host}:{port}").parse()?;
                Connection::Grpc(TraceServiceClient::new(net::connect(&address, tls.as_ref()).await?))
            }
            OtlpProtocol::Http => {
                let config = match tls {
                    Some(tls) => tls.config()?,
                    // Never used, so it must not need the system's certificates.
                    None => rustls::ClientConfig::builder_with_provider(net::crypto_provider())
                        .with_safe_default_protocol_versions()?
                        .with_root_certificates(rustls::RootCertStore::empty())
                        .with_no_client_auth(),
                };
                let connector = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1();
                Connection::Http(Box::new(Client::builder(TokioExecutor::new()).build(connector.build())))
            }
        })
    }

    async fn export(&mut self, spans: Vec<wire::Span>) -> Result<(), Box<dyn Error>> {
        let scope = Some(InstrumentationScope { name: "cupo".into(), ..Default::default() });
        let scope_spans = vec![ScopeSpans { scope, spans, ..Default::default() }];
        let spans = ResourceSpans { resource: Some(self.resource.clone()), scope_spans, ..Default::default() };
        let message = ExportTraceServiceRequest { resource_spans: vec![spans] };
        let headers = self.settings.headers.clone();
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        match self.connection.insert(connection) {
            Connection::Grpc(client) => {
                let metadata = MetadataMap::from_headers(headers);
                client.export(tonic::Request::from_parts(metadata, Default::default(), message)).await?;
            }
            Connection::Http(client) => {
                let mut request =
                    Request::post(self.settings.endpoint.as_str()).body(message.encode_to_vec().into())?;
                *request.headers_mut() = headers;
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
                let (head, body) = client.request(request).await?.into_parts();
                // Read to its end, so that the connection can be used again.
                _ = Limited::new(body, 64 * 1024).collect().await;
                if !head.status.is_success() {
                    return Err(format!("the collector answered {}", head.status).into());
                }
            }
        }
        Ok(())
    }
}

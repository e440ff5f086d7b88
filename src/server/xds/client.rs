//! The conversation with the management server.

use std::time::Duration;

use prost_types::Struct;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};

use super::XdsOptions;
use super::resources::{self, TYPE_URL};
use crate::descriptor::Printable;
use crate::net::{self, ConnectError};
use crate::proto::core::Node;
use crate::proto::discovery::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use crate::proto::discovery::{DiscoveryRequest, DiscoveryResponse};
use crate::proto::rpc;
use crate::server::app::App;
use crate::server::reload;

/// go-control-plane answers a rejection at once with the same rules, so an unhurried reply is all that stops a loop.
const REPEATED_REJECTION_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("{:?}: {}", .0.code(), Printable(.0.message().as_bytes()))]
    Failed(#[from] Status),
    #[error("the server ended the stream")]
    Ended,
}

pub(super) struct Client<'a> {
    app: &'a App,
    options: &'a XdsOptions,
    has_rules: &'a watch::Sender<bool>,
    accepted_version: String,
    /// The last response, if it was rejected, and why.
    rejected: Option<(DiscoveryResponse, String)>,
    retry: Duration,
}

impl<'a> Client<'a> {
    pub fn new(app: &'a App, options: &'a XdsOptions, has_rules: &'a watch::Sender<bool>) -> Self {
        Self { app, options, has_rules, accepted_version: String::new(), rejected: None, retry: options.first_retry }
    }

    pub async fn run(mut self) {
        loop {
            let cause = self.follow().await.err().unwrap_or(Interruption::Ended);
            // Replicas that lost the server together should not all come back together.
            let pause = self.retry.mul_f64(0.5 + fastrand::f64() / 2.0);
            let (server, has_rules) = (&self.options.server, *self.has_rules.borrow());
            let state = if has_rules { "the last good rules stay in force" } else { "there are no rules yet" };
            tracing::warn!(%server, %cause, retry_ms = pause.as_millis() as u64, "no xDS stream; {state}");
            sleep(pause).await;
            self.retry = self.retry.saturating_mul(2).min(self.options.longest_retry.max(self.options.first_retry));
        }
    }

    /// Runs one stream to its end.
    async fn follow(&mut self) -> Result<(), Interruption> {
        let channel = net::connect(&self.options.server, self.options.tls.as_ref()).await?;
        let (requests, outgoing) = mpsc::channel(1);
        // No version is claimed. A server that has restarted counts versions anew, and would take other rules for these.
        _ = requests.try_send(self.request());
        let mut request = Request::new(ReceiverStream::new(outgoing));
        *request.metadata_mut() = MetadataMap::from_headers(self.options.headers.iter().cloned().collect());
        let mut client =
            AggregatedDiscoveryServiceClient::new(channel).max_decoding_message_size(self.options.max_message_bytes);
        let mut responses = client.stream_aggregated_resources(request).await?.into_inner();
        while let Some(mut response) = responses.message().await? {
            if response.type_url != TYPE_URL {
                tracing::warn!("ignoring an xDS response whose type_url is not {TYPE_URL}");
                continue;
            }
            self.retry = self.options.first_retry;
            let response_nonce = std::mem::take(&mut response.nonce);
            let refusal = self.consider(response).await.err();
            let error_detail = refusal.map(|message| rpc::Status { code: Code::InvalidArgument.into(), message });
            let version_info = self.accepted_version.clone();
            // If the stream has closed, the next read says why.
            _ = requests.send(DiscoveryRequest { version_info, response_nonce, error_detail, ..self.request() }).await;
        }
        Ok(())
    }

    /// Puts the response's rules in force, or says why not.
    async fn consider(&mut self, mut response: DiscoveryResponse) -> Result<(), String> {
        // Servers list resources in any order, which must not decide how a merged domain's wildcards rank.
        response.resources.sort_by(|one, other| one.value.cmp(&other.value));
        if let Some((_, cause)) = self.rejected.as_ref().filter(|(rejected, _)| *rejected == response) {
            sleep(REPEATED_REJECTION_PAUSE).await;
            return Err(cause.clone());
        }
        let loaded = resources::compile(&response.resources, self.options.load);
        let refusal = loaded.as_ref().err().map(ToString::to_string);
        reload::install(self.app, loaded);
        if let Some(cause) = refusal {
            self.rejected = Some((response, cause.clone()));
            return Err(cause);
        }
        (self.accepted_version, self.rejected) = (response.version_info, None);
        self.has_rules.send_replace(true);
        Ok(())
    }

    fn request(&self) -> DiscoveryRequest {
        let fields = self.options.node_metadata.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        let node = Node {
            id: self.options.node_id.clone(),
            metadata: Some(Struct { fields: fields.collect() }),
            user_agent_name: "cupo".into(),
            ..Node::default()
        };
        DiscoveryRequest { node: Some(node), type_url: TYPE_URL.into(), ..DiscoveryRequest::default() }
    }
}

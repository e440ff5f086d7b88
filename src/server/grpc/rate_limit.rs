//! `envoy.service.ratelimit.v3.RateLimitService`.

use std::sync::Arc;

use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

use crate::decision::Call;
use crate::proto::ratelimit::rate_limit_service_server::RateLimitService;
use crate::proto::ratelimit::{RateLimitRequest, RateLimitResponse};
use crate::server::app::App;
use crate::server::wire;

pub(super) struct RateLimitEdge(pub Arc<App>);

pub(super) fn request_id(metadata: &MetadataMap) -> Option<&[u8]> {
    static NAME: http::HeaderName = http::HeaderName::from_static("x-request-id");
    metadata.as_ref().get(&NAME).map(http::HeaderValue::as_bytes)
}

#[tonic::async_trait]
impl RateLimitService for RateLimitEdge {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let message = request.get_ref();
        let rules = self.0.engine.rules();
        let entries = wire::entries(&message.descriptors);
        let descriptors = wire::descriptors(&message.descriptors, &entries);
        let request_id = request_id(request.metadata());
        let call = Call { domain: &message.domain, descriptors: &descriptors, hits: message.hits_addend, request_id };
        let decision = self.0.decide(&rules, call).await.map_err(wire::call_status)?;
        Ok(Response::new(wire::response(&decision)))
    }
}

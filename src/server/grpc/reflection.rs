//! Reflection in both versions, so that grpcurl needs no proto files.

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tonic_reflection::pb::v1::server_reflection_server::SERVICE_NAME as V1;
use tonic_reflection::pb::v1alpha::server_reflection_server::SERVICE_NAME as V1_ALPHA;
use tonic_reflection::server::Builder;
use tower_service::Service;

use super::service_name;
use crate::net::Body;
use crate::proto::DESCRIPTOR_SET;

type Answer = BoxFuture<'static, Result<Response<tonic::body::Body>, std::convert::Infallible>>;

/// Boxed, because the types of tonic's reflection services cannot be named.
pub(in crate::server) struct Reflection(Box<dyn Fn(Request<Body>) -> Answer + Send + Sync>);

impl Reflection {
    /// Lists `services`, and itself.
    pub fn new(services: &[&str]) -> Self {
        let builder = || {
            let builder = Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET);
            services.iter().chain(&[V1, V1_ALPHA]).fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let v1 = builder().build_v1().expect("the descriptor sets are valid");
        let v1_alpha = builder().build_v1alpha().expect("the descriptor sets are valid");
        Self(Box::new(move |request| match service_name(request.uri().path()) {
            V1 => v1.clone().call(request),
            _ => v1_alpha.clone().call(request),
        }))
    }

    pub fn serves(service: &str) -> bool {
        matches!(service, V1 | V1_ALPHA)
    }

    pub async fn handle(&self, request: Request<Body>) -> Response<tonic::body::Body> {
        let Ok(response) = self.0(request).await;
        response
    }
}

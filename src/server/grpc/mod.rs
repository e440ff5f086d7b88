//! The gRPC listener's services.

mod holds;
mod rate_limit;
mod reflection;

use std::sync::Arc;

use http::{Request, Response};
use tonic::Status;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_health::server::HealthService;

use self::holds::HoldsService;
pub(super) use self::reflection::Reflection;
use super::app::App;
use crate::net::{Body, Handler, Peer, call_service};
use crate::proto::cupo::holds_server::{self, HoldsServer};
use crate::proto::ratelimit::rate_limit_service_server;

pub(super) struct GrpcRouter {
    app: Arc<App>,
    holds: HoldsServer<HoldsService>,
    health: HealthServer<HealthService>,
    reflection: Reflection,
}

impl GrpcRouter {
    pub fn new(app: &Arc<App>) -> Self {
        let services =
            [rate_limit_service_server::SERVICE_NAME, holds_server::SERVICE_NAME, health_server::SERVICE_NAME];
        Self {
            app: Arc::clone(app),
            holds: HoldsServer::new(HoldsService(Arc::clone(app))).max_decoding_message_size(holds::LARGEST_MESSAGE),
            health: HealthServer::new(HealthService::from_health_reporter(app.health.clone())),
            reflection: Reflection::new(&services),
        }
    }
}

/// The service that a gRPC path names.
pub(super) fn service_name(path: &str) -> &str {
    path.get(1..).and_then(|path| path.rsplit_once('/')).map_or("", |(service, _)| service)
}

impl Handler for GrpcRouter {
    type Body = tonic::body::Body;

    async fn handle(&self, request: Request<Body>, _: &Peer) -> Response<Self::Body> {
        if request.uri().path() == rate_limit::PATH {
            return rate_limit::serve(&self.app, request).await;
        }
        match service_name(request.uri().path()) {
            holds_server::SERVICE_NAME => call_service(&self.holds, request).await,
            health_server::SERVICE_NAME => call_service(&self.health, request).await,
            name if Reflection::serves(name) => self.reflection.handle(request).await,
            _ => Status::unimplemented("this listener has no such method").into_http(),
        }
    }
}

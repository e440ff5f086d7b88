//! The admin listener: `cupo.v1.Admin` as gRPC and as JSON, behind its access checks, and the status page.

mod access;
mod convert;
mod json;
mod page;
mod service;
mod status;

use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tonic::Status;

pub(super) use self::access::Access;
pub use self::access::{ACTOR_HEADER, Unguarded};
use self::service::AdminService;
use super::app::App;
use super::grpc::{Reflection, service_name};
use super::http::{Reply, text};
use crate::net::{Body, Handler, Peer, call_service};
use crate::proto::cupo::admin_server::{AdminServer, SERVICE_NAME};

type Answer = Response<tonic::body::Body>;

pub(super) struct AdminRouter {
    access: Access,
    admin: AdminServer<AdminService>,
    reflection: Reflection,
}

impl AdminRouter {
    pub fn new(app: &Arc<App>, access: Access, has_webhook_secret: bool) -> Self {
        let admin = AdminServer::new(AdminService { app: Arc::clone(app), has_webhook_secret });
        Self { access, admin, reflection: Reflection::new(&[SERVICE_NAME]) }
    }

    async fn grpc(&self, request: Request<Body>) -> Answer {
        match service_name(request.uri().path()) {
            SERVICE_NAME => {
                // A task of its own outlives a client that hangs up, so that no write goes unlogged.
                let admin = self.admin.clone();
                let answer = tokio::task::spawn_local(async move { call_service(&admin, request).await }).await;
                answer.unwrap_or_else(|_| Status::internal("the request was cut short").into_http())
            }
            name if Reflection::serves(name) => self.reflection.handle(request).await,
            _ => Status::unimplemented("this listener has no such service").into_http(),
        }
    }

    async fn web(&self, mut request: Request<Body>, peer: &Peer) -> Reply {
        if let Err(refusal) = self.access.check_site(&request, peer) {
            return json::failure(&refusal);
        }
        if request.method() != Method::POST {
            let hint = || format!("not found; the admin service takes POST /{SERVICE_NAME}/METHOD\n");
            return page::file(request.uri().path()).unwrap_or_else(|| text(StatusCode::NOT_FOUND, hint()));
        }
        if let Err(refusal) = self.access.identify(&mut request, peer) {
            return json::failure(&refusal);
        }
        // Any page may post a form or plain text anywhere. For JSON a browser first asks, and is not given leave.
        if media_type(&request) != "application/json" {
            let mut reply = json::failure(&Status::invalid_argument("the Content-Type must be application/json"));
            *reply.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return reply;
        }
        json::bridge(request, async |request| self.grpc(request).await).await
    }
}

fn media_type(request: &Request<Body>) -> String {
    let header = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    header.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

impl Handler for AdminRouter {
    type Body = tonic::body::Body;

    async fn handle(&self, mut request: Request<Body>, peer: &Peer) -> Answer {
        if !matches!(media_type(&request).as_str(), "application/grpc" | "application/grpc+proto") {
            let mut reply = self.web(request, peer).await;
            reply.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
            return reply.map(tonic::body::Body::new);
        }
        match self.access.check_site(&request, peer).and_then(|()| self.access.identify(&mut request, peer)) {
            Ok(()) => self.grpc(request).await,
            Err(refusal) => refusal.into_http(),
        }
    }
}

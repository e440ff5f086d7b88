//! Serves any unary method as JSON, by translating to and from its gRPC handler with the descriptor set.

use bytes::{BufMut, Bytes};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use tonic::{Code, Status};

use super::{Answer, SERVICE_NAME};
use crate::net::{Body, GRPC_PREFIX_BYTES};
use crate::proto_json;
use crate::rules::excerpt;
use crate::server::http::{Reply, reply};

pub(super) async fn bridge(request: Request<Body>, grpc: impl AsyncFnOnce(Request<Body>) -> Answer) -> Reply {
    translate(request, grpc).await.map_or_else(|status| failure(&status), |json| json_reply(StatusCode::OK, json))
}

async fn translate(request: Request<Body>, grpc: impl AsyncFnOnce(Request<Body>) -> Answer) -> Result<String, Status> {
    let method = method(request.uri().path())?;
    let (head, body) = request.into_parts();
    let body = body.bytes().await?;
    let json = if body.is_empty() { b"{}" } else { &body[..] };
    let message = proto_json::dynamic_from_json(method.input(), json)
        .map_err(|error| Status::invalid_argument(format!("bad {}: {error}", method.input().name())))?;

    let (head, body) = grpc(Request::from_parts(head, framed(&message).into())).await.into_parts();
    let body = body.collect().await?;
    let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
    if let Some(status) = status.filter(|status| status.code() != Code::Ok) {
        return Err(status);
    }
    let internal = |error: &dyn std::error::Error| Status::internal(error.to_string());
    let message = DynamicMessage::decode(method.output(), body.to_bytes().get(GRPC_PREFIX_BYTES..).unwrap_or_default());
    proto_json::to_json(method.output(), &message.map_err(|error| internal(&error))?).map_err(|error| internal(&error))
}

fn method(path: &str) -> Result<MethodDescriptor, Status> {
    let service = proto_json::pool().get_service_by_name(SERVICE_NAME).expect("the service is in proto/");
    let path_of = |method: &MethodDescriptor| format!("/{SERVICE_NAME}/{}", method.name());
    service.methods().find(|method| path_of(method) == path).ok_or_else(|| {
        let names = service.methods().map(|method| method.name().to_owned()).collect::<Vec<_>>().join(", ");
        Status::unimplemented(format!("there is no method at {}; /{SERVICE_NAME}/ has {names}", excerpt(path)))
    })
}

fn framed(message: &DynamicMessage) -> Bytes {
    let message = message.encode_to_vec();
    let mut frame = Vec::with_capacity(GRPC_PREFIX_BYTES + message.len());
    frame.put_u8(0);
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    frame.into()
}

fn json_reply(status: StatusCode, json: String) -> Reply {
    reply(status, "application/json", json + "\n")
}

pub(super) fn failure(status: &Status) -> Reply {
    let (http_status, code) = match status.code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::Unimplemented => (StatusCode::NOT_FOUND, "UNIMPLEMENTED"),
        Code::DeadlineExceeded => (StatusCode::REQUEST_TIMEOUT, "DEADLINE_EXCEEDED"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::OutOfRange => (StatusCode::PAYLOAD_TOO_LARGE, "OUT_OF_RANGE"),
        Code::ResourceExhausted => (StatusCode::INSUFFICIENT_STORAGE, "RESOURCE_EXHAUSTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
    };
    let mut reply = json_reply(http_status, serde_json::json!({"code": code, "message": status.message()}).to_string());
    if http_status == StatusCode::UNAUTHORIZED {
        reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    reply
}

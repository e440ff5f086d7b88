//! `envoy.service.ratelimit.v3.RateLimitService`.
//!
//! It is put together from tonic's parts, as the generated server is, but without that server's three boxed futures
//! and with a codec that leaves the messages to `wire`.

use bytes::{Buf, BufMut};
use smallvec::SmallVec;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};

use crate::decision::Call;
use crate::net::{Body, StepAside};
use crate::server::app::{App, request_id};
use crate::server::wire::{self, ParsedRequest};

pub(super) const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub(super) async fn serve(app: &App, request: http::Request<Body>) -> http::Response<tonic::body::Body> {
    Grpc::new(Verbatim).unary(Method(|request| should_rate_limit(app, request)), request).await
}

async fn should_rate_limit(app: &App, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Status> {
    let mut message = ParsedRequest::default();
    message.read(request.get_ref()).map_err(|error| Status::internal(error.to_string()))?;
    let rules = app.engine.rules();
    let descriptors: SmallVec<[_; 2]> = message.descriptors().collect();
    let headers = request.metadata().as_ref();
    let request_id = request_id(headers);
    let call = Call { domain: message.domain, descriptors: &descriptors, hits: message.hits, request_id };
    let decision = app.decide(&rules, call, headers, Some(StepAside::default())).await.map_err(wire::call_status)?;
    Ok(Response::new(wire::encode(&decision)))
}

struct Method<F>(F);

impl<F, Answer> UnaryService<Vec<u8>> for Method<F>
where
    F: Fn(Request<Vec<u8>>) -> Answer,
    Answer: Future<Output = Result<Response<Vec<u8>>, Status>>,
{
    type Response = Vec<u8>;
    type Future = Answer;

    fn call(&mut self, request: Request<Vec<u8>>) -> Answer {
        self.0(request)
    }
}

/// Passes messages on as their bytes.
struct Verbatim;

/// Room for a usual message, where tonic's default is 8 kB each way for every call. The second number is its default.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(256, 32 * 1024)
}

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

impl Decoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        let mut message = Vec::with_capacity(buffer.remaining());
        message.put(buffer);
        Ok(Some(message))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

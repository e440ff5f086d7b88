//! Protobuf messages and tonic services, generated from `proto/`.

use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use packages::cupo::v1 as cupo;
pub use packages::envoy::config::core::v3 as core;
pub use packages::envoy::extensions::common::ratelimit::v3 as common;
pub use packages::envoy::service::discovery::v3 as discovery;
pub use packages::envoy::service::ratelimit::v3 as ratelimit;
pub use packages::envoy::r#type::v3 as types;
pub use packages::google::rpc;
pub use packages::ratelimit::config::ratelimit::v3 as config;

/// An encoded `FileDescriptorSet` of every file and its imports, for reflection and JSON.
///
/// A request's domain, keys and values are `string` here and `Bytes` in the Rust types.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor_set.bin"));

/// Buffers start with room for a usual message, where tonic's default is 8 kB each way for every call.
const BUFFER_BYTES: usize = 256;
/// How much of a stream's messages is gathered into one chunk (tonic's default).
const CHUNK_BYTES: usize = 32 * 1024;

/// The codec of every generated service. It keeps prost off tonic's buffer types, which are slow a byte at a time.
struct LeanCodec<E, D>(PhantomData<(E, D)>);

impl<E, D> Default for LeanCodec<E, D> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<E: Message + 'static, D: Message + Default + 'static> Codec for LeanCodec<E, D> {
    type Encode = E;
    type Decode = D;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<E: Message, D> Encoder for LeanCodec<E, D> {
    type Item = E;
    type Error = Status;

    fn encode(&mut self, message: E, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message.encode_to_vec());
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, CHUNK_BYTES)
    }
}

impl<E, D: Message + Default> Decoder for LeanCodec<E, D> {
    type Item = D;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<D>, Status> {
        let message = D::decode(buffer.copy_to_bytes(buffer.remaining()));
        message.map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, CHUNK_BYTES)
    }
}

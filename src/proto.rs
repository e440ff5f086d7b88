//! Protobuf messages and tonic services, generated from `proto/`.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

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

/// Room for a usual message. Buffers grow for larger ones.
const BUFFER_BYTES: usize = 256;
/// How much of a stream's messages is gathered into one chunk (tonic's default).
const CHUNK_BYTES: usize = 32 * 1024;

/// The prost codec, without the two 8 kB buffers that it allocates for each call by default.
struct SmallBufferCodec<E, D>(PhantomData<(E, D)>);

impl<E, D> Default for SmallBufferCodec<E, D> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<E: Message + 'static, D: Message + Default + 'static> Codec for SmallBufferCodec<E, D> {
    type Encode = E;
    type Decode = D;
    type Encoder = ProstEncoder<E>;
    type Decoder = ProstDecoder<D>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER_BYTES, CHUNK_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(BUFFER_BYTES, CHUNK_BYTES))
    }
}

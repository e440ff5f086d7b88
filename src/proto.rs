//! Protobuf messages and tonic services, generated from `proto/`.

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

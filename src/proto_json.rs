//! Protobuf's JSON form, for any message in the descriptor set.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};

use crate::proto::DESCRIPTOR_SET;

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTOR_SET).expect("the build wrote a valid descriptor set"));

pub fn pool() -> &'static DescriptorPool {
    &POOL
}

/// `name` is a message's full name, such as `cupo.v1.SettleRequest`.
pub fn descriptor(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(name).expect("the name is that of a message in proto/")
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
}

/// Takes either spelling of field names, and refuses unknown fields.
pub fn from_json<M: Message + Default>(descriptor: MessageDescriptor, json: &[u8]) -> Result<M, JsonError> {
    Ok(dynamic_from_json(descriptor, json)?.transcode_to()?)
}

/// [`from_json`] for a message whose type is known only at run time.
pub fn dynamic_from_json(descriptor: MessageDescriptor, json: &[u8]) -> Result<DynamicMessage, JsonError> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(descriptor, &mut reader)?;
    reader.end()?;
    Ok(message)
}

/// Writes camelCase names. Fields at their default are written too, so that a remainder of 0 is there to read.
pub fn to_json(descriptor: MessageDescriptor, message: &impl Message) -> Result<String, JsonError> {
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message)?;
    let options = SerializeOptions::new().skip_default_fields(false);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?.to_string())
}

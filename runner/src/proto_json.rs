//! Protobuf's JSON mapping, with the field names of the `.proto` files.

use std::sync::LazyLock;

use fermata_common::{Error, Result};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(fermata_proto::DESCRIPTORS).expect("the build checked the descriptors")
});

/// `M` must be a message of `fermata_proto`.
pub fn encode<M: Message>(message: &M) -> Result<Value> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message).map_err(unfit)?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    dynamic.serialize_with_options(serde_json::value::Serializer, &options).map_err(unfit)
}

pub fn decode<M: Message + Default>(json: &[u8]) -> Result<M> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let dynamic = DynamicMessage::deserialize(descriptor::<M>()?, &mut reader).map_err(unfit)?;
    reader.end().map_err(unfit)?;
    dynamic.transcode_to().map_err(unfit)
}

fn descriptor<M>() -> Result<MessageDescriptor> {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    POOL.get_message_by_name(&format!("fermata.v1.{name}"))
        .ok_or_else(|| Error::invalid(format!("{name} is not part of the API")))
}

fn unfit(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the message does not fit protobuf's JSON mapping: {error}"))
}

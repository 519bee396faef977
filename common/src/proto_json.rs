//! Protobuf's JSON mapping, with the field names of the `.proto` files.

use std::{any::type_name, sync::LazyLock};

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;

use crate::{Error, Result};

pub(crate) static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(fermata_proto::DESCRIPTORS).expect("the build checked the descriptors")
});

const OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);

pub fn to_value<M: Name>(message: &M) -> Result<Value> {
    write(M::NAME, message)
}

pub fn from_slice<M: Name + Default>(json: &[u8]) -> Result<M> {
    read(M::NAME, json)
}

/// As [`to_value`], for generic callers that lack the `Name` bound.
pub fn encode<M: Message>(message: &M) -> Result<Value> {
    write(type_name::<M>(), message)
}

/// As [`from_slice`], for generic callers that lack the `Name` bound.
pub fn decode<M: Message + Default>(json: &[u8]) -> Result<M> {
    read(type_name::<M>(), json)
}

fn write(name: &str, message: &impl Message) -> Result<Value> {
    let mut dynamic = DynamicMessage::new(descriptor(name)?);
    dynamic.transcode_from(message).map_err(unfit)?;
    dynamic.serialize_with_options(serde_json::value::Serializer, &OPTIONS).map_err(unfit)
}

fn read<M: Message + Default>(name: &str, json: &[u8]) -> Result<M> {
    parse(descriptor(name)?, json)?.transcode_to().map_err(unfit)
}

pub(crate) fn parse(descriptor: MessageDescriptor, json: &[u8]) -> Result<DynamicMessage> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let mut track = serde_path_to_error::Track::new();
    let tracked = serde_path_to_error::Deserializer::new(&mut reader, &mut track);
    let message = DynamicMessage::deserialize(descriptor, tracked)
        .map_err(|error| unfit(serde_path_to_error::Error::new(track.path(), error)))?;
    reader.end().map_err(unfit).map(|()| message)
}

/// Appends it on one line.
pub(crate) fn print(message: &DynamicMessage, json: &mut Vec<u8>) -> Result<()> {
    message.serialize_with_options(&mut serde_json::Serializer::new(json), &OPTIONS).map_err(unfit)
}

fn descriptor(name: &str) -> Result<MessageDescriptor> {
    let name = name.rsplit("::").next().unwrap_or(name);
    POOL.get_message_by_name(&format!("fermata.v1.{name}"))
        .ok_or_else(|| Error::invalid(format!("{name} is not part of the API")))
}

fn unfit(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the message does not fit protobuf's JSON mapping: {error}"))
}

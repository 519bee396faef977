//! Protobuf's JSON mapping, with the field names of the `.proto` files.

use std::sync::LazyLock;

use anyhow::Context;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

use super::escape;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(fermata_proto::DESCRIPTORS).expect("the build checked the descriptors")
});

/// `message` must be a type of `fermata_proto`.
pub fn of<M: Message>(message: &M) -> anyhow::Result<Value> {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let descriptor = POOL
        .get_message_by_name(&format!("fermata.v1.{name}"))
        .with_context(|| format!("{name} is not part of the API"))?;
    let dynamic = DynamicMessage::decode(descriptor, message.encode_to_vec().as_slice())?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// A command's whole output.
pub fn document(value: &Value) -> String {
    escape::except(&format!("{value:#}\n"), &['\n'])
}

/// One item of a stream.
pub fn line(value: &Value) -> String {
    escape::line(&value.to_string()) + "\n"
}

#[cfg(test)]
mod tests {
    use fermata_proto as pb;

    use super::*;

    #[test]
    fn fields_have_their_proto_names_and_hidden_characters_are_escaped() {
        let arguments = "{\"to\":\"\u{202e}\u{9b}\",\n\"n\":12345678901234567890123}";
        let approval = pb::Approval {
            arguments_json: arguments.into(),
            state: pb::ApprovalState::Pending.into(),
            ..Default::default()
        };
        let value = of(&approval).unwrap();
        assert_eq!(line(&value).lines().count(), 1);
        for shown in [line(&value), document(&value)] {
            assert!(shown.is_ascii(), "{shown}");
            let read: Value = serde_json::from_str(&shown).unwrap();
            assert_eq!(read["arguments_json"], arguments);
            assert_eq!(read["state"], "APPROVAL_STATE_PENDING");
            assert_eq!(read["decisions"], serde_json::json!([]));
        }
    }
}

//! JSON output, with nothing in it that a terminal would act on.

use serde_json::Value;

use super::escape;

pub fn of(message: &impl prost::Name) -> anyhow::Result<Value> {
    Ok(fermata_runner::proto_json::to_value(message)?)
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

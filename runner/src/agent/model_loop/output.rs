//! Finds the answer in a turn of a run that has an output schema.

use fermata_common::limits;
use fermata_proto::{self as pb, StopReason, part};
use fermata_session::event::{calls_in, text_of};
use prost::Message;

use crate::agent::tools::{Tool, read_output};

const NOT_ALONE: &str =
    "a final answer cannot stand beside other calls. Give it once you have their results.";

/// A call of the output tool becomes the turn's text, so that the run ends with no call open.
pub fn take(turn: &mut pb::ModelResponded, tool: &Tool) {
    let is_output = |call: &pb::ToolCall| call.tool == tool.name;
    if turn.stop_reason() == StopReason::Refusal || !calls_in(turn).all(is_output) {
        for part in &mut turn.parts {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind
                && is_output(call)
                && call.problem.is_empty()
            {
                NOT_ALONE.clone_into(&mut call.problem);
            }
        }
        return;
    }
    let output = match calls_in(turn).collect::<Vec<_>>()[..] {
        [] => read_output(tool, &text_of(&turn.parts), false),
        [call] if call.problem.is_empty() => read_output(tool, &call.arguments_json, true),
        [call] => Err(call.problem.clone()),
        _ => Err("there is more than one".to_owned()),
    };
    let mut gap = "";
    for part in &mut turn.parts {
        if let Some(part::Kind::ToolCall(call)) = &part.kind {
            let written =
                if call.problem.is_empty() { &call.arguments_json } else { &call.raw_arguments };
            let text = format!("{gap}{}", output.as_ref().unwrap_or(written));
            *part = pb::Part { kind: Some(part::Kind::Text(text)), ..Default::default() };
        }
        if matches!(part.kind, Some(part::Kind::Text(_))) {
            gap = "\n";
        }
    }
    // The event holds it twice.
    let fits = |json: String| {
        limits::check_size("the turn", turn.encoded_len() + json.len(), limits::TURN_BYTES)
            .map(|()| json)
    };
    match output.and_then(|json| fits(json).map_err(|error| error.message)) {
        Ok(json) => turn.output_json = json,
        Err(why) => {
            turn.output_problem =
                limits::clip(&why, limits::ERROR_MESSAGE_BYTES).replace(char::is_control, " ")
        }
    }
}

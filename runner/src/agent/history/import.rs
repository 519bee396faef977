//! Checks a caller's earlier conversation, and pairs its calls with their results.

use std::collections::HashMap;

use fermata_common::{Error, Result, limits};
use fermata_proto::{self as pb, Outcome, Role, attachment::Source};
use prost::Message;

use crate::agent::arguments;

/// Room in the event for its ids, time and actor.
const ENVELOPE_BYTES: usize = 4096;
const NO_RESULT: &str = "The outcome of this call is unknown: the imported history has no result.";

/// The messages for `HistoryImported`: each call has an id of our own, and its one result follows its
/// turn, in call order.
pub fn import(
    messages: Vec<pb::HistoryMessage>,
    mint_call_id: &mut dyn FnMut() -> String,
) -> Result<Vec<pb::HistoryMessage>> {
    let mut import = Import::default();
    for (index, message) in messages.into_iter().enumerate() {
        import.add(message, mint_call_id).map_err(at(format!("history[{index}]")))?;
    }
    let history = pb::HistoryImported { messages: import.messages };
    let limit = limits::EVENT_BYTES - ENVELOPE_BYTES;
    limits::check_size("history, with its calls paired,", history.encoded_len(), limit)?;
    Ok(history.messages)
}

fn at(place: String) -> impl FnOnce(Error) -> Error {
    move |error| error.reason.because(format!("{place}: {}", error.message))
}

#[derive(Default)]
struct Import {
    messages: Vec<pb::HistoryMessage>,
    /// By the caller's id, where the result of the latest such call goes. `None` once it has come.
    slots: HashMap<String, Option<usize>>,
}

impl Import {
    fn add(&mut self, message: pb::HistoryMessage, mint: &mut dyn FnMut() -> String) -> Result<()> {
        check_fields(&message)?;
        match message.role() {
            Role::User if message.text.trim().is_empty() && message.attachments.is_empty() => {
                Err(Error::invalid("a user's message needs text or an attachment"))
            }
            Role::User => {
                self.messages.push(message);
                Ok(())
            }
            Role::Assistant => self.add_turn(message, mint),
            Role::Tool => self.add_result(message),
            Role::Unspecified => Err(Error::invalid("role must be USER, ASSISTANT or TOOL")),
        }
    }

    fn add_turn(
        &mut self,
        mut turn: pb::HistoryMessage,
        mint: &mut dyn FnMut() -> String,
    ) -> Result<()> {
        limits::check_count("tool_calls", turn.tool_calls.len(), limits::CALLS_PER_TURN)?;
        let first_slot = self.messages.len() + 1;
        let mut results = Vec::new();
        for (index, call) in turn.tool_calls.iter_mut().enumerate() {
            let place = format!("tool_calls[{index}]");
            let earlier = self.slots.insert(call.call_id.clone(), Some(first_slot + index));
            *call = adopt(call, mint).map_err(at(place.clone()))?;
            // Some providers number each turn's calls afresh, so only a repeat within one is ambiguous.
            if earlier.flatten().is_some_and(|slot| slot >= first_slot) {
                let id = &call.provider_call_id;
                return Err(Error::invalid(format!("{place}: call_id {id:?} is repeated")));
            }
            results.push(pb::HistoryMessage {
                role: Role::Tool.into(),
                text: NO_RESULT.to_owned(),
                call_id: call.call_id.clone(),
                outcome: Outcome::Unknown.into(),
                ..Default::default()
            });
        }
        self.messages.push(turn);
        self.messages.append(&mut results);
        Ok(())
    }

    fn add_result(&mut self, mut result: pb::HistoryMessage) -> Result<()> {
        limits::check_id("call_id", &result.call_id)?;
        limits::check_size("text", result.text.len(), limits::RESULT_BYTES)?;
        match Outcome::try_from(result.outcome) {
            Ok(Outcome::Unspecified) => result.set_outcome(Outcome::Ok),
            Ok(_) => {}
            Err(_) => return Err(Error::invalid(format!("{} is no outcome", result.outcome))),
        }
        let id = &result.call_id;
        let slot = match self.slots.get_mut(id).map(Option::take) {
            Some(Some(slot)) => &mut self.messages[slot],
            Some(None) => return Err(Error::invalid(format!("call {id:?} already has a result"))),
            None => return Err(Error::invalid(format!("no earlier call has call_id {id:?}"))),
        };
        *slot = pb::HistoryMessage { call_id: slot.call_id.clone(), ..result };
        Ok(())
    }
}

/// Keeps only what a caller may say about a call.
fn adopt(call: &pb::ToolCall, mint: &mut dyn FnMut() -> String) -> Result<pb::ToolCall> {
    limits::check_id("call_id", &call.call_id)?;
    limits::check_id("tool", &call.tool)?;
    let arguments = if call.arguments_json.trim().is_empty() { "{}" } else { &call.arguments_json };
    arguments::check_object(arguments)
        .map_err(|why| Error::invalid(format!("arguments_json: {why}")))?;
    Ok(pb::ToolCall {
        call_id: mint(),
        tool: call.tool.clone(),
        arguments_json: arguments.to_owned(),
        provider_call_id: call.call_id.clone(),
        ..Default::default()
    })
}

/// Refuses fields that would be silently lost, and images that no provider takes.
fn check_fields(message: &pb::HistoryMessage) -> Result<()> {
    let role = message.role();
    let misplaced = [
        ("tool_calls", !message.tool_calls.is_empty() && role != Role::Assistant),
        ("attachments", !message.attachments.is_empty() && role == Role::Assistant),
        ("call_id", !message.call_id.is_empty() && role != Role::Tool),
        ("outcome", message.outcome != 0 && role != Role::Tool),
    ];
    if let Some((field, _)) = misplaced.iter().find(|(_, misplaced)| *misplaced) {
        return Err(Error::invalid(format!("{field} cannot be set for {}", role.as_str_name())));
    }
    for (index, image) in message.attachments.iter().enumerate() {
        let complete = match &image.source {
            Some(Source::Data(data)) => !data.is_empty() && !image.media_type.is_empty(),
            Some(Source::Url(url)) => !url.is_empty(),
            None => false,
        };
        if !complete {
            let why = format!("attachments[{index}] needs a url, or data and a media_type");
            return Err(Error::invalid(why));
        }
    }
    Ok(())
}

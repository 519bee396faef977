//! Reads a Responses answer.
//!
//! An item comes up to three times: in deltas, whole when it is done, and again in the last event.
//! Servers differ in which of these they send, and in how they say which item is meant.

use fermata_proto::StopReason;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Data;
use crate::agent::model::{
    Channel, ModelError,
    failure::{self, cut_short, wrong_format},
    json::{self, Text, parse},
    partial::{PartialTurn, Slot},
    quirks::{self, Ending},
    stream::{Decode, Flow},
    usage,
};

const PARAGRAPH: &str = "\n\n";

#[derive(Default)]
pub(in crate::agent::model) struct Decoder {
    /// The items so far, one list for each `Kind`.
    items: [Vec<Progress>; 3],
    refused: bool,
    item_was_cut: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Message,
    Reasoning,
    Call,
}

struct Progress {
    slot: Slot,
    output_index: Option<u64>,
    id: String,
    summary_index: u64,
    done: bool,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    output_index: Option<u64>,
    summary_index: Option<u64>,
    item_id: Text<'a>,
    delta: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    choices: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Item<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    id: Text<'a>,
    status: Text<'a>,
    phase: Text<'a>,
    content: Option<Vec<Piece<'a>>>,
    summary: Option<Vec<Piece<'a>>>,
    encrypted_content: Text<'a>,
    call_id: Text<'a>,
    name: Text<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Piece<'a> {
    #[serde(borrow)]
    text: Text<'a>,
    refusal: Text<'a>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    status: Text<'a>,
    output: Option<Vec<&'a RawValue>>,
    incomplete_details: Option<IncompleteDetails<'a>>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct IncompleteDetails<'a> {
    #[serde(borrow)]
    reason: Text<'a>,
}

impl Decode for Decoder {
    fn event(&mut self, data: &str, partial: &mut PartialTurn<'_>) -> Result<Flow, ModelError> {
        if data == "[DONE]" {
            return Err(cut_short());
        }
        let event: Event<'_> = parse(data)?;
        if event.error.is_some() || matches!(&*event.kind, "error" | "response.error") {
            return Err(failure::from_event(data));
        }
        if event.choices.is_some() || &*event.kind == "message_start" {
            return Err(wrong_format("the events of another API"));
        }
        match event.kind.strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" => self.extend(Kind::Message, &event, partial)?,
            "refusal.delta" => {
                self.refused = true;
                self.extend(Kind::Message, &event, partial)?;
            }
            "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                self.extend(Kind::Reasoning, &event, partial)?;
            }
            "function_call_arguments.delta" => self.extend(Kind::Call, &event, partial)?,
            "function_call_arguments.done" => {
                if let Some(position) = self.find(Kind::Call, event.output_index, &event.item_id) {
                    let slot = self.items[Kind::Call as usize][position].slot;
                    partial.settle(slot, &json::arguments(event.arguments)?)?;
                }
            }
            "output_item.added" if let Some(raw) = event.item => {
                let item: Item<'_> = parse(raw.get())?;
                if let Some(kind) = item.kind() {
                    self.item_added(kind, event.output_index, &item, partial)?;
                }
            }
            "output_item.done" if let Some(raw) = event.item => {
                self.item_done(event.output_index, raw, partial)?;
            }
            status @ ("completed" | "incomplete" | "failed" | "done") => {
                let response = parse(event.response.map_or("{}", RawValue::get))?;
                self.conclude(status, response, partial)?;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn document(&mut self, json: &str, partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
        let response: Response<'_> = parse(json)?;
        if response.output.is_none() && response.error.is_none() {
            return Err(wrong_format("JSON that is no response"));
        }
        self.conclude("", response, partial)
    }
}

impl Decoder {
    fn open(
        &mut self,
        kind: Kind,
        output_index: Option<u64>,
        item: &Item<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<usize, ModelError> {
        let slot = match kind {
            Kind::Message => partial.open(Channel::Text)?,
            Kind::Reasoning => partial.open(Channel::Reasoning)?,
            Kind::Call => partial.open_call(&item.call_id, &item.name)?,
        };
        let id = item.name_in_events().to_owned();
        partial.charge(id.len())?;
        let items = &mut self.items[kind as usize];
        items.push(Progress { slot, output_index, id, summary_index: 0, done: false });
        Ok(items.len() - 1)
    }

    fn item_added(
        &mut self,
        kind: Kind,
        output_index: Option<u64>,
        item: &Item<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let position = match self.repeated(kind, output_index, item, partial) {
            Some(position) => position,
            None => self.open(kind, output_index, item, partial)?,
        };
        if kind == Kind::Call {
            let slot = self.items[kind as usize][position].slot;
            partial.extend(slot, &json::arguments(item.arguments)?)?;
        }
        Ok(())
    }

    /// The call that `item` announces once more. An event that comes twice must not make it run
    /// twice.
    fn repeated(
        &self,
        kind: Kind,
        output_index: Option<u64>,
        item: &Item<'_>,
        partial: &PartialTurn<'_>,
    ) -> Option<usize> {
        self.items[kind as usize].iter().rposition(|seen| {
            !seen.done
                && seen.output_index == output_index
                && partial.call(seen.slot).is_some_and(|call| {
                    !item.call_id.is_empty() && call.provider_call_id == *item.call_id
                })
        })
    }

    /// The unfinished item that an event means: by id, by index, or else the latest.
    fn find(&self, kind: Kind, output_index: Option<u64>, id: &str) -> Option<usize> {
        let items = &self.items[kind as usize];
        let last = |wanted: &dyn Fn(&Progress) -> bool| {
            items.iter().rposition(|item| !item.done && wanted(item))
        };
        let here = |item: &Progress| {
            item.output_index.zip(output_index).is_none_or(|(known, given)| known == given)
        };
        last(&|item| here(item) && item.id == id).or_else(|| last(&here))
    }

    fn extend(
        &mut self,
        kind: Kind,
        event: &Event<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let position = match self.find(kind, event.output_index, &event.item_id) {
            Some(position) => position,
            // Its name is not known yet, and the finished item will bring the arguments too.
            None if kind == Kind::Call => return Ok(()),
            None => self.open(kind, event.output_index, &Item::default(), partial)?,
        };
        let item = &mut self.items[kind as usize][position];
        if let Some(index) = event.summary_index.filter(|index| *index != item.summary_index) {
            item.summary_index = index;
            partial.append(item.slot, PARAGRAPH)?;
        }
        let delta: Text<'_> = parse(event.delta.map_or("null", RawValue::get))?;
        partial.extend(item.slot, &delta)
    }

    fn item_done(
        &mut self,
        output_index: Option<u64>,
        raw: &RawValue,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let item: Item<'_> = parse(raw.get())?;
        let Some(kind) = item.kind() else { return Ok(()) };
        let id = item.name_in_events();
        let same = |seen: &&Progress| seen.output_index == output_index && seen.id == id;
        // An event that comes twice must neither make a call run twice nor end another one.
        if !id.is_empty() && self.items[kind as usize].iter().rfind(same).is_some_and(|it| it.done)
        {
            return Ok(());
        }
        let position = match self.find(kind, output_index, id) {
            Some(position) => position,
            None => self.open(kind, output_index, &item, partial)?,
        };
        self.settle(kind, position, &item, raw, partial)
    }

    fn settle(
        &mut self,
        kind: Kind,
        position: usize,
        item: &Item<'_>,
        raw: &RawValue,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let progress = &mut self.items[kind as usize][position];
        progress.done = true;
        let slot = progress.slot;
        self.item_was_cut |= &*item.status == "incomplete";
        let content = item.content.as_deref().unwrap_or_default();
        match kind {
            Kind::Call => {
                if partial.call(slot).is_some_and(|call| call.tool.is_empty()) {
                    partial.extend_call(slot, "", &item.name)?;
                }
                partial.settle(slot, &json::arguments(item.arguments)?)
            }
            Kind::Message => {
                self.refused |= content.iter().any(|piece| !piece.refusal.is_empty());
                if !item.phase.is_empty() {
                    partial.set_provider_data(slot, &Data::Phase((*item.phase).into()))?;
                }
                partial.settle(slot, &joined(content, ""))
            }
            Kind::Reasoning => {
                // With only an id and a summary, the provider would look in vain for a stored item.
                if !item.encrypted_content.is_empty() || !content.is_empty() {
                    partial.set_provider_data(slot, &Data::Item(raw))?;
                }
                let whole = match item.summary.as_deref() {
                    Some(summary) if content.is_empty() => joined(summary, PARAGRAPH),
                    _ => joined(content, ""),
                };
                partial.settle(slot, &whole)
            }
        }
    }

    /// `label` is the status that the event's type gave, if any.
    fn conclude(
        &mut self,
        label: &str,
        response: Response<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let is = |status: &str| label == status || &*response.status == status;
        if let Some(error) = response.error {
            return Err(failure::from_event(error.get()));
        }
        let unfinished = ["failed", "cancelled", "queued", "in_progress"];
        if let Some(status) = unfinished.into_iter().find(|status| is(status)) {
            return Err(failure::gave_up(status));
        }
        // Matched by their order, since gateways give an item a new id in each event.
        let mut counts = [0; 3];
        for raw in response.output.iter().flatten() {
            let item: Item<'_> = parse(raw.get())?;
            let Some(kind) = item.kind() else { continue };
            let position = counts[kind as usize];
            counts[kind as usize] += 1;
            match self.items[kind as usize].get(position) {
                Some(seen) if seen.done && kind != Kind::Reasoning => continue,
                Some(seen) if seen.done && partial.has_provider_data(seen.slot) => continue,
                Some(_) => {}
                None => _ = self.open(kind, None, &item, partial)?,
            }
            self.settle(kind, position, &item, raw, partial)?;
        }
        let reason = response.incomplete_details.as_ref().map_or("", |details| &details.reason);
        let cut = !reason.is_empty() || is("incomplete") || self.item_was_cut;
        partial.stop(match quirks::ending(reason)? {
            _ if self.refused => StopReason::Refusal,
            Ending::Stop(known) if known != StopReason::End => known,
            _ if cut => StopReason::OutputLimit,
            _ => StopReason::End,
        });
        usage::count(response.usage, &mut partial.usage);
        Ok(())
    }
}

impl Item<'_> {
    fn kind(&self) -> Option<Kind> {
        match &*self.kind {
            "message" => Some(Kind::Message),
            "reasoning" => Some(Kind::Reasoning),
            "function_call" => Some(Kind::Call),
            _ => None,
        }
    }

    /// llama.cpp gives calls no item id, and refers to them by their call id.
    fn name_in_events(&self) -> &str {
        if self.id.is_empty() { &self.call_id } else { &self.id }
    }
}

fn joined(pieces: &[Piece<'_>], separator: &str) -> String {
    let texts = pieces.iter().map(|p| if p.text.is_empty() { &*p.refusal } else { &*p.text });
    texts.collect::<Vec<_>>().join(separator)
}

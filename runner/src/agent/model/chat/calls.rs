//! Puts streamed fragments together into tool calls.
//!
//! OpenAI numbers its calls and gives each id and name once. Others leave out the index or the id,
//! number every call 0, or repeat the id and name in each fragment.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Data;
use crate::agent::model::{
    ModelError,
    arguments::{is_complete, is_placeholder, same, unpadded},
    json::{self, Text},
    partial::{PartialTurn, Slot},
};

#[derive(Deserialize)]
pub(super) struct Fragment<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    id: Text<'a>,
    function: Option<Function<'a>>,
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Calls(Vec<StreamedCall>);

struct StreamedCall {
    slot: Slot,
    index: Option<i64>,
    /// The name came again since the arguments last grew, which may announce another call.
    named_again: bool,
    /// It began under the id and name of an earlier call, so it may only pad or repeat that one.
    may_repeat: bool,
}

struct Piece<'a> {
    index: Option<i64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Calls {
    /// A `whole` fragment is a call by itself, as in an answer that was not streamed.
    pub fn add(
        &mut self,
        fragment: Fragment<'_>,
        whole: bool,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let Fragment { index, id, function, extra_content } = fragment;
        let Function { name, arguments } = function.unwrap_or_default();
        let arguments = json::arguments(arguments)?;
        let piece = Piece { index, id: &id, name: &name, arguments: &arguments };
        let slot = match self.continued(&piece, partial).filter(|_| !whole) {
            Some(position) => self.extend(position, &piece, partial)?,
            None if id.is_empty() && name.is_empty() && arguments.is_empty() => return Ok(()),
            None => self.open(&piece, false, partial)?,
        };
        partial.extend(slot, &arguments)?;
        if extra_content.is_some() {
            partial.set_provider_data(slot, &Data { extra_content, ..Data::default() })?;
        }
        Ok(())
    }

    /// Drops the calls that only pad or repeat an earlier one, so that none runs twice.
    pub fn finish(&self, partial: &mut PartialTurn<'_>) {
        for (position, open) in self.0.iter().enumerate().filter(|(_, call)| call.may_repeat) {
            let Some(call) = partial.call(open.slot) else { continue };
            let arguments = unpadded(&call.raw_arguments);
            let mut earlier = self.0[..position].iter().filter_map(|it| partial.call(it.slot));
            if is_placeholder(arguments)
                || earlier.any(|it| {
                    (&it.provider_call_id, &it.tool) == (&call.provider_call_id, &call.tool)
                        && same(unpadded(&it.raw_arguments), arguments)
                })
            {
                partial.discard(open.slot);
            }
        }
    }

    /// The position of the call that `piece` belongs to, unless it starts one.
    fn continued(&self, piece: &Piece<'_>, partial: &PartialTurn<'_>) -> Option<usize> {
        let same_index = |call: &StreamedCall| piece.index.is_none() || call.index == piece.index;
        let has_id = |call: &StreamedCall, id: &str| {
            (same_index(call) || call.index.is_none())
                && partial.call(call.slot).is_some_and(|call| call.provider_call_id == id)
        };
        let last = |wanted: &dyn Fn(&StreamedCall) -> bool| self.0.iter().rposition(wanted);
        let unfinished = |position: &usize| !has_arguments(partial.content(self.0[*position].slot));
        let position = match (piece.id, piece.name) {
            ("", "") => last(&same_index).or(self.0.len().checked_sub(1)),
            ("", _) => last(&same_index),
            (id, "") => last(&|call| has_id(call, id))
                .or_else(|| last(&|call| has_id(call, "")))
                // Some gateways give each fragment a new id.
                .or_else(|| {
                    last(&same_index).filter(|it| !piece.arguments.is_empty() && unfinished(it))
                }),
            (id, _) => last(&|call| has_id(call, id)),
        }?;
        let call = partial.call(self.0[position].slot)?;
        let other_tool = !piece.name.is_empty() && !call.tool.is_empty() && piece.name != call.tool;
        // Another name is the rest of the first if it comes before any arguments, or before their
        // end and without the id that this server gives a call.
        let lacks_id = piece.id.is_empty() && !call.provider_call_id.is_empty();
        (!other_tool || call.raw_arguments.is_empty() || (lacks_id && unfinished(&position)))
            .then_some(position)
    }

    fn open(
        &mut self,
        piece: &Piece<'_>,
        may_repeat: bool,
        partial: &mut PartialTurn<'_>,
    ) -> Result<Slot, ModelError> {
        let slot = partial.open_call(piece.id, piece.name)?;
        self.0.push(StreamedCall { slot, index: piece.index, named_again: false, may_repeat });
        Ok(slot)
    }

    fn extend(
        &mut self,
        position: usize,
        piece: &Piece<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<Slot, ModelError> {
        let open = &mut self.0[position];
        let Some(call) = partial.call(open.slot) else { return Ok(open.slot) };
        let named_again = open.named_again || (!piece.name.is_empty() && piece.name == call.tool);
        open.named_again = named_again && piece.arguments.is_empty();
        if named_again && piece.arguments.starts_with('{') && is_complete(&call.raw_arguments) {
            let (id, name) = (call.provider_call_id.clone(), call.tool.clone());
            // Where each fragment has the name, `{}` is a placeholder and not a call.
            if piece.name.is_empty() || has_arguments(&call.raw_arguments) {
                return self.open(&Piece { id: &id, name: &name, ..*piece }, true, partial);
            }
        }
        let id = if call.provider_call_id.is_empty() { piece.id } else { "" };
        let name = if piece.name == call.tool { "" } else { piece.name };
        partial.extend_call(open.slot, id, name)?;
        Ok(open.slot)
    }
}

/// Whether the arguments are whole, and more than a placeholder.
fn has_arguments(joined: &str) -> bool {
    is_complete(joined) && !is_placeholder(unpadded(joined))
}

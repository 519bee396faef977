//! A turn as each API streams it.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{
    Api, INPUT_TOKENS, OUTPUT_TOKENS, Turn,
    turn::{Ending, Piece},
};
use crate::support::Gate;

pub enum Frame {
    Bytes(String),
    Wait(Gate),
}

/// Binds reasoning to its text and its API. Redacted reasoning has no text.
pub fn signature(api: Api, text: Option<&str>) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("signed+{api:?}/{:x}==", hasher.finish())
}

/// `number` keeps the ids of one response apart from those of the others.
pub fn frames(api: Api, turn: &Turn, number: usize) -> Vec<Frame> {
    let mut stream =
        Stream { api, number, frames: Vec::new(), blocks: 0, calls: 0, items: Vec::new() };
    if turn.ending != Ending::Unframed {
        stream.begin();
    }
    for piece in &turn.pieces {
        match (piece, api) {
            (Piece::Wait(gate), _) => stream.frames.push(Frame::Wait(gate.clone())),
            (Piece::Raw(bytes), _) => stream.frames.push(Frame::Bytes(bytes.clone())),
            (_, Api::Chat) => stream.chat(piece),
            (_, Api::Anthropic) => stream.anthropic(piece),
            (_, Api::Responses) => stream.responses(piece),
        }
        stream.blocks += usize::from(!matches!(piece, Piece::Wait(_) | Piece::Raw(_)));
        stream.calls += usize::from(matches!(piece, Piece::Call { .. }));
    }
    if matches!(turn.ending, Ending::Complete | Ending::OutputLimit) {
        stream.end(turn.ending == Ending::OutputLimit);
    }
    stream.frames
}

struct Stream {
    api: Api,
    number: usize,
    frames: Vec<Frame>,
    blocks: usize,
    calls: usize,
    /// The finished output items of a Responses stream.
    items: Vec<Value>,
}

/// Arguments arrive in fragments.
fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

impl Stream {
    fn send(&mut self, data: Value) {
        let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        self.frames.push(Frame::Bytes(format!("{name}data: {data}\n\n")));
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}_{}_{}", self.number, self.blocks)
    }

    fn begin(&mut self) {
        match self.api {
            Api::Chat => self.chat_delta(json!({ "role": "assistant" })),
            Api::Anthropic => self.send(json!({ "type": "message_start", "message": {
                "id": self.id("msg"), "type": "message", "role": "assistant", "content": [],
                "usage": { "input_tokens": INPUT_TOKENS, "output_tokens": 1 },
            }})),
            Api::Responses => self.send(json!({
                "type": "response.created", "response": { "status": "in_progress", "output": [] },
            })),
        }
    }

    fn end(&mut self, at_limit: bool) {
        let called = self.calls > 0;
        let reason = |[limit, calls, end]: [&'static str; 3]| match (at_limit, called) {
            (true, _) => limit,
            (false, true) => calls,
            (false, false) => end,
        };
        match self.api {
            Api::Chat => {
                let reason = reason(["length", "tool_calls", "stop"]);
                self.send(
                    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }),
                );
                let usage =
                    json!({ "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS });
                self.send(json!({ "choices": [], "usage": usage }));
                self.frames.push(Frame::Bytes("data: [DONE]\n\n".to_owned()));
            }
            Api::Anthropic => {
                self.send(json!({
                    "type": "message_delta",
                    "delta": { "stop_reason": reason(["max_tokens", "tool_use", "end_turn"]) },
                    "usage": { "output_tokens": OUTPUT_TOKENS },
                }));
                self.send(json!({ "type": "message_stop" }));
            }
            Api::Responses => {
                let status = reason(["incomplete", "completed", "completed"]);
                self.send(json!({ "type": format!("response.{status}"), "response": {
                    "status": status,
                    "incomplete_details": at_limit.then(|| json!({ "reason": "max_output_tokens" })),
                    "output": self.items,
                    "usage": { "input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS },
                }}));
            }
        }
    }

    fn chat_delta(&mut self, delta: Value) {
        self.send(json!({ "choices": [{ "index": 0, "delta": delta }] }));
    }

    fn chat(&mut self, piece: &Piece) {
        match piece {
            Piece::Text(text) => self.chat_delta(json!({ "content": text })),
            Piece::Thought(text) => self.chat_delta(json!({ "reasoning_content": text })),
            Piece::Call { tool, arguments } => {
                let [head, tail] = halves(arguments);
                self.chat_delta(json!({ "tool_calls": [{
                    "index": self.calls, "id": self.id("call"), "type": "function",
                    "function": { "name": tool, "arguments": head },
                }]}));
                let rest = json!({ "index": self.calls, "function": { "arguments": tail } });
                self.chat_delta(json!({ "tool_calls": [rest] }));
            }
            _ => {}
        }
    }

    fn anthropic(&mut self, piece: &Piece) {
        let (block, deltas) = match piece {
            Piece::Text(text) => (
                json!({ "type": "text", "text": "" }),
                vec![json!({ "type": "text_delta", "text": text })],
            ),
            Piece::Thought(text) => (
                json!({ "type": "thinking", "thinking": "", "signature": "" }),
                vec![
                    json!({ "type": "thinking_delta", "thinking": text }),
                    json!({ "type": "signature_delta", "signature": signature(self.api, Some(text)) }),
                ],
            ),
            Piece::Call { tool, arguments } => (
                json!({ "type": "tool_use", "id": self.id("toolu"), "name": tool, "input": {} }),
                halves(arguments)
                    .map(|half| json!({ "type": "input_json_delta", "partial_json": half }))
                    .into(),
            ),
            _ => {
                (json!({ "type": "redacted_thinking", "data": signature(self.api, None) }), vec![])
            }
        };
        let index = self.blocks;
        self.send(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        for delta in deltas {
            self.send(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        }
        self.send(json!({ "type": "content_block_stop", "index": index }));
    }

    fn responses(&mut self, piece: &Piece) {
        let reasoning = |text: Option<&str>| {
            let summary = text.map(|text| json!({ "type": "summary_text", "text": text }));
            json!({
                "type": "reasoning", "id": self.id("rs"), "summary": summary.as_slice(),
                "encrypted_content": signature(self.api, text),
            })
        };
        let (item, grows, delta_kind, deltas) = match piece {
            Piece::Text(text) => {
                let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
                let item = json!({ "type": "message", "id": self.id("msg"), "role": "assistant", "content": content });
                (item, "content", "output_text", vec![text.as_str()])
            }
            Piece::Call { tool, arguments } => {
                let item = json!({
                    "type": "function_call", "id": self.id("fc"), "call_id": self.id("call"),
                    "name": tool, "arguments": arguments,
                });
                (item, "arguments", "function_call_arguments", halves(arguments).into())
            }
            Piece::Thought(text) => {
                (reasoning(Some(text)), "summary", "reasoning_summary_text", vec![text.as_str()])
            }
            _ => (reasoning(None), "summary", "reasoning_summary_text", vec![]),
        };
        let (index, mut added) = (self.blocks, item.clone());
        added[grows] = if item[grows].is_string() { json!("") } else { json!([]) };
        self.send(
            json!({ "type": "response.output_item.added", "output_index": index, "item": added }),
        );
        for delta in deltas {
            self.send(json!({
                "type": format!("response.{delta_kind}.delta"), "item_id": item["id"],
                "output_index": index, "content_index": 0, "summary_index": 0, "delta": delta,
            }));
        }
        self.send(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
        self.items.push(item);
    }
}

//! A request to any of the three APIs in one shape, and the checks that a real provider makes.

use std::{collections::BTreeSet, time::Instant};

use axum::http::HeaderMap;
use serde_json::Value;

use super::{Api, wire::signature};

#[derive(Debug)]
pub struct Request {
    pub api: Api,
    pub received: Instant,
    pub headers: HeaderMap,
    pub raw: String,
    pub body: Value,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    pub items: Vec<Item>,
}

/// One piece of a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    System(String),
    User(String),
    Said(String),
    /// Redacted reasoning has no text, and Chat Completions has no signature.
    Thought {
        text: Option<String>,
        signature: Option<String>,
    },
    Call {
        id: String,
        tool: String,
        arguments: String,
    },
    Result {
        id: String,
        text: String,
    },
}

impl Item {
    pub fn is_from_model(&self) -> bool {
        matches!(self, Self::Said(_) | Self::Thought { .. } | Self::Call { .. })
    }
}

impl Request {
    pub(super) fn read(api: Api, headers: HeaderMap, raw: String) -> Self {
        let body: Value = serde_json::from_str(&raw).unwrap_or_default();
        let tools =
            list(&body["tools"]).map(|tool| text(&tool.get("function").unwrap_or(tool)["name"]));
        let system = ["system", "instructions"].into_iter().map(|key| text(&body[key]));
        let mut items: Vec<_> = system.filter(|text| !text.is_empty()).map(Item::System).collect();
        match api {
            Api::Chat => items.extend(list(&body["messages"]).flat_map(chat_items)),
            Api::Anthropic => items.extend(list(&body["messages"]).flat_map(anthropic_items)),
            Api::Responses => items.extend(list(&body["input"]).map(responses_item)),
        }
        Self { api, received: Instant::now(), headers, tools: tools.collect(), items, raw, body }
    }

    /// How many turns of the model the history holds.
    pub fn turns(&self) -> usize {
        let stretches = self.items.chunk_by(|a, b| a.is_from_model() == b.is_from_model());
        stretches.filter(|stretch| stretch[0].is_from_model()).count()
    }

    /// For a model that numbers its calls in their `step` argument: the next, whatever the window drops.
    pub fn step(&self) -> usize {
        let arguments = self.arguments().into_iter().map(|text| text.parse::<Value>().unwrap());
        arguments
            .filter_map(|it| it["step"].as_u64())
            .next_back()
            .map_or(1, |step| step as usize + 1)
    }

    pub fn system_prompts(&self) -> Vec<&str> {
        self.texts(|item| if let Item::System(text) = item { Some(text) } else { None })
    }

    pub fn user_texts(&self) -> Vec<&str> {
        self.texts(|item| if let Item::User(text) = item { Some(text) } else { None })
    }

    pub fn results(&self) -> Vec<&str> {
        self.texts(|item| if let Item::Result { text, .. } = item { Some(text) } else { None })
    }

    /// The arguments of each call in the history.
    pub fn arguments(&self) -> Vec<&str> {
        self.texts(
            |item| if let Item::Call { arguments, .. } = item { Some(arguments) } else { None },
        )
    }

    /// All that the model can read, in order.
    pub fn text(&self) -> String {
        let texts = self.texts(|item| match item {
            Item::System(text) | Item::User(text) | Item::Said(text) => Some(text),
            Item::Call { arguments: text, .. } | Item::Result { text, .. } => Some(text),
            Item::Thought { text, .. } => text.as_ref(),
        });
        texts.join("\n")
    }

    fn texts(&self, pick: impl Fn(&Item) -> Option<&String>) -> Vec<&str> {
        self.items.iter().filter_map(pick).map(String::as_str).collect()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let mut offered = BTreeSet::new();
        if let Some(name) = self.tools.iter().find(|name| !is_name(name) || !offered.insert(*name))
        {
            return Err(format!("the tool name {name:?} is invalid or repeated"));
        }
        let mut talk = self.items.iter().filter(|item| !matches!(item, Item::System(_)));
        if !matches!(talk.next(), Some(Item::User(_)))
            || talk.next_back().is_some_and(Item::is_from_model)
        {
            return Err("a history begins with the user, and does not end with the model".into());
        }
        let (mut ids, mut open, mut answering) = (BTreeSet::new(), BTreeSet::new(), false);
        for item in &self.items {
            let is_result = matches!(item, Item::Result { .. });
            let same_turn = item.is_from_model() && !answering;
            if !open.is_empty() && !is_result && !same_turn {
                break;
            }
            answering = is_result;
            let fault = match item {
                Item::Call { id, .. } if id.is_empty() || !ids.insert(id) => {
                    "an empty or repeated call id"
                }
                Item::Call { tool, .. } if !is_name(tool) => "an invalid tool name",
                Item::Call { arguments, .. } if !is_object(arguments) => {
                    "arguments that are no JSON object"
                }
                Item::Call { id, .. } => {
                    open.insert(id);
                    continue;
                }
                Item::Result { id, .. } if !open.remove(id) => "a result without a call",
                Item::Thought { text, signature: Some(given) }
                    if *given != signature(self.api, text.as_deref()) =>
                {
                    "reasoning that does not match its signature"
                }
                Item::User(text) | Item::Said(text)
                    if self.api == Api::Anthropic && text.trim().is_empty() =>
                {
                    "an empty text block"
                }
                _ => continue,
            };
            return Err(format!("{fault}: {item:?}"));
        }
        if open.is_empty() { Ok(()) } else { Err(format!("calls without a result: {open:?}")) }
    }
}

fn is_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(allowed)
}

fn is_object(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|value| value.is_object())
}

pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Content is a string, or a list of parts.
fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(|part| text(&part["text"])).collect(),
        _ => String::new(),
    }
}

fn spoken(message: &Value, text: String) -> Item {
    match message["role"].as_str() {
        Some("system" | "developer") => Item::System(text),
        Some("assistant") => Item::Said(text),
        _ => Item::User(text),
    }
}

fn chat_items(message: &Value) -> Vec<Item> {
    let content = text(&message["content"]);
    if message["role"] == "tool" {
        return vec![Item::Result { id: text(&message["tool_call_id"]), text: content }];
    }
    let thought = message["reasoning_content"]
        .as_str()
        .map(|text| Item::Thought { text: Some(text.to_owned()), signature: None });
    let said =
        (!content.is_empty() || message["tool_calls"].is_null()).then(|| spoken(message, content));
    let calls = list(&message["tool_calls"]).map(|call| Item::Call {
        id: text(&call["id"]),
        tool: text(&call["function"]["name"]),
        arguments: text(&call["function"]["arguments"]),
    });
    thought.into_iter().chain(said).chain(calls).collect()
}

fn anthropic_items(message: &Value) -> Vec<Item> {
    if let Value::String(text) = &message["content"] {
        return vec![spoken(message, text.clone())];
    }
    let items = list(&message["content"]).map(|block| match block["type"].as_str() {
        Some("thinking") => Item::Thought {
            text: Some(text(&block["thinking"])),
            signature: Some(text(&block["signature"])),
        },
        Some("redacted_thinking") => {
            Item::Thought { text: None, signature: Some(text(&block["data"])) }
        }
        Some("tool_use") => Item::Call {
            id: text(&block["id"]),
            tool: text(&block["name"]),
            arguments: block["input"].to_string(),
        },
        Some("tool_result") => {
            Item::Result { id: text(&block["tool_use_id"]), text: text(&block["content"]) }
        }
        Some(kind @ ("image" | "document")) => spoken(message, format!("[{kind}]")),
        _ => spoken(message, text(&block["text"])),
    });
    items.collect()
}

fn responses_item(item: &Value) -> Item {
    match item["type"].as_str() {
        Some("reasoning") => Item::Thought {
            text: list(&item["summary"]).next().map(|_| text(&item["summary"])),
            signature: Some(text(&item["encrypted_content"])),
        },
        Some("function_call") => Item::Call {
            id: text(&item["call_id"]),
            tool: text(&item["name"]),
            arguments: text(&item["arguments"]),
        },
        Some("function_call_output") => {
            Item::Result { id: text(&item["call_id"]), text: text(&item["output"]) }
        }
        _ => spoken(item, text(&item["content"])),
    }
}

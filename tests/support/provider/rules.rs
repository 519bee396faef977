//! What each API refuses in the form of a request, and how it says so.

use serde_json::{Value, json};

use super::{Api, Request, Turn, raw, request::list};

const ANTHROPIC_CACHE_MARKS: usize = 4;
const ANTHROPIC_IMAGES: usize = 100;
const ANTHROPIC_IMAGE_BYTES: usize = 5 << 20;
const ANTHROPIC_OUTPUT_TOKENS: u64 = 128_000;

/// Why a request gets a 400.
pub(super) struct Refusal {
    pub message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { message, param: None, code: None }
    }
}

impl Refusal {
    /// OpenAI also names the field, and gives a code.
    pub fn of(self, param: &str, code: &'static str) -> Self {
        Self { param: Some(param.to_owned()), code: Some(code), ..self }
    }

    pub fn turn(&self, api: Api) -> Turn {
        let (Self { message, param, code }, kind) = (self, "invalid_request_error");
        let body = match api {
            Api::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
            Api::Chat | Api::Responses => {
                json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
            }
        };
        raw(400, &body.to_string())
    }
}

pub(super) fn check(request: &Request) -> Result<(), String> {
    let body = &request.body;
    refuse_if(is_empty(&body["tools"]), &empty_array("tools"))?;
    for field in ["tool_choice", "parallel_tool_calls"] {
        refuse_if(
            body.get(field).is_some() && request.tools.is_empty(),
            &format!(
                "Invalid value for '{field}': '{field}' is only allowed when 'tools' are specified."
            ),
        )?;
    }
    match request.api {
        Api::Chat => chat(body).and_then(|()| mistral(body)),
        Api::Anthropic => anthropic(body),
        Api::Responses => responses(body),
    }
}

/// OpenAI's rules, and those of the chat templates that vLLM and llama.cpp run.
fn chat(body: &Value) -> Result<(), String> {
    let mut last_role = "";
    for (index, message) in list(&body["messages"]).enumerate() {
        let role = message["role"].as_str().unwrap_or_default();
        for field in ["content", "tool_calls"] {
            refuse_if(
                is_empty(&message[field]),
                &empty_array(&format!("messages[{index}].{field}")),
            )?;
        }
        refuse_if(role == "system" && index > 0, "System message must be at the beginning.")?;
        refuse_if(
            role == "user" && last_role == "user",
            "Conversation roles must alternate user/assistant/user/assistant/...",
        )?;
        refuse_if(
            message["content"].is_null() && message["tool_calls"].is_null(),
            "Invalid value for 'content': expected a string, got null.",
        )?;
        refuse_if(
            role == "tool" && list(&message["content"]).any(|part| part["type"] != "text"),
            "Image URLs are only allowed for messages with role 'user', but this message with role \
             'tool' contains an image URL.",
        )?;
        for (n, call) in list(&message["tool_calls"]).enumerate() {
            at_most(40, &call["id"], &format!("messages[{index}].tool_calls[{n}].id"))?;
        }
        last_role = role;
    }
    Ok(())
}

/// Its models' tokenizer makes these checks, whoever serves them.
fn mistral(body: &Value) -> Result<(), String> {
    let model = body["model"].as_str().unwrap_or_default().to_lowercase();
    if !["stral", "xtral"].iter().any(|family| model.contains(family)) {
        return Ok(());
    }
    let messages: Vec<_> = list(&body["messages"]).collect();
    for id in messages.iter().filter_map(|message| message["tool_call_id"].as_str()) {
        refuse_if(
            id.len() != 9 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            &format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."),
        )?;
    }
    refuse_if(
        messages.windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user"),
        "Unexpected role 'user' after role 'tool'",
    )
}

fn anthropic(body: &Value) -> Result<(), String> {
    let limit = body["max_tokens"].as_u64().ok_or("max_tokens: Field required")?;
    refuse_if(
        limit > ANTHROPIC_OUTPUT_TOKENS,
        &format!(
            "max_tokens: {limit} > {ANTHROPIC_OUTPUT_TOKENS}, which is the maximum allowed number of \
             output tokens"
        ),
    )?;
    refuse_if(
        body["thinking"]["budget_tokens"].as_u64().is_some_and(|budget| budget >= limit),
        "`max_tokens` must be greater than `thinking.budget_tokens`.",
    )?;
    let mut blocks: Vec<_> = list(&body["tools"]).chain(list(&body["system"])).collect();
    for (index, message) in list(&body["messages"]).enumerate() {
        anthropic_message(&message["content"]).map_err(|why| format!("messages.{index}: {why}"))?;
        for block in list(&message["content"]) {
            blocks.extend(list(&block["content"]).chain([block]));
        }
    }
    let marks = blocks.iter().filter(|block| block.get("cache_control").is_some()).count();
    refuse_if(
        marks > ANTHROPIC_CACHE_MARKS,
        &format!("A maximum of 4 blocks with cache_control may be provided. Found {marks}."),
    )?;
    let images: Vec<_> = blocks.iter().filter(|block| block["type"] == "image").collect();
    refuse_if(
        images.len() > ANTHROPIC_IMAGES,
        &format!("too much media: 0 document pages + {} images > {ANTHROPIC_IMAGES}", images.len()),
    )?;
    images.iter().try_for_each(|image| anthropic_image(&image["source"]))
}

fn anthropic_message(content: &Value) -> Result<(), String> {
    let is_thinking = |block: &Value| block["type"] == "thinking";
    let is_result = |block: &&Value| block["type"] == "tool_result";
    let is_id = |id: &str| id.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    refuse_if(is_empty(content), "all messages must have non-empty content")?;
    refuse_if(
        list(content).skip_while(is_result).any(|block| is_result(&block)),
        "`tool_use` ids were found without `tool_result` blocks immediately after",
    )?;
    refuse_if(
        list(content).last().is_some_and(is_thinking),
        "The final block in an assistant message cannot be `thinking`.",
    )?;
    refuse_if(
        list(content).any(|block| is_thinking(block) && block.get("cache_control").is_some()),
        "thinking.cache_control: Extra inputs are not permitted",
    )?;
    refuse_if(
        !list(content).filter_map(|block| block["id"].as_str()).all(is_id),
        "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
    )
}

fn anthropic_image(source: &Value) -> Result<(), String> {
    let Some(data) = source["data"].as_str() else { return Ok(()) };
    refuse_if(
        data.len() > ANTHROPIC_IMAGE_BYTES,
        &format!(
            "image exceeds 5 MB maximum: {} bytes > {ANTHROPIC_IMAGE_BYTES} bytes",
            data.len()
        ),
    )?;
    // Each format's first bytes, in Base64. Other bytes pass, so that tests need no real images.
    let starts = [
        ("image/png", "iVBOR"),
        ("image/jpeg", "/9j/"),
        ("image/gif", "R0lG"),
        ("image/webp", "UklG"),
    ];
    let label = source["media_type"].as_str().unwrap_or_default();
    refuse_if(
        starts.iter().all(|&(kind, _)| kind != label)
            || starts.iter().any(|&(kind, start)| kind != label && data.starts_with(start)),
        &format!("Image does not match the provided media type {label}"),
    )
}

fn responses(body: &Value) -> Result<(), String> {
    refuse_if(
        body["max_output_tokens"].as_u64().is_some_and(|limit| limit < 16),
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.",
    )?;
    let items: Vec<_> = list(&body["input"]).collect();
    for (index, item) in items.iter().enumerate() {
        at_most(64, &item["call_id"], &format!("input[{index}].call_id"))?;
        if item["type"] != "reasoning" {
            continue;
        }
        let id = item["id"].as_str().unwrap_or_default();
        refuse_if(
            body["store"] == false && item["encrypted_content"].is_null(),
            &format!(
                "Item with id '{id}' not found. Items are not persisted when `store` is set to false."
            ),
        )?;
        let next = items[index..].iter().find(|next| next["type"] != "reasoning");
        refuse_if(
            !next
                .is_some_and(|next| next["type"] == "function_call" || next["role"] == "assistant"),
            &format!(
                "Item '{id}' of type 'reasoning' was provided without its required following item."
            ),
        )?;
    }
    Ok(())
}

fn at_most(limit: usize, text: &Value, field: &str) -> Result<(), String> {
    let length = text.as_str().map_or(0, str::len);
    refuse_if(
        length > limit,
        &format!(
            "Invalid '{field}': string too long. Expected a string with maximum length {limit}, but \
             got a string with length {length} instead."
        ),
    )
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty)
}

fn empty_array(field: &str) -> String {
    format!("Invalid '{field}': empty array. Expected an array with minimum length 1.")
}

fn refuse_if(is_broken: bool, message: &str) -> Result<(), String> {
    if is_broken { Err(message.to_owned()) } else { Ok(()) }
}

//! A server's `input_required`, as a question, and the answer as that server wants it.

use std::collections::BTreeMap;

use fermata_common::limits::{self, clip};
use fermata_proto::{self as pb, ApprovalState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::text::Text;
use crate::agent::{
    arguments::{self, members},
    tools::{
        schema::{Schema, bare_faults},
        secrets::Secrets,
    },
};

/// It is stored with the approval, and sent back whole.
const RESULT_BYTES: usize = 256 << 10;
const ACCEPT: &str = "accept";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InputRequired {
    #[serde(default)]
    input_requests: BTreeMap<String, Request>,
    request_state: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Request {
    method: String,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    message: Text,
    url: Option<String>,
    requested_schema: Option<Box<RawValue>>,
}

/// What `Question.tool_state_json` holds.
#[derive(Deserialize, Serialize)]
struct Kept {
    /// By the server's key for each request: its form's schema, unless it is a link to follow.
    forms: BTreeMap<String, Option<Box<RawValue>>>,
    state: Option<Box<RawValue>>,
}

/// What the call gains when it is sent again.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Continuation {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    input_responses: BTreeMap<String, Response>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_state: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Response {
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Box<RawValue>>,
}

pub(super) enum Wanted {
    Answer(pb::Question),
    /// Nothing but the call again, with the server's own state.
    Again(Continuation),
}

/// How a question is answered.
enum Shape {
    /// With `accept`.
    Consent,
    /// With the value of a form's only field, as plain text.
    Field(String, Value),
    /// With a JSON object.
    Form,
    /// With a JSON object that has one for each request.
    Forms,
}

impl Kept {
    fn shape(&self) -> Shape {
        let (1, Some(form)) = (self.forms.len(), self.forms.values().next()) else {
            return Shape::Forms;
        };
        let form: Value =
            form.as_ref().and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        let mut fields = form["properties"].as_object().into_iter().flatten();
        match (fields.next(), fields.next()) {
            (None, _) => Shape::Consent,
            (Some((name, field)), None) => Shape::Field(name.clone(), field.clone()),
            _ => Shape::Form,
        }
    }
}

/// The error is for the model.
pub(super) fn read(result: &str, secrets: &Secrets) -> Result<Wanted, String> {
    limits::check_size("its request", result.len(), RESULT_BYTES).map_err(|it| it.message)?;
    let InputRequired { input_requests, request_state } = serde_json::from_str(result)
        .map_err(|error| format!("its request cannot be read: {error}"))?;
    if input_requests.is_empty() {
        return Ok(Wanted::Again(Continuation { request_state, ..Default::default() }));
    }
    let (mut texts, mut kept) = (Vec::new(), Kept { forms: BTreeMap::new(), state: request_state });
    for (key, Request { method, params }) in input_requests {
        if method != "elicitation/create" {
            return Err(format!(
                "it wants {:?}, and only a person's answer can be given",
                clip(&method, 100)
            ));
        }
        params
            .requested_schema
            .iter()
            .try_for_each(|form| Schema::compile(form.get()).map(drop))?;
        texts.extend([params.message.0].into_iter().chain(params.url));
        kept.forms.insert(key, params.requested_schema);
    }
    let form =
        |form: &Option<Box<RawValue>>| form.as_deref().map_or("{}", RawValue::get).to_owned();
    let (options, answer_schema_json) = match kept.shape() {
        Shape::Consent => (vec![ACCEPT.to_owned()], json!({ "const": ACCEPT }).to_string()),
        Shape::Field(_, field) => (choices(&field), field.to_string()),
        Shape::Form => (Vec::new(), kept.forms.values().map(form).collect()),
        Shape::Forms => {
            let forms = kept.forms.iter().map(|(key, it)| format!("{}:{}", json!(key), form(it)));
            let forms = forms.collect::<Vec<_>>().join(",");
            (Vec::new(), format!(r#"{{"type":"object","properties":{{{forms}}}}}"#))
        }
    };
    Ok(Wanted::Answer(pb::Question {
        text: clip(&secrets.scrub(texts.join("\n")), limits::REASON_BYTES).to_owned(),
        options,
        answer_schema_json,
        tool_state_json: serde_json::to_string(&kept).map_err(|error| error.to_string())?,
    }))
}

fn choices(field: &Value) -> Vec<String> {
    if field["type"] == "boolean" {
        return vec!["yes".into(), "no".into()];
    }
    let titled = field["oneOf"].as_array().into_iter().flatten().map(|choice| &choice["const"]);
    let all = field["enum"].as_array().into_iter().flatten().chain(titled);
    all.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)).collect()
}

/// Refuses an answer that the server which asked could not use.
pub fn check_answer(question: &pb::Question, answer: &str) -> Result<(), String> {
    if question.tool_state_json.is_empty() {
        Ok(())
    } else {
        respond(question, Some(answer)).map(drop)
    }
}

pub(super) fn continuation(settled: &pb::Approval) -> Result<Continuation, String> {
    let vote = settled.decisions.last().filter(|_| settled.state() == ApprovalState::Responded);
    respond(
        settled.question.as_ref().ok_or("it is no question")?,
        vote.map(|vote| vote.result.as_str()),
    )
}

/// With no answer, it declines.
fn respond(question: &pb::Question, answer: Option<&str>) -> Result<Continuation, String> {
    let kept: Kept =
        serde_json::from_str(&question.tool_state_json).map_err(|error| error.to_string())?;
    let mut input_responses = BTreeMap::new();
    let shape = kept.shape();
    for (key, form) in kept.forms {
        let content = answer.map(|answer| content(&shape, &key, answer)).transpose()?;
        let action = if content.is_some() { ACCEPT } else { "decline" };
        let content = content.zip(form).map(|(content, form)| {
            arguments::check_object(&content)?;
            Schema::compile(form.get())?.0.check(&content).map_err(bare_faults)?;
            RawValue::from_string(content).map_err(|error| error.to_string())
        });
        input_responses.insert(key, Response { action, content: content.transpose()? });
    }
    Ok(Continuation { input_responses, request_state: kept.state })
}

/// The filled-in form of the request `key`.
fn content(shape: &Shape, key: &str, answer: &str) -> Result<String, String> {
    match shape {
        Shape::Consent if answer.trim() == ACCEPT => Ok("{}".into()),
        Shape::Consent => Err(format!("answer {ACCEPT:?}, or decline")),
        Shape::Field(name, field) => {
            let is_json = serde_json::from_str::<&RawValue>(answer).is_ok();
            let value = match (field["type"].as_str(), answer.trim().to_lowercase().as_str()) {
                (Some("boolean"), "yes" | "true") => "true".into(),
                (Some("boolean"), "no" | "false") => "false".into(),
                (Some("number" | "integer" | "array"), _) if is_json => answer.to_owned(),
                _ => json!(answer).to_string(),
            };
            Ok(format!("{{{}:{value}}}", json!(name)))
        }
        Shape::Form => Ok(answer.to_owned()),
        Shape::Forms => Ok(members(answer)?
            .iter()
            .find(|(name, _)| name == key)
            .map_or("{}", |it| it.1)
            .to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(forms: &[Value]) -> pb::Question {
        let request = |(index, form): (usize, &Value)| {
            let params = json!({ "message": "Well?", "requestedSchema": { "type": "object", "properties": form } });
            (format!("q{index}"), json!({ "method": "elicitation/create", "params": params }))
        };
        let requests: BTreeMap<_, _> = forms.iter().enumerate().map(request).collect();
        let result = json!({ "inputRequests": requests, "requestState": "s" }).to_string();
        let Ok(Wanted::Answer(question)) = read(&result, &Secrets::default()) else { panic!() };
        question
    }

    #[test]
    fn an_answer_fills_in_the_form_or_is_refused() {
        let (text, number) =
            (json!({ "a": { "type": "string" } }), json!({ "a": { "type": "integer" } }));
        let two = json!({ "a": { "type": "string" }, "b": { "type": "number" } });
        for (forms, options, good, content, bad) in [
            (vec![json!({})], "accept", "accept", "{}", Some("no")),
            (
                vec![json!({ "a": { "type": "boolean" } })],
                "yes no",
                "Yes",
                r#"{"a":true}"#,
                Some("maybe"),
            ),
            (
                vec![json!({ "a": { "type": "string", "enum": ["x", "y"] } })],
                "x y",
                "y",
                r#"{"a":"y"}"#,
                Some("z"),
            ),
            (vec![text.clone()], "", "12", r#"{"a":"12"}"#, None),
            (
                vec![number.clone()],
                "",
                "90071992547409931",
                r#"{"a":90071992547409931}"#,
                Some(r#"1,"b":2"#),
            ),
            (vec![two], "", r#"{"b":1.10}"#, r#"{"b":1.10}"#, Some("1.10")),
            (vec![number, text], "", r#"{"q0":{"a":1}}"#, r#"{"a":1}"#, Some(r#"{"q1":{"a":1}}"#)),
        ] {
            let question = ask(&forms);
            assert_eq!(question.options.join(" "), options);
            let sent = serde_json::to_string(&respond(&question, Some(good)).unwrap()).unwrap();
            assert!(
                sent.contains(&format!(r#""q0":{{"action":"accept","content":{content}}}"#)),
                "{sent}"
            );
            assert!(sent.ends_with(r#""requestState":"s"}"#), "{sent}");
            assert!(bad.is_none_or(|bad| check_answer(&question, bad).is_err()), "{bad:?}");
            let declined = serde_json::to_string(&respond(&question, None).unwrap()).unwrap();
            assert!(declined.contains(r#""q0":{"action":"decline"}"#), "{declined}");
        }
    }
}

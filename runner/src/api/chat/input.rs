//! All that a chat's request may do: send a message, and answer what waits. Pure.

use base64::{Engine, prelude::BASE64_STANDARD};
use fermata_common::{Error, Result};
use fermata_proto::{self as pb, Verdict, attachment::Source};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::transcript::{Call, CallState, approval_id};

pub struct UserMessage {
    /// The client's, by which a repeat is known.
    pub id: String,
    pub text: String,
    pub attachments: Vec<pb::Attachment>,
}

/// `to` names a call or an approval. An answer to something that no longer waits is passed over.
pub enum Answer {
    Verdict {
        to: String,
        approved: bool,
        reason: String,
        edited_json: String,
    },
    /// A client tool's result, or the answer to a question.
    Output {
        to: String,
        text: String,
        is_error: bool,
    },
}

pub enum Mutation {
    Decide(pb::DecideRequest),
    ToolResult(pb::SubmitToolResultRequest),
}

impl Answer {
    /// What it does to this call, if anything.
    pub fn applied_to(&self, call: &Call) -> Option<Mutation> {
        let approval = match (&call.state, self) {
            (CallState::ForClient, Self::Output { to, text, is_error }) if *to == call.id => {
                let (call_id, text, is_error) = (call.id.clone(), text.clone(), *is_error);
                let result =
                    pb::SubmitToolResultRequest { call_id, text, is_error, ..Default::default() };
                return Some(Mutation::ToolResult(result));
            }
            (CallState::Waits(approval), _) => approval,
            _ => return None,
        };
        let (id, is_question) = (approval_id(approval), approval.question.is_some());
        let mut vote = pb::DecideRequest {
            approval_id: approval.id.clone(),
            revision: approval.revision,
            verdict: Verdict::Deny.into(),
            ..Default::default()
        };
        match self {
            Self::Output { to, text, is_error } if is_question && (*to == id || *to == call.id) => {
                if *is_error {
                    vote.reason.clone_from(text);
                } else {
                    (vote.verdict, vote.result) = (Verdict::Respond.into(), text.clone());
                }
            }
            Self::Verdict { to, approved: false, reason, .. } if *to == id => {
                vote.reason.clone_from(reason);
            }
            Self::Verdict { to, reason, edited_json, .. } if *to == id && !is_question => {
                (vote.verdict, vote.reason) = (Verdict::Approve.into(), reason.clone());
                vote.arguments_json.clone_from(edited_json);
            }
            _ => return None,
        }
        Some(Mutation::Decide(vote))
    }
}

/// `what` names it in the error.
pub fn parse<'a, T: Deserialize<'a>>(what: &str, json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::invalid(format!("{what} cannot be read: {error}")))
}

/// A string's text, and anything else as JSON, digit for digit.
pub fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

pub fn attachment(media_type: &str, name: &str, url: &str) -> Result<pb::Attachment> {
    let source = match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((_, base64)) => Source::Data(decoded(base64)?),
        None => Source::Url(url.to_owned()),
    };
    Ok(pb::Attachment { media_type: media_type.into(), name: name.into(), source: Some(source) })
}

fn decoded(base64: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(base64).map_err(|_| Error::invalid("a file's data is not base64"))
}

/// The other way round.
pub fn url_of(attachment: &pb::Attachment) -> String {
    match &attachment.source {
        Some(Source::Data(data)) => {
            format!("data:{};base64,{}", attachment.media_type, BASE64_STANDARD.encode(data))
        }
        Some(Source::Url(url)) => url.clone(),
        None => String::new(),
    }
}

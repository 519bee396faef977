//! What goes to a model, in no provider's format.

use std::sync::Arc;

use fermata_proto as pb;
use serde_json::value::RawValue;

/// The built-in tool that reads results which the window cut or dropped.
pub(crate) const READ_RESULT: &str = "read_result";

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// May be empty.
    pub system: Arc<str>,
    /// Begins with a user's message. Two of one kind may follow each other.
    pub messages: Vec<Arc<Message>>,
    pub tools: Vec<Arc<ToolSpec>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User {
        text: String,
        attachments: Vec<pb::Attachment>,
    },
    /// A model's turn with the results of its calls, so that neither can be sent without the other.
    Turn {
        /// The `Model::source` that wrote it; empty for imported history.
        source: String,
        /// Calls carry real tool names and valid JSON objects.
        parts: Vec<pb::Part>,
        /// One for each call in `parts`, in that order.
        results: Vec<CallResult>,
    },
}

impl Message {
    /// The text and images of a user's message, or of each of a turn's results.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (&str, &[pb::Attachment])> {
        let (own, results) = match self {
            Self::User { text, attachments } => (Some((&**text, &**attachments)), &[][..]),
            Self::Turn { results, .. } => (None, &results[..]),
        };
        own.into_iter().chain(results.iter().map(|result| (&*result.text, &*result.attachments)))
    }

    pub(crate) fn contents_mut(&mut self) -> Vec<(&mut String, &mut Vec<pb::Attachment>)> {
        match self {
            Self::User { text, attachments } => vec![(text, attachments)],
            Self::Turn { results, .. } => {
                results.iter_mut().map(|it| (&mut it.text, &mut it.attachments)).collect()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallResult {
    pub text: String,
    pub attachments: Vec<pb::Attachment>,
    pub is_error: bool,
}

/// A tool as a model is told of it.
#[derive(Debug)]
pub struct ToolSpec {
    /// A name that every provider accepts.
    pub alias: String,
    pub description: String,
    /// A JSON Schema for an object.
    pub parameters: Box<RawValue>,
}

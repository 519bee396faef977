//! The parts of a session's log that the machine still needs: the bulk that the checkpoint leaves out.

use std::collections::BTreeMap;

use fermata_common::checkpoint::{approval_in, calls_in};
use fermata_proto::{self as pb, IfBusy, event::Kind};

#[derive(Debug, Default)]
pub struct Journal {
    /// How the current run started, less its message.
    pub run: pb::RunStarted,
    /// The text of the current run's latest turn.
    pub last_text: String,
    calls: BTreeMap<String, CallRecord>,
    /// How each queued run will start, by its id.
    queued: BTreeMap<String, pb::RunStarted>,
}

/// An open call.
#[derive(Clone, Debug, Default)]
pub struct CallRecord {
    pub problem: String,
    /// The model's arguments or, after an edit, the approver's.
    pub arguments_json: String,
    pub approval: Option<pb::Approval>,
    /// The latest event about that approval.
    pub approval_seq: u64,
    /// Starts in the log. After a restore the checkpoint counts one that only may have been.
    pub starts: u32,
}

impl From<&pb::ToolCall> for CallRecord {
    fn from(call: &pb::ToolCall) -> Self {
        Self {
            problem: call.problem.clone(),
            arguments_json: call.arguments_json.clone(),
            ..Self::default()
        }
    }
}

impl Journal {
    pub fn push(&mut self, event: &pb::Event) {
        if let Some(approval) = approval_in(event)
            && let Some(call) = self.calls.get_mut(&approval.call_id)
        {
            call.arguments_json.clone_from(&approval.arguments_json);
            call.approval = Some(approval.clone());
            call.approval_seq = event.seq;
        }
        match &event.kind {
            Some(Kind::RunStarted(started)) => {
                self.queued.remove(&event.run_id);
                self.run = pb::RunStarted {
                    text: String::new(),
                    attachments: Vec::new(),
                    ..started.clone()
                };
                self.last_text.clear();
            }
            Some(Kind::MessageReceived(message)) if message.if_busy() != IfBusy::Steer => {
                let run = pb::RunStarted {
                    text: message.text.clone(),
                    attachments: message.attachments.clone(),
                    ..message.run.clone().unwrap_or_default()
                };
                self.queued.insert(event.run_id.clone(), run);
            }
            Some(Kind::ModelResponded(turn)) => {
                self.last_text = text_of(&turn.parts);
                self.calls.extend(
                    calls_in(turn)
                        .filter(|call| !call.reissued)
                        .map(|call| (call.call_id.clone(), call.into())),
                );
            }
            Some(Kind::ToolCallStarted(started)) => {
                if let Some(call) = self.calls.get_mut(&started.call_id) {
                    call.starts = started.attempt;
                }
            }
            Some(Kind::ToolCallFinished(finished)) => drop(self.calls.remove(&finished.call_id)),
            Some(Kind::RunFinished(_)) => drop(self.queued.remove(&event.run_id)),
            _ => {}
        }
    }

    pub fn call(&self, call_id: &str) -> Option<&CallRecord> {
        self.calls.get(call_id)
    }

    pub fn queued(&self, run_id: &str) -> Option<&pb::RunStarted> {
        self.queued.get(run_id)
    }
}

pub fn text_of(parts: &[pb::Part]) -> String {
    let texts = parts.iter().filter_map(|part| match &part.kind {
        Some(pb::part::Kind::Text(text)) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

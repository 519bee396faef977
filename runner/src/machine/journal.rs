//! The parts of a session's log that the machine still needs: the bulk that the checkpoint leaves out.

use std::collections::BTreeMap;

use fermata_common::checkpoint::{approval_in, calls_in};
use fermata_proto::{self as pb, ApprovalState, CureKind, IfBusy, event::Kind};

use super::answer::LastTurn;
use crate::{arguments::approval_key, cure};

/// Text is the costliest cure, so native history gets another try after this many turns of it.
const TURNS_AS_TEXT: u32 = 32;

#[derive(Debug, Default)]
pub struct Journal {
    /// How the current run started, less its message.
    pub run: pb::RunStarted,
    pub last_turn: LastTurn,
    /// What the latest turn was made with, and by which source.
    cures: Vec<pb::Cure>,
    source: String,
    turns_as_text: u32,
    /// How often people have denied each call since the user's last message, by its approval key.
    denials: BTreeMap<String, u32>,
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
    /// The approval of the latest start.
    pub started_under: String,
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
            if approval.state() == ApprovalState::Denied {
                let proposed = [&approval.proposed_arguments_json, &approval.arguments_json];
                let proposed = proposed[usize::from(proposed[0].is_empty())];
                *self.denials.entry(approval_key(&approval.tool, proposed)).or_default() += 1;
            }
            call.arguments_json.clone_from(&approval.arguments_json);
            call.approval = Some(approval.clone());
            call.approval_seq = event.seq;
        }
        match &event.kind {
            Some(Kind::RunStarted(started)) => {
                self.queued.remove(&event.run_id);
                if started.retry_of.is_empty() {
                    self.denials.clear();
                }
                if started.config_digest != self.run.config_digest {
                    self.cures.clear();
                }
                self.run = pb::RunStarted {
                    text: String::new(),
                    attachments: Vec::new(),
                    ..started.clone()
                };
                self.last_turn = LastTurn::default();
            }
            Some(Kind::MessageReceived(message)) if message.if_busy() != IfBusy::Steer => {
                let run = pb::RunStarted {
                    text: message.text.clone(),
                    attachments: message.attachments.clone(),
                    ..message.run.clone().unwrap_or_default()
                };
                self.queued.insert(event.run_id.clone(), run);
            }
            Some(Kind::MessageReceived(_)) => self.denials.clear(),
            Some(Kind::ModelResponded(turn)) => {
                self.last_turn = self.last_turn.followed_by(turn);
                self.remember_cures(turn);
                self.calls.extend(
                    calls_in(turn)
                        .filter(|call| !call.reissued)
                        .map(|call| (call.call_id.clone(), call.into())),
                );
            }
            Some(Kind::ToolCallStarted(started)) => {
                if let Some(call) = self.calls.get_mut(&started.call_id) {
                    call.starts = started.attempt;
                    call.started_under.clone_from(&started.approval_id);
                }
            }
            Some(Kind::ToolCallFinished(finished)) => drop(self.calls.remove(&finished.call_id)),
            Some(Kind::RunFinished(_)) => drop(self.queued.remove(&event.run_id)),
            _ => {}
        }
    }

    fn remember_cures(&mut self, turn: &pb::ModelResponded) {
        self.source.clone_from(&turn.source);
        self.cures.clone_from(&turn.cures);
        self.cures.iter_mut().for_each(|cure| cure.reason.clear());
        let as_text = cure::find(&self.cures, CureKind::TextHistory).is_some();
        self.turns_as_text = if as_text { (self.turns_as_text + 1) % TURNS_AS_TEXT } else { 0 };
        if self.turns_as_text == 0 {
            self.cures.retain(|cure| cure.kind() != CureKind::TextHistory);
        }
    }

    /// The cures that a step starts from. Another model needs none of them.
    pub fn cures_for(&self, source: &str) -> Vec<pb::Cure> {
        if self.source == source { self.cures.clone() } else { Vec::new() }
    }

    pub fn denials_of(&self, tool: &str, arguments_json: &str) -> u32 {
        if self.denials.is_empty() {
            return 0;
        }
        self.denials.get(&approval_key(tool, arguments_json)).copied().unwrap_or(0)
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

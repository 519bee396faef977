//! What the model loop keeps of earlier turns, apart from the conversation itself.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, ApprovalState, CureKind};
use fermata_session::{
    Run,
    event::{Event, Kind},
};

use super::answer::LastTurn;
use crate::agent::{Agent, arguments::approval_key, cure};

/// Text is the costliest cure, so native history gets another try after this many turns of it.
const TURNS_AS_TEXT: u32 = 32;
/// Denials are counted for this many calls. Past that, the least denied one is forgotten.
const DENIED_CALLS: usize = 64;

#[derive(Debug, Default)]
pub struct Memory {
    pub(super) last_turn: LastTurn,
    config_digest: String,
    /// What the latest turn was made with, and by which source.
    cures: Vec<pb::Cure>,
    source: String,
    turns_as_text: u32,
    /// How often people have denied each call since the user's last message, by its `denial_key`.
    denials: BTreeMap<String, u32>,
}

impl Memory {
    /// Takes up the counts of a bookmark. The rest follows from its run's start and its own turn.
    pub fn resume(&mut self, bookmark: &pb::Bookmark) {
        (self.last_turn.slips, self.last_turn.broken) = (bookmark.slips, bookmark.broken_turns);
        self.turns_as_text = bookmark.turns_as_text % TURNS_AS_TEXT;
        self.denials.clone_from(&bookmark.denials);
    }

    pub fn note_in(&self, bookmark: &mut pb::Bookmark) {
        (bookmark.slips, bookmark.broken_turns) = (self.last_turn.slips, self.last_turn.broken);
        bookmark.turns_as_text = self.turns_as_text;
        bookmark.denials.clone_from(&self.denials);
    }

    pub fn push(&mut self, event: Event) {
        match event.kind {
            Kind::RunStarted(started) => {
                if started.retry_of.is_empty() {
                    self.denials.clear();
                }
                if started.config_digest != self.config_digest {
                    self.config_digest.clone_from(&started.config_digest);
                    self.cures.clear();
                }
                self.last_turn = LastTurn::default();
            }
            Kind::Steered(_) => self.denials.clear(),
            Kind::ModelResponded(turn) => {
                self.last_turn = self.last_turn.followed_by(turn);
                self.remember_cures(turn);
            }
            Kind::ApprovalSettled(approval) if approval.state() == ApprovalState::Denied => {
                let proposed = match approval.proposed_arguments_json.as_str() {
                    "" => &approval.arguments_json,
                    before_edit => before_edit,
                };
                self.count_denial(denial_key(&approval.tool, proposed));
            }
            Kind::Queued(..)
            | Kind::HistoryImported(_)
            | Kind::HistorySummarized(_)
            | Kind::Relayed
            | Kind::CallReconciled(_)
            | Kind::ApprovalRequested(_)
            | Kind::ApprovalChanged(_)
            | Kind::ApprovalSettled(_)
            | Kind::CallStarted(_)
            | Kind::CallFinished(_)
            | Kind::CancelRequested
            | Kind::RunFinished(_) => {}
        }
    }

    fn count_denial(&mut self, key: String) {
        let times = self.denials.remove(&key).unwrap_or(0).saturating_add(1);
        let least =
            self.denials.iter().min_by_key(|(_, times)| **times).map(|(key, _)| key.clone());
        if let Some(least) = least.filter(|_| self.denials.len() >= DENIED_CALLS) {
            self.denials.remove(&least);
        }
        self.denials.insert(key, times);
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

    /// A step starts from the cures of the last turn, unless that was another model's.
    pub(super) fn treatment(&self, agent: &Agent, run: &Run) -> pb::Treatment {
        let begun = run.retry.as_ref().and_then(|retry| retry.treatment.clone());
        begun.unwrap_or_else(|| pb::Treatment {
            cures: if self.source == agent.model_for(run).0.source() {
                self.cures.clone()
            } else {
                vec![]
            },
            ..Default::default()
        })
    }

    /// The cures that the run's next model call is made with.
    pub fn cures(&self, agent: &Agent, run: &Run) -> Vec<pb::Cure> {
        let pb::Treatment { mut cures, trial, trial_worked, .. } = self.treatment(agent, run);
        for cure in trial.into_iter().filter(|_| !trial_worked) {
            cure::add(&mut cures, cure);
        }
        cures
    }

    pub(super) fn times_denied(&self, tool: &str, arguments_json: &str) -> u32 {
        if self.denials.is_empty() {
            return 0;
        }
        self.denials.get(&denial_key(tool, arguments_json)).copied().unwrap_or(0)
    }
}

/// Short, and with none of the arguments' text, since a bookmark stores it.
fn denial_key(tool: &str, arguments_json: &str) -> String {
    fermata_common::digest(approval_key(tool, arguments_json).as_bytes())[..16].to_owned()
}

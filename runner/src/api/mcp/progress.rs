//! How far a call has come, folded from its run's events.

use std::{collections::BTreeMap, fmt};

use fermata_common::{Error, Reason, Time};
use fermata_proto::{self as pb, ApprovalState, event::Kind};
use fermata_session::event::{approval_in, relayed_in};

/// What a client knows a call by. It says where the call's events begin.
#[derive(Clone)]
pub struct CallId {
    pub session_id: String,
    pub after_seq: u64,
}

impl CallId {
    pub fn parse(text: &str) -> Option<Self> {
        let (session_id, after_seq) = text.trim().rsplit_once('-')?;
        Some(Self { session_id: session_id.to_owned(), after_seq: after_seq.parse().ok()? })
    }

    /// Another token's call looks the same as none.
    pub fn unknown() -> Error {
        Reason::RunNotFound.because("you have made no call with this id, or it has been deleted")
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.session_id, self.after_seq)
    }
}

pub struct Progress {
    pub id: CallId,
    pub run_id: String,
    pub seq: u64,
    pub created: Time,
    pub updated: Time,
    /// By id. A sub-agent's may be among them.
    pub pending: BTreeMap<String, pb::Approval>,
    /// Its own latest that is no question.
    pub approval: Option<pb::Approval>,
    /// Whether the store looks for repeats of it.
    pub takes_repeats: bool,
    pub is_started: bool,
    pub result: Option<pb::ToolCallFinished>,
    pub end: Option<pb::RunFinished>,
}

impl Progress {
    /// It ended without running, and without anyone saying no.
    pub fn has_lapsed(&self) -> bool {
        let outcome = self.result.as_ref().map(pb::ToolCallFinished::outcome);
        matches!(outcome, Some(pb::Outcome::Expired | pb::Outcome::Cancelled))
    }

    /// `None` unless `first` starts a call by this caller through this gateway.
    pub fn begin(id: CallId, first: &pb::Event, gateway: &str, caller: &str) -> Option<Self> {
        let Some(Kind::RunStarted(start)) = &first.kind else { return None };
        let call = start.gateway_call.as_ref();
        let call = call.filter(|call| call.gateway == gateway && call.caller == caller)?;
        let created = first.time?.into();
        Some(Self {
            id,
            run_id: first.run_id.clone(),
            seq: first.seq,
            created,
            updated: created,
            pending: BTreeMap::new(),
            approval: None,
            takes_repeats: call.expects_approval,
            is_started: false,
            result: None,
            end: None,
        })
    }

    pub fn push(&mut self, event: pb::Event) {
        (self.seq, self.updated) = (event.seq, event.time.map_or(self.updated, Into::into));
        if let Some(approval) = approval_in(&event).or(relayed_in(&event)) {
            self.takes_repeats = true;
            match approval.state() {
                ApprovalState::Pending => {
                    self.pending.insert(approval.id.clone(), approval.clone())
                }
                _ => self.pending.remove(&approval.id),
            };
        }
        if let Some(own) = approval_in(&event).filter(|it| it.question.is_none()) {
            self.approval = Some(own.clone());
        }
        match event.kind {
            Some(Kind::ToolCallStarted(_)) => self.is_started = true,
            Some(Kind::ToolCallFinished(result)) => self.result = Some(result),
            Some(Kind::RunFinished(end)) => self.end = Some(end),
            _ => {}
        }
    }
}

//! The bulk that a checkpoint leaves out and that planning still needs, gathered from the log.

use std::{collections::BTreeMap, sync::Arc};

use fermata_proto as pb;
use prost::Message;

use crate::{
    error::{Error, Result},
    ids::{ApprovalId, CallId, RunId, Seq},
};

/// Cheap to clone. It is empty in the store, which takes inputs without reading the log.
#[derive(Clone, Debug, Default)]
pub struct LogIndex {
    /// How the current or latest run started, less its message.
    pub(crate) start: Option<Arc<pb::RunStarted>>,
    pub(crate) calls: BTreeMap<CallId, Arc<CallRecord>>,
    /// How queued runs will start. A plan needs only the next.
    pub(crate) queued: BTreeMap<RunId, Arc<pb::RunStarted>>,
    /// How the run's call ended, if it came through a gateway.
    pub(crate) result: Option<(pb::Outcome, Arc<str>)>,
}

/// What the log says of an open call.
#[derive(Clone, Debug, Default)]
pub struct CallRecord {
    /// Why it cannot run.
    pub problem: Option<String>,
    /// As proposed or, after an edit, the approver's.
    pub arguments_json: String,
    /// Its latest approval, and the latest event about that.
    pub approval: Option<(Box<pb::Approval>, Seq)>,
    /// The approval that let it start, once its tool has asked a question.
    pub(crate) before_question: Option<Box<pb::Approval>>,
    /// How many questions it has asked. Each answer leads to a start that is no repeat.
    pub(crate) questions: u32,
    /// Starts in the log. After a restore, the checkpoint also counts one that only may have been.
    pub starts: u32,
    /// The approval of the latest start.
    pub started_under: Option<ApprovalId>,
    /// What `reconcile` said of the latest start.
    pub(crate) finding: Option<pb::Finding>,
}

impl CallRecord {
    pub fn approval(&self) -> Option<&pb::Approval> {
        self.approval.as_ref().map(|(approval, _)| &**approval)
    }

    /// Its latest approval, if that is a question.
    pub fn question(&self) -> Option<&pb::Approval> {
        self.approval().filter(|approval| approval.question.is_some())
    }

    /// Its latest approval that is not a question.
    pub fn consent(&self) -> Option<&pb::Approval> {
        self.approval().filter(|it| it.question.is_none()).or(self.before_question.as_deref())
    }
}

impl LogIndex {
    pub fn start(&self) -> Result<&Arc<pb::RunStarted>> {
        self.start.as_ref().ok_or_else(|| Error::broken("the log lacks the run's start"))
    }

    pub fn call(&self, id: &CallId) -> Result<&Arc<CallRecord>> {
        let missing = || Error::broken(format_args!("the log lacks the call {id:?}"));
        self.calls.get(id).ok_or_else(missing)
    }

    pub fn approval(&self, call: &CallId) -> Result<&pb::Approval> {
        let missing = || Error::broken(format_args!("the log lacks the approval of {call:?}"));
        self.call(call)?.approval().ok_or_else(missing)
    }

    pub fn queued(&self, id: &RunId) -> Result<&pb::RunStarted> {
        let missing = || Error::broken(format_args!("the log lacks the queued run {id:?}"));
        self.queued.get(id).map(Arc::as_ref).ok_or_else(missing)
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let starts = self.start.iter().chain(self.queued.values()).map(|it| it.encoded_len());
        starts.chain(self.calls.values().map(|call| call.arguments_json.len())).sum()
    }

    pub(crate) fn note_queued(
        &mut self,
        id: RunId,
        message: &pb::MessageReceived,
        start: &pb::RunStarted,
    ) {
        let (text, attachments) = (message.text.clone(), message.attachments.clone());
        self.queued.insert(id, pb::RunStarted { text, attachments, ..start.clone() }.into());
    }

    pub(crate) fn note_approval(&mut self, approval: &pb::Approval, seq: Seq) {
        if let Some(record) = self.calls.get_mut(approval.call_id.as_str()).map(Arc::make_mut) {
            if approval.question.is_some()
                && record.approval().is_none_or(|it| it.id != approval.id)
            {
                record.before_question = record.consent().cloned().map(Box::new);
                record.questions = record.questions.saturating_add(1);
            }
            record.arguments_json.clone_from(&approval.arguments_json);
            record.approval = Some((approval.clone().into(), seq));
        }
    }
}

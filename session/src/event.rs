//! A stored event, as the core reads it. Match on [`Kind`] without a `_` arm, so that a new kind
//! does not compile until every reader has a place for it.

use fermata_proto::{self as pb, ApprovalState, IfBusy, SessionState, event::Kind as Stored};

use crate::{
    error::{Error, Result},
    ids::Seq,
    state::State,
};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub seq: Seq,
    pub run_id: &'a str,
    pub kind: Kind<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    RunStarted(&'a pb::RunStarted),
    /// A message for a later run, with how that will start.
    Queued(&'a pb::MessageReceived, &'a pb::RunStarted),
    /// A message for the current run.
    Steered(&'a pb::MessageReceived),
    HistoryImported(&'a pb::HistoryImported),
    HistorySummarized(&'a pb::HistorySummarized),
    ModelResponded(&'a pb::ModelResponded),
    ApprovalRequested(&'a pb::Approval),
    /// It is still pending, after one vote of a quorum or a restore.
    ApprovalChanged(&'a pb::Approval),
    ApprovalSettled(&'a pb::Approval),
    /// A copy of what a descendant's log says of one of its approvals.
    Relayed,
    CallStarted(&'a pb::ToolCallStarted),
    CallReconciled(&'a pb::ToolCallReconciled),
    CallFinished(&'a pb::ToolCallFinished),
    CancelRequested,
    RunFinished(&'a pb::RunFinished),
}

impl<'a> TryFrom<&'a pb::Event> for Event<'a> {
    type Error = Error;

    fn try_from(event: &'a pb::Event) -> Result<Self> {
        let lacks = |what| Error::broken(format_args!("event {} has no {what}", event.seq));
        let approval = || approval_in(event).ok_or_else(|| lacks("approval"));
        let kind = match event.kind.as_ref().ok_or_else(|| lacks("kind that this release knows"))? {
            Stored::RunStarted(started) => Kind::RunStarted(started),
            Stored::MessageReceived(message) => match (message.if_busy(), &message.run) {
                (IfBusy::Steer, _) => Kind::Steered(message),
                (_, Some(start)) => Kind::Queued(message, start),
                (_, None) => return Err(lacks("run")),
            },
            Stored::HistoryImported(history) => Kind::HistoryImported(history),
            Stored::HistorySummarized(summary) => Kind::HistorySummarized(summary),
            Stored::ModelResponded(turn) => Kind::ModelResponded(turn),
            Stored::ApprovalRequested(_) | Stored::ApprovalDecided(_)
                if relayed_in(event).is_some() =>
            {
                Kind::Relayed
            }
            Stored::ApprovalRequested(_) => Kind::ApprovalRequested(approval()?),
            Stored::ApprovalDecided(_) => match approval()? {
                pending if pending.state() == ApprovalState::Pending => {
                    Kind::ApprovalChanged(pending)
                }
                settled => Kind::ApprovalSettled(settled),
            },
            Stored::ToolCallStarted(started) => Kind::CallStarted(started),
            Stored::ToolCallReconciled(found) => Kind::CallReconciled(found),
            Stored::ToolCallFinished(finished) => Kind::CallFinished(finished),
            Stored::CancelRequested(_) => Kind::CancelRequested,
            Stored::RunFinished(finished) => Kind::RunFinished(finished),
        };
        Ok(Self { seq: Seq(event.seq), run_id: &event.run_id, kind })
    }
}

/// The session's own approval that an event is about.
pub fn approval_in(event: &pb::Event) -> Option<&pb::Approval> {
    approval_and_call(event).filter(|(_, via)| via.is_empty()).map(|(approval, _)| approval)
}

/// The descendant's approval that an event is about.
pub fn relayed_in(event: &pb::Event) -> Option<&pb::Approval> {
    approval_and_call(event).filter(|(_, via)| !via.is_empty()).map(|(approval, _)| approval)
}

fn approval_and_call(event: &pb::Event) -> Option<(&pb::Approval, &str)> {
    match event.kind.as_ref()? {
        Stored::ApprovalRequested(it) => Some((it.approval.as_ref()?, &it.via_call_id)),
        Stored::ApprovalDecided(it) => Some((it.approval.as_ref()?, &it.via_call_id)),
        _ => None,
    }
}

/// A turn's text, without its reasoning.
pub fn text_of(parts: &[pb::Part]) -> String {
    let texts = parts.iter().filter_map(|part| match &part.kind {
        Some(pb::part::Kind::Text(text)) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

/// The model that an event's text came from, and what that used.
pub fn model_call_in(kind: &Stored) -> Option<(&str, &pb::Usage)> {
    match kind {
        Stored::ModelResponded(turn) => Some((&turn.model, turn.usage.as_ref()?)),
        Stored::HistorySummarized(summary) => Some((&summary.model, summary.usage.as_ref()?)),
        _ => None,
    }
}

/// The tool calls of a turn, in order.
pub fn calls_in(turn: &pb::ModelResponded) -> impl Iterator<Item = &pb::ToolCall> {
    turn.parts.iter().filter_map(|part| match &part.kind {
        Some(pb::part::Kind::ToolCall(call)) => Some(call),
        _ => None,
    })
}

/// Whether an event shows that the session can get on without taking its runner down.
pub fn is_progress(event: &pb::Event) -> bool {
    match &event.kind {
        // A turn with calls shows nothing yet: one of them may be what kills the runner.
        Some(Stored::ModelResponded(turn)) => calls_in(turn).next().is_none(),
        Some(Stored::RunFinished(_)) => true,
        Some(Stored::ToolCallFinished(finished)) => finished.outcome() != pb::Outcome::Unknown,
        _ => false,
    }
}

/// What watchers need to hear of a commit.
pub fn summarize(state: &State, events: &[pb::Event]) -> pb::SessionChanged {
    let run_ended = events.iter().any(|event| matches!(event.kind, Some(Stored::RunFinished(_))));
    let about_approvals = events.iter().filter(|event| approval_in(event).is_some());
    pb::SessionChanged {
        last_seq: state.seq.0,
        approval_seqs: about_approvals.map(|event| event.seq).collect(),
        settled: run_ended || state.summary() != SessionState::Running,
    }
}

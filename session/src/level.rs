//! Feature levels, which keep old and new releases safe side by side.
//!
//! Protobuf drops the fields that it does not know. So a runner is given no session above its
//! level, and nothing is stored above the level of the oldest store. A new field is of one of two
//! sorts: a run *depends* on it, or it is a *detail* that may be left out while something is old.
//! The checkpoint's bookmark is neither: it only spares reads, so anyone may drop it.

use fermata_proto::{self as pb, ApprovalState, StopReason, event::Kind, part};

use crate::{
    approval::standing_decisions,
    call::{CallPhase, OpenCall, Wait},
    event::{approval_in, calls_in},
    ids::Level,
    state::State,
};

/// The level of everything below. A later release adds a constant, and checks, of its own.
pub const SECOND: Level = Level(1);

/// Who is too old for a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Old {
    Runner,
    Store,
}

/// Raises the session's level to what a runner now needs. Gives the level that a store needs.
pub fn raise(state: &mut State, events: &[pb::Event]) -> Level {
    if is_new_state(state) || events.iter().any(is_new_to_runners) {
        state.level = state.level.max(SECOND);
    }
    state.level.max(if events.iter().any(is_new_to_stores) { SECOND } else { Level::FIRST })
}

/// Takes out the details that `old` cannot be given, and then does as [`raise`]. `before` is the
/// session's level without these events.
pub fn lower(state: &mut State, events: &mut [pb::Event], before: Level, old: Old) -> Level {
    if before < SECOND {
        let usages = state.run.iter_mut().map(|run| &mut run.usage).chain([&mut state.usage]);
        usages.for_each(leave_out_new_usage);
        let kinds = events.iter_mut().filter_map(|event| event.kind.as_mut());
        kinds.for_each(|kind| leave_out_details(kind, old));
    }
    state.level = before;
    raise(state, events)
}

fn is_new_state(state: &State) -> bool {
    let is_new_call = |call: &OpenCall| {
        matches!(call.phase, CallPhase::Waiting { on: Wait::Timer | Wait::Child { .. }, .. })
            || call.is_unreached()
            || call.worker_stage().is_some()
    };
    is_new_usage(state.usage)
        || state.agent_version.is_some()
        || state.parent.is_some()
        || state.setbacks.is_some()
        || state.gateway.is_some()
        || state.run.as_ref().is_some_and(|run| {
            run.overtime
                || run.fallbacks > 0
                || is_new_usage(run.usage)
                || run.retry.as_ref().is_some_and(|retry| retry.treatment.is_some())
                || run.calls.iter().any(is_new_call)
        })
}

fn is_new_usage(usage: Option<pb::Usage>) -> bool {
    usage.is_some_and(|it| it.estimated_tokens > 0 || it.cost_micros > 0)
}

/// Whether the first release would drop some of it, or run it otherwise.
pub fn is_new_start(start: &pb::RunStarted) -> bool {
    !(start.agent_version.is_empty()
        && start.tools.is_empty()
        && start.output_schema_json.is_empty())
        || start.budget.is_some_and(|budget| budget.max_cost_micros > 0)
        || start.requested_budget.is_some()
        || start.not_before.is_some()
        || start.parent.is_some()
        || start.fork.is_some()
        || start.gateway_call.is_some()
        || has_documents(&start.attachments)
}

/// Likewise.
pub fn is_new_message(message: &pb::MessageInput) -> bool {
    message.run.as_ref().is_some_and(is_new_start) || is_new_history(&message.history)
}

fn is_new_history(messages: &[pb::HistoryMessage]) -> bool {
    messages.iter().any(|message| has_documents(&message.attachments))
}

/// The first release shows a model only images.
fn has_documents(attachments: &[pb::Attachment]) -> bool {
    attachments.iter().any(|it| it.media_type == "application/pdf" || !it.name.is_empty())
}

/// An old runner would act otherwise on it, or would write it again with something missing.
fn is_new_to_runners(event: &pb::Event) -> bool {
    match &event.kind {
        Some(Kind::RunStarted(start)) => is_new_start(start),
        Some(Kind::MessageReceived(message)) => {
            message.run.as_ref().is_some_and(is_new_start) || has_documents(&message.attachments)
        }
        Some(Kind::HistoryImported(history)) => is_new_history(&history.messages),
        Some(Kind::HistorySummarized(_) | Kind::ToolCallReconciled(_)) => true,
        Some(Kind::ToolCallStarted(started)) => {
            !(started.worker_id.is_empty() && started.child_session_id.is_empty())
                || started.wakes_at.is_some()
        }
        Some(Kind::ToolCallFinished(end)) => {
            end.usage.is_some() || end.setbacks.is_some() || has_documents(&end.attachments)
        }
        Some(Kind::ModelResponded(turn)) => {
            let texts =
                [&turn.asked_again, &turn.prompt_digest, &turn.output_json, &turn.output_problem];
            !(turn.cures.is_empty() && texts.iter().all(|text| text.is_empty()))
                || turn.stop_reason() == StopReason::MalformedCall
                || is_new_usage(turn.usage)
        }
        Some(Kind::ApprovalRequested(it)) if !it.via_call_id.is_empty() => true,
        Some(Kind::ApprovalDecided(it)) if !it.via_call_id.is_empty() => true,
        Some(Kind::RunFinished(end)) => !end.output_json.is_empty() || end.outcome != 0,
        _ => approval_in(event).is_some_and(|approval| {
            !(approval.doubt.is_empty() && approval.proposed_arguments_json.is_empty())
                || approval.kind() == pb::ApprovalKind::Question
                || approval.question.is_some()
                || !approval.ancestor_session_ids.is_empty()
                || has_replaced_vote(approval)
                || (approval.preview_info.is_some() || !approval.preview.is_empty())
                || !(approval.summary.is_empty() && approval.labels.is_empty())
                || approval
                    .decisions
                    .iter()
                    .any(|it| !(it.subject.is_empty() && it.groups.is_empty()))
        }),
    }
}

/// The first release counts votes and not people, so it would count such a person twice.
fn has_replaced_vote(approval: &pb::Approval) -> bool {
    let current = approval.decisions.iter().filter(|vote| vote.revision == approval.revision);
    matches!(approval.state(), ApprovalState::Pending | ApprovalState::Approved)
        && current.count() > standing_decisions(approval).count()
}

/// An old runner has no use for it, but an old store would drop it.
fn is_new_to_stores(event: &pb::Event) -> bool {
    match &event.kind {
        Some(Kind::ModelResponded(turn)) => {
            !turn.model.is_empty() || calls_in(turn).any(|call| !call.raw_tool.is_empty())
        }
        Some(Kind::RunFinished(end)) => end.stop_reason != 0 || is_new_usage(end.usage),
        _ => approval_in(event).is_some_and(|approval| !approval.exact_target_digest.is_empty()),
    }
}

fn leave_out_details(kind: &mut Kind, old: Old) {
    match kind {
        Kind::ModelResponded(turn) => {
            turn.prompt_digest.clear();
            turn.model.clear();
            leave_out_new_usage(&mut turn.usage);
            for part in &mut turn.parts {
                if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                    call.raw_tool.clear();
                }
            }
        }
        Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(approval), .. })
        | Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval), .. }) => {
            approval.doubt.clear();
            approval.summary.clear();
            approval.labels.clear();
            approval.proposed_arguments_json.clear();
            if has_replaced_vote(approval) {
                let standing: Vec<_> = standing_decisions(approval).cloned().collect();
                approval.decisions.retain(|vote| vote.revision != approval.revision);
                approval.decisions.extend(standing);
            }
            if old == Old::Store {
                approval.exact_target_digest.clear();
            }
        }
        Kind::RunFinished(end) => {
            end.stop_reason = 0;
            leave_out_new_usage(&mut end.usage);
        }
        _ => {}
    }
}

fn leave_out_new_usage(usage: &mut Option<pb::Usage>) {
    usage.iter_mut().for_each(|usage| (usage.estimated_tokens, usage.cost_micros) = (0, 0));
}

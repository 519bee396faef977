//! Messages, cancels and retries: what callers may do to a session without its lease.

use fermata_common::{Error, Reason, Result, checkpoint::Draft, limits};
use fermata_proto::{self as pb, ApprovalState, IfBusy, RunStatus, SessionState, event::Kind};
use prost::Message;

use super::{lease, restore};
use crate::head::{Change, Head};

pub fn checked_key(key: Option<pb::SessionKey>) -> Result<pb::SessionKey> {
    let key = key.ok_or_else(|| Error::missing("session"))?;
    limits::check_id("tenant", &key.tenant)?;
    limits::check_id("session_id", &key.session_id)?;
    Ok(key)
}

/// Gives the id of the run that will read the message.
pub fn message(
    draft: &mut Draft,
    pending: &[pb::Approval],
    message: &pb::MessageInput,
    request_id: &str,
) -> Result<String> {
    let run = checked_run(&message.run_id, message.run.as_ref())?;
    if !message.history.is_empty() {
        if draft.checkpoint.seq > 0 {
            return Err(Reason::SessionExists
                .because("history can only start a new session, and this one exists"));
        }
        draft.record_for(
            &message.run_id,
            Kind::HistoryImported(pb::HistoryImported { messages: message.history.clone() }),
        );
    }
    let state = fermata_common::checkpoint::state(&draft.checkpoint);
    if state == SessionState::Idle {
        draft.record_for(&message.run_id, Kind::RunStarted(run));
        return Ok(message.run_id.clone());
    }

    let steerable =
        draft.run().filter(|run| !run.cancelling && !run.overtime).map(|run| run.id.clone());
    let received = |if_busy: IfBusy, run: pb::RunStarted| {
        let (text, attachments) = (run.text, run.attachments);
        let run = (if_busy != IfBusy::Steer).then(|| pb::RunStarted {
            text: String::new(),
            attachments: Vec::new(),
            ..run
        });
        Kind::MessageReceived(pb::MessageReceived {
            text,
            attachments,
            if_busy: if_busy.into(),
            request_id: request_id.to_owned(),
            run,
        })
    };
    match (message.if_busy(), steerable) {
        (IfBusy::Unspecified | IfBusy::Reject, _) => {
            Err(busy(state, "set if_busy to QUEUE, STEER or INTERRUPT, or cancel the run"))
        }
        (IfBusy::Steer, Some(run_id)) => {
            draft.record(received(IfBusy::Steer, run));
            withdraw(draft, pending);
            Ok(run_id)
        }
        (if_busy, _) => {
            limits::check_count(
                "queued messages",
                draft.checkpoint.queue.len() + 1,
                limits::QUEUED_MESSAGES,
            )?;
            // A run that is ending cannot be steered, and the message must still be read.
            let if_busy = if if_busy == IfBusy::Interrupt { if_busy } else { IfBusy::Queue };
            draft.record_for(&message.run_id, received(if_busy, run));
            if if_busy == IfBusy::Interrupt {
                cancel_current(draft, pending);
            }
            Ok(message.run_id.clone())
        }
    }
}

/// A message meant for another agent or customer must not be acted on in this run's name.
pub fn check_steering(started: Option<&pb::Event>, message: &pb::MessageInput) -> Result<()> {
    let (Some(Kind::RunStarted(current)), Some(asked)) =
        (started.and_then(|event| event.kind.as_ref()), &message.run)
    else {
        return Ok(());
    };
    if asked.agent != current.agent
        || !(asked.context_json.is_empty() || asked.context_json == current.context_json)
    {
        return Err(Reason::SessionBusy.because("the session is busy with a run of another agent or context_json, which this message cannot steer; queue it"));
    }
    Ok(())
}

/// Gives the id of the run that it was about, which is empty if the session was idle.
pub fn cancel(draft: &mut Draft, pending: &[pb::Approval], cancel: &pb::CancelInput) -> String {
    let doomed = draft
        .checkpoint
        .queue
        .iter()
        .filter(|queued| cancel.clear_queue || queued.run_id == cancel.run_id);
    for run_id in doomed.map(|queued| queued.run_id.clone()).collect::<Vec<_>>() {
        draft.record_for(
            &run_id,
            Kind::RunFinished(pb::RunFinished {
                status: RunStatus::Cancelled.into(),
                ..Default::default()
            }),
        );
    }
    match draft.run().map(|run| run.id.clone()) {
        Some(current) if cancel.run_id.is_empty() || cancel.run_id == current => {
            cancel_current(draft, pending);
            current
        }
        _ => cancel.run_id.clone(),
    }
}

pub fn retry(draft: &mut Draft, retry: &pb::RetryInput) -> Result<String> {
    let state = fermata_common::checkpoint::state(&draft.checkpoint);
    if state != SessionState::Idle {
        return Err(busy(state, "only a run that has ended can be retried"));
    }
    let last = draft.checkpoint.last_run.clone().unwrap_or_default();
    let retries_last = retry.run.as_ref().is_some_and(|run| run.retry_of == last.id);
    if !retries_last || !matches!(last.status(), RunStatus::Failed | RunStatus::LimitReached) {
        return Err(Reason::NothingToRetry
            .because("the session's latest run neither failed nor hit a limit"));
    }
    draft.record_for(
        &retry.run_id,
        Kind::RunStarted(checked_run(&retry.run_id, retry.run.as_ref())?),
    );
    Ok(retry.run_id.clone())
}

/// Completes an input. If it gives a session that nobody holds something to do, the pause ends here:
/// the epoch rises, and the session goes to the caller or into the run queue.
pub fn conclude(mut head: Head, mut draft: Draft, origin: &pb::Origin) -> Result<Change> {
    for event in &draft.events {
        limits::check_size(
            "the event that this would store",
            event.encoded_len(),
            limits::EVENT_BYTES,
        )?;
    }
    limits::check_count("labels on the session", head.labels.len(), limits::LABELS)?;
    count_steering(&mut head, &draft)?;
    restore::note_input(&mut draft);
    let now = draft.now;
    head.input_seq = draft.checkpoint.seq;
    let mut change = Change::new(head, draft.checkpoint, draft.events, now);
    let head = &mut change.head;
    if head.is_due(now) {
        let agent = head.needed_agent();
        let wanted = origin.claim_agents.iter().any(|offered| agent.is_empty() || offered == agent);
        head.begin_epoch(if wanted && !lease::is_suspect(head) { &origin.runner_id } else { "" });
        head.schedule(now);
    }
    Ok(change)
}

fn count_steering(head: &mut Head, draft: &Draft) -> Result<()> {
    let Some(run) = draft.run().filter(|run| run.unread_steering_seq > head.checkpoint.seq) else {
        return Ok(());
    };
    let since = run.responded_seq.max(run.started_seq);
    head.steered = if head.steered_since == since { head.steered + 1 } else { 1 };
    head.steered_since = since;
    limits::check_count(
        "steering messages since the model's last turn",
        head.steered as usize,
        limits::STEERING_MESSAGES,
    )
}

fn checked_run(run_id: &str, run: Option<&pb::RunStarted>) -> Result<pb::RunStarted> {
    let run = run.ok_or_else(|| Error::missing("run"))?;
    limits::check_id("run_id", run_id)?;
    limits::check_id("agent", &run.agent)?;
    Ok(run.clone())
}

fn cancel_current(draft: &mut Draft, pending: &[pb::Approval]) {
    if draft.run().is_some_and(|run| !run.cancelling) {
        draft.record(Kind::CancelRequested(pb::CancelRequested {}));
        withdraw(draft, pending);
    }
}

fn withdraw(draft: &mut Draft, pending: &[pb::Approval]) {
    for approval in pending {
        draft.close_approval(approval, ApprovalState::Withdrawn);
    }
}

fn busy(state: SessionState, advice: &str) -> Error {
    let doing = if state == SessionState::Waiting { "waits for an answer" } else { "is running" };
    Reason::SessionBusy.because(format!("the session is busy: it {doing}; {advice}"))
}

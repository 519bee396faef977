//! How events move a checkpoint. The runner uses this for its steps and the store for inputs, so
//! the two cannot disagree about what an event means.

use fermata_proto::{self as pb, ApprovalState, CallState, IfBusy, SessionState, event::Kind};

use crate::Time;

/// A checkpoint, and the events that moved it since its last write.
#[derive(Debug)]
pub struct Draft {
    pub checkpoint: pb::Checkpoint,
    pub events: Vec<pb::Event>,
    pub now: Time,
    session_id: String,
    actor: String,
}

impl Draft {
    /// Begins the revision that follows `stored`.
    pub fn after(stored: &pb::Checkpoint, session_id: &str, actor: &str, now: Time) -> Self {
        let checkpoint =
            pb::Checkpoint { revision: stored.revision.saturating_add(1), ..stored.clone() };
        Self {
            checkpoint,
            events: Vec::new(),
            now,
            session_id: session_id.to_owned(),
            actor: actor.to_owned(),
        }
    }

    pub fn run(&self) -> Option<&pb::RunCheckpoint> {
        self.checkpoint.run.as_ref()
    }

    /// Appends an event of the current run.
    pub fn record(&mut self, kind: Kind) {
        let run_id = self.run().map(|run| run.id.clone()).unwrap_or_default();
        self.record_for(&run_id, kind);
    }

    pub fn record_for(&mut self, run_id: &str, kind: Kind) {
        let event = pb::Event {
            session_id: self.session_id.clone(),
            run_id: run_id.to_owned(),
            seq: self.checkpoint.seq.saturating_add(1),
            time: Some(self.now.into()),
            actor: self.actor.clone(),
            kind: Some(kind),
        };
        apply(&mut self.checkpoint, &event);
        self.events.push(event);
    }

    /// Settles an approval that nobody answered.
    pub fn close_approval(&mut self, approval: &pb::Approval, state: ApprovalState) {
        let approval = pb::Approval { state: state.into(), ..approval.clone() };
        self.record(Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval) }));
    }

    pub fn finish_call(
        &mut self,
        call: &pb::OpenCall,
        outcome: pb::Outcome,
        text: impl Into<String>,
    ) {
        self.record(Kind::ToolCallFinished(pb::ToolCallFinished {
            call_id: call.call_id.clone(),
            tool: call.tool.clone(),
            outcome: outcome.into(),
            text: text.into(),
            attachments: Vec::new(),
        }));
    }

    /// Ends a call that will not be sent (again): as `outcome` if it never was, and else as unknown.
    pub fn drop_call(&mut self, call: &pb::OpenCall, outcome: pb::Outcome, why: &str) {
        if call.attempt == 0 || call.unsent {
            // The outcomes that name a cause are only for calls that never started.
            let outcome = if call.unsent { pb::Outcome::Error } else { outcome };
            self.finish_call(call, outcome, format!("The call did not run: {why}"));
        } else {
            let text = format!(
                "The outcome of this call is unknown: {why}\nIt was sent and may have taken effect. Do not repeat it; check its effect or tell the user."
            );
            self.finish_call(call, pb::Outcome::Unknown, text);
        }
    }

    /// Ends the current run, whose calls must all have ended.
    pub fn finish_run(&mut self, status: pb::RunStatus, text: String, error: Option<pb::RunError>) {
        self.finish_run_as(pb::RunFinished {
            status: status.into(),
            text,
            error,
            ..Default::default()
        });
    }

    /// The same, with any of the event's fields. The steps and the usage are filled in.
    pub fn finish_run_as(&mut self, end: pb::RunFinished) {
        let (steps, usage) =
            self.run().map(|run| (run.step, run.usage.unwrap_or_default())).unwrap_or_default();
        self.record(Kind::RunFinished(pb::RunFinished { steps, usage: Some(usage), ..end }));
    }

    /// Ends the current run, which may have gone further since the backup that it came from.
    pub fn finish_as_restored(&mut self) {
        let error = pb::RunError {
            reason: "RESTORED".to_owned(),
            message: "the run was restored from a backup, and may have gone further since; check its effects, then retry it".to_owned(),
        };
        self.finish_run(pb::RunStatus::Failed, String::new(), Some(error));
    }
}

pub fn state(checkpoint: &pb::Checkpoint) -> SessionState {
    match &checkpoint.run {
        Some(run) if run.waiting => SessionState::Waiting,
        None if checkpoint.queue.is_empty() => SessionState::Idle,
        _ => SessionState::Running,
    }
}

/// When a runner is next needed, if no input comes first. The default time means at once.
pub fn due(checkpoint: &pb::Checkpoint) -> Option<Time> {
    match (state(checkpoint), &checkpoint.run) {
        (SessionState::Idle, _) => None,
        (_, None) => Some(Time::default()),
        (_, Some(run)) if run.waiting => next_expiry(run),
        (_, Some(run)) => {
            let retry = next_retry(run).filter(|_| !run.cancelling).unwrap_or_default();
            Some(next_expiry(run).map_or(retry, |expiry| expiry.min(retry)))
        }
    }
}

pub fn next_expiry(run: &pb::RunCheckpoint) -> Option<Time> {
    run.calls.iter().filter_map(|call| call.expires_at.map(Time::from)).min()
}

pub fn next_retry(run: &pb::RunCheckpoint) -> Option<Time> {
    run.attempts.as_ref()?.next_at.map(Time::from)
}

/// Whether an event shows that the session can get on without taking its runner down.
pub fn is_progress(event: &pb::Event) -> bool {
    match &event.kind {
        // A turn with calls shows nothing yet: one of them may be what kills the runner.
        Some(Kind::ModelResponded(turn)) => calls_in(turn).next().is_none(),
        Some(Kind::RunFinished(_)) => true,
        Some(Kind::ToolCallFinished(finished)) => finished.outcome() != pb::Outcome::Unknown,
        _ => false,
    }
}

/// What watchers need to hear of a commit.
pub fn summarize(checkpoint: &pb::Checkpoint, events: &[pb::Event]) -> pb::SessionChanged {
    let run_ended = events.iter().any(|event| matches!(event.kind, Some(Kind::RunFinished(_))));
    pb::SessionChanged {
        last_seq: checkpoint.seq,
        approval_seqs: events
            .iter()
            .filter(|event| approval_in(event).is_some())
            .map(|event| event.seq)
            .collect(),
        settled: run_ended || state(checkpoint) != SessionState::Running,
    }
}

/// The approval that an event is about.
pub fn approval_in(event: &pb::Event) -> Option<&pb::Approval> {
    match event.kind.as_ref()? {
        Kind::ApprovalRequested(requested) => requested.approval.as_ref(),
        Kind::ApprovalDecided(decided) => decided.approval.as_ref(),
        _ => None,
    }
}

/// The decisions that still count: each person's latest, if it is about the current revision.
pub fn standing_decisions(approval: &pb::Approval) -> impl Iterator<Item = &pb::Decision> {
    approval.decisions.iter().enumerate().filter_map(|(index, decision)| {
        let replaced = approval.decisions[index + 1..].iter().any(|later| later.by == decision.by);
        (decision.revision == approval.revision && !replaced).then_some(decision)
    })
}

pub fn add_usage(total: &mut Option<pb::Usage>, more: &pb::Usage) {
    let total = total.get_or_insert_default();
    total.input_tokens = total.input_tokens.saturating_add(more.input_tokens);
    total.output_tokens = total.output_tokens.saturating_add(more.output_tokens);
    total.cached_input_tokens = total.cached_input_tokens.saturating_add(more.cached_input_tokens);
    total.cache_write_tokens = total.cache_write_tokens.saturating_add(more.cache_write_tokens);
    total.reasoning_tokens = total.reasoning_tokens.saturating_add(more.reasoning_tokens);
    total.estimated_tokens = total.estimated_tokens.saturating_add(more.estimated_tokens);
}

fn apply(checkpoint: &mut pb::Checkpoint, event: &pb::Event) {
    checkpoint.seq = event.seq;
    let Some(kind) = &event.kind else { return };
    match kind {
        Kind::RunStarted(started) => {
            checkpoint.queue.retain(|queued| queued.run_id != event.run_id);
            checkpoint.agent.clone_from(&started.agent);
            checkpoint.run = Some(pb::RunCheckpoint {
                id: event.run_id.clone(),
                started_seq: event.seq,
                needs_model: true,
                ..Default::default()
            });
        }
        Kind::MessageReceived(message) if message.if_busy() != IfBusy::Steer => {
            let queue = &mut checkpoint.queue;
            let place = match message.if_busy() {
                IfBusy::Interrupt => {
                    queue.iter().take_while(|queued| queued.if_busy() == IfBusy::Interrupt).count()
                }
                _ => queue.len(),
            };
            queue.insert(
                place,
                pb::QueuedRun {
                    run_id: event.run_id.clone(),
                    seq: event.seq,
                    restored: false,
                    if_busy: message.if_busy,
                },
            );
        }
        Kind::RunFinished(finished) => {
            checkpoint.queue.retain(|queued| queued.run_id != event.run_id);
            if let Some(run) = checkpoint.run.take_if(|run| run.id == event.run_id) {
                let error = finished.error.clone();
                checkpoint.last_run = Some(pb::EndedRun {
                    id: run.id,
                    started_seq: run.started_seq,
                    status: finished.status,
                    error,
                });
            }
        }
        Kind::HistoryImported(_) => {}
        _ => {
            apply_to_session(checkpoint, kind);
            if let Some(run) = &mut checkpoint.run {
                apply_to_run(run, event.seq, kind);
            }
        }
    }
}

/// What outlasts the run.
fn apply_to_session(checkpoint: &mut pb::Checkpoint, kind: &Kind) {
    match kind {
        Kind::ModelResponded(turn) => {
            add_usage(&mut checkpoint.usage, &turn.usage.unwrap_or_default())
        }
        Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval) })
            if approval.state() == ApprovalState::Approved =>
        {
            // Lifting a rule takes as many people as passing it once.
            let remembering = standing_decisions(approval)
                .filter(|vote| vote.verdict() == pb::Verdict::Approve && vote.remember);
            if remembering.count() >= approval.quorum.max(1) as usize
                && !checkpoint.remembered_rules.contains(&approval.rule_digest)
            {
                checkpoint.remembered_rules.push(approval.rule_digest.clone());
            }
        }
        _ => {}
    }
}

fn apply_to_run(run: &mut pb::RunCheckpoint, seq: u64, kind: &Kind) {
    match kind {
        Kind::MessageReceived(_) => {
            run.unread_steering_seq = seq;
            run.needs_model = true;
        }
        Kind::ModelResponded(turn) => {
            run.step = turn.step;
            run.responded_seq = seq;
            run.attempts = None;
            add_usage(&mut run.usage, &turn.usage.unwrap_or_default());
            if run.unread_steering_seq <= turn.prompt_seq {
                run.unread_steering_seq = 0;
            }
            run.needs_model = run.unread_steering_seq != 0 || !turn.asked_again.is_empty();
            run.calls.extend(calls_in(turn).filter(|call| !call.reissued).map(|call| {
                pb::OpenCall {
                    call_id: call.call_id.clone(),
                    tool: call.tool.clone(),
                    state: CallState::Proposed.into(),
                    ..Default::default()
                }
            }));
        }
        Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(approval) }) => {
            if let Some(call) =
                move_call(run, &approval.call_id, CallState::AwaitingApproval, approval.expires_at)
            {
                call.approval_id.clone_from(&approval.id);
            }
        }
        Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval) }) => {
            if approval.state() == ApprovalState::Pending {
                return;
            }
            move_call(run, &approval.call_id, CallState::Decided, None);
            // It need not wait for the next try at another call's tool.
            run.attempts.iter_mut().for_each(|attempts| attempts.next_at = None);
        }
        Kind::ToolCallStarted(started) => {
            let state = if started.client { CallState::AwaitingClient } else { CallState::Started };
            if let Some(call) = move_call(run, &started.call_id, state, started.expires_at) {
                (call.attempt, call.unsent) = (started.attempt, false);
            }
        }
        Kind::ToolCallFinished(finished) => {
            run.calls.retain(|call| call.call_id != finished.call_id);
            run.needs_model = true;
        }
        Kind::CancelRequested(_) => run.cancelling = true,
        _ => return,
    }
    run.waiting = false;
}

/// The tool calls of a turn, in order.
pub fn calls_in(turn: &pb::ModelResponded) -> impl Iterator<Item = &pb::ToolCall> {
    turn.parts.iter().filter_map(|part| match &part.kind {
        Some(pb::part::Kind::ToolCall(call)) => Some(call),
        _ => None,
    })
}

fn move_call<'a>(
    run: &'a mut pb::RunCheckpoint,
    id: &str,
    state: CallState,
    expires_at: Option<pb::Timestamp>,
) -> Option<&'a mut pb::OpenCall> {
    let call = run.calls.iter_mut().find(|call| call.call_id == id)?;
    call.set_state(state);
    call.expires_at = expires_at;
    Some(call)
}

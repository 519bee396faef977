//! What each event does to a session. Drafting an event and reading it back both come here.

use std::sync::Arc;

use fermata_proto::{self as pb, Activity, IfBusy};

use crate::{
    approval,
    call::{CallPhase, OpenCall, Sends, Wait, WorkerStage},
    error::{Error, Result},
    event::{Event, Kind, calls_in},
    ids::{ApprovalId, CallId, RunId, Seq, SessionId},
    log_index::{CallRecord, LogIndex},
    state::{EndedRun, QueuedRun, Retry, Run, State, Status, add_usage},
};

#[derive(Clone, Debug, Default)]
pub struct Session {
    pub state: State,
    pub index: LogIndex,
}

impl Session {
    /// A pause, a retry, an offer and the working time leave no event, so after reading a log, take `state`
    /// from the checkpoint.
    pub fn apply(&mut self, event: Event) -> Result<()> {
        let Self { state, index } = self;
        state.seq = event.seq;
        match event.kind {
            Kind::HistoryImported(_) => {}
            Kind::Relayed => note_asking(state),
            Kind::HistorySummarized(summary) => spend(state, summary.usage)?,
            Kind::Queued(message, start) => self.enqueue(event, message, start)?,
            Kind::RunStarted(start) => self.start_run(event, start)?,
            Kind::Steered(_) => {
                let run = woken(state)?;
                (run.unread_steering, run.needs_model) = (Some(event.seq), true);
            }
            Kind::ModelResponded(turn) => self.add_turn(event.seq, turn)?,
            Kind::ApprovalRequested(approval) => {
                woken(state)?.call_mut(&approval.call_id)?.phase = CallPhase::Waiting {
                    on: Wait::Approval(ApprovalId::new(&approval.id)?),
                    expires: approval.expires_at.map(Into::into),
                };
                index.note_approval(approval, event.seq);
                note_asking(state);
            }
            Kind::ApprovalChanged(approval) => index.note_approval(approval, event.seq),
            Kind::ApprovalSettled(approval) => self.settle_approval(event.seq, approval)?,
            Kind::CallStarted(started) => self.start_call(started)?,
            Kind::CallReconciled(found) => {
                let record = index.calls.get_mut(found.call_id.as_str()).map(Arc::make_mut);
                record.into_iter().for_each(|record| record.finding = Some(found.finding()));
            }
            Kind::CallFinished(finished) => {
                spend(state, finished.usage)?;
                count_setbacks(state, finished);
                let is_answer = state.gateway.is_some();
                index.result = is_answer.then(|| (finished.outcome(), (*finished.text).into()));
                let run = woken(state)?;
                let id = run.call_mut(&finished.call_id)?.id.clone();
                run.calls.retain(|call| call.id != id);
                run.needs_model = !is_answer;
                index.calls.remove(&id);
            }
            Kind::CancelRequested => state.current_run_mut()?.status = Status::Cancelling,
            Kind::RunFinished(finished) => self.finish_run(event.run_id, finished),
        }
        Ok(())
    }

    fn enqueue(
        &mut self,
        event: Event,
        message: &pb::MessageReceived,
        start: &pb::RunStarted,
    ) -> Result<()> {
        let (id, queue) = (RunId::new(event.run_id)?, &mut self.state.queue);
        let interrupts = message.if_busy() == IfBusy::Interrupt;
        let place = queue.iter().take_while(|queued| queued.interrupts || !interrupts).count();
        queue.insert(
            place,
            QueuedRun { id: id.clone(), seq: event.seq, interrupts, restored: false },
        );
        self.index.note_queued(id, message, start);
        Ok(())
    }

    /// Lets go of the queued messages but the next, for they may be large. Gives the event that
    /// [`Self::recall_queued`] needs before the next plan, if any.
    pub fn forget_later_queued(&mut self) -> Option<Seq> {
        let next = self.state.queue.first()?;
        self.index.queued.retain(|id, _| *id == next.id);
        self.index.queued.is_empty().then_some(next.seq)
    }

    pub fn recall_queued(&mut self, event: Event) -> Result<()> {
        if let Kind::Queued(message, start) = event.kind {
            self.index.note_queued(RunId::new(event.run_id)?, message, start);
        }
        Ok(())
    }

    fn dequeue(&mut self, run_id: &str) {
        self.state.queue.retain(|queued| *queued.id != *run_id);
        self.index.queued.remove(run_id);
    }

    fn start_run(&mut self, event: Event, start: &pb::RunStarted) -> Result<()> {
        self.dequeue(event.run_id);
        self.state.agent.clone_from(&start.agent);
        self.state.agent_version =
            (!start.agent_version.is_empty()).then(|| (*start.agent_version).into());
        self.state.parent = start.parent.clone().map(Into::into);
        let retry =
            start.not_before.map(|time| Retry { next_at: Some(time.into()), ..Retry::default() });
        self.state.run = Some(Run { retry, ..Run::new(RunId::new(event.run_id)?, event.seq) });
        let (text, attachments) = Default::default();
        self.index.start = Some(pb::RunStarted { text, attachments, ..start.clone() }.into());
        let Some(proposed) = &start.gateway_call else { return Ok(()) };
        self.state.gateway = Some(Arc::new(pb::GatewayCheckpoint {
            caller: proposed.caller.clone(),
            digest: proposed.digest.clone(),
            takes_repeats: proposed.expects_approval,
            handed_over_at: None,
        }));
        (self.state.current_run_mut()?.needs_model, self.index.result) = (false, None);
        self.open_call(proposed.call.as_ref().ok_or_else(|| Error::missing("call"))?)
    }

    fn add_turn(&mut self, seq: Seq, turn: &pb::ModelResponded) -> Result<()> {
        spend(&mut self.state, Some(turn.usage.unwrap_or_default()))?;
        let run = woken(&mut self.state)?;
        (run.step, run.responded, run.retry) = (turn.step, Some(seq), None);
        run.unread_steering.take_if(|steering| *steering <= Seq(turn.prompt_seq));
        run.needs_model = run.unread_steering.is_some() || !turn.asked_again.is_empty();
        calls_in(turn).filter(|call| !call.reissued).try_for_each(|call| self.open_call(call))
    }

    fn open_call(&mut self, call: &pb::ToolCall) -> Result<()> {
        let (id, tool) = (CallId::new(&call.call_id)?, call.tool.clone());
        let record = CallRecord {
            problem: (!call.problem.is_empty()).then(|| call.problem.clone()),
            arguments_json: call.arguments_json.clone(),
            ..CallRecord::default()
        };
        self.index.calls.insert(id.clone(), record.into());
        let open = OpenCall { id, tool, phase: CallPhase::Proposed, sends: Sends::Never };
        self.state.current_run_mut()?.calls.push(open);
        Ok(())
    }

    fn settle_approval(&mut self, seq: Seq, approval: &pb::Approval) -> Result<()> {
        let run = woken(&mut self.state)?;
        run.call_mut(&approval.call_id)?.phase = CallPhase::Decided(ApprovalId::new(&approval.id)?);
        // This call need not wait for the next try at another call's tool.
        run.retry.iter_mut().for_each(|retry| retry.next_at = None);
        let remembered = &mut self.state.remembered_rules;
        if approval::lifts_its_rule(approval) && !remembered.contains(&approval.rule_digest) {
            remembered.push(approval.rule_digest.clone());
        }
        self.index.note_approval(approval, seq);
        Ok(())
    }

    fn start_call(&mut self, started: &pb::ToolCallStarted) -> Result<()> {
        let call = woken(&mut self.state)?.call_mut(&started.call_id)?;
        let approval = call.approval().cloned();
        if let Some(record) = self.index.calls.get_mut(&call.id).map(Arc::make_mut) {
            (record.starts, record.started_under) = (started.attempt, approval.clone());
            record.finding = None;
        }
        call.sends = Sends::MayHaveRun(started.attempt);
        call.phase = match call.offer().cloned() {
            _ if started.client => {
                let expires = started.expires_at.map(Into::into);
                CallPhase::Waiting { on: Wait::Client { approval }, expires }
            }
            _ if let Some(time) = started.wakes_at => {
                CallPhase::Waiting { on: Wait::Timer, expires: Some(time.into()) }
            }
            _ if !started.child_session_id.is_empty() => {
                let (session, activity) =
                    (SessionId::new(&started.child_session_id)?, Activity::Working);
                CallPhase::Waiting { on: Wait::Child { session, activity }, expires: None }
            }
            Some(offer) if !started.worker_id.is_empty() => {
                CallPhase::ForWorker { stage: WorkerStage::Claimed(offer), approval }
            }
            _ => CallPhase::Sent { approval },
        };
        Ok(())
    }

    /// A queued run can end too, without having started.
    fn finish_run(&mut self, run_id: &str, finished: &pb::RunFinished) {
        self.dequeue(run_id);
        if let Some(Run { id, started, .. }) = self.state.run.take_if(|run| *run.id == *run_id) {
            let (status, failure) = (finished.status(), finished.error.clone().map(Into::into));
            self.state.last_run = Some(EndedRun { id, started, status, failure });
        }
    }
}

/// The current run, which an event has given something to do.
fn woken(state: &mut State) -> Result<&mut Run> {
    let run = state.current_run_mut()?;
    run.set_paused(false);
    Ok(run)
}

/// Once people are asked about a gateway's call, repeating it must not ask them again.
fn note_asking(state: &mut State) {
    state.gateway.iter_mut().for_each(|call| Arc::make_mut(call).takes_repeats = true);
}

fn spend(state: &mut State, usage: Option<pb::Usage>) -> Result<()> {
    if let Some(usage) = usage {
        add_usage(&mut state.current_run_mut()?.usage, &usage);
        add_usage(&mut state.usage, &usage);
    }
    Ok(())
}

fn count_setbacks(state: &mut State, end: &pb::ToolCallFinished) {
    let mut more = end.setbacks.unwrap_or_default();
    more.denied = more.denied.saturating_add((end.outcome() == pb::Outcome::Denied).into());
    more.unknown = more.unknown.saturating_add((end.outcome() == pb::Outcome::Unknown).into());
    if state.parent.is_some() && more != pb::Setbacks::default() {
        let all = state.setbacks.get_or_insert_default();
        all.denied = all.denied.saturating_add(more.denied);
        all.unknown = all.unknown.saturating_add(more.unknown);
    }
}

//! To and from protobuf, where an empty string or a zero stands for "none". What is read and then
//! written again has the same bytes, and what breaks an invariant is refused.

use std::time::Duration;

use fermata_proto::{self as pb, Activity, CallState, IfBusy};

use crate::{
    call::{CallPhase, Offer, OpenCall, Sends, Wait, WorkerStage},
    error::{Error, ErrorKind, Result},
    failure::{Cause, RunFailure},
    ids::{ApprovalId, CallId, Epoch, Lease, Level, RunId, Seq, SessionId, SessionKey},
    state::{EndedRun, QueuedRun, Retry, Run, State, Status},
    time::{duration_from_proto, duration_to_proto},
};

impl TryFrom<Option<pb::Checkpoint>> for State {
    type Error = Error;

    fn try_from(checkpoint: Option<pb::Checkpoint>) -> Result<Self> {
        let stored = checkpoint.ok_or_else(|| Error::missing("checkpoint"))?;
        if Level(stored.level) > Level::CURRENT {
            let message = "the session holds something that this release does not know; upgrade it";
            return Err(ErrorKind::UpgradeNeeded.because(message));
        }
        read_state(stored).map_err(Error::broken)
    }
}

fn read_state(stored: pb::Checkpoint) -> Read<State> {
    Ok(State {
        seq: Seq(stored.seq),
        revision: stored.revision,
        agent: stored.agent,
        agent_version: (!stored.agent_version.is_empty()).then(|| stored.agent_version.into()),
        run: stored.run.map(read_run).transpose()?,
        queue: stored.queue.iter().map(read_queued).collect::<Read<_>>()?,
        usage: stored.usage,
        remembered_rules: stored.remembered_rules,
        level: Level(stored.level),
        bookmark: stored.bookmark.map(Into::into),
        parent: stored.parent.map(Into::into),
        setbacks: stored.setbacks,
        gateway: stored.gateway.map(Into::into),
        last_run: stored.last_run.map(read_ended).transpose()?,
    })
}

type Read<T> = Result<T, Box<dyn std::error::Error>>;

fn read_run(run: pb::RunCheckpoint) -> Read<Run> {
    let seq = |seq| (seq > 0).then_some(Seq(seq));
    Ok(Run {
        id: RunId::new(&run.id)?,
        started: Seq(run.started_seq),
        status: match (run.cancelling, run.restored, run.waiting) {
            (false, false, false) => Status::Active,
            (false, false, true) => Status::Paused,
            (false, true, paused) => Status::Restored { paused },
            (true, false, false) => Status::Cancelling,
            (true, ..) => return Err("a run that is cancelling is also held".into()),
        },
        calls: run.calls.into_iter().map(read_call).collect::<Read<_>>()?,
        retry: run.attempts.map(|attempts| Retry {
            spent: attempts.spent,
            last_failure: attempts.last_error.map(Into::into),
            failing_since: attempts.failing_since.map(Into::into),
            next_at: attempts.next_at.map(Into::into),
            treatment: attempts.treatment,
            text_fallback_reason: attempts.text_fallback_reason,
        }),
        worked: Duration::from_millis(run.working_millis),
        step: run.step,
        usage: run.usage,
        needs_model: run.needs_model,
        unread_steering: seq(run.unread_steering_seq),
        responded: seq(run.responded_seq),
        overtime: run.overtime,
        fallbacks: run.fallbacks,
        window_chars: run.window_chars,
    })
}

fn read_call(call: pb::OpenCall) -> Read<OpenCall> {
    let approval = (!call.approval_id.is_empty()).then(|| ApprovalId::new(&call.approval_id));
    let expires = call.expires_at.map(Into::into);
    let unfit = || format!("the fields of the call {:?} do not fit its state", call.call_id);
    let offer = call.offer.clone().map(|offer| read_offer(offer).ok_or_else(unfit)).transpose()?;
    let stage = match (call.state(), offer, call.worker_tool.as_str()) {
        (_, None, "") => None,
        (CallState::AwaitingWorker, None, tool) => Some(WorkerStage::Queued(tool.to_owned())),
        (CallState::AwaitingWorker, Some(offer), "") => Some(WorkerStage::Offered(offer.into())),
        (CallState::Started, Some(offer), "") => Some(WorkerStage::Claimed(offer.into())),
        _ => return Err(unfit().into()),
    };
    let phase = match (call.state(), approval.transpose()?, expires) {
        (_, approval, None) if let Some(stage) = stage => CallPhase::ForWorker { stage, approval },
        (CallState::Proposed, None, None) => CallPhase::Proposed,
        (CallState::AwaitingApproval, Some(id), _) => {
            CallPhase::Waiting { on: Wait::Approval(id), expires }
        }
        (CallState::AwaitingClient, approval, _) => {
            CallPhase::Waiting { on: Wait::Client { approval }, expires }
        }
        (CallState::Sleeping, None, Some(_)) => CallPhase::Waiting { on: Wait::Timer, expires },
        (CallState::AwaitingChild, None, _) => {
            let session = SessionId::new(&call.child_session_id)?;
            let activity = call.child_activity.try_into()?;
            CallPhase::Waiting { on: Wait::Child { session, activity }, expires }
        }
        (CallState::Decided, Some(id), None) => CallPhase::Decided(id),
        (CallState::Started, approval, None) => CallPhase::Sent { approval },
        _ => return Err(unfit().into()),
    };
    let sends = Sends::from(&call);
    let is_out = matches!(call.state(), CallState::Started | CallState::AwaitingClient);
    let has_child = !call.child_session_id.is_empty() || call.child_activity != 0;
    if (is_out && !matches!(sends, Sends::MayHaveRun(_)))
        || (call.unsent && call.attempt == 0)
        || has_child != (call.state() == CallState::AwaitingChild)
    {
        return Err(unfit().into());
    }
    Ok(OpenCall { id: CallId::new(&call.call_id)?, tool: call.tool, phase, sends })
}

fn read_offer(offer: pb::Offer) -> Option<Offer> {
    let pb::Offer { id, worker_id, attempt, rule, repeats, claim_by, timeout } = offer;
    let (claim_by, timeout) = (claim_by?.into(), duration_from_proto(timeout?));
    Some(Offer { id, worker_id, attempt, rule, repeats, claim_by, timeout })
}

impl From<&Offer> for pb::Offer {
    fn from(offer: &Offer) -> Self {
        let Offer { id, worker_id, attempt, rule, repeats, claim_by, timeout } = offer.clone();
        let (claim_by, timeout) = (Some(claim_by.into()), Some(duration_to_proto(timeout)));
        Self { id, worker_id, attempt, rule, repeats, claim_by, timeout }
    }
}

impl From<&pb::OpenCall> for Sends {
    fn from(call: &pb::OpenCall) -> Self {
        match call.attempt {
            0 => Self::Never,
            attempt if call.unsent => Self::Unreached(attempt),
            attempt => Self::MayHaveRun(attempt),
        }
    }
}

fn read_queued(queued: &pb::QueuedRun) -> Read<QueuedRun> {
    let interrupts = match queued.if_busy() {
        IfBusy::Queue => false,
        IfBusy::Interrupt => true,
        _ => return Err("a queued run neither waits its turn nor interrupts".into()),
    };
    let (id, seq) = (RunId::new(&queued.run_id)?, Seq(queued.seq));
    Ok(QueuedRun { id, seq, interrupts, restored: queued.restored })
}

fn read_ended(run: pb::EndedRun) -> Read<EndedRun> {
    let (id, started) = (RunId::new(&run.id)?, Seq(run.started_seq));
    Ok(EndedRun { id, started, status: run.status.try_into()?, failure: run.error.map(Into::into) })
}

impl From<&State> for pb::Checkpoint {
    fn from(state: &State) -> Self {
        Self {
            level: state.level.0,
            bookmark: state.bookmark.as_deref().cloned(),
            parent: state.parent.as_deref().cloned(),
            setbacks: state.setbacks,
            gateway: state.gateway.as_deref().cloned(),
            seq: state.seq.0,
            revision: state.revision,
            agent: state.agent.clone(),
            agent_version: state.agent_version.as_deref().unwrap_or_default().to_owned(),
            run: state.run.as_ref().map(Into::into),
            queue: state.queue.iter().map(Into::into).collect(),
            usage: state.usage,
            remembered_rules: state.remembered_rules.clone(),
            last_run: state.last_run.clone().map(|run| pb::EndedRun {
                id: run.id.to_string(),
                started_seq: run.started.0,
                status: run.status.into(),
                error: run.failure.map(Into::into),
            }),
        }
    }
}

impl From<&Run> for pb::RunCheckpoint {
    fn from(run: &Run) -> Self {
        Self {
            id: run.id.to_string(),
            started_seq: run.started.0,
            step: run.step,
            usage: run.usage,
            working_millis: run.worked.as_millis().try_into().unwrap_or(u64::MAX),
            calls: run.calls.iter().map(Into::into).collect(),
            needs_model: run.needs_model,
            unread_steering_seq: run.unread_steering.unwrap_or_default().0,
            responded_seq: run.responded.unwrap_or_default().0,
            cancelling: run.is_cancelling(),
            waiting: run.is_paused(),
            attempts: run.retry.clone().map(|retry| pb::Attempts {
                spent: retry.spent,
                last_error: retry.last_failure.map(Into::into),
                failing_since: retry.failing_since.map(Into::into),
                next_at: retry.next_at.map(Into::into),
                text_fallback_reason: retry.text_fallback_reason,
                treatment: retry.treatment,
            }),
            window_chars: run.window_chars,
            restored: matches!(run.status, Status::Restored { .. }),
            overtime: run.overtime,
            fallbacks: run.fallbacks,
        }
    }
}

impl From<&OpenCall> for pb::OpenCall {
    fn from(call: &OpenCall) -> Self {
        let state = match call.phase {
            CallPhase::Proposed => CallState::Proposed,
            CallPhase::Waiting { on: Wait::Approval(_), .. } => CallState::AwaitingApproval,
            CallPhase::Waiting { on: Wait::Client { .. }, .. } => CallState::AwaitingClient,
            CallPhase::Waiting { on: Wait::Timer, .. } => CallState::Sleeping,
            CallPhase::Waiting { on: Wait::Child { .. }, .. } => CallState::AwaitingChild,
            CallPhase::Decided(_) => CallState::Decided,
            CallPhase::Sent { .. } => CallState::Started,
            CallPhase::ForWorker { .. } if call.is_claimed() => CallState::Started,
            CallPhase::ForWorker { .. } => CallState::AwaitingWorker,
        };
        Self {
            call_id: call.id.to_string(),
            tool: call.tool.clone(),
            state: state.into(),
            attempt: call.sends.attempt(),
            approval_id: call.approval().map(|id| id.to_string()).unwrap_or_default(),
            expires_at: call.expires().map(Into::into),
            unsent: call.is_unreached(),
            worker_tool: call.queued_for().unwrap_or_default().to_owned(),
            offer: call.offer().map(|offer| offer.as_ref().into()),
            child_session_id: call.child().map(|id| id.to_string()).unwrap_or_default(),
            child_activity: call
                .child()
                .and(call.activity())
                .unwrap_or(Activity::Unspecified)
                .into(),
        }
    }
}

impl From<&QueuedRun> for pb::QueuedRun {
    fn from(queued: &QueuedRun) -> Self {
        let if_busy = if queued.interrupts { IfBusy::Interrupt } else { IfBusy::Queue }.into();
        Self {
            run_id: queued.id.to_string(),
            seq: queued.seq.0,
            if_busy,
            restored: queued.restored,
        }
    }
}

impl From<pb::RunError> for RunFailure {
    fn from(error: pb::RunError) -> Self {
        Self { cause: Cause::from_name(&error.reason), message: error.message }
    }
}

impl From<RunFailure> for pb::RunError {
    fn from(failure: RunFailure) -> Self {
        Self { reason: failure.cause.name().to_owned(), message: failure.message }
    }
}

impl TryFrom<Option<pb::SessionKey>> for SessionKey {
    type Error = Error;

    fn try_from(key: Option<pb::SessionKey>) -> Result<Self> {
        let key = key.ok_or_else(|| Error::missing("session"))?;
        Self::new(&key.tenant, &key.session_id)
    }
}

impl From<&SessionKey> for pb::SessionKey {
    fn from(key: &SessionKey) -> Self {
        Self { tenant: key.tenant.to_string(), session_id: key.id.to_string() }
    }
}

impl TryFrom<Option<pb::Lease>> for Lease {
    type Error = Error;

    fn try_from(lease: Option<pb::Lease>) -> Result<Self> {
        let pb::Lease { session, incarnation, epoch } =
            lease.ok_or_else(|| Error::missing("lease"))?;
        Ok(Self { session: session.try_into()?, incarnation, epoch: Epoch(epoch) })
    }
}

impl From<&Lease> for pb::Lease {
    fn from(lease: &Lease) -> Self {
        let (session, incarnation) = (Some((&lease.session).into()), lease.incarnation.clone());
        Self { session, incarnation, epoch: lease.epoch.0 }
    }
}

//! Commits what callers send: each input with its receipt and its effect on the lease, in one write.

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto::{
    self as pb, delete_then_continue_request::Answer, event::Kind, submit_input_request,
};
use fermata_session::{
    Draft, Level, RunId, Seq, SessionId, SessionKey,
    event::{self, approval_in},
    input::{
        self,
        gateway::{self, Place},
    },
    level::{self, Old},
    narrowed,
};

use super::{
    Committer,
    queries::end_of_run,
    receipts::{self, Ticket},
    rules::input::conclude,
};
use crate::{
    engine::Written,
    records::{
        Batch, Change, Head, PAGE_EVENTS, Records, Stamped, Writer, format, keys, no_such_session,
    },
};

enum Input {
    Message(pb::MessageInput),
    Cancel(pb::CancelInput),
    Retry(pb::RetryInput),
    Vote(pb::Vote),
    ClientResult(pb::ToolCallFinished),
    WorkerClaim(pb::CallRef),
    WorkerResult(pb::WorkerResult),
    Call(pb::CallInput),
    HandOver(pb::HandOverInput),
}

impl Input {
    /// The caller's RPC, which scopes its `request_id`.
    fn rpc(&self) -> &'static str {
        match self {
            Self::Message(it) if it.run.as_ref().is_some_and(|run| run.fork.is_some()) => {
                "ForkSession"
            }
            Self::Message(_) => "StartRun",
            Self::Cancel(_) => "CancelRun",
            Self::Retry(_) => "RetryRun",
            Self::Vote(_) => "Decide",
            Self::ClientResult(_) => "SubmitToolResult",
            Self::WorkerClaim(_) | Self::WorkerResult(_) => "ReportWork",
            Self::Call(_) | Self::HandOver(_) => "CallTool",
        }
    }
}

pub async fn take_input(
    committer: &Committer,
    request: pb::SubmitInputRequest,
) -> Result<pb::Accepted> {
    use submit_input_request::Input::*;
    let input = match request.input.ok_or_else(|| Error::missing("input"))? {
        Message(message) | NewerMessage(message) => Input::Message(message),
        Cancel(cancel) => Input::Cancel(cancel),
        Retry(retry) | NewerRetry(retry) => Input::Retry(retry),
        Call(call) => Input::Call(call),
        HandOver(result) => Input::HandOver(result),
    };
    accept(committer, &checked_origin(request.origin)?, request.session_id, &input).await
}

pub async fn take_answer(
    committer: &Committer,
    request: pb::DeleteThenContinueRequest,
) -> Result<pb::Accepted> {
    let origin = checked_origin(request.origin)?;
    let (session_id, input) = match request.answer.ok_or_else(|| Error::missing("answer"))? {
        Answer::Vote(vote) => {
            let found =
                committer.records.existing_approval(&origin.tenant, &vote.approval_id).await;
            let input = Input::Vote(vote);
            match found {
                // A receipt outlives its session.
                Err(error) if error.reason == Reason::ApprovalNotFound => {
                    let ticket = Ticket::new(&origin, input.rpc())?;
                    return ticket.first_reply(&committer.records).await?.ok_or(error);
                }
                found => (found?.session_id, input),
            }
        }
        Answer::ClientResult(answer) => (
            answer.session_id,
            Input::ClientResult(answer.result.ok_or_else(|| Error::missing("result"))?),
        ),
        Answer::WorkerClaim(call) => (call.session_id.clone(), Input::WorkerClaim(call)),
        Answer::WorkerResult(result) => {
            let call = result.call.as_ref().ok_or_else(|| Error::missing("call"))?;
            (call.session_id.clone(), Input::WorkerResult(result))
        }
    };
    accept(committer, &origin, session_id, &input).await
}

async fn accept(
    committer: &Committer,
    origin: &pb::Origin,
    session_id: String,
    input: &Input,
) -> Result<pb::Accepted> {
    let named = SessionKey::new(&origin.tenant, &session_id)?;
    let ticket = Ticket::new(origin, input.rpc())?;
    let mut race = committer.race(&named);
    loop {
        let mut old = committer.records.head(&named).await?;
        let (mut accepted, change) = match decide(committer, origin, &named, &mut old, input).await
        {
            Ok(decided) => decided,
            // A repeat may be refused for the very change that it made the first time.
            Err(refusal) => return ticket.first_reply(&committer.records).await?.ok_or(refusal),
        };
        let mut batch = committer.writer.batch();
        // An older store would answer a repeat with the bare receipt.
        let may_be_bare = origin.minted
            && accepted.approval.is_some()
            && format::is_raised(&committer.writer).await?;
        let bare = may_be_bare.then(|| receipts::without_texts(&accepted));
        ticket.record(&mut batch, bare.as_ref().unwrap_or(&accepted), committer.writer.now());
        accepted.changed = change.as_ref().map(|it| event::summarize(&it.head.state, &it.events));
        let needs_newer =
            change.as_ref().is_some_and(|it| it.head.state.level > Level(origin.level));
        let is_new = old.is_none();
        if is_new {
            batch.guard(&keys::restore(), None);
        }
        let stored = match change {
            Some(change)
                if change.head.holder.is_some()
                    && old.as_ref().is_none_or(|old| old.value.holder.is_none()) =>
            {
                accepted.grant = commit_and_grant(committer, batch, old.as_ref(), change).await?;
                accepted.grant.is_some()
            }
            Some(mut change) => committer.commit(batch, old.as_ref(), &mut change, None).await?,
            None => {
                batch.guard(&keys::heads().session(&named), old.map(|old| old.stamp));
                committer.writer.write(batch).await? == Written::Synced
            }
        };
        if stored && needs_newer {
            tracing::warn!(session = ?named, "an old runner took an input for a session that only an upgraded runner can go on with");
        }
        if stored {
            return Ok(accepted);
        }
        if let Some(first) = ticket.first_reply(&committer.records).await? {
            return Ok(first);
        }
        if is_new {
            committer.records.refuse_during_restore().await?;
        }
        race.lost().await?;
    }
}

/// No change means that the input had nothing to add. `old` is taken if it goes to a new session instead.
async fn decide(
    committer: &Committer,
    origin: &pb::Origin,
    key: &SessionKey,
    old: &mut Option<Stamped<Head>>,
    input: &Input,
) -> Result<(pb::Accepted, Option<Change>)> {
    let (now, mut key) = (committer.writer.now(), key.clone());
    if let Input::Call(call) = input {
        let found = old.as_ref().map(|old| &*old.value.state);
        match gateway::place(found, call, now)? {
            Place::Repeat(run, started) => {
                let (session_id, run_id) = (key.id.to_string(), run.to_string());
                let (after_seq, last_seq) = (started.previous().0, started.0);
                let first =
                    pb::Accepted { session_id, run_id, after_seq, last_seq, ..Default::default() };
                return Ok((first, None));
            }
            Place::Findable => {}
            Place::Spare => (key.id, *old) = (SessionId::new(&call.spare_session_id)?, None),
        }
    }
    let mut head = match (old, input) {
        (Some(old), _) => old.value.clone(),
        (None, Input::Message(_) | Input::Call(_)) => {
            Head::new(key.clone(), committer.writer.new_incarnation(), now)
        }
        (None, _) => return Err(no_such_session(&key)),
    };
    let mut draft = head.draft(&origin.actor, now);
    let mut accepted = apply(&committer.records, &mut head, &mut draft, origin, input).await?;
    fit(&committer.writer, &head, &mut draft, Level(origin.level)).await?;
    // The reply shows the approval as it is stored.
    if let (Some(reply), Some(stored)) =
        (&mut accepted.approval, draft.events.first().and_then(approval_in))
    {
        reply.clone_from(stored);
    }
    accepted.session_id = key.id.to_string();
    (accepted.after_seq, accepted.last_seq) = (head.state.seq.0, draft.state().seq.0);
    let is_changed = !draft.events.is_empty() || draft.state().gateway != head.state.gateway;
    let change = is_changed.then(|| conclude(head, draft, origin));
    Ok((accepted, change.transpose()?))
}

/// Leaves out the input's details unless every store, and whichever runner goes on, knows them.
async fn fit(writer: &Writer, head: &Head, draft: &mut Draft, relay: Level) -> Result<()> {
    let (Draft { session, events, .. }, before) = (draft, head.state.level);
    let mut needed = level::raise(&mut session.state, events);
    let runner = if head.holder.is_some() { head.holder_level } else { relay };
    if session.state.level > runner.max(before) {
        needed = level::lower(&mut session.state, events, before, Old::Runner);
    }
    if needed > Level::FIRST && needed > format::highest_level(writer).await? {
        needed = level::lower(&mut session.state, events, before, Old::Store);
    }
    format::allow(writer, needed).await
}

/// Reads what the core's rule for the input needs, and applies it.
async fn apply(
    records: &Records,
    head: &mut Head,
    draft: &mut Draft,
    origin: &pb::Origin,
    input: &Input,
) -> Result<pb::Accepted> {
    let run = match input {
        Input::Message(message) => {
            let is_root = head.state.ancestors().is_empty();
            let steered = head.state.run.as_ref().filter(|run| is_root && !run.is_cancelling());
            if let Some(run) = steered.filter(|_| message.if_busy() == pb::IfBusy::Steer)
                && let Some(Kind::RunStarted(current)) = kind_at(records, head, run.started).await?
                && let Some(asked) = &message.run
            {
                input::check_steering(&current, asked)?;
            }
            head.labels.extend(message.labels.clone());
            let request_id = if origin.minted { "" } else { &origin.request_id };
            let pending = records.pending_approvals(head).await?;
            Some(input::message(draft, &pending, message, request_id)?)
        }
        Input::Cancel(cancel) => {
            let named =
                (!cancel.run_id.is_empty()).then(|| RunId::new(&cancel.run_id)).transpose()?;
            if let Some(named) = &named {
                end_of_run(records, head, named).await?;
            }
            input::cancel(
                draft,
                &records.pending_approvals(head).await?,
                named,
                cancel.clear_queue,
            )?
        }
        Input::Retry(retry) => {
            let mut retry = retry.clone();
            // A runner of level 0 cannot read which tools the run had, and would give it them all.
            if Level(origin.level) < head.state.level
                && let Some((last, start)) = head.state.last_run.as_ref().zip(retry.run.as_mut())
                && let Some(Kind::RunStarted(earlier)) =
                    kind_at(records, head, last.started).await?
            {
                (start.tools, start.output_schema_json) =
                    (earlier.tools, earlier.output_schema_json);
                // Nor does it know of a cap on cost, or of the request's own limits.
                let max_cost_micros = earlier.budget.unwrap_or_default().max_cost_micros;
                let own = pb::Budget { max_cost_micros, ..start.budget.unwrap_or_default() };
                start.budget = Some(narrowed(own, earlier.requested_budget.unwrap_or_default()));
                start.requested_budget = earlier.requested_budget;
            }
            Some(input::retry(draft, &retry)?)
        }
        Input::WorkerClaim(call) => {
            Some(input::claim(draft, call, arguments_of(records, head, &call.call_id).await?)?)
        }
        Input::WorkerResult(result) => Some(input::worker_result(draft, result)?),
        Input::ClientResult(result) => Some(input::client_result(draft, result)?),
        Input::Call(call) => Some(gateway::start(draft, call)?),
        Input::HandOver(result) => {
            gateway::hand_over(draft, result);
            None
        }
        Input::Vote(vote) => {
            // Read after the head, so that the head's guard covers it.
            let stored = records.existing_approval(&head.key.tenant, &vote.approval_id).await?;
            let approval = Some(input::vote(draft, &stored, vote)?);
            return Ok(pb::Accepted { run_id: stored.run_id, approval, ..Default::default() });
        }
    };
    Ok(pb::Accepted { run_id: run.as_deref().unwrap_or_default().to_owned(), ..Default::default() })
}

async fn kind_at(records: &Records, head: &Head, seq: Seq) -> Result<Option<Kind>> {
    Ok(records.events(head, seq.previous().0, 1).await?.pop().and_then(|event| event.kind))
}

/// As approved or, for a call that needed no approval, as it was proposed. Empty unless the call is on
/// offer.
async fn arguments_of(records: &Records, head: &Head, call_id: &str) -> Result<String> {
    let run = head.state.run.as_ref();
    let call = run.and_then(|run| run.call(call_id)).filter(|call| call.offer().is_some());
    let Some((run, call)) = run.zip(call) else { return Ok(String::new()) };
    if let Some(id) = call.approval() {
        return Ok(records.existing_approval(&head.key.tenant, id).await?.arguments_json);
    }
    let proposed = match kind_at(records, head, run.turn_boundary()).await? {
        Some(Kind::ModelResponded(turn)) => event::calls_in(&turn)
            .find(|it| it.call_id == call_id)
            .map(|it| it.arguments_json.clone()),
        Some(Kind::RunStarted(start)) => {
            start.gateway_call.and_then(|it| it.call).map(|it| it.arguments_json)
        }
        _ => None,
    };
    proposed
        .ok_or_else(|| Reason::DamagedRecord.because(format!("the log lacks the call {call_id:?}")))
}

/// Stores a change that leases the session to the caller, and reads the start of the log while the
/// disk syncs, which usually spares the caller a load. `None` if the session changed meanwhile.
async fn commit_and_grant(
    committer: &Committer,
    batch: Batch,
    old: Option<&Stamped<Head>>,
    mut change: Change,
) -> Result<Option<pb::Grant>> {
    let (holder, level) = (change.head.holder.clone(), change.head.holder_level);
    // A failed read must not fail the input: the runner's own load will tell.
    let read = async {
        // A runner that knows bookmarks reads from there by itself.
        match old.filter(|old| old.value.state.bookmark.is_none() || level == Level::FIRST) {
            Some(old) => {
                committer.records.events(&old.value, 0, PAGE_EVENTS).await.unwrap_or_default()
            }
            None => Vec::new(),
        }
    };
    let (stored, mut events) =
        futures::join!(committer.commit(batch, old, &mut change, holder.as_deref()), read);
    if events.len() as u64 == old.map_or(0, |old| old.value.state.seq.0) {
        events.append(&mut change.events);
    }
    Ok(stored?.then(|| pb::Grant { events, ..change.head.grant(committer.writer.now()) }))
}

fn checked_origin(origin: Option<pb::Origin>) -> Result<pb::Origin> {
    let origin = origin.ok_or_else(|| Error::missing("origin"))?;
    limits::check_id("tenant", &origin.tenant)?;
    limits::check_id("actor", &origin.actor)?;
    if !origin.claim_agents.is_empty() {
        limits::check_id("runner_id", &origin.runner_id)?;
    }
    Ok(origin)
}

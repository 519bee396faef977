//! Commits what callers send: each input with its receipt and its effect on the lease, in one write.

use fermata_common::{Error, Reason, Result, checkpoint::Draft, limits};
use fermata_proto::{self as pb, delete_then_continue_request::Answer, submit_input_request};

use crate::{
    Store,
    batch::Batch,
    checkpoints::PAGE_EVENTS,
    engine::Written,
    head::{Change, Head},
    keys,
    receipts::Ticket,
    records::{Stamped, no_such_session},
    rules::{answer, input},
};

enum Input {
    Message(pb::MessageInput),
    Cancel(pb::CancelInput),
    Retry(pb::RetryInput),
    Vote(pb::Vote),
    ClientResult(pb::ToolCallFinished),
}

impl Input {
    /// The caller's RPC, which scopes its `request_id`.
    fn rpc(&self) -> &'static str {
        match self {
            Self::Message(_) => "StartRun",
            Self::Cancel(_) => "CancelRun",
            Self::Retry(_) => "RetryRun",
            Self::Vote(_) => "Decide",
            Self::ClientResult(_) => "SubmitToolResult",
        }
    }
}

impl Store {
    pub(crate) async fn take_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted> {
        let input = match request.input.ok_or_else(|| Error::missing("input"))? {
            submit_input_request::Input::Message(message) => Input::Message(message),
            submit_input_request::Input::Cancel(cancel) => Input::Cancel(cancel),
            submit_input_request::Input::Retry(retry) => Input::Retry(retry),
        };
        self.accept(&checked_origin(request.origin)?, request.session_id, &input).await
    }

    pub(crate) async fn take_answer(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted> {
        let origin = checked_origin(request.origin)?;
        let (session_id, input) = match request.answer.ok_or_else(|| Error::missing("answer"))? {
            Answer::Vote(vote) => {
                let found = self.records.existing_approval(&origin.tenant, &vote.approval_id).await;
                let input = Input::Vote(vote);
                match found {
                    // A receipt outlives its session.
                    Err(error) if error.reason == Reason::ApprovalNotFound => {
                        let ticket = Ticket::new(&origin, input.rpc())?;
                        return self.first_reply(&ticket).await?.ok_or(error);
                    }
                    found => (found?.session_id, input),
                }
            }
            Answer::ClientResult(answer) => (
                answer.session_id,
                Input::ClientResult(answer.result.ok_or_else(|| Error::missing("result"))?),
            ),
        };
        self.accept(&origin, session_id, &input).await
    }

    async fn accept(
        &self,
        origin: &pb::Origin,
        session_id: String,
        input: &Input,
    ) -> Result<pb::Accepted> {
        let key =
            input::checked_key(Some(pb::SessionKey { tenant: origin.tenant.clone(), session_id }))?;
        let ticket = Ticket::new(origin, input.rpc())?;
        let mut race = self.race(&key);
        loop {
            let old = self.records.head(&key).await?;
            let (mut accepted, change) = match self.decide(origin, &key, old.as_ref(), input).await
            {
                Ok(decided) => decided,
                // A repeat may be refused for the very change that it made the first time.
                Err(refusal) => return self.first_reply(&ticket).await?.ok_or(refusal),
            };
            let mut batch = self.batch();
            ticket.record(&mut batch, &accepted, self.host.now());
            let is_new = old.is_none();
            if is_new {
                batch.guard(&keys::restore(), None);
            }
            let stored = match change {
                Some(change)
                    if change.head.is_held()
                        && !old.as_ref().is_some_and(|old| old.value.is_held()) =>
                {
                    accepted.grant = self.commit_and_grant(batch, old.as_ref(), change).await?;
                    accepted.grant.is_some()
                }
                Some(mut change) => self.commit(batch, old.as_ref(), &mut change, "").await?,
                None => {
                    batch.guard(&keys::heads().session(&key), old.map(|old| old.stamp));
                    self.write(batch).await? == Written::Synced
                }
            };
            if stored {
                return Ok(accepted);
            }
            if let Some(first) = self.first_reply(&ticket).await? {
                return Ok(first);
            }
            if is_new {
                self.refuse_during_restore().await?;
            }
            race.lost().await?;
        }
    }

    /// Reads what the input's rule needs, and applies it. No change means that it had nothing to add.
    async fn decide(
        &self,
        origin: &pb::Origin,
        key: &pb::SessionKey,
        old: Option<&Stamped<Head>>,
        input: &Input,
    ) -> Result<(pb::Accepted, Option<Change>)> {
        let now = self.host.now();
        let mut head = match (old, input) {
            (Some(old), _) => old.value.clone(),
            (None, Input::Message(_)) => Head::new(key.clone(), self.new_incarnation(), now),
            (None, _) => return Err(no_such_session(key)),
        };
        let mut draft = Draft::after(&head.checkpoint, &key.session_id, &origin.actor, now);
        let mut accepted = pb::Accepted {
            session_id: key.session_id.clone(),
            after_seq: head.checkpoint.seq,
            ..Default::default()
        };
        accepted.run_id = match input {
            Input::Message(message) => {
                if let Some(run) = draft
                    .run()
                    .filter(|run| message.if_busy() == pb::IfBusy::Steer && !run.cancelling)
                {
                    let started =
                        self.records.events(&head, run.started_seq.saturating_sub(1), 1).await?;
                    input::check_steering(started.first(), message)?;
                }
                head.labels.extend(message.labels.clone());
                let request_id = if origin.minted { "" } else { &origin.request_id };
                input::message(
                    &mut draft,
                    &self.records.pending_approvals(&head).await?,
                    message,
                    request_id,
                )?
            }
            Input::Cancel(cancel) => {
                if !cancel.run_id.is_empty() {
                    self.end_of_run(&head, &cancel.run_id).await?;
                }
                input::cancel(&mut draft, &self.records.pending_approvals(&head).await?, cancel)
            }
            Input::Retry(retry) => input::retry(&mut draft, retry)?,
            Input::Vote(vote) => {
                // Read after the head, so that the head's guard covers it.
                let stored = self.records.existing_approval(&key.tenant, &vote.approval_id).await?;
                if stored.state() == pb::ApprovalState::Pending
                    && !head.pending_approval_ids().any(|id| id == stored.id)
                {
                    return Err(Reason::ApprovalSettled
                        .because(format!("the call of the approval {} has ended", stored.id)));
                }
                accepted.approval = Some(answer::vote(&mut draft, &stored, vote)?);
                stored.run_id
            }
            Input::ClientResult(result) => {
                answer::client_result(&mut draft, result)?;
                draft.run().map(|run| run.id.clone()).unwrap_or_default()
            }
        };
        accepted.last_seq = draft.checkpoint.seq;
        let change = if draft.events.is_empty() {
            None
        } else {
            Some(input::conclude(head, draft, origin)?)
        };
        Ok((accepted, change))
    }

    /// Stores a change that leases the session to the caller, and reads the start of the log while the
    /// disk syncs, which usually spares the caller a load. `None` if the session changed meanwhile.
    async fn commit_and_grant(
        &self,
        batch: Batch,
        old: Option<&Stamped<Head>>,
        mut change: Change,
    ) -> Result<Option<pb::Grant>> {
        let holder = change.head.holder.clone();
        // A failed read must not fail the input: the runner's own load will tell.
        let read = async {
            match old {
                Some(old) => {
                    self.records.events(&old.value, 0, PAGE_EVENTS).await.unwrap_or_default()
                }
                None => Vec::new(),
            }
        };
        let (stored, mut events) =
            futures::join!(self.commit(batch, old, &mut change, &holder), read);
        if events.len() as u64 == old.map_or(0, |old| old.value.checkpoint.seq) {
            events.append(&mut change.events);
        }
        Ok(stored?.then(|| pb::Grant { events, ..self.grant_of(change.head) }))
    }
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

//! `ForkSession`.

use fermata_common::{Principal, Result, Role, limits};
use fermata_proto::{self as pb, submit_input_request::Input};
use fermata_session::{Seq, SessionKey, input::require_conversation};

use super::{
    runs::{Runs, asked_as, start_of},
    submit::Submission,
};
use crate::{
    agent::history::{self, Branch},
    schedules,
    store::retry,
};

impl Runs {
    pub async fn fork_session(
        &self,
        principal: &Principal,
        request: pb::ForkSessionRequest,
        traceparent: &str,
    ) -> Result<pb::ForkSessionResponse> {
        principal.require(&[Role::Caller])?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        let source = principal.session(&request.session_id)?;
        limits::check_optional_id("run_id", &request.run_id)?;
        limits::check_optional_id("new_session_id", &request.new_session_id)?;
        let new_id = match request.new_session_id.as_str() {
            "" => self.host.mint("ses"),
            id => id.to_owned(),
        };
        let accepted = match self.copy(&source, request, traceparent).await {
            Ok(message) => {
                self.submitter
                    .submit(admission, Submission::Input(new_id, Input::Message(message)))
                    .await
            }
            Err(refusal) => {
                let run =
                    Some(pb::RunStarted { fork: Some(Default::default()), ..Default::default() });
                let runless = Input::Message(pb::MessageInput { run, ..Default::default() });
                self.unless_repeat(admission, new_id, runless, refusal).await
            }
        }?;
        // As stored, so that a repeat gets the same reply, however far the original has gone since.
        let start = self
            .store
            .start(&principal.session(&accepted.session_id)?, Seq(accepted.last_seq))
            .await;
        let fork = match start {
            Err(error) if error.is_transient() => return Err(error),
            start => start.ok().and_then(|start| start.fork),
        };
        Ok(pb::ForkSessionResponse {
            session_id: accepted.session_id,
            run_id: accepted.run_id,
            fork,
        })
    }

    async fn copy(
        &self,
        source: &SessionKey,
        request: pb::ForkSessionRequest,
        traceparent: &str,
    ) -> Result<pb::MessageInput> {
        let found = self.store.session(source, "").await?;
        let state = found.checkpoint.try_into()?;
        require_conversation(&state, "cannot be forked")?;
        let latest = state.run.map(|run| run.id).or(state.last_run.map(|run| run.id));
        let run_id = if request.run_id.is_empty() {
            latest.as_deref().unwrap_or_default().to_owned()
        } else {
            request.run_id
        };
        let (session_id, after_step) = (request.session_id, request.after_step);
        let mut branch =
            Branch::new(pb::Fork { session_id, run_id, after_step, ..Default::default() });
        let mut after = Seq(0);
        while after < state.seq {
            let events = retry::briefly(|| self.store.page(source, after, 0)).await?.events;
            events.iter().try_for_each(|event| event.try_into().map(|event| branch.push(event)))?;
            after = events.last().map_or(state.seq, |last| Seq(last.seq));
        }
        let (earlier, messages, fork) = branch.finish()?;
        let agent = self.agents.find(&source.tenant, &earlier.agent, "").await?;
        let fresh = start_of(&agent, &request.instructions, traceparent);
        let text = if request.text.trim().is_empty() { String::new() } else { request.text };
        let mut labels = found.session.unwrap_or_default().labels;
        labels.remove(schedules::LABEL);
        Ok(pb::MessageInput {
            run_id: self.host.mint("run"),
            run: Some(pb::RunStarted { text, fork: Some(fork), ..asked_as(earlier, fresh) }),
            // With ids of their own, so that no idempotency key carries over.
            history: history::import(messages, &mut || self.host.mint("call"))?,
            labels,
            ..Default::default()
        })
    }
}

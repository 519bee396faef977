//! Questions and sleeps.

use fermata_proto::{self as pb, ApprovalKind, Outcome, event::Kind};

use super::{
    Planner, Policy, Proposer, Request, Tool,
    gate::{BUILT_IN, start_of},
};
use crate::{approval::Terms, call::OpenCall, error::Result, limits, log_index::CallRecord};

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    /// For a tool on `Route::Pause`.
    pub(super) fn pause(
        &mut self,
        tool: &C::Tool,
        call: &OpenCall,
        record: &CallRecord,
    ) -> Result<()> {
        match tool.request(&record.arguments_json) {
            _ if self.run()?.unread_steering.is_some() => self.supersede(call),
            Ok(Request::Question(question)) => self.ask_question(call, question),
            Ok(Request::Sleep(time)) => {
                let started = start_of(call, record, 1, BUILT_IN.to_owned());
                let wakes_at = Some((self.at.now + time).into());
                self.draft()
                    .record(Kind::ToolCallStarted(pb::ToolCallStarted { wakes_at, ..started }))
            }
            Ok(Request::Child(_)) => Err(crate::Error::broken("a sub-agent is on the wrong route")),
            Err(problem) => self.draft().drop_call(call, Outcome::Error, &problem),
        }
    }

    /// For a tool that has stopped in the middle of a call, to ask.
    pub(super) fn tool_asks(&mut self, call: &OpenCall, question: &pb::Question) -> Result<()> {
        let run = self.run()?;
        let why = if run.is_cancelling() || run.unread_steering.is_some() {
            "the user had moved on".to_owned()
        } else if self.index().call(&call.id)?.questions >= limits::QUESTIONS_PER_CALL {
            format!("it has asked {} times already", limits::QUESTIONS_PER_CALL)
        } else {
            return self.ask_question(call, question.clone());
        };
        let text =
            format!("The tool stopped to ask a question, but {why}. It asked: {}", question.text);
        self.draft().finish_call(call, Outcome::Error, text)
    }

    fn ask_question(&mut self, call: &OpenCall, question: pb::Question) -> Result<()> {
        let terms = Terms { rule: BUILT_IN.to_owned(), quorum: 1, ..Terms::default() };
        let approval = self.new_approval(call, ApprovalKind::Question, terms)?;
        self.request_approval(pb::Approval { question: Some(question), ..approval })
    }
}

//! Copies a log's conversation up to a step, as the history that a fork begins with.

use std::collections::VecDeque;

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto::{self as pb, Outcome, Role};
use fermata_session::{
    event::{Event, Kind, calls_in, text_of},
    plan::BUILT_IN,
};
use prost::Message;

/// The copy is one event. Past this, its oldest messages are left out.
const HISTORY_BYTES: usize = 3 << 20;
/// What a call gains when it is imported.
const CALL_BYTES: usize = 256;
const LATER_CALLS: usize = 100;
const LATER_ARGUMENTS_BYTES: usize = 1000;
const NOT_RUN: &str = "The call did not run: the conversation was copied before it was sent.";
const NO_RESULT: &str = "The outcome of this call is unknown: it was sent, and had no result yet when the conversation was copied. Do not repeat it.";

/// A message and, if it is a turn, the results of its calls.
struct Exchange {
    message: pb::HistoryMessage,
    results: Vec<pb::HistoryMessage>,
    /// The session's first message, or that of the latest run.
    is_pinned: bool,
}

impl Exchange {
    fn bytes(&self) -> usize {
        self.results.iter().map(|it| it.encoded_len() + CALL_BYTES).sum::<usize>()
            + self.message.encoded_len()
            + CALL_BYTES
    }
}

/// Takes every event of the source, in order.
pub struct Branch {
    fork: pb::Fork,
    /// Once the run has been reached: how it started, and its steps so far.
    run: Option<(pb::RunStarted, u32)>,
    is_past_step: bool,
    exchanges: VecDeque<Exchange>,
    bytes: usize,
    left_out: usize,
    later_ids: Vec<String>,
}

impl Branch {
    /// `fork` names the run and the step.
    pub fn new(fork: pb::Fork) -> Self {
        Self {
            fork,
            run: None,
            is_past_step: false,
            exchanges: VecDeque::new(),
            bytes: 0,
            left_out: 0,
            later_ids: Vec::new(),
        }
    }

    pub fn push(&mut self, event: Event) {
        let is_the_run = event.run_id == self.fork.run_id;
        match event.kind {
            Kind::RunStarted(start) if !self.is_past_step => {
                if start.retry_of.is_empty()
                    && !(start.text.is_empty() && start.attachments.is_empty())
                {
                    self.exchanges.iter_mut().skip(1).for_each(|earlier| earlier.is_pinned = false);
                    self.add(user(&start.text, &start.attachments), true);
                }
                // A fork of a fork does not undo the first original's calls either.
                if let Some(earlier) = &start.fork {
                    self.later_ids.resize(earlier.later_calls.len(), String::new());
                    self.fork.later_calls.clone_from(&earlier.later_calls);
                    self.fork.more_calls = earlier.more_calls;
                }
                if is_the_run {
                    (self.run, self.is_past_step) =
                        (Some((start.clone(), 0)), self.fork.after_step == 0);
                }
            }
            Kind::Steered(message) if !self.is_past_step => {
                self.add(user(&message.text, &message.attachments), false)
            }
            Kind::HistoryImported(history) => {
                for message in &history.messages {
                    match message.role() {
                        Role::Tool => self.set_result(message.clone()),
                        _ => self.add(message.clone(), self.exchanges.is_empty()),
                    }
                }
            }
            Kind::ModelResponded(turn) => {
                if !self.is_past_step {
                    self.add(assistant(turn), false);
                }
                if let Some((_, steps)) = self.run.as_mut().filter(|_| is_the_run) {
                    *steps = turn.step;
                    self.is_past_step |= turn.step >= self.fork.after_step;
                }
            }
            Kind::CallStarted(started) => self.note_start(started),
            Kind::CallFinished(end) => {
                if let Some(index) = self.later_ids.iter().position(|id| *id == end.call_id) {
                    self.fork.later_calls[index].outcome = end.outcome;
                }
                let message = pb::HistoryMessage {
                    attachments: end.attachments.clone(),
                    ..result(&end.call_id, end.outcome(), &end.text)
                };
                self.set_result(message);
            }
            Kind::RunStarted(_)
            | Kind::Steered(_)
            | Kind::Queued(..)
            | Kind::HistorySummarized(_)
            | Kind::ApprovalRequested(_)
            | Kind::ApprovalChanged(_)
            | Kind::ApprovalSettled(_)
            | Kind::Relayed
            | Kind::CallReconciled(_)
            | Kind::CancelRequested
            | Kind::RunFinished(_) => {}
        }
    }

    /// Gives how the run had started, the messages to import, and the fork's record.
    pub fn finish(self) -> Result<(pb::RunStarted, Vec<pb::HistoryMessage>, pb::Fork)> {
        let pb::Fork { session_id, run_id, after_step, .. } = &self.fork;
        let (start, steps) = self.run.ok_or_else(|| {
            Reason::RunNotFound.because(format!(
                "the session {session_id:?} has no run {run_id:?} that has started"
            ))
        })?;
        if *after_step > steps {
            return Err(Error::invalid(format!(
                "there is no step {after_step}: after_step can be 0 to {steps} for the run {run_id}"
            )));
        }
        let (mut messages, mut left_out) = (Vec::new(), self.left_out);
        for Exchange { message, results, is_pinned } in self.exchanges {
            if !is_pinned && left_out > 0 {
                let note = format!(
                    "[{} earlier messages are not part of this copy.]",
                    std::mem::take(&mut left_out)
                );
                messages.push(user(&note, &[]));
            }
            messages.extend([message].into_iter().chain(results));
        }
        Ok((start, messages, self.fork))
    }

    fn add(&mut self, message: pb::HistoryMessage, is_pinned: bool) {
        let results = message
            .tool_calls
            .iter()
            .map(|call| result(&call.call_id, Outcome::Cancelled, NOT_RUN))
            .collect();
        let exchange = Exchange { message, results, is_pinned };
        self.bytes += exchange.bytes();
        self.exchanges.push_back(exchange);
        self.make_room();
    }

    /// Gives false if the call is not part of the copy.
    fn change_call(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut pb::ToolCall, &mut pb::HistoryMessage),
    ) -> bool {
        let found = self
            .exchanges
            .iter_mut()
            .rev()
            .find_map(|it| Some((it.results.iter().position(|it| it.call_id == id)?, it)));
        let Some((index, exchange)) = found else { return false };
        self.bytes -= exchange.bytes();
        change(&mut exchange.message.tool_calls[index], &mut exchange.results[index]);
        self.bytes += exchange.bytes();
        self.make_room();
        true
    }

    fn set_result(&mut self, message: pb::HistoryMessage) {
        self.change_call(&message.call_id.clone(), |_, result| *result = message);
    }

    fn note_start(&mut self, started: &pb::ToolCallStarted) {
        let is_copied = self.change_call(&started.call_id, |call, ended| {
            // A person may have edited them.
            call.arguments_json.clone_from(&started.arguments_json);
            *ended = result(&started.call_id, Outcome::Unknown, NO_RESULT);
        });
        if is_copied || !self.is_past_step || started.attempt > 1 || started.rule == BUILT_IN {
            return;
        }
        if self.later_ids.len() == LATER_CALLS {
            self.fork.more_calls = self.fork.more_calls.saturating_add(1);
            return;
        }
        self.later_ids.push(started.call_id.clone());
        self.fork.later_calls.push(pb::LaterCall {
            tool: started.tool.clone(),
            arguments: limits::clip(&started.arguments_json, LATER_ARGUMENTS_BYTES).to_owned(),
            outcome: Outcome::Unknown.into(),
        });
    }

    /// The newest exchange stays in any case. If that is too much, the import says so.
    fn make_room(&mut self) {
        while self.bytes > HISTORY_BYTES
            && let Some(oldest) = self
                .exchanges
                .iter()
                .position(|it| !it.is_pinned)
                .filter(|at| at + 1 < self.exchanges.len())
        {
            self.bytes -= self.exchanges.remove(oldest).map_or(0, |it| it.bytes());
            self.left_out += 1;
        }
    }
}

fn user(text: &str, attachments: &[pb::Attachment]) -> pb::HistoryMessage {
    pb::HistoryMessage {
        role: Role::User.into(),
        text: text.to_owned(),
        attachments: attachments.to_vec(),
        ..Default::default()
    }
}

/// Without its reasoning, which is bound to the original's prompt.
fn assistant(turn: &pb::ModelResponded) -> pb::HistoryMessage {
    let is_nameable = |call: &&pb::ToolCall| limits::check_id("tool", &call.tool).is_ok();
    let calls =
        calls_in(turn).filter(|call| !call.reissued).filter(is_nameable).map(|call| pb::ToolCall {
            call_id: call.call_id.clone(),
            tool: call.tool.clone(),
            arguments_json: call.arguments_json.clone(),
            ..Default::default()
        });
    pb::HistoryMessage {
        role: Role::Assistant.into(),
        text: text_of(&turn.parts),
        tool_calls: calls.collect(),
        ..Default::default()
    }
}

fn result(call_id: &str, outcome: Outcome, text: &str) -> pb::HistoryMessage {
    let (role, call_id, outcome, text) =
        (Role::Tool.into(), call_id.to_owned(), outcome.into(), text.to_owned());
    pb::HistoryMessage { role, call_id, outcome, text, ..Default::default() }
}

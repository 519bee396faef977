//! A session as a chat shows it, folded from its events and deltas. It holds nothing that a browser
//! must not see: no instructions, context or reasoning.

use std::collections::VecDeque;

use fermata_proto::{self as pb, ApprovalState, Outcome, Role, delta::Content, event::Kind};
use fermata_session::event::{approval_in, calls_in, relayed_in, text_of};
use prost::Message;
use serde_json::json;

/// Past this, the oldest messages are left out. Clients send all that they hold with each request.
const CHAT_BYTES: usize = 8 << 20;
/// Every question shows as a call of this tool.
const ASK_USER: &str = "ask_user";

#[derive(Default)]
pub struct Chat {
    pub exchanges: VecDeque<Exchange>,
    /// Of the latest event.
    pub seq: u64,
    /// Rises with each change that is more than an addition to the last reply.
    pub rewrites: u64,
    /// At least its size.
    bytes: usize,
}

/// A user's message, and the reply up to the next.
#[derive(Default)]
pub struct Exchange {
    /// The reply's. It ends with the `seq` at which the exchange begins.
    pub id: String,
    pub run_id: String,
    pub seq: u64,
    /// Both are empty for a retry.
    pub text: String,
    pub attachments: Vec<pb::Attachment>,
    pub steps: Vec<Step>,
    pub end: Option<pb::RunFinished>,
}

/// One turn of the model.
#[derive(Default)]
pub struct Step {
    pub text: String,
    /// Rises when `text` begins anew.
    pub version: u32,
    /// Set while the text is still arriving.
    pub attempt: Option<u32>,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments_json: String,
    pub state: CallState,
    /// Of its latest change.
    pub seq: u64,
}

pub enum CallState {
    Open,
    /// For an approval or an answer.
    Waits(Box<pb::Approval>),
    ForClient,
    Ended(Outcome, String),
}

/// What a chat answers. It names the revision, so that nobody approves arguments that they did not see.
pub fn approval_id(approval: &pb::Approval) -> String {
    match approval.revision {
        0 | 1 => approval.id.clone(),
        revision => format!("{}.{revision}", approval.id),
    }
}

impl Exchange {
    pub fn seq_in(id: &str) -> Option<u64> {
        id.rsplit_once('.')?.1.parse().ok()
    }

    /// `None` if it has no user's message.
    pub fn message_id(&self) -> Option<String> {
        (!self.text.is_empty() || !self.attachments.is_empty()).then(|| format!("{}.user", self.id))
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().flat_map(|step| &step.calls)
    }

    fn draft(&mut self) -> &mut Step {
        if self.steps.last().is_none_or(|step| step.attempt.is_none()) {
            self.steps.push(Step::default());
        }
        let last = self.steps.len() - 1;
        &mut self.steps[last]
    }

    fn bytes(&self) -> usize {
        let files = self.attachments.iter().map(Message::encoded_len);
        self.text.len() + files.chain(self.steps.iter().map(Step::bytes)).sum::<usize>()
    }
}

impl Step {
    fn bytes(&self) -> usize {
        let of_call = |call: &Call| match &call.state {
            CallState::Ended(_, text) => call.id.len() + call.arguments_json.len() + text.len(),
            _ => call.arguments_json.len(),
        };
        self.text.len() + self.calls.iter().map(of_call).sum::<usize>()
    }
}

impl Call {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, CallState::Ended(..))
    }

    /// Whether only the chat's user can move it on.
    pub fn is_for_user(&self) -> bool {
        match &self.state {
            CallState::Waits(approval) => approval.question.is_some(),
            state => matches!(state, CallState::ForClient),
        }
    }
}

impl Chat {
    pub fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.exchanges.iter().flat_map(Exchange::calls).filter(|call| !call.has_ended())
    }

    pub fn push_delta(&mut self, delta: &pb::Delta) {
        let exchange = self.exchanges.back_mut().filter(|it| it.run_id == delta.run_id);
        let (Some(exchange), Some(Content::Text(piece))) = (exchange, &delta.content) else {
            return;
        };
        let step = exchange.draft();
        if step.attempt.replace(delta.attempt).is_some_and(|earlier| earlier != delta.attempt) {
            (step.text, step.version) = (String::new(), step.version + 1);
            self.rewrites += 1;
        }
        let known = (step.text.len() as u64).checked_sub(delta.offset);
        step.text += known.and_then(|known| piece.get(known as usize..)).unwrap_or_default();
    }

    pub fn push(&mut self, event: &pb::Event) {
        self.seq = event.seq;
        match &event.kind {
            Some(Kind::RunStarted(start)) => self.begin(event, "", &start.text, &start.attachments),
            Some(Kind::MessageReceived(message)) if message.run.is_none() => {
                // The turn in flight is stored after this message, and so shows after it.
                let draft = self.take_draft();
                self.begin(event, "", &message.text, &message.attachments);
                self.exchanges
                    .back_mut()
                    .into_iter()
                    .zip(draft)
                    .for_each(|(it, d)| it.steps.push(d));
            }
            Some(Kind::HistoryImported(history)) => self.import(event, &history.messages),
            Some(Kind::ModelResponded(turn)) => {
                self.add_step(text_of(&turn.parts), calls_in(turn).filter(|call| !call.reissued));
            }
            Some(Kind::ApprovalRequested(_) | Kind::ApprovalDecided(_)) => {
                self.note_approval(event)
            }
            Some(Kind::ToolCallStarted(started)) if started.client => {
                self.change(&started.call_id, None, CallState::ForClient);
            }
            Some(Kind::ToolCallFinished(end)) => {
                self.change(&end.call_id, None, CallState::Ended(end.outcome(), end.text.clone()));
            }
            Some(Kind::RunFinished(end))
                if self.exchanges.back().is_some_and(|it| it.run_id == event.run_id) =>
            {
                self.rewrites += u64::from(self.take_draft().is_some());
                self.exchanges.back_mut().into_iter().for_each(|it| it.end = Some(end.clone()));
            }
            _ => {}
        }
        self.bytes += event.encoded_len();
        if self.bytes > CHAT_BYTES {
            self.trim();
        }
    }

    fn begin(&mut self, event: &pb::Event, tag: &str, text: &str, files: &[pb::Attachment]) {
        self.rewrites += 1;
        self.exchanges.push_back(Exchange {
            id: format!("{}{tag}.{}", event.run_id, event.seq),
            run_id: event.run_id.clone(),
            seq: event.seq,
            text: text.to_owned(),
            attachments: files.to_vec(),
            ..Default::default()
        });
    }

    fn take_draft(&mut self) -> Option<Step> {
        self.exchanges.back_mut()?.steps.pop_if(|step| step.attempt.is_some())
    }

    fn import(&mut self, event: &pb::Event, messages: &[pb::HistoryMessage]) {
        self.begin(event, "-", "", &[]);
        for (index, message) in messages.iter().enumerate() {
            let text = message.text.clone();
            match message.role() {
                Role::User => self.begin(event, &format!("-{index}"), &text, &message.attachments),
                Role::Assistant => self.add_step(text, message.tool_calls.iter()),
                _ => {
                    let outcome = message.outcome().max(Outcome::Ok);
                    self.change(&message.call_id, None, CallState::Ended(outcome, text));
                }
            }
        }
    }

    fn add_step<'a>(&mut self, text: String, calls: impl Iterator<Item = &'a pb::ToolCall>) {
        let Some(step) = self.exchanges.back_mut().map(Exchange::draft) else { return };
        if !text.starts_with(&step.text) {
            (step.version, self.rewrites) = (step.version + 1, self.rewrites + 1);
        }
        (step.text, step.attempt) = (text, None);
        step.calls.extend(calls.map(|call| Call {
            id: call.call_id.clone(),
            tool: call.tool.clone(),
            arguments_json: call.arguments_json.clone(),
            state: CallState::Open,
            seq: self.seq,
        }));
    }

    /// It shows on its own call if the last reply has that. A sub-agent's, or a question that a tool
    /// asks, gets a call to itself.
    fn note_approval(&mut self, event: &pb::Event) {
        let approval = approval_in(event).or(relayed_in(event));
        let Some((approval, exchange)) = approval.zip(self.exchanges.back_mut()) else { return };
        let (tool, arguments_json) = match &approval.question {
            Some(question) if approval.tool != ASK_USER || relayed_in(event).is_some() => {
                let pb::Question { text, options, answer_schema_json: schema, .. } = question;
                let schema = serde_json::from_str::<serde_json::Value>(schema).ok();
                let input = json!({ "question": text, "options": options, "schema": schema });
                (ASK_USER, input.to_string())
            }
            _ => (approval.tool.as_str(), approval.arguments_json.clone()),
        };
        let is_own = |call: &Call| call.id == approval.call_id && call.tool == tool;
        let is_pending = approval.state() == ApprovalState::Pending;
        let id = if exchange.calls().any(is_own) { &approval.call_id } else { &approval.id };
        if is_pending && exchange.calls().all(|call| call.id != *id) {
            if exchange.steps.is_empty() {
                exchange.steps.push(Step::default());
            }
            let (id, tool, arguments_json) = (id.clone(), tool.to_owned(), arguments_json.clone());
            let call = Call { id, tool, arguments_json, state: CallState::Open, seq: event.seq };
            exchange.steps.last_mut().into_iter().zip([call]).for_each(|(it, c)| it.calls.push(c));
        }
        let state = match approval.state() {
            ApprovalState::Pending => CallState::Waits(approval.clone().into()),
            _ if *id == approval.call_id => CallState::Open,
            ApprovalState::Approved => CallState::Ended(Outcome::Ok, "Approved.".to_owned()),
            ApprovalState::Responded => {
                let answer = approval.decisions.last().map(|vote| vote.result.clone());
                CallState::Ended(Outcome::Ok, answer.unwrap_or_default())
            }
            ApprovalState::Denied => CallState::Ended(Outcome::Denied, "Denied.".to_owned()),
            _ => CallState::Ended(Outcome::Cancelled, "Nobody answered it.".to_owned()),
        };
        self.change(id, Some(arguments_json), state);
    }

    fn change(&mut self, id: &str, arguments_json: Option<String>, state: CallState) {
        for (age, exchange) in self.exchanges.iter_mut().rev().enumerate() {
            let mut calls = exchange.steps.iter_mut().rev().flat_map(|step| &mut step.calls);
            let Some(call) = calls.find(|call| call.id == id) else { continue };
            let edit = arguments_json.filter(|it| *it != call.arguments_json);
            self.rewrites += u64::from(age > 0 || edit.is_some());
            call.arguments_json = edit.unwrap_or(std::mem::take(&mut call.arguments_json));
            (call.state, call.seq) = (state, self.seq);
            return;
        }
    }

    /// Makes room for an eighth more, so that this is seldom needed.
    fn trim(&mut self) {
        const KEPT: usize = CHAT_BYTES / 8 * 7;
        self.bytes = self.exchanges.iter().map(Exchange::bytes).sum();
        while self.bytes > KEPT && self.exchanges.len() > 1 {
            self.bytes -= self.exchanges.pop_front().map_or(0, |oldest| oldest.bytes());
        }
        let steps = self.exchanges.iter_mut().flat_map(|it| it.steps.split_last_mut());
        for step in steps.flat_map(|(_, earlier)| earlier) {
            if self.bytes > KEPT && step.calls.iter().all(Call::has_ended) {
                self.bytes -= std::mem::take(step).bytes();
            }
        }
    }
}

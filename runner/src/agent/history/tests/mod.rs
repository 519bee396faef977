//! A log to write stories in, and the checks that a strict provider would make.

mod forgetting;
mod import;
mod native;
mod paging;
mod properties;
mod replay;

use std::collections::HashSet;

use fermata_proto::{ApprovalState, IfBusy, Outcome, event::Kind, part};

use super::{images::images_chars, *};
use crate::agent::prompt::CallResult;

const GOAL: &str = "Commit the release notes.";

#[derive(Default)]
struct Log {
    events: Vec<pb::Event>,
    transcript: Transcript,
}

impl Log {
    fn with_goal() -> Self {
        let mut log = Self::default();
        log.user(GOAL);
        log
    }

    fn push(&mut self, kind: Kind) -> &mut Self {
        let event = pb::Event { seq: self.seq() + 1, kind: Some(kind), ..Default::default() };
        self.transcript.push((&event).try_into().unwrap());
        self.events.push(event);
        self
    }

    fn seq(&self) -> u64 {
        self.events.len() as u64
    }

    fn start(&mut self, run: pb::RunStarted) -> &mut Self {
        self.push(Kind::RunStarted(pb::RunStarted { instructions: "Be brief.".into(), ..run }))
    }

    fn user(&mut self, text: &str) -> &mut Self {
        self.start(pb::RunStarted { text: text.into(), ..Default::default() })
    }

    fn retry(&mut self) -> &mut Self {
        self.start(pb::RunStarted { retry_of: "run".into(), ..Default::default() })
    }

    fn receive(&mut self, text: &str, if_busy: IfBusy) -> &mut Self {
        let (text, if_busy) = (text.into(), if_busy.into());
        self.push(Kind::MessageReceived(pb::MessageReceived {
            text,
            if_busy,
            run: Some(pb::RunStarted::default()),
            ..Default::default()
        }))
    }

    fn steer(&mut self, text: &str) -> &mut Self {
        self.receive(text, IfBusy::Steer)
    }

    fn turn(&mut self, parts: impl IntoIterator<Item = pb::Part>) -> &mut Self {
        self.turn_after(self.seq(), parts)
    }

    fn turn_after(
        &mut self,
        prompt_seq: u64,
        parts: impl IntoIterator<Item = pb::Part>,
    ) -> &mut Self {
        let (parts, source) = (parts.into_iter().collect(), "model".into());
        let turn = pb::ModelResponded { parts, source, prompt_seq, ..Default::default() };
        self.push(Kind::ModelResponded(turn))
    }

    fn decide(&mut self, id: &str, state: ApprovalState, arguments: &str) -> &mut Self {
        let approval = pb::Approval {
            call_id: id.into(),
            state: state.into(),
            arguments_json: arguments.into(),
            ..Default::default()
        };
        self.push(Kind::ApprovalDecided(pb::ApprovalDecided {
            approval: Some(approval),
            ..Default::default()
        }))
    }

    fn approve(&mut self, id: &str, arguments: &str) -> &mut Self {
        self.decide(id, ApprovalState::Approved, arguments)
    }

    fn send(&mut self, id: &str) -> &mut Self {
        self.push(Kind::ToolCallStarted(pb::ToolCallStarted {
            call_id: id.into(),
            ..Default::default()
        }))
    }

    fn finish(&mut self, id: &str, outcome: Outcome, text: &str) -> &mut Self {
        self.finish_with(id, outcome, text, Vec::new())
    }

    fn finish_with(
        &mut self,
        id: &str,
        outcome: Outcome,
        text: &str,
        attachments: Vec<pb::Attachment>,
    ) -> &mut Self {
        let (call_id, outcome, text) = (id.into(), outcome.into(), text.into());
        let end =
            pb::ToolCallFinished { call_id, outcome, text, attachments, ..Default::default() };
        self.push(Kind::ToolCallFinished(end))
    }

    fn run(&mut self, id: &str, output: &str) -> &mut Self {
        self.send(id).finish(id, Outcome::Ok, output)
    }

    /// A turn with one call, and its result.
    fn step(&mut self, id: &str, output: &str) -> &mut Self {
        self.turn([calls(id, "fetch", "{}")]).run(id, output)
    }

    /// Renders, and checks what holds for every prompt.
    fn render(&mut self, window: Window) -> Rendered {
        let rendered = self.transcript.render(window);
        check_accepted(&rendered);
        assert_eq!(rendered.chars, measured(&rendered));
        assert!(rendered.chars <= window.max_chars || rendered.minimal);
        rendered
    }

    fn show(&mut self, window: Window) -> String {
        show(&self.render(window))
    }

    fn read_result(&self, arguments: &str, cap: usize) -> Result<String, String> {
        self.answer(self.transcript.read_result(arguments, cap))
    }

    fn answer(&self, reading: Reading) -> Result<String, String> {
        match reading {
            Reading::Answer(answer) => answer,
            Reading::InLog(mut search) => {
                let mut events = self.events[search.after.0 as usize..].iter();
                events.any(|event| search.push(event.try_into().unwrap()));
                search.finish()
            }
        }
    }

    /// As a runner that takes the session over has it.
    fn reloaded(&self) -> Transcript {
        let mut transcript = Transcript::default();
        self.events.iter().for_each(|event| _ = transcript.push(event.try_into().unwrap()));
        transcript
    }
}

fn native(max_chars: usize) -> Window {
    Window { mode: HistoryMode::Native, max_chars, result_max_chars: 4000, summarizes: false }
}

fn text(max_chars: usize) -> Window {
    Window { mode: HistoryMode::Text, ..native(max_chars) }
}

fn capped(window: Window, result_max_chars: usize) -> Window {
    Window { result_max_chars, ..window }
}

fn part_of(kind: part::Kind) -> pb::Part {
    pb::Part { kind: Some(kind), ..Default::default() }
}

fn says(text: &str) -> pb::Part {
    part_of(part::Kind::Text(text.into()))
}

fn tool_call(id: &str, tool: &str, arguments: &str) -> pb::ToolCall {
    let (call_id, tool, arguments_json) = (id.into(), tool.into(), arguments.into());
    let provider_call_id = format!("their_{id}");
    pb::ToolCall { call_id, tool, arguments_json, provider_call_id, ..Default::default() }
}

fn calls(id: &str, tool: &str, arguments: &str) -> pb::Part {
    part_of(part::Kind::ToolCall(tool_call(id, tool, arguments)))
}

fn reissues(id: &str, tool: &str, approved: &str, drifted: &str) -> pb::Part {
    let call = tool_call(id, tool, approved);
    part_of(part::Kind::ToolCall(pb::ToolCall {
        reissued: true,
        raw_arguments: drifted.into(),
        ..call
    }))
}

fn image() -> pb::Attachment {
    let source = Some(pb::attachment::Source::Data(vec![1, 2, 3]));
    pb::Attachment { media_type: "image/png".into(), source, ..Default::default() }
}

fn calls_of(parts: &[pb::Part]) -> impl Iterator<Item = &pb::ToolCall> {
    parts.iter().filter_map(|part| match &part.kind {
        Some(part::Kind::ToolCall(call)) => Some(call),
        _ => None,
    })
}

/// Each call's id, with its result.
fn results(rendered: &Rendered) -> Vec<(&str, &CallResult)> {
    let mut pairs = Vec::new();
    for message in &rendered.messages {
        if let Message::Turn { parts, results, .. } = &**message {
            pairs.extend(calls_of(parts).map(|call| call.call_id.as_str()).zip(results));
        }
    }
    pairs
}

fn check_accepted(rendered: &Rendered) {
    assert!(matches!(*rendered.messages[0], Message::User { .. }), "it must begin with the user");
    let mut ids = HashSet::new();
    for (index, message) in rendered.messages.iter().enumerate() {
        let Message::Turn { parts, results, .. } = &**message else { continue };
        assert_eq!(calls_of(parts).count(), results.len());
        assert!(calls_of(parts).all(|call| ids.insert(&call.call_id)), "a call is repeated");
        let speaks = |part: &pb::Part| matches!(&part.kind, Some(part::Kind::Text(text)) if !text.is_empty());
        let answered = index + 1 < rendered.messages.len();
        assert!(!results.is_empty() || (answered && parts.iter().any(speaks)), "{message:?}");
    }
}

fn measured(rendered: &Rendered) -> usize {
    let part_chars = |part: &pb::Part| match part.kind.as_ref().unwrap() {
        part::Kind::Text(text) | part::Kind::Reasoning(text) => chars(text),
        part::Kind::ToolCall(call) => chars(&call.tool) + chars(&call.arguments_json),
    };
    let result_chars =
        |result: &CallResult| chars(&result.text) + images_chars(&result.attachments);
    let sizes = rendered.messages.iter().map(|message| match &**message {
        Message::User { text, attachments } => chars(text) + images_chars(attachments),
        Message::Turn { parts, results, .. } => {
            parts.iter().map(part_chars).chain(results.iter().map(result_chars)).sum()
        }
    });
    chars(&rendered.system) + sizes.sum::<usize>()
}

fn show(rendered: &Rendered) -> String {
    let mut lines = Vec::new();
    for message in &rendered.messages {
        match &**message {
            Message::User { text, .. } => lines.push(format!("user: {text}")),
            Message::Turn { parts, results, .. } => {
                lines.extend(parts.iter().map(|part| match part.kind.as_ref().unwrap() {
                    part::Kind::Text(text) => format!("assistant: {text}"),
                    part::Kind::Reasoning(text) => format!("reasoning: {text}"),
                    part::Kind::ToolCall(call) => {
                        format!("call: {} {}", call.tool, call.arguments_json)
                    }
                }));
                lines.extend(results.iter().map(|result| {
                    format!("{}: {}", if result.is_error { "error" } else { "result" }, result.text)
                }));
            }
        }
    }
    lines.join("\n")
}

/// One turn whose calls end in every way, in reverse order.
fn every_outcome() -> Log {
    let mut log = Log::with_goal();
    let ids = ["free", "approved", "edited", "denied", "responded", "lost", "failed", "expired"];
    log.turn([says("On it.")].into_iter().chain(ids.map(|id| calls(id, id, r#"{"n":1}"#))));
    log.finish("expired", Outcome::Expired, "The call did not run: nobody answered in time.");
    log.send("failed").finish("failed", Outcome::Error, "");
    log.approve("lost", r#"{"n":1}"#).send("lost");
    log.finish("lost", Outcome::Unknown, "The outcome of this call is unknown.");
    log.decide("responded", ApprovalState::Responded, r#"{"n":1}"#);
    log.finish("responded", Outcome::Ok, "42");
    log.decide("denied", ApprovalState::Denied, r#"{"n":1}"#);
    log.finish("denied", Outcome::Denied, "The call was denied: not on a Friday.");
    log.approve("edited", r#"{"n":2}"#).run("edited", &"0123456789".repeat(30));
    log.approve("approved", r#"{"n":1}"#).run("approved", "two\n\nlines\n");
    log.run("free", "ok");
    log
}

//! Tells a session as a conversation, from its events and deltas.

mod streamed;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use fermata_common::SYSTEM_ACTOR;
use fermata_proto::{self as pb, Outcome, RunStatus, StopReason, event::Kind};

use self::streamed::{Strand, Streamed};
use super::look::Flow;
use super::{Look, Tone, approval, arguments, session, words};

#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    /// As it happens. The caller shows the person's own messages and asks about approvals.
    Live,
    /// From the log, with times.
    Transcript,
    /// A transcript with reasoning, and with nothing cut.
    Full,
}

pub struct Narrator {
    look: Look,
    voice: Voice,
    agent: String,
    /// The one that the run started with, or that answered last.
    model: String,
    streamed: Streamed,
    /// The quotation that deltas are being added to.
    open: Option<(Strand, Flow)>,
    /// The cures told so far. Each turn repeats those that still apply.
    cures: HashSet<String>,
}

impl Narrator {
    pub fn new(look: Look, voice: Voice) -> Self {
        Self {
            look,
            voice,
            agent: "agent".into(),
            model: String::new(),
            streamed: Streamed::default(),
            open: None,
            cures: HashSet::new(),
        }
    }

    pub fn delta(&mut self, delta: &pb::Delta) -> String {
        let Some(news) = self.streamed.add(delta) else { return String::new() };
        self.void(news.voids) + &self.speak(news.strand, news.text)
    }

    pub fn is_mid_line(&self) -> bool {
        self.open.is_some()
    }

    /// Ends the line that is streaming, so that something else can be shown.
    pub fn pause(&mut self) -> String {
        self.open.take().map(|(_, flow)| flow.finish()).unwrap_or_default()
    }

    pub fn event(&mut self, event: &pb::Event) -> String {
        let (look, actor) = (self.look, &event.actor);
        let told = match &event.kind {
            Some(Kind::ModelResponded(turn)) => return self.turn(event, turn),
            Some(Kind::RunStarted(run)) => self.run_started(event, run),
            Some(Kind::MessageReceived(message)) => {
                let heading = format!("{actor} ({})", words::name(message.if_busy()));
                self.message(event, &heading, &message.text, &message.attachments)
            }
            Some(Kind::HistoryImported(history)) => self.history(event, history),
            Some(Kind::HistorySummarized(summary)) => self.summary(event, summary),
            Some(Kind::ApprovalRequested(pb::ApprovalRequested {
                approval: Some(asked), ..
            })) if self.voice != Voice::Live => {
                self.heading(event, Tone::Warning, &approval::heading(asked))
                    + &approval::particulars(look, asked)
            }
            Some(Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(marked), .. }))
                if marked.may_have_run
                    && marked.state() == pb::ApprovalState::Pending
                    && actor == SYSTEM_ACTOR =>
            {
                let warning =
                    format!("! Restored from a backup: {} may already have run", marked.tool);
                self.heading(event, Tone::Warning, &warning)
            }
            Some(Kind::ApprovalDecided(pb::ApprovalDecided {
                approval: Some(decided), ..
            })) => approval::change(look, decided),
            Some(Kind::ToolCallStarted(call)) => self.call_started(event, call),
            Some(Kind::ToolCallFinished(call)) => self.call_finished(event, call),
            Some(Kind::ToolCallReconciled(found)) => {
                let finding = match found.finding() {
                    pb::Finding::Done => "it had taken effect",
                    pb::Finding::NotDone => "it had not taken effect",
                    _ => "nothing was found out",
                };
                let line = format!("↻ {} got no reply, and was looked up: {finding}", found.tool);
                self.heading(event, Tone::Warning, &line) + &look.quote(Tone::Faint, &found.detail)
            }
            Some(Kind::CancelRequested(_)) => {
                self.heading(event, Tone::Bad, &format!("✗ Cancel requested by {actor}"))
            }
            Some(Kind::RunFinished(run)) => self.run_finished(event, run),
            Some(Kind::ApprovalRequested(_) | Kind::ApprovalDecided(_)) | None => String::new(),
        };
        if told.is_empty() { told } else { self.pause() + &told }
    }

    fn run_started(&mut self, event: &pb::Event, run: &pb::RunStarted) -> String {
        (self.agent, self.model) = (run.agent.clone(), run.model.clone());
        let mut notes =
            run.fork.as_ref().map(|fork| session::fork(self.look, fork)).unwrap_or_default();
        if run.not_before.is_some() {
            notes += &self.look.line(
                Tone::Faint,
                &format!("The run does not begin before {}.", words::time(run.not_before)),
            );
        }
        if self.voice == Voice::Live {
            return notes;
        }
        if let Some(pb::GatewayCall { gateway, call: Some(call), .. }) = &run.gateway_call {
            let title = format!("Run {} (through the gateway {gateway})", event.run_id);
            let proposed = format!("{} called {}", event.actor, call.tool);
            let arguments = words::start_of(&call.arguments_json, self.most_chars());
            return format!("\n{}", self.look.line(Tone::Faint, &title))
                + &self.heading(event, Tone::Strong, &proposed)
                + &self.look.quote(Tone::Faint, &arguments);
        }
        let title = format!("Run {} ({} on {})", event.run_id, run.agent, run.model);
        let opening = match run.retry_of.as_str() {
            "" if run.fork.is_some() && run.text.is_empty() => String::new(),
            "" => self.message(event, &event.actor, &run.text, &run.attachments),
            earlier => {
                self.heading(event, Tone::Strong, &format!("{} retried {earlier}", event.actor))
            }
        };
        format!("\n{}{notes}{opening}", self.look.line(Tone::Faint, &title))
    }

    fn message(
        &self,
        event: &pb::Event,
        who: &str,
        text: &str,
        files: &[pb::Attachment],
    ) -> String {
        self.heading(event, Tone::Strong, &format!("» {who}"))
            + &self.look.quote(Tone::Plain, text)
            + &self.attachments(files)
    }

    fn history(&self, event: &pb::Event, history: &pb::HistoryImported) -> String {
        let messages = words::count(history.messages.len() as u64, "earlier message");
        let mut out = self.heading(event, Tone::Faint, &format!("Imported {messages}"));
        for message in history.messages.iter().filter(|_| self.voice == Voice::Full) {
            out += &self.look.line(Tone::Faint, &format!("  {}", words::name(message.role())));
            out += &self.look.quote(Tone::Faint, &message.text);
            for call in &message.tool_calls {
                out += &self.look.quote(Tone::Faint, &self.call(&call.tool, &call.arguments_json));
            }
        }
        out
    }

    fn summary(&self, event: &pb::Event, summary: &pb::HistorySummarized) -> String {
        if !summary.failure.is_empty() {
            return self.heading(
                event,
                Tone::Warning,
                "! Older messages left the window with no summary",
            ) + &self.look.quote(Tone::Faint, &summary.failure);
        }
        let heading = self.heading(
            event,
            Tone::Faint,
            &format!("Summarised the first {}", words::count(summary.messages, "message")),
        );
        heading
            + &self
                .look
                .quote(Tone::Faint, if self.voice == Voice::Live { "" } else { &summary.text })
    }

    fn turn(&mut self, event: &pb::Event, turn: &pb::ModelResponded) -> String {
        let (mut text, mut reasoning) = (String::new(), String::new());
        for part in &turn.parts {
            match &part.kind {
                Some(pb::part::Kind::Text(piece)) => text += piece,
                Some(pb::part::Kind::Reasoning(piece)) => reasoning += piece,
                Some(pb::part::Kind::ToolCall(_)) | None => {}
            }
        }
        let mut out = String::new();
        let is_fallback =
            !turn.model.is_empty() && !self.model.is_empty() && turn.model != self.model;
        if self.voice == Voice::Live {
            let news = self.streamed.settle(&event.run_id, turn.step, &text);
            out = self.void(news.voids) + &self.speak(news.strand, news.text) + &self.pause();
        } else {
            let reasoning = if self.voice == Voice::Full { reasoning.as_str() } else { "" };
            for (strand, said) in [(Strand::Reasoning, reasoning), (Strand::Text, &text)] {
                if !said.trim().is_empty() {
                    let (speaker, heading_tone, tone) = self.speaker(strand);
                    out += &self.heading(event, heading_tone, &speaker);
                    out += &self.look.quote(tone, said);
                }
            }
        }
        if is_fallback {
            let note = format!("! That was {}, in place of {}.", turn.model, self.model);
            out += &self.look.line(Tone::Warning, &note);
            self.model.clone_from(&turn.model);
        }
        out + &self.new_cures(turn) + &self.shortcomings(turn)
    }

    fn new_cures(&mut self, turn: &pb::ModelResponded) -> String {
        let mut out = String::new();
        for cure in &turn.cures {
            let change = format!("! The provider refused the prompt, so {}.", words::cure(cure));
            if self.cures.insert(change.clone()) {
                out += &self.look.line(Tone::Warning, &change);
                out += &self
                    .look
                    .quote(Tone::Faint, &words::start_of(&cure.reason, self.most_chars()));
            }
        }
        out
    }

    fn shortcomings(&self, turn: &pb::ModelResponded) -> String {
        let remark = match turn.stop_reason() {
            StopReason::OutputLimit => Some("The model reached its output limit."),
            StopReason::Refusal => Some("The model declined."),
            StopReason::MalformedCall => Some("The model's tool call could not be read."),
            StopReason::Cancelled | StopReason::End | StopReason::Unspecified => None,
        };
        let mut out = remark.map(|it| self.look.line(Tone::Warning, it)).unwrap_or_default();
        if !turn.asked_again.is_empty() {
            out += &self
                .look
                .line(Tone::Warning, "↻ That turn was no answer. The model is asked again:");
            out += &self.look.quote(Tone::Faint, &turn.asked_again);
        }
        out
    }

    fn speaker(&self, strand: Strand) -> (String, Tone, Tone) {
        match strand {
            Strand::Text => (format!("● {}", self.agent), Tone::Strong, Tone::Plain),
            Strand::Reasoning => (format!("○ {}, thinking", self.agent), Tone::Faint, Tone::Faint),
        }
    }

    fn speak(&mut self, strand: Strand, text: &str) -> String {
        if let Some((_, flow)) = self.open.as_mut().filter(|(open, _)| *open == strand) {
            return flow.push(text);
        }
        if text.trim().is_empty() {
            return String::new();
        }
        let (speaker, heading_tone, tone) = self.speaker(strand);
        let mut flow = self.look.flow(tone);
        let out = self.pause() + &self.look.line(heading_tone, &speaker) + &flow.push(text);
        self.open = Some((strand, flow));
        out
    }

    fn void(&mut self, voids: bool) -> String {
        if !voids {
            return String::new();
        }
        let remark = "↻ That answer was cut off and does not count. The model starts it again.";
        self.pause() + &self.look.line(Tone::Faint, remark)
    }

    fn call(&self, tool: &str, arguments_json: &str) -> String {
        let arguments = arguments::compact(arguments_json);
        format!("→ {tool} {}", words::start_of(&arguments, self.most_chars()))
    }

    fn call_started(&self, event: &pb::Event, call: &pb::ToolCallStarted) -> String {
        let mut out =
            self.heading(event, Tone::Accent, &self.call(&call.tool, &call.arguments_json));
        if call.attempt > 1 {
            out += &self.look.field("attempt", &call.attempt.to_string());
        }
        out += &self.look.field("session", &call.child_session_id);
        out += &self.look.field("until", &words::time(call.wakes_at));
        if call.client {
            out += &self.look.field("waits for", &format!("a client's result to {}", call.call_id));
        }
        out
    }

    fn call_finished(&self, event: &pb::Event, call: &pb::ToolCallFinished) -> String {
        let (tone, outcome) = match call.outcome() {
            Outcome::Ok => (Tone::Accent, "ok".into()),
            Outcome::Unknown => (Tone::Warning, "unknown, it may have taken effect".into()),
            other => (Tone::Bad, words::name(other)),
        };
        let tool = words::start_of(&call.tool, 200);
        let start = words::start_of(&call.text, self.most_chars());
        let mut lines = start.split_inclusive('\n');
        let shown: String = lines.by_ref().take(self.most_chars() / 50).collect();
        self.heading(event, tone, &format!("← {tool}: {outcome}"))
            + &self.look.quote(Tone::Faint, &(shown + lines.next().map_or("", |_| "…")))
            + &self.attachments(&call.attachments)
    }

    fn run_finished(&self, event: &pb::Event, run: &pb::RunFinished) -> String {
        let completed = run.status() == RunStatus::Completed;
        let (flaw, is_estimated) =
            (words::flaw(run), run.usage.is_some_and(|it| it.estimated_tokens > 0));
        let tone = match (completed, &flaw) {
            (true, None) if self.voice == Voice::Live && !is_estimated => return String::new(),
            (true, None) => Tone::Faint,
            (true, Some(_)) => Tone::Warning,
            (false, _) => Tone::Bad,
        };
        let status = format!("Run ended: {}", words::name(run.status()));
        let (steps, usage) = (words::count(run.steps, "step"), words::usage(run.usage));
        let error = run.error.as_ref().map(words::error).unwrap_or_default();
        self.heading(event, tone, &words::list([status, flaw.unwrap_or_default(), steps, usage]))
            + &self.look.quote(Tone::Bad, &error)
    }

    fn attachments(&self, attachments: &[pb::Attachment]) -> String {
        attachments
            .iter()
            .map(|it| {
                self.look.field("attached", &words::list([it.name.clone(), it.media_type.clone()]))
            })
            .collect()
    }

    fn heading(&self, event: &pb::Event, tone: Tone, text: &str) -> String {
        match self.voice {
            Voice::Live => self.look.line(tone, text),
            _ => self.look.line(tone, &format!("{text}  [{}]", words::time(event.time))),
        }
    }

    /// How much of a call's arguments or result is shown.
    fn most_chars(&self) -> usize {
        match self.voice {
            Voice::Live => 500,
            Voice::Transcript => 4000,
            Voice::Full => usize::MAX,
        }
    }
}

//! Sends messages, follows their runs, and puts approvals to the person.

use std::time::Duration;

use fermata_proto::{self as pb, RunStatus, watch_session_response::Response};
use futures::TryStreamExt;
use tokio::signal::unix::Signal;

use super::dialog::{Dialog, Reply};
use super::progress::Progress;
use super::view::View;
use crate::display::{Tone, approval, escape, words};
use crate::exit::Exit;
use crate::remote::{Runner, Update, request_id};
use crate::terminal::{TextEditor, Typed};

/// Events come in bursts. A question waits for a lull, so that the rest does not run over it.
const LULL: Duration = Duration::from_millis(150);
/// After this long without news, the session is asked why.
const SILENCE: Duration = Duration::from_secs(2);

pub struct Following<'a> {
    pub(super) runner: &'a Runner,
    pub(super) view: View,
    /// Every message's settings. Its id, files and time are only the first one's.
    pub(super) template: pb::StartRunRequest,
    /// A message that has not been acknowledged, and may have landed.
    unconfirmed: Option<pb::StartRunRequest>,
    pub(super) progress: Progress,
    /// Why the run is delayed, as last told.
    delay: Option<pb::RunError>,
}

impl<'a> Following<'a> {
    pub fn new(runner: &'a Runner, view: View, template: pb::StartRunRequest) -> Self {
        Self {
            runner,
            view,
            template,
            unconfirmed: None,
            progress: Progress::default(),
            delay: None,
        }
    }

    /// Sends `text`, or picks up the session's run, and follows it to its end or its pause.
    pub async fn exchange(
        &mut self,
        text: Option<String>,
        interrupt: &mut Signal,
    ) -> anyhow::Result<Exit> {
        (self.progress, self.unconfirmed, self.delay) = Default::default();
        tokio::select! {
            exit = self.send_and_follow(text) => return self.unless_lost(exit),
            _ = interrupt.recv() => self.view.interrupted()?,
        }
        self.view.remark(Tone::Faint, "Cancelling. Press Ctrl-C again to leave at once.")?;
        tokio::select! {
            exit = self.cancel() => self.unless_lost(exit).map(|_| Exit::Interrupted),
            _ = interrupt.recv() => {
                Err(Exit::Interrupted.because("left before the run had ended").into())
            }
        }
    }

    /// A run outlives this command, so a person who loses it must be able to find it again.
    fn unless_lost(&mut self, result: anyhow::Result<Exit>) -> anyhow::Result<Exit> {
        let is_lost = result.as_ref().is_err_and(|error| Exit::of(error) == Exit::Unreachable);
        if is_lost && !self.progress.run_id.is_empty() {
            self.say_how_to_return("The run is stored, and goes on without you. To pick it up:")?;
        }
        result
    }

    async fn send_and_follow(&mut self, text: Option<String>) -> anyhow::Result<Exit> {
        let session = self.join().await?;
        match text {
            Some(text) => {
                // Until the message is accepted, Ctrl-C must not cancel someone else's run.
                self.progress.run_id.clear();
                let mut request = pb::StartRunRequest { text, ..self.template.clone() };
                let pb::StartRunRequest { request_id: given, attachments, not_before, .. } =
                    &mut self.template;
                (*given, *attachments, *not_before) = Default::default();
                if request.request_id.is_empty() {
                    request.request_id = request_id();
                }
                self.unconfirmed = Some(request);
                self.send().await?;
            }
            None if session.state() == pb::SessionState::Idle => return self.recall().await,
            None if self.progress.run_id.is_empty() => {
                let message = format!("there is no session {:?}", self.template.session_id);
                return Err(Exit::NotFound.because(message).into());
            }
            None => {}
        }
        self.follow().await
    }

    /// Finds where the session's log ends. One that does not exist yet is empty.
    pub(super) async fn join(&mut self) -> anyhow::Result<pb::Session> {
        let session = match self.template.session_id.as_str() {
            "" => pb::Session::default(),
            id => match self.runner.session(id).await {
                Err(error) if Exit::of(&error) == Exit::NotFound => pb::Session::default(),
                found => found?,
            },
        };
        self.progress = Progress::joining(&session);
        Ok(session)
    }

    async fn send(&mut self) -> anyhow::Result<()> {
        let Some(request) = &self.unconfirmed else { return Ok(()) };
        let started = self.runner.write(async |mut it| it.start_run(request.clone()).await).await?;
        (self.template.session_id, self.progress.run_id) = (started.session_id, started.run_id);
        self.progress.go_back_to(started.after_seq);
        self.unconfirmed = None;
        Ok(())
    }

    /// Gives the result of an idle session's latest run.
    async fn recall(&mut self) -> anyhow::Result<Exit> {
        let session_id = self.template.session_id.clone();
        let request = pb::WaitRunRequest { session_id, run_id: String::new() };
        let result = self.runner.read(async |mut it| it.wait_run(request.clone()).await).await?;
        if let Some(run) = result.finished.as_ref().filter(|run| exit_of(run) != Exit::Success) {
            let status = format!("The latest run ended: {}", words::name(run.status()));
            let error = run.error.as_ref().map(words::error).unwrap_or_default();
            self.view
                .tell(|look| look.line(Tone::Bad, &status) + &look.quote(Tone::Bad, &error))?;
        }
        if let Some(flaw) = result.finished.as_ref().and_then(words::flaw) {
            self.view.remark(Tone::Warning, &format!("The latest run ended with its {flaw}."))?;
        }
        self.view.conclude(&result, false)?;
        Ok(result.finished.as_ref().map_or(Exit::Paused, exit_of))
    }

    async fn cancel(&mut self) -> anyhow::Result<Exit> {
        // Only the reply to the message says which run to cancel.
        self.send().await?;
        if self.progress.run_id.is_empty() {
            return Ok(Exit::Interrupted);
        }
        let (session_id, run_id) = (self.template.session_id.clone(), self.progress.run_id.clone());
        self.runner
            .cancel(pb::CancelRunRequest { session_id, run_id, ..Default::default() })
            .await?;
        self.follow().await
    }

    async fn follow(&mut self) -> anyhow::Result<Exit> {
        let runner = self.runner;
        let mut updates = runner.watch_session(self.template.session_id.clone(), self.progress.seq);
        let mut dialog: Option<Dialog> = None;
        loop {
            if let Some(finished) = self.progress.finished.clone() {
                return self.finish(finished).await;
            }
            let has_question = self.view.can_ask() && self.progress.question().is_some();
            let is_due = has_question || (!self.view.can_ask() && self.progress.may_be_waiting());
            let is_prompting = dialog.is_some() && self.view.is_prompting();
            tokio::select! {
                biased;
                update = updates.try_next() => {
                    self.hear(update?)?;
                    if dialog.take_if(|it| !self.progress.still_asks(&it.shown)).is_some() {
                        self.view.remark(Tone::Faint, "That approval was answered or closed elsewhere.")?;
                    }
                }
                line = self.view.typed(), if is_prompting => {
                    let (Some(line), Some(open)) = (line, &mut dialog) else { return self.leave().await };
                    match self.complete(open, &line).await? {
                        Reply::Later => return self.leave().await,
                        Reply::Ask(None) => {}
                        Reply::Ask(Some(complaint)) => self.view.remark(Tone::Bad, &complaint)?,
                        Reply::Decide(request) => self.decide(*request, &mut dialog).await?,
                    }
                    if let Some(dialog) = &dialog {
                        self.view.prompt(&dialog.prompt())?;
                    }
                }
                () = tokio::time::sleep(if is_due { LULL } else { SILENCE }), if !is_prompting => {
                    if has_question {
                        self.ask(&mut dialog).await?;
                    } else if self.is_paused().await? && !self.view.can_ask() {
                        self.say_how_to_answer().await?;
                        return self.leave().await;
                    } else {
                        self.view.show_sign_of_life()?;
                    }
                }
            }
        }
    }

    fn hear(&mut self, update: Option<Update<Response>>) -> anyhow::Result<()> {
        match update {
            Some(Update::Item(Response::Event(event))) if !self.progress.advance(&event) => Ok(()),
            Some(Update::Item(item)) => self.view.item(item),
            Some(Update::Lost) => self.view.remark(Tone::Faint, "Lost the runner. Reconnecting."),
            None => anyhow::bail!("the session's stream ended"),
        }
    }

    /// Shows the next question, or repeats the prompt that other output has run over.
    async fn ask(&mut self, dialog: &mut Option<Dialog>) -> anyhow::Result<()> {
        if let (None, Some(asked)) = (&dialog, self.progress.question()) {
            // The stream may lag behind the store.
            let current = self.runner.approval(&asked.id).await?;
            self.progress.update(&current);
            if current.state() == pb::ApprovalState::Pending {
                self.view.forget_typing();
                self.view.tell(|look| approval::question(look, &current))?;
                *dialog = Some(Dialog::new(current));
            }
        }
        dialog.as_ref().map_or(Ok(()), |dialog| self.view.prompt(&dialog.prompt()))
    }

    /// Takes the person's choice, and whatever text it needs. Events wait meanwhile, which is safe
    /// since the decision names the revision that was shown.
    async fn complete(&mut self, dialog: &mut Dialog, choice: &str) -> anyhow::Result<Reply> {
        let mut reply = dialog.hear(choice);
        if let (Some(draft), Some(editor)) = (dialog.draft(), TextEditor::chosen()) {
            let saved = editor.edit("arguments.json", &draft);
            self.view.forget_typing();
            return Ok(dialog.hear_editor(saved));
        }
        while dialog.wants_text() {
            if let Reply::Ask(Some(complaint)) = &reply {
                self.view.remark(Tone::Bad, complaint)?;
            }
            reply = match self.view.text(&dialog.prompt()).await? {
                Typed::Text(text) => dialog.hear(&text),
                Typed::TooLong => Reply::Ask(Some(Typed::too_long())),
                Typed::End => return Ok(Reply::Later),
            };
        }
        Ok(reply)
    }

    async fn decide(
        &mut self,
        request: pb::DecideRequest,
        dialog: &mut Option<Dialog>,
    ) -> anyhow::Result<()> {
        let Some(Dialog { shown, .. }) = dialog else { return Ok(()) };
        match self.runner.decide(request).await {
            Ok(response) => {
                self.progress.mark_answered(shown);
                let answered = response.approval.filter(|it| !approval::awaits_its_editor(it));
                answered.iter().for_each(|it| self.progress.mark_answered(it));
                *dialog = None;
                Ok(())
            }
            Err(error) => match Exit::of(&error) {
                Exit::BadInput | Exit::Refused | Exit::NotAllowed => {
                    self.view.remark(Tone::Bad, &format!("Not accepted: {error}"))
                }
                _ => Err(error),
            },
        }
    }

    /// Whether the session waits for someone, with nothing left to read. Tells of any other delay.
    async fn is_paused(&mut self) -> anyhow::Result<bool> {
        let session = self.runner.session(&self.template.session_id).await?;
        let is_current = session.last_seq <= self.progress.seq;
        if is_current && session.last_error != self.delay {
            self.delay.clone_from(&session.last_error);
            if let Some(error) = &session.last_error {
                self.view.remark(Tone::Faint, &format!("Delayed: {}", words::error(error)))?;
            }
        }
        Ok(is_current && session.state() == pb::SessionState::Waiting)
    }

    async fn say_how_to_answer(&mut self) -> anyhow::Result<()> {
        let flags = self.runner.flags();
        for asked in self.progress.pending() {
            // The commands name a revision, so they go only with the arguments of that revision.
            let current = self.runner.approval(&asked.id).await?;
            if current.state() == pb::ApprovalState::Pending {
                self.view.tell(|look| {
                    approval::question(look, &current)
                        + &look.line(Tone::Plain, "To answer it:")
                        + &approval::commands(look, &current, flags)
                })?;
            }
        }
        Ok(())
    }

    async fn leave(&mut self) -> anyhow::Result<Exit> {
        self.say_how_to_return("The run waits, and nothing is lost. To pick it up:")?;
        self.conclude(None).await?;
        Ok(Exit::Paused)
    }

    async fn finish(&mut self, finished: pb::RunFinished) -> anyhow::Result<Exit> {
        let exit = exit_of(&finished);
        if exit == Exit::RunFailed {
            let retry = self.command("sessions retry");
            self.view.tell(|look| {
                look.line(Tone::Faint, "To go on from where it stopped:") + &look.command(&retry)
            })?;
        }
        self.conclude(Some(finished)).await?;
        Ok(exit)
    }

    async fn conclude(&mut self, finished: Option<pb::RunFinished>) -> anyhow::Result<()> {
        let session = match self.view.as_json {
            true => Some(self.runner.session(&self.template.session_id).await?),
            false => None,
        };
        self.view.conclude(&pb::WaitRunResponse { finished, session }, true)
    }

    pub(super) fn say_how_to_return(&mut self, lead: &str) -> anyhow::Result<()> {
        let command = self.command("run --session");
        self.view.tell(|look| look.line(Tone::Faint, lead) + &look.command(&command))
    }

    fn command(&self, words: &str) -> String {
        let session = escape::shell(&self.template.session_id);
        format!("fermata {words} {session}{}", self.runner.flags())
    }
}

fn exit_of(run: &pb::RunFinished) -> Exit {
    match run.status() {
        RunStatus::Completed => Exit::Success,
        RunStatus::Cancelled => Exit::RunCancelled,
        RunStatus::Failed | RunStatus::LimitReached | RunStatus::Unspecified => Exit::RunFailed,
    }
}

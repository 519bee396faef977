//! `fermata demo`: a refund that needs approval, and a runner killed halfway through.

mod audit;
mod services;
mod shop;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use fermata_proto::{self as pb, Verdict, event::Kind, watch_session_response::Response};
use futures::TryStreamExt;

use self::services::Services;
use self::shop::Shop;
use crate::display::{Narrator, Tone, Voice, approval, words};
use crate::exit::Exit;
use crate::remote::{Runner, Update, local_runner, request_id};
use crate::terminal::{Keyboard, Screen, unless_stopped};

const OUT: Screen = Screen::Out;
/// How long any one step may take, on however slow a machine.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Approve the refund without asking.
    #[arg(long, short, env = "FERMATA_YES")]
    yes: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let keyboard = if args.yes { None } else { Some(keyboard()?) };
    let mut services = None;
    let result = unless_stopped(async {
        let services = services.insert(Services::new()?);
        tell(services, keyboard).await.map_err(|error| services.explain(error))
    })
    .await;
    if let Some(services) = services {
        services.stop().await?;
    }
    result?;

    heading("Next: a real model")?;
    let look = OUT.look();
    for (command, what) in [
        ("fermata init", "writes fermata.toml; name your model or key in it"),
        ("fermata dev ", "starts a runner and a store"),
        ("fermata run ", "chats with your agent, from a second terminal"),
    ] {
        OUT.show(&format!("  {}   {what}\n", look.paint(Tone::Accent, command)))?;
    }
    OUT.line(Tone::Faint, "From a checkout, `cargo install --locked --path .` installs fermata.")?;
    Ok(ExitCode::SUCCESS)
}

fn keyboard() -> anyhow::Result<Keyboard> {
    Keyboard::facing(OUT).ok_or_else(|| {
        Exit::BadInput
            .because("the demo asks for an approval, and there is no terminal to ask in")
            .hint("run `fermata demo --yes` to approve without being asked")
            .into()
    })
}

async fn tell(services: &mut Services, keyboard: Option<Keyboard>) -> anyhow::Result<()> {
    OUT.line(Tone::Strong, "Fermata demo: a refund, an approval and a crash")?;
    OUT.line(Tone::Plain, "The model is scripted, so that you need no key and no network.")?;
    OUT.line(Tone::Plain, "The services, the store on disk and the crash are real.")?;

    heading("1. Start a store and a runner")?;
    let shop = Shop::open().await?;
    let store = services.start_store().await?;
    OUT.show(&OUT.look().field("store", &format!("{store}, on a temporary sled database")))?;
    let first = services.start_runner(&store, &shop.config()).await?;
    OUT.show(&OUT.look().field("runner", &first.to_string()))?;

    heading("2. Ask for a refund")?;
    let runner = local_runner(&first.address)?;
    let mut story = Story::begin(&runner).await?;
    let asked = story.until(&runner, approval_request).await?;
    let approved = answer(&runner, &asked, keyboard).await?;
    let opening = shop::opening(approved).len() as u64;
    story.until(&runner, |item| is_said(item, opening).then_some(())).await?;
    OUT.show(&story.narrator.pause())?;

    heading("3. Kill the runner in mid-sentence")?;
    services.kill_runner().await?;
    shop.stop_stalling();
    OUT.line(Tone::Bad, &format!("  kill -9 {}", first.pid))?;
    let second = services.start_runner(&store, &shop.config()).await?;
    OUT.show(&OUT.look().field("new runner", &second.to_string()))?;
    OUT.line(Tone::Plain, "It has none of the first one's memory. It finds the run in the store.")?;
    OUT.show("\n")?;
    story.until(&local_runner(&second.address)?, run_end).await?;

    heading("4. Check the tools' own record")?;
    let ledger = shop.ledger();
    OUT.show(&audit::table(OUT.look(), &ledger))?;
    OUT.show("\n")?;
    let findings = audit::findings(&story.events, &ledger, approved);
    for (holds, claim) in &findings {
        let (tone, mark) = if *holds { (Tone::Good, '✓') } else { (Tone::Bad, '✗') };
        OUT.line(tone, &format!("{mark} {claim}"))?;
    }
    let broken = findings.iter().filter(|(holds, _)| !holds).count();
    anyhow::ensure!(broken == 0, "{} failed", words::count(broken as u64, "check"));
    OUT.line(Tone::Strong, "Nothing was lost, and nothing was done twice.")
}

fn heading(text: &str) -> anyhow::Result<()> {
    OUT.show(&format!("\n{}", OUT.look().line(Tone::Strong, &format!("── {text}"))))
}

/// Asks the person, if there is one, and says whether the refund was approved.
async fn answer(
    runner: &Runner,
    asked: &pb::Approval,
    keyboard: Option<Keyboard>,
) -> anyhow::Result<bool> {
    OUT.show(&approval::question(OUT.look(), asked))?;
    let prompt = OUT.look().paint(Tone::Strong, "Approve this refund? [y]es, [n]o: ");
    let approved = match keyboard {
        None => OUT.show(&format!("{prompt}yes (--yes)\n")).map(|()| true)?,
        Some(mut keyboard) => loop {
            OUT.show(&prompt)?;
            let Some(line) = keyboard.line().await else {
                bail!(Exit::Interrupted.because("no answer was given"));
            };
            match line.trim().to_lowercase().as_str() {
                "y" | "yes" => break true,
                "n" | "no" => break false,
                _ => {}
            }
        },
    };
    let request = pb::DecideRequest {
        approval_id: asked.id.clone(),
        revision: asked.revision,
        verdict: if approved { Verdict::Approve } else { Verdict::Deny }.into(),
        ..Default::default()
    };
    runner.decide(request).await?;
    Ok(approved)
}

/// The run as this client has seen it, over both runners.
struct Story {
    session_id: String,
    events: Vec<pb::Event>,
    narrator: Narrator,
}

impl Story {
    async fn begin(runner: &Runner) -> anyhow::Result<Self> {
        let look = OUT.look();
        OUT.show(&(look.line(Tone::Strong, "» you") + &look.quote(Tone::Plain, shop::COMPLAINT)))?;
        let text = shop::COMPLAINT.into();
        let request = pb::StartRunRequest { request_id: request_id(), text, ..Default::default() };
        let started = runner.write(async |mut it| it.start_run(request.clone()).await).await?;
        let narrator = Narrator::new(look, Voice::Live);
        Ok(Self { session_id: started.session_id, events: Vec::new(), narrator })
    }

    /// Shows what happens until `pick` finds something.
    async fn until<T>(
        &mut self,
        runner: &Runner,
        pick: impl Fn(&Response) -> Option<T>,
    ) -> anyhow::Result<T> {
        let after_seq = self.events.last().map_or(0, |event| event.seq);
        let mut updates = runner.watch_session(self.session_id.clone(), after_seq);
        loop {
            let update = tokio::time::timeout(DEADLINE, updates.try_next()).await;
            let Some(Update::Item(item)) = update.context("the run made no progress")?? else {
                bail!("the runner went away before its time");
            };
            match &item {
                Response::Delta(delta) => OUT.show(&self.narrator.delta(delta))?,
                Response::Event(event) => {
                    OUT.show(&self.narrator.event(event))?;
                    self.events.push(event.clone());
                }
            }
            match pick(&item) {
                Some(found) => return Ok(found),
                None if run_end(&item).is_some() => bail!("the run ended before its time"),
                None => {}
            }
        }
    }
}

fn approval_request(item: &Response) -> Option<pb::Approval> {
    match item {
        Response::Event(pb::Event { kind: Some(Kind::ApprovalRequested(asked)), .. }) => {
            asked.approval.clone()
        }
        _ => None,
    }
}

/// Whether the last answer has reached `bytes`. By then the refund's outcome is committed.
fn is_said(item: &Response, bytes: u64) -> bool {
    let Response::Delta(delta) = item else { return false };
    matches!(&delta.content, Some(pb::delta::Content::Text(text))
        if delta.step == shop::LAST_STEP && delta.offset + text.len() as u64 >= bytes)
}

fn run_end(item: &Response) -> Option<()> {
    matches!(item, Response::Event(pb::Event { kind: Some(Kind::RunFinished(_)), .. }))
        .then_some(())
}

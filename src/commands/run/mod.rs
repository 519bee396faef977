//! `fermata run`: one message, or a chat.

mod chat;
mod dialog;
mod follow;
mod piped;
mod progress;
mod view;

use std::process::ExitCode;

use fermata_proto as pb;
use tokio::signal::unix::{SignalKind, signal};

use self::follow::Following;
use self::piped::Stdin;
use self::view::View;
use crate::display::Tone;
use crate::exit::Exit;
use crate::input::{self, Format};
use crate::remote::{Lookup, Reach, Runner, RunnerArgs, Store};
use crate::terminal::Screen;

#[derive(clap::Args)]
pub struct Args {
    /// The message. What is piped in is added to it. With neither, a chat opens.
    text: Option<String>,

    /// The agent to talk to. Default: the session's, or the only one.
    #[arg(long, env = "FERMATA_AGENT", value_name = "NAME")]
    agent: Option<String>,

    /// The session to go on with, or to create. Without a message, picks up its run.
    #[arg(long, env = "FERMATA_SESSION", value_name = "ID")]
    session: Option<String>,

    /// Your own data for rules and tools, unseen by the model: a JSON object, or @FILE.
    // Command tools are given FERMATA_CONTEXT, and may themselves call `fermata run`.
    #[arg(long, env = "FERMATA_RUN_CONTEXT", value_name = "JSON", value_parser = input::json_object)]
    context: Option<String>,

    /// A label for the session. May be repeated.
    #[arg(long, env = "FERMATA_LABEL", value_name = "KEY=VALUE", value_parser = input::label)]
    label: Vec<(String, String)>,

    /// What to do with the message if the session's run has not ended.
    #[arg(long, env = "FERMATA_IF_BUSY", value_name = "POLICY", default_value = "reject")]
    if_busy: IfBusy,

    /// An image, a PDF or a text file to send with the message. May be repeated.
    #[arg(long, env = "FERMATA_ATTACH", value_name = "FILE", value_parser = input::attachment)]
    attach: Vec<pb::Attachment>,

    /// A JSON Schema that the answer must fit: JSON, @FILE or a file's path. The answer is then printed as JSON.
    #[arg(long, env = "FERMATA_OUTPUT_SCHEMA", value_name = "JSON", value_parser = schema)]
    output_schema: Option<String>,

    /// The most that the run may cost, in US dollars, if that is less than the agent allows.
    #[arg(long, env = "FERMATA_MAX_COST", value_name = "DOLLARS", value_parser = input::dollars)]
    max_cost: Option<u64>,

    /// Let the run wait until this time, or for this long, such as 2027-01-31T09:00:00Z or 2h.
    #[arg(long, env = "FERMATA_NOT_BEFORE", value_name = "TIME", value_parser = input::future)]
    not_before: Option<pb::Timestamp>,

    /// Makes the command safe to repeat for a day: the same id picks up the same run.
    #[arg(long, env = "FERMATA_REQUEST_ID", value_name = "ID")]
    request_id: Option<String>,

    /// When to add standard input to the message.
    #[arg(long, env = "FERMATA_STDIN", value_name = "WHEN", default_value = "auto")]
    stdin: Stdin,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    lookup: Lookup,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum IfBusy {
    Reject,
    Queue,
    Steer,
    Interrupt,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runner = args.runner.remote()?;
    let if_busy = match args.if_busy {
        IfBusy::Reject => pb::IfBusy::Reject,
        IfBusy::Queue => pb::IfBusy::Queue,
        IfBusy::Steer => pb::IfBusy::Steer,
        IfBusy::Interrupt => pb::IfBusy::Interrupt,
    };
    let mut template = pb::StartRunRequest {
        session_id: args.session.unwrap_or_default(),
        agent: args.agent.unwrap_or_default(),
        context_json: args.context.unwrap_or_default(),
        labels: args.label.into_iter().collect(),
        if_busy: if_busy.into(),
        request_id: args.request_id.unwrap_or_default(),
        attachments: args.attach,
        output_schema_json: args.output_schema.unwrap_or_default(),
        budget: args
            .max_cost
            .map(|max_cost_micros| pb::Budget { max_cost_micros, ..Default::default() }),
        not_before: args.not_before,
        ..Default::default()
    };
    let view = View::new(args.format.json);
    let text = piped::message(args.text, args.stdin).await?;
    let text =
        text.or_else(|| (!template.attachments.is_empty() && !view.can_ask()).then(String::new));
    if text.is_none() && !view.can_ask() && template.session_id.is_empty() {
        let failure = Exit::BadInput.because("there is no message, and no terminal to chat in");
        return Err(failure.hint("give it as an argument, or on standard input").into());
    }

    let is_chat = text.is_none() && view.can_ask();
    if !template.session_id.is_empty() {
        let (store, given) = (args.lookup.store(&args.runner), &template.session_id);
        let store = store.as_ref();
        if text.is_some() {
            warn_of_lookalike(&runner, store, given).await?;
        } else if !is_chat {
            let find = async |id: &str| runner.session(id).await;
            template.session_id = runner.on_session(store, given, Reach::CHANGE, find).await?.id;
        } else if let Some(id) = runner.session_meant(store, given).await? {
            Screen::Err.line(Tone::Plain, &format!("Going on with session {id}."))?;
            template.session_id = id;
        }
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut conversation = Following::new(&runner, view, template);
    let exit = match is_chat {
        true => conversation.chat(&mut interrupt).await?,
        false => conversation.exchange(text, &mut interrupt).await?,
    };
    Ok(exit.into())
}

fn schema(text: &str) -> anyhow::Result<String> {
    match text.trim_start().starts_with(['{', '[', '@']) {
        true => input::json_object(text),
        false => input::json_object(&format!("@{text}")),
    }
}

/// A message goes to exactly the session named, since any name may be meant as a new one.
async fn warn_of_lookalike(
    runner: &Runner,
    store: Option<&Store>,
    given: &str,
) -> anyhow::Result<()> {
    let Ok(Some(id)) = runner.session_meant(store, given).await else { return Ok(()) };
    let warning =
        format!("Starting a new session {given}. A message for {id} needs that whole id.");
    Screen::Err.line(Tone::Warning, &warning)
}

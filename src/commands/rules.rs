//! `fermata rules test`.

use std::{cmp::Reverse, collections::BTreeMap, path::PathBuf, process::ExitCode};

use fermata_common::Time;
use fermata_proto::{self as pb, watch_session_response::Response};
use fermata_runner::config::{
    Config,
    trial::{Action, PastCall, PastCalls, Trial},
};
use futures::TryStreamExt;
use serde::Serialize;

use crate::{
    display::{Look, Tone, arguments, json, words},
    exit::Exit,
    input::{Format, Period},
    remote::{Runner, RunnerArgs},
    terminal::Screen,
};

/// The rest are only counted.
const MOST_CHANGES: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stored calls that this config's rules would judge differently. It runs nothing.
    Test(Test),
}

#[derive(clap::Args)]
struct Test {
    /// The new config. The keys that it names need not be set.
    #[arg(long, env = "FERMATA_CONFIG", value_name = "FILE", default_value = "fermata.toml")]
    config: PathBuf,

    #[command(flatten)]
    period: Period,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    call: PastCall,
    time: String,
    after: Action,
    rule_after: String,
}

impl Change {
    /// What people denied and would no longer see comes first, then whatever else is let through.
    fn rank(&self) -> impl Ord + use<> {
        let PastCall { before, denied_by, proposed_at, .. } = &self.call;
        let overrules_a_person = self.after == Action::Allow && !denied_by.is_empty();
        (!overrules_a_person, self.after > *before, self.after, Reverse(*proposed_at))
    }
}

#[derive(Default, Serialize)]
struct Findings {
    changes: Vec<Change>,
    more_changes: usize,
    calls: u64,
    /// How many calls could not be judged, by the reason.
    skipped: BTreeMap<String, u64>,
}

impl Findings {
    fn add(&mut self, call: PastCall, judged: Result<(Action, String), String>) {
        let Ok((after, rule_after)) =
            judged.map_err(|why| *self.skipped.entry(why).or_default() += 1)
        else {
            return;
        };
        self.calls += 1;
        if after != call.before {
            self.changes.push(Change { time: call.proposed_at.rfc3339(), call, after, rule_after });
        }
        if self.changes.len() == 2 * MOST_CHANGES {
            self.sort();
        }
    }

    fn sort(&mut self) {
        self.changes.sort_by_key(Change::rank);
        self.more_changes += self.changes.len().saturating_sub(MOST_CHANGES);
        self.changes.truncate(MOST_CHANGES);
    }
}

pub async fn run(Args { command: Command::Test(args) }: Args) -> anyhow::Result<ExitCode> {
    let mut trial = Trial::new(Config::load_without_secrets(&args.config)?);
    let (runner, (since, until)) = (args.runner.remote()?, args.period.bounds()?);
    let updated_after =
        since.map(|it| Time::from_millis(Time::from(it).millis().saturating_sub(1)).into());
    let mut request = pb::ListSessionsRequest { updated_after, ..Default::default() };
    let mut findings = Findings::default();
    loop {
        let page = runner.read(async |mut it| it.list_sessions(request.clone()).await).await?;
        for session in page.sessions {
            let calls = unless_gone(calls_of(&runner, session.id).await)?.unwrap_or_default();
            for call in calls.into_iter().filter(|call| call.proposed_at.is_within(since, until)) {
                fetch_agents(&runner, &mut trial, &call).await?;
                let judged = trial.judge(&call);
                findings.add(call, judged);
            }
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    findings.sort();
    Screen::Out.show(&match args.format.json {
        true => json::document(&serde_json::to_value(&findings)?),
        false => describe(Screen::Out.look(), &findings),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn unless_gone<T>(found: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match found {
        Err(error) if Exit::of(&error) == Exit::NotFound => Ok(None),
        found => found.map(Some),
    }
}

async fn calls_of(runner: &Runner, session_id: String) -> anyhow::Result<Vec<PastCall>> {
    let request = pb::WatchSessionRequest { session_id, ..Default::default() };
    let mut log = runner.download(async |mut it| it.watch_session(request.clone()).await);
    let (mut reader, mut calls) = (PastCalls::default(), Vec::new());
    while let Some(item) = log.try_next().await? {
        if let Some(Response::Event(event)) = item.response {
            calls.extend(reader.read(&event));
        }
    }
    calls.extend(reader.rest());
    Ok(calls)
}

async fn fetch_agents(runner: &Runner, trial: &mut Trial, call: &PastCall) -> anyhow::Result<()> {
    for name in call.stored_agents() {
        if !trial.knows(name) {
            let request = pb::GetAgentRequest { name: name.to_owned(), version: String::new() };
            let found = runner.read(async |mut it| it.get_agent(request.clone()).await).await;
            trial.add(name, unless_gone(found)?.and_then(|it| it.agent).as_ref());
        }
    }
    Ok(())
}

fn describe(look: Look, findings: &Findings) -> String {
    let mut out = String::new();
    for Change { call, time, after, rule_after } in &findings.changes {
        let before = match (call.before, call.denied_by.as_str()) {
            (Action::Allow, _) => "was allowed".to_owned(),
            (Action::Ask, "") => "was asked about".to_owned(),
            (Action::Ask, person) => format!("was denied by {person}"),
            (Action::Deny, _) => "was denied by a rule".to_owned(),
        };
        let (tone, after) = match after {
            Action::Allow if !call.denied_by.is_empty() => (Tone::Bad, "allowed"),
            Action::Allow => (Tone::Warning, "allowed"),
            Action::Ask => (Tone::Strong, "asked about"),
            Action::Deny => (Tone::Strong, "denied"),
        };
        out += &look.line(tone, &format!("{} {before}, and would be {after}", call.tool));
        out += &look.field("rule", rule_after);
        out += &look.field("session", &format!("{} ({}, {time})", call.session_id, call.agent));
        out += &look
            .quote(Tone::Plain, &words::start_of(&arguments::compact(&call.arguments_json), 500));
        out += "\n";
    }
    let (changed, calls) =
        (findings.changes.len() + findings.more_changes, words::count(findings.calls, "call"));
    out += &look.line(Tone::Strong, &format!("{changed} of {calls} would be judged differently."));
    if findings.more_changes > 0 {
        out += &look.line(Tone::Warning, &format!("Only the first {MOST_CHANGES} are listed."));
    }
    for (why, count) in &findings.skipped {
        out +=
            &look.line(Tone::Warning, &format!("Skipped {}: {why}.", words::count(*count, "call")));
    }
    out
}

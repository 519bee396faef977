//! A model that checks its prompt as a provider would, and says which messages it saw.
//!
//! If the first message is a script, such as `do lookup,pay;sync`, it makes those calls, a turn for each
//! part. `poison` kills the runner. Otherwise it follows the seed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use fermata_proto::{self as pb, part::Kind};
use fermata_runner::{
    model::{Channel, Culprit, Failure, Model, ModelError, OnDelta, Turn},
    prompt::{Message, Prompt},
};
use tokio::time::Instant;

use crate::{
    agents::{INSTRUCTIONS, SMALL_AMOUNT, arguments},
    process::Process,
    sim::{Promise, Sim},
};

const TOOLS: &[&str] = &[
    "lookup", "lookup", "pay", "pay", "pay", "sync", "sync", "ship", "ship", "confirm", "pick",
    "wipe", "nonesuch", "apply", "apply", "apply",
];

pub struct StrictModel {
    pub process: Arc<Process>,
    /// It says more than its window holds, and reads what was dropped.
    pub is_wordy: bool,
}

/// Among the marks that the model says it saw, if its window dropped some.
pub const SAW_A_GAP: &str = "gap";

/// The names of the messages in `text`, each of which is written as `<name>`.
pub fn marks(text: &str) -> impl Iterator<Item = &str> {
    text.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0))
}

#[async_trait]
impl Model for StrictModel {
    fn name(&self) -> &str {
        "simulated"
    }

    fn source(&self) -> &str {
        "simulated"
    }

    async fn respond(&self, prompt: &Prompt, on_delta: OnDelta<'_>) -> Result<Turn, ModelError> {
        self.process.unless_dead().await;
        let (sim, faults) = (&self.process.sim, self.process.sim.faults());
        if prompt.system.starts_with("You summarise") {
            sim.pause(5..=60).await;
            let text = if sim.chance(faults.model_failure) { "" } else { "Things happened." };
            let parts =
                vec![pb::Part { kind: Some(Kind::Text(text.into())), ..Default::default() }];
            return Ok(Turn {
                parts,
                usage: pb::Usage { input_tokens: 7, ..Default::default() },
                ..Default::default()
            });
        }
        let said = check(sim, prompt);
        let first = said.first().copied().unwrap_or_default();
        sim.witness.lock().model_calls.push(sim.elapsed());
        if first == "poison" {
            self.process.kill("runners poisoned");
            self.process.unless_dead().await;
        }
        let fail = |kind| {
            sim.note("model failures", format_args!("{kind:?}"));
            Err(ModelError { kind, message: "the simulated model failed".to_owned() })
        };
        if let Some((_, retry_after)) = faults.model_outage.filter(|(end, _)| Instant::now() < *end)
        {
            return fail(Failure::Transient { retry_after });
        }

        let has_gap = said.iter().any(|text| text.contains("omitted here"));
        let seen = said.iter().flat_map(|text| marks(text)).chain(has_gap.then_some(SAW_A_GAP));
        let dots = ".".repeat(if self.is_wordy { 1100 } else { 1 });
        let text = format!("saw {} {dots}", seen.collect::<Vec<_>>().join(" "));
        for piece in [&text[..3], &text[3..]] {
            sim.pause(5..=60).await;
            on_delta(Channel::Text, piece);
        }
        if sim.chance(faults.model_failure) {
            let passing = |retry_after| Failure::Transient { retry_after };
            return fail(sim.pick(&[
                passing(None),
                passing(None),
                passing(Some(Duration::from_millis(2100))),
                Failure::BadRequest,
                Failure::Permanent,
                Failure::Refused { culprit: Culprit::Structure, may_pass: false },
                Failure::Refused { culprit: Culprit::Unknown, may_pass: true },
            ]));
        }
        if sim.chance(faults.model_failure) {
            let parts = vec![pb::Part { kind: Some(Kind::Text(text)), ..Default::default() }];
            let stop_reason = pb::StopReason::MalformedCall;
            return Ok(Turn { parts, stop_reason, ..Default::default() });
        }
        let calls = match first.strip_prefix("do ") {
            Some(script) => {
                let turn = script.split(';').nth(prompt.messages.len() - said.len());
                let tools = turn.into_iter().flat_map(|turn| turn.split(','));
                tools.map(|tool| call(tool, arguments(SMALL_AMOUNT, 0))).collect()
            }
            None if has_gap && sim.chance(0.3) => vec![call("read_result", "{}".into())],
            None if prompt.tools.iter().any(|it| it.alias == "ask_user") && sim.chance(0.35) => {
                compose(sim)
            }
            None => improvise(sim, first, faults.appetite),
        };
        let parts = [Kind::Text(text)].into_iter().chain(calls);
        Ok(Turn {
            parts: parts.map(|kind| pb::Part { kind: Some(kind), ..Default::default() }).collect(),
            usage: pb::Usage {
                input_tokens: sim.within(1..=1000),
                output_tokens: sim.within(1..=100),
                ..Default::default()
            },
            stop_reason: pb::StopReason::End,
        })
    }
}

fn call(tool: &str, raw_arguments: String) -> Kind {
    Kind::ToolCall(pb::ToolCall { tool: tool.to_owned(), raw_arguments, ..Default::default() })
}

fn compose(sim: &Sim) -> Vec<Kind> {
    let any = |_| match sim.within(0..=5) {
        0 => call("ask_user", r#"{"question":"Which?","options":["this","that"]}"#.into()),
        1 => call("sleep", format!(r#"{{"seconds":{}}}"#, sim.pick(&[0.0, 0.3, 2.5]))),
        2 => call("pay", arguments(SMALL_AMOUNT, sim.within(0..=u64::MAX))),
        _ => call("delegate", r#"{"task":"<task>"}"#.into()),
    };
    (0..sim.within(1..=2)).map(any).collect()
}

fn improvise(sim: &Sim, replay: &str, appetite: f64) -> Vec<Kind> {
    let fresh = || arguments(sim.pick(&[5, 50, 500]), sim.within(0..=u64::MAX));
    let approved = replay
        .lines()
        .filter_map(|line| line.strip_prefix("[CALL APPROVED, not yet run] ")?.split_once(' '));
    // It takes most approved calls up, some with other arguments, and forgets the rest.
    let mut calls: Vec<_> = approved
        .filter(|_| sim.chance(0.8))
        .map(|(tool, same)| call(tool, if sim.chance(0.7) { same.to_owned() } else { fresh() }))
        .collect();
    if calls.is_empty() && sim.chance(appetite) {
        calls.extend((0..sim.within(1..=3)).map(|_| call(sim.pick(TOOLS), fresh())));
    }
    calls
}

/// Gives the user's messages.
fn check<'a>(sim: &Sim, prompt: &'a Prompt) -> Vec<&'a str> {
    let how = format_args!("the system prompt is {:?}", prompt.system);
    sim.require(&*prompt.system == INSTRUCTIONS, Promise::DurableAcrossPauses, how);
    let require = |holds, otherwise: &str| sim.require(holds, Promise::NoSessionBricked, otherwise);
    let (mut said, mut ids) = (Vec::new(), BTreeSet::new());
    for message in &prompt.messages {
        match &**message {
            Message::User { text, .. } => said.push(text.as_str()),
            Message::Turn { parts, results, .. } => {
                require(!said.is_empty(), "the prompt begins with a turn");
                let before = ids.len();
                ids.extend(parts.iter().filter_map(|part| match &part.kind {
                    Some(Kind::ToolCall(call)) => Some(&call.call_id),
                    _ => None,
                }));
                require(ids.len() - before == results.len(), "calls and results do not pair up");
            }
        }
    }
    // Whichever runner makes it, and from whichever bookmark, a step's prompt is the same.
    if let Some(Message::Turn { .. }) = prompt.messages.last().map(|message| &**message) {
        let mut witness = sim.witness.lock();
        let last = format!("{:?}", prompt.messages.last());
        let is_same =
            *witness.prompts.entry(last).or_insert(prompt.messages.clone()) == prompt.messages;
        drop(witness);
        sim.require(is_same, Promise::DurableAcrossPauses, "a step's prompt has changed");
    }
    said
}

//! What the core asks of a runner: workers, ids, tools and a proposer.

use std::{cell::Cell, time::Duration};

use fermata_proto::{self as pb, event::Kind};
use fermata_session::{
    approval::{Judgement, Terms},
    plan::*,
    *,
};

pub struct Staff {
    pub place: Place,
    pub offered: pb::CallRef,
    pub lost: Vec<String>,
}

impl Workers for Staff {
    fn place(&self, _: &CallId, _: &str) -> Place {
        self.place.clone()
    }

    fn lapse(&self, offer: &Offer) -> Option<String> {
        self.lost.contains(&offer.id).then(|| "gone".to_owned())
    }
}

#[derive(Default)]
pub struct Ids(Cell<u32>);

impl Entropy for Ids {
    fn mint(&self, prefix: &str) -> String {
        format!("{prefix}_{:04}", self.0.replace(self.0.get() + 1))
    }

    fn random(&self) -> u64 {
        0
    }
}

/// Each tool is named for how it behaves.
pub struct Config {
    pub has_log: bool,
    pub target: &'static str,
}

pub struct Named {
    name: String,
    target: &'static str,
}

impl Policy for Config {
    type Tool = Named;

    fn loaded(&self) -> Loaded {
        Loaded::Wholly
    }

    fn find(&self, tool: &str) -> Lookup<Named> {
        match tool {
            "builtin" => Lookup::Builtin,
            "down" => Lookup::Down,
            "gone" => Lookup::Missing,
            _ => Lookup::Found(Named { name: tool.to_owned(), target: self.target }),
        }
    }

    fn run_builtin(&self, _: &Run, _: &str) -> Option<Result<String, String>> {
        self.has_log.then(|| Ok("page".to_owned()))
    }

    fn retry_for(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn max_depth(&self) -> u32 {
        1
    }
}

impl Tool for Named {
    fn route(&self) -> Route<'_> {
        match &*self.name {
            name if name.ends_with("remote") => {
                Route::Worker { tool: name, timeout: Duration::from_secs(9) }
            }
            "client" => Route::Client { timeout: Some(Duration::from_secs(60)) },
            "gated_command" => Route::Command,
            "ask_user" | "sleep" => Route::Pause,
            "child" | "gated_child" => Route::Child,
            _ => Route::Server,
        }
    }

    fn if_unknown(&self) -> IfUnknown {
        match &*self.name {
            "repeatable" | "repeatable_remote" => IfUnknown::Retry,
            "ask_if_lost" => IfUnknown::Ask,
            _ => IfUnknown::Report,
        }
    }

    fn has_preview(&self) -> bool {
        self.name.starts_with("previewed")
    }

    fn has_reconcile(&self) -> bool {
        self.name.ends_with("reconciled")
    }

    fn queue(&self) -> Option<&str> {
        (self.name == "serial").then_some("serial")
    }

    fn check(&self, _: &str) -> Result<(), String> {
        if self.name == "misfit" { Err("wrong shape".to_owned()) } else { Ok(()) }
    }

    fn judge(&self, _: &str, _: &str, _: &[String]) -> Judgement {
        let (rule, terms) = (self.name.clone(), Terms { quorum: 1, ..Terms::default() });
        match &*self.name {
            "gated" | "gated_child" | "gated_command" | "gated_remote" => Judgement::Ask(terms),
            "previewed" | "previewed_and_reconciled" => Judgement::Ask(terms),
            "gated_by_two" => Judgement::Ask(Terms { quorum: 2, ..terms }),
            "gated_briefly" => {
                Judgement::Ask(Terms { expires_after: Some(Duration::from_secs(60)), ..terms })
            }
            "banned" => Judgement::Deny { rule },
            _ => Judgement::Allow { rule },
        }
    }

    fn describe(&self, approval: &mut pb::Approval, _: &str) {
        approval.target_digest = self.target.to_owned();
    }

    fn is_target_of(&self, approval: &pb::Approval) -> bool {
        approval.target_digest == self.target
    }

    fn request(&self, _: &str) -> Result<Request, String> {
        Ok(match &*self.name {
            "ask_user" => Request::Question(Default::default()),
            "sleep" => Request::Sleep(Duration::from_secs(60)),
            _ => Request::Child(Default::default()),
        })
    }
}

/// The tools to call, or `None` for an outage.
pub type Proposal = Option<&'static [&'static str]>;

/// A proposer with no model behind it.
pub struct Script;

impl Proposer for Script {
    type Outcome = Proposal;

    fn record(&self, planning: &mut Planning, proposal: &Proposal) -> Result<()> {
        let Some(tools) = proposal else {
            let (failure, began) = (Cause::ModelUnavailable.because("down"), planning.draft.now);
            let patience = Some(Duration::from_secs(5));
            return planning.retry_later(Outage { failure, began, retry_after: None, patience });
        };
        let parts = tools.iter().map(|&tool| {
            let call_id = planning.entropy.mint("call");
            let call = pb::ToolCall { call_id, tool: tool.into(), ..Default::default() };
            pb::Part { kind: Some(pb::part::Kind::ToolCall(call)), ..Default::default() }
        });
        let (step, prompt_seq) = (planning.draft.run()?.step + 1, planning.draft.state().seq.0);
        let turn =
            pb::ModelResponded { parts: parts.collect(), step, prompt_seq, ..Default::default() };
        planning.draft.record(Kind::ModelResponded(turn))
    }

    fn cut_short(&self, _: &mut Draft) -> Result<()> {
        Ok(())
    }

    fn next(&self, draft: &Draft) -> Result<Next> {
        let is_done = !draft.run()?.needs_model && draft.run()?.calls.is_empty();
        Ok(if is_done { Next::End(Ending::Completed) } else { Next::Propose { overtime: false } })
    }

    fn taker_of(&self, _: &Planning, _: &OpenCall) -> Result<Taker> {
        Ok(Taker::Planner)
    }

    fn times_denied(&self, _: &str, _: &str) -> u32 {
        0
    }

    fn answer(&self, _: &Draft) -> Answer {
        Default::default()
    }
}

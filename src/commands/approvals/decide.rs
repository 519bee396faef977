//! `fermata approvals approve`, `deny` and `respond`.

use fermata_proto::{self as pb, Verdict};

use crate::display::approval;
use crate::input::{self, Format};
use crate::remote::{Reach, RunnerArgs};
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Approve {
    /// Run these arguments instead: a JSON object, or @FILE.
    #[arg(long, env = "FERMATA_DECISION_ARGUMENTS", value_name = "JSON")]
    #[arg(value_parser = input::json_object)]
    arguments: Option<String>,

    /// Do not let this rule ask again in this session. The rule must allow that.
    #[arg(long, env = "FERMATA_DECISION_REMEMBER")]
    remember: bool,

    #[command(flatten)]
    answer: Answer,
}

#[derive(clap::Args)]
pub struct Respond {
    #[command(flatten)]
    answer: Answer,

    /// The answer, or what the model gets as the tool's result.
    result: String,
}

#[derive(clap::Args)]
pub struct Answer {
    /// The approval's id, or its start or end.
    id: String,

    /// The revision that you read. Needed to approve or respond once someone has edited the arguments.
    #[arg(long, env = "FERMATA_DECISION_REVISION", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    revision: Option<u32>,

    /// Why. It is recorded, and the model sees the reason for a denial.
    #[arg(long, env = "FERMATA_DECISION_REASON", value_name = "TEXT")]
    reason: Option<String>,

    /// The person for whom a token with the delegate role speaks.
    #[arg(long, env = "FERMATA_ON_BEHALF_OF", value_name = "NAME")]
    on_behalf_of: Option<String>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

impl Approve {
    pub async fn run(self) -> anyhow::Result<()> {
        let (arguments_json, remember) = (self.arguments.unwrap_or_default(), self.remember);
        let request = pb::DecideRequest { arguments_json, remember, ..Default::default() };
        self.answer.send(Verdict::Approve, request).await
    }
}

impl Respond {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = pb::DecideRequest { result: self.result, ..Default::default() };
        self.answer.send(Verdict::Respond, request).await
    }
}

impl Answer {
    pub async fn deny(self) -> anyhow::Result<()> {
        self.send(Verdict::Deny, pb::DecideRequest::default()).await
    }

    async fn send(self, verdict: Verdict, request: pb::DecideRequest) -> anyhow::Result<()> {
        let request = pb::DecideRequest {
            verdict: verdict.into(),
            // Looking the revision up would vote for arguments that the person may never have seen.
            revision: self.revision.unwrap_or_default(),
            reason: self.reason.unwrap_or_default(),
            on_behalf_of: self.on_behalf_of.unwrap_or_default(),
            ..request
        };
        let runner = self.runner.remote()?;
        let decide = async |id: &str| {
            runner.decide(pb::DecideRequest { approval_id: id.into(), ..request.clone() }).await
        };
        let response = runner.on_approval(&self.id, Reach::DECIDE, decide).await?;
        report(self.format.json, &response, |look| {
            let Some(decided) = &response.approval else { return String::new() };
            let mut out = approval::change(look, decided);
            if approval::awaits_its_editor(decided) {
                out += &approval::question(look, decided);
                out += &approval::commands(look, decided, runner.flags());
            }
            out
        })
    }
}

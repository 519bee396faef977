//! Runs that compose: typed answers, questions, timers, sub-agents, summaries, forks and money.

mod documents;
mod example;
mod fallback;
mod forks;
mod money;
mod output;
mod questions;
pub mod sub_agents;
mod summaries;
mod time;

use crate::support::*;

pub const BUILTINS: &str = "builtins = ['ask_user', 'sleep']";

pub async fn answer(question: &Approval<'_>, result: &str) -> Result<pb::Approval, tonic::Status> {
    question
        .decide(pb::DecideRequest {
            result: result.into(),
            ..question.verdict(pb::Verdict::Respond)
        })
        .await
}

async fn reason(run: &Run<'_>) -> (pb::RunStatus, String) {
    let end = run.finished().await;
    (end.status(), end.error.unwrap_or_default().reason)
}

/// What `fermata check` says against the world's config, with `toml` laid over it.
pub async fn config_error(toml: &str) -> String {
    let world = World::with([]).config(toml).prepare().await;
    let checked = fermata(["check", "--config"]).arg(world.path("fermata.toml")).output().unwrap();
    assert_eq!(checked.status.code(), Some(1), "{toml}");
    String::from_utf8(checked.stderr).unwrap()
}

#[tokio::test]
async fn a_config_that_cannot_work_is_refused_with_the_cause() {
    let schedule = |more: &str| format!("[schedules.s]\nagent = 'ops'\ntext = 'Go'\n{more}");
    for (toml, cause) in [
        ("agents.ops.output_schema = { type = 'thing' }", "schema is not valid"),
        ("agents.ops.builtins = ['nap']", "there are ask_user and sleep"),
        ("agents.ops.builtins = ['sleep']\ntools.sleep.command = ['true']", "another tool named"),
        ("agents.ops.fallback = ['spare']", "no [models.spare]"),
        ("agents.ops.compaction = 'short'", "\"window\" or \"summary\""),
        ("agents.ops.compaction_model = 'main'", "needs compaction"),
        ("agents.ops.max_depth = 9", "between 1 and 4"),
        ("agents.ops.max_cost = 0", "US dollars"),
        (
            "models.main.price = false\nagents.ops.max_cost = 1",
            "needs a price for the model \"fake\"",
        ),
        (
            "models.main.price = false\ntenants.acme.max_cost_per_month = 1",
            "needs a price for the model \"fake\"",
        ),
        ("models.main.price = { input = -1, output = 1 }", "dollars for a million"),
        ("tools.helper.agent = 'nobody'", "no [agents.nobody]"),
        ("tools.lookup.agent = 'ops'", "does not go with `agent`"),
        (&schedule("cron = '0 3 * *'"), "such as \"0 3 * * *\""),
        (&schedule("cron = '0 3 * * *'\ntime_zone = 'Berlin'"), "no time zone"),
    ] {
        assert_contains(&config_error(toml).await, cause);
    }
}

//! Questions, typed output, files, forks, usage and schedules on the command line.

use super::{ask, cli};
use crate::{
    compose::{BUILTINS, sub_agents::team},
    support::*,
};

#[tokio::test]
async fn a_person_answers_by_number_and_a_script_is_told_how_to() {
    let turn = |request: &Request| match request.results().first() {
        None => calls(
            "ask_user",
            json!({ "question": "Where to?\u{1b}[2J", "options": ["Oslo", "Rome"] }),
        ),
        Some(city) => says(&format!("Off to {city}.")),
    };
    let world = World::with(script(turn)).agent(BUILTINS).start().await;
    let mut terminal = Terminal::spawn(cli(&world, &["run", "Travel"]));
    let shown = terminal.shows("Your answer").await;
    assert!(shown.contains("2. Rome") && !shown.contains("\u{1b}[2J"), "{shown}");
    terminal.enter("2");
    terminal.shows("Off to Rome.").await;

    let paused = ask(&world, &["run", "--session", "s", "Travel"]).await.with(7);
    let id = paused.err.split("approvals respond ").nth(1).unwrap().split(' ').next().unwrap();
    assert_contains(&ask(&world, &["approvals", "list"]).await.out, "Where to?");
    ask(&world, &["approvals", "respond", id, "Bern"]).await.with(0);
    assert_eq!(ask(&world, &["run", "--session", "s"]).await.with(0).out, "Off to Bern.\n");
    world.check_history().await;
}

#[tokio::test]
async fn a_sub_agents_approval_is_put_to_the_person_who_runs_the_parent() {
    let world = team().start().await;
    world.tools.reply("refund", 200, "paid");
    let mut terminal = Terminal::spawn(cli(&world, &["run", "--agent", "ops", "> refund"]));
    assert_contains(&terminal.shows("Approve revision 1?").await, "helper, in session");
    terminal.enter("y");
    terminal.shows("((paid))").await;
    assert_eq!(terminal.exit_code().await, Some(0));
    world.check_history().await;
}

#[tokio::test]
async fn a_typed_run_with_files_can_be_repeated_forked_and_accounted_for() {
    let config = "models.main.price = { input = 5, output = 50 }\nschedules.new_year = { cron = '@yearly', agent = 'ops', text = 'Hi' }";
    let world = World::with([calls("lookup", "{}"), says("{\n  \"n\": 1.10\n}")])
        .config(config)
        .start()
        .await;
    for (name, content) in [
        ("a.pdf", "%PDF-1.4"),
        ("notes.md", "\u{feff}# Notes"),
        ("schema.json", r#"{"type":"object"}"#),
    ] {
        std::fs::write(world.path(name), content).unwrap();
    }
    let run = "run --session s --request-id r --attach a.pdf --attach notes.md --output-schema schema.json --max-cost 0.5 Go";
    for _ in 0..2 {
        assert_eq!(
            ask(&world, &run.split(' ').collect::<Vec<_>>()).await.with(0).out,
            "{\"n\": 1.10}\n"
        );
    }
    assert_contains(&world.provider.last_request().text(), "[Attached file: notes.md]\n# Notes");
    assert_contains(&world.provider.last_request().raw, r#""filename":"a.pdf""#);
    assert_contains(
        &ask(&world, &["run", "--attach", "none.pdf", "Go"]).await.with(2).err,
        "none.pdf",
    );

    let usage = ask(&world, &["usage", "--since", "1h"]).await.with(0).out;
    assert_eq!(
        usage.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["ops", "fake", "2", "200", "0", "20", "0", "$0.002"]
    );
    assert_eq!(ask(&world, &["usage", "--json"]).await.json()["usage"]["cost_micros"], "2000");
    let forked = ask(&world, &["sessions", "fork", "s", "--after-step", "0", "--new-session", "t"])
        .await
        .with(0);
    assert_contains(&forked.out, "lookup {}: ok");
    assert_eq!(ask(&world, &["run", "--session", "t"]).await.with(0).out, "{\"n\": 1.10}\n");
    assert_contains(
        &ask(&world, &["sessions", "fork", "s", "--after-step", "9"]).await.with(2).err,
        "0 to 2",
    );
    assert_contains(&ask(&world, &["schedules", "list"]).await.with(0).out, "-01-01T00:00:00Z");
    assert_eq!(ask(&world, &["agents", "list", "--json"]).await.json()["agents"][0]["name"], "ops");
    world.check_history().await;
}

//! The example clients, set up as `examples/clients/README.md` says.

use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::sync::Arc;

use crate::support::*;

const PYTHON: [&str; 2] = ["python3", "examples/clients/python/client.py"];
const TYPESCRIPT: [&str; 2] = ["node", "examples/clients/typescript/dist/client.js"];

/// A client, with its keyboard, and its screen in the process's log.
fn start(world: &World, client: [&str; 2], url: &str, token: &str) -> (Arc<Process>, PipeWriter) {
    let (input, keyboard) = io::pipe().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" >&2"#, "sh"]).args(client).args(["--runner", url]);
    command.args(["--agent", "ops", "Refund order 7"]).env("FERMATA_TOKEN", secret_of(token));
    command.env("no_proxy", "127.0.0.1").current_dir(env!("CARGO_MANIFEST_DIR")).stdin(input);
    (world.spawn("client", command), keyboard)
}

/// Starts a runner on a port that outlasts it, as behind a load balancer.
async fn start_runner(world: &World, port: &Port) {
    start_runner_via(world, port, &world.store_port().url()).await;
}

async fn start_runner_via(world: &World, port: &Port, store: &str) {
    let address = port.address.to_string();
    let mut command = fermata(["runner", "--listen", &address, "--store", store]);
    command.args(["--auth", "auth.toml", "--log-format", "json"]).current_dir(world.path(""));
    command.env("FERMATA_STORE_TOKEN", secret_of("runner"));
    world.launch("runner", command).await;
}

async fn secured(script: impl Into<Script>) -> (World, Port) {
    let setup = World::with(script).token("shop", "default", &["caller", "approver"]);
    let (world, port) = (setup.prepare().await, Port::reserve());
    world.start_store().await;
    start_runner(&world, &port).await;
    (world, port)
}

async fn outlives_its_runners(program: [&str; 2]) {
    let mid_answer = Gate::default();
    let (world, port) = secured([
        says("Einen Moment, \u{1b}[2Kprüfe.").calls("refund", r#"{"order":9007199254740993}"#),
        says("Refunded.\n").waits(&mid_answer).says("Schöne Grüße."),
    ])
    .await;
    let (client, mut keyboard) = start(&world, program, &port.url(), "shop");

    client.logged(r#"Run refund {"order":9007199254740993}? [y/N]"#).await;
    world.kill_runner().await;
    keyboard.write_all(b"y\n").unwrap();
    client.logged("trying again").await;
    start_runner(&world, &port).await;

    client.logged("Refunded.").await;
    world.kill_runner().await;
    mid_answer.open();
    start_runner(&world, &port).await;

    client.logged("[RUN_STATUS_COMPLETED]").await;
    assert!(client.exited().await.success());
    let screen = client.log();
    for once in [r"Einen Moment, \u001b[2Kprüfe.", "[y/N]", "OUTCOME_OK", "starts again", "Grüße."]
    {
        assert_eq!(screen.matches(once).count(), 1, "{once}");
    }
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":9007199254740993}"#]);
    world.check_history().await;
}

async fn repeats_a_start_whose_reply_was_lost(program: [&str; 2]) {
    let (world, port) = secured([calls("refund", "{}"), says("Not refunded.")]).await;
    let link = Proxy::to(world.store_port().address).await;
    world.kill_runner().await;
    start_runner_via(&world, &port, &link.url).await;
    // Once this has passed, the runner is connected, and only replies are held up.
    persist("the store", async || {
        world.client().list_approvals(pb::ListApprovalsRequest::default()).await
    })
    .await;
    link.hold_replies();

    // With no keyboard, the client denies.
    let (client, _) = start(&world, program, &port.url(), "shop");
    eventually("the start", async || world.stored_logs().await.pop()).await;
    world.kill_runner().await;
    start_runner(&world, &port).await;

    client.logged("[refund: OUTCOME_DENIED]").await;
    assert!(client.exited().await.success());
    assert_contains(&client.log(), "trying again");
    assert_eq!((world.stored_logs().await.len(), world.times_called("refund")), (1, 0));

    let (stranger, _) = start(&world, program, &port.url(), "stranger");
    stranger.logged("UNAUTHENTICATED").await;
    assert_eq!(stranger.exited().await.code(), Some(1));
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs the Python client's set-up"]
async fn the_python_example_client_outlives_its_runners() {
    outlives_its_runners(PYTHON).await;
}

#[tokio::test]
#[ignore = "needs the TypeScript client's set-up"]
async fn the_typescript_example_client_outlives_its_runners() {
    outlives_its_runners(TYPESCRIPT).await;
}

#[tokio::test]
#[ignore = "needs the Python client's set-up"]
async fn the_python_example_client_repeats_a_start_whose_reply_was_lost() {
    repeats_a_start_whose_reply_was_lost(PYTHON).await;
}

#[tokio::test]
#[ignore = "needs the TypeScript client's set-up"]
async fn the_typescript_example_client_repeats_a_start_whose_reply_was_lost() {
    repeats_a_start_whose_reply_was_lost(TYPESCRIPT).await;
}

//! Client tools, command tools and MCP servers.

use pb::{IfBusy, Outcome, SessionState};
use rustix::process::{Pid, test_kill_process};
use tonic::Code;

use crate::support::*;

fn with_client_tool(name: &str) -> pb::StartRunRequest {
    let tool = pb::ClientTool {
        name: name.into(),
        description: "Ask the customer.".into(),
        ..Default::default()
    };
    pb::StartRunRequest { client_tools: vec![tool], ..message("Pick a colour") }
}

const CLIENTS_ARE_FREE: &str = "rules = [{ tool = 'client.*', action = 'allow' }]";

#[tokio::test]
async fn a_client_call_waits_for_free_through_a_restart_and_takes_one_result() {
    let world = World::with([calls("pick", "{}"), says("Blue."), says("Bye.")])
        .agent(CLIENTS_ARE_FREE)
        .start()
        .await;
    let run = world.start_run(with_client_tool("pick")).await;
    let call = run.started("pick").await;
    assert!(call.client);
    assert_eq!(run.paused().await.lease_holder, "");
    world.restart_both().await;
    assert_eq!(run.session().await.state(), SessionState::Waiting);

    world.client().submit_tool_result(run.tool_result(&call.call_id, "blue")).await.unwrap();
    let again = world.client().submit_tool_result(run.tool_result(&call.call_id, "red")).await;
    refused(again, Code::FailedPrecondition, "CALL_CLOSED");
    assert_eq!(run.answer().await, "Blue.");
    assert_eq!(world.provider.last_request().results(), ["blue"]);
    assert_eq!(of_kind!(run.events().await, ToolCallStarted).len(), 1);

    run.follow_up("Thanks").await.answer().await;
    assert!(
        !world.provider.last_request().tools.contains(&"pick".to_owned()),
        "it was for one run"
    );
    world.check_history().await;
}

#[tokio::test]
async fn steering_waits_for_a_client_call() {
    let world =
        World::with([calls("pick", "{}"), says("Green.")]).agent(CLIENTS_ARE_FREE).start().await;
    let run = world.start_run(with_client_tool("pick")).await;
    let call = run.started("pick").await;
    run.send("Make it green", IfBusy::Steer).await;
    assert_eq!(run.paused().await.open_calls.len(), 1);

    let failure = pb::SubmitToolResultRequest {
        is_error: true,
        ..run.tool_result(&call.call_id, "no screen")
    };
    world.client().submit_tool_result(failure).await.unwrap();
    assert_eq!(run.answer().await, "Green.");
    assert_eq!(run.result("pick").await.outcome(), Outcome::Error);
    assert_eq!(world.provider.last_request().user_texts(), ["Pick a colour", "Make it green"]);
    world.check_history().await;
}

#[tokio::test]
async fn a_client_call_with_a_timeout_ends_as_unknown() {
    let config =
        "tools.pick = { client = true, timeout = '1s' }\nagents.ops.default_action = 'allow'";
    let world = World::with([calls("pick", "{}"), says("No answer.")]).config(config).start().await;
    let run = world.send("Pick").await;
    assert_eq!(run.answer().await, "No answer.");
    assert_eq!(run.result("pick").await.outcome(), Outcome::Unknown);
    world.check_history().await;
}

#[tokio::test]
async fn a_requests_tool_neither_shadows_a_configured_one_nor_borrows_its_rule() {
    let rule = "rules = [{ tool = 'look*', action = 'allow' }]";
    let world = World::with([calls("lookalike", "{}")]).agent(rule).start().await;
    for name in ["refund", "read_result"] {
        let started = world.client().start_run(with_client_tool(name)).await;
        assert_contains(&refused(started, Code::InvalidArgument, "INVALID_REQUEST"), name);
    }
    let run = world.start_run(with_client_tool("lookalike")).await;
    assert_eq!(run.paused().await.pending_approvals.len(), 1);
    world.check_history().await;
}

async fn gone(pid: i32) {
    eventually("the command to end", async || {
        // An orphan stays a zombie where nothing reaps it, as in some containers.
        let zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "));
        (zombie || test_kill_process(Pid::from_raw(pid).unwrap()).is_err()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_command_outlives_neither_a_cancel_nor_a_killed_runner() {
    let world = World::start([calls("script", "{}"), says("Unclear.")]).await;
    world.tools.hold_commands();
    for (kill, executions) in [(false, 1), (true, 2)] {
        let run = world.send("Run it").await;
        run.next_approval().await.approve().await;
        world.tools.called("script", executions).await;
        if kill {
            world.kill_runner().await;
        } else {
            run.cancel().await;
        }
        for pid in world.tools.command_pids() {
            gone(pid).await;
        }
        world.start_runner().await;
        assert_eq!(run.result("script").await.outcome(), Outcome::Unknown);
    }
    world.check_history().await;
}

#[tokio::test]
async fn calls_of_one_turn_run_side_by_side_with_keys_of_their_own() {
    let world = World::start([
        calls("lookup", "{}").calls("lookup", "{}").calls("lookup", "{}"),
        says("Done."),
    ])
    .await;
    let lookup = world.tools.hold("lookup");
    let run = world.send("Read").await;
    lookup.reached(3).await;
    lookup.open();

    run.answer().await;
    let keys: std::collections::BTreeSet<_> =
        world.tools.ledger().into_iter().map(|call| call.key).collect();
    assert_eq!(keys.len(), 3);
    world.check_history().await;
}

#[tokio::test]
async fn a_huge_result_is_cut_and_can_be_read_with_default_limits() {
    let world = World::start([calls("lookup", "{}"), says("Done.")]).await;
    world.tools.reply("lookup", 200, &"0123456789".repeat(1_000_000));
    let run = world.send("Read").await;
    run.answer().await;

    let result = run.result("lookup").await;
    assert_eq!(result.outcome(), Outcome::Ok);
    assert!(
        result.text.starts_with("0123456789")
            && result.text.ends_with(']')
            && result.text.len() <= 1 << 20
    );
    world.check_history().await;
}

#[tokio::test]
async fn an_mcp_server_that_is_down_stops_only_the_agents_that_use_it() {
    let config = r#"
        mcp.broken.command = ["sh", "-c", "exit 1"]
        agents.ops.tools = ["lookup"]
        agents.librarian = { model = "main", tools = ["broken.*"] }
    "#;
    let world = World::with([calls("lookup", "{}"), says("Done.")]).config(config).start().await;
    let stuck =
        world.start_run(pb::StartRunRequest { agent: "librarian".into(), ..message("Read") }).await;
    assert_eq!(world.send("Read").await.answer().await, "Done.");

    let why = eventually("an explanation", async || stuck.session().await.last_error).await;
    assert_contains(&why.message, "broken");
    stuck.cancel().await;
    assert_eq!(stuck.finished().await.status(), pb::RunStatus::Cancelled);
    world.check_history().await;
}

/// The name under which the model is offered the tool that ends so.
pub fn alias<'a>(request: &'a Request, ending: &str) -> &'a str {
    request
        .tools
        .iter()
        .find(|name| name.ends_with(ending))
        .unwrap_or_else(|| panic!("{:?}", request.tools))
}

#[tokio::test]
#[ignore = "needs git, mcp-server-filesystem and mcp-server-git"]
async fn the_official_mcp_servers_work_through_approvals_and_runner_kills() {
    let world = World::with([]).prepare().await;
    let repository = world.path("").canonicalize().unwrap().join("repository");
    std::fs::create_dir(&repository).unwrap();
    let git = |arguments: &str| {
        let output = std::process::Command::new("git")
            .args(arguments.split(' '))
            .current_dir(&repository)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for arguments in [
        "init",
        "config user.name Fermata",
        "config user.email fermata@example.com",
        "commit --allow-empty --no-gpg-sign -m Begin",
    ] {
        git(arguments);
    }
    for program in ["mcp-server-filesystem", "mcp-server-git"] {
        let found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
            .any(|folder| folder.join(program).exists());
        assert!(found, "{program} is not on PATH");
    }
    world.reconfigure(&format!(
        r#"
        mcp.files.command = ["mcp-server-filesystem", {repository:?}]
        mcp.git.command = ["mcp-server-git", "--repository", {repository:?}]
        agents.ops.rules = [{{ tool = "git.git_add", action = "allow" }}]
        "#
    ));
    let (path, note) = (repository.clone(), repository.join("note.txt"));
    world.provider.rescript(script(move |request| match request.turns() {
        0 => calls(
            alias(request, "write_file"),
            json!({ "path": path.join("note.txt"), "content": "Remember the milk" }),
        ),
        1 => calls(alias(request, "git_add"), json!({ "repo_path": path, "files": ["note.txt"] })),
        2 => calls(
            alias(request, "git_commit"),
            json!({ "repo_path": path, "message": "Add a note" }),
        ),
        _ => says("Committed."),
    }));
    world.start_store().await;
    world.start_runner().await;
    let run = world.send("Write a note and commit it").await;

    let write = run.next_approval().await;
    world.restart_runner().await;
    assert_eq!((write.tool.as_str(), note.exists()), ("files.write_file", false));
    write.approve().await;
    let commit = run.next_approval().await;
    world.restart_runner().await;
    assert_eq!(
        (commit.tool.as_str(), git("log --format=%s").as_str()),
        ("git.git_commit", "Begin\n")
    );
    commit.approve().await;

    assert_eq!(run.answer().await, "Committed.");
    assert_eq!(git("log --format=%s"), "Add a note\nBegin\n");
    assert_eq!(git("show HEAD:note.txt"), "Remember the milk");
    world.check_history().await;
}

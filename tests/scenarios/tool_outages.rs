//! No outage of a tool's server takes an agent down, or throws an approval away.

use pb::Outcome;

use crate::support::*;

async fn assert_ran_once_on_one_approval(world: &World, run: &Run<'_>, tool: &str) {
    assert_eq!(run.result(tool).await.outcome(), Outcome::Ok);
    assert_eq!(world.times_called(tool), 1);
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_call_runs_at_once_while_an_unrelated_server_is_down_or_hangs() {
    for (script, restart) in [("exit 1", false), ("exit 1", true), ("sleep 600", true)] {
        let world = World::with([calls("refund", "{}"), says("Done.")])
            .config("mcp.other = { command = ['sh', '-c', 'exit 1'], start_timeout = '1h' }")
            .start()
            .await;
        let run = world.send("Refund").await;
        let approval = run.next_approval().await;
        if restart {
            world.reconfigure(&format!("mcp.other.command = ['sh', '-c', '{script}']"));
            world.restart_runner().await;
        }
        approval.edit(r#"{"order":7}"#).await.unwrap();
        assert_ran_once_on_one_approval(&world, &run, "refund").await;
    }
}

#[tokio::test]
async fn runs_go_on_without_a_servers_tools_and_get_them_once_it_is_back() {
    let port = Port::reserve();
    let world = World::with(script(|_| says("Hello.")))
        .config(&format!("mcp.files.url = '{}/mcp/files'", port.url()))
        .start()
        .await;
    let is_offered = async |tool: &str| {
        assert_eq!(world.send("Hello").await.answer().await, "Hello.");
        world.provider.last_request().tools.contains(&tool.to_owned())
    };
    assert!(is_offered("refund").await && !is_offered("files__edit").await);

    let _serving = world.tools.serve_at(&port).await;
    eventually("the server's tools", async || is_offered("files__edit").await.then_some(())).await;
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_call_waits_for_its_own_endpoint() {
    let port = Port::reserve();
    let world = World::with([calls("refund", "{}"), says("Done.")])
        .config(&format!("tools.refund.url = '{}/refund'", port.url()))
        .start()
        .await;
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    let why = eventually("an explanation", async || run.session().await.last_error).await;
    assert_contains(&why.message, "could not connect");

    let _serving = world.tools.serve_at(&port).await;
    assert_eq!(run.answer().await, "Done.");
    assert_ran_once_on_one_approval(&world, &run, "refund").await;
}

#[tokio::test]
async fn an_approved_call_waits_for_its_own_server() {
    let port = Port::reserve();
    let world = World::with([calls("files__edit", "{}"), says("Done.")])
        .config(&format!("mcp.files.url = '{}/mcp/files'", port.url()))
        .start()
        .await;
    let serving = world.tools.serve_at(&port).await;
    let run = world.send("Edit").await;
    let approval = run.next_approval().await;
    drop(serving);
    world.restart_runner().await;
    approval.approve().await;
    let why = eventually("an explanation", async || run.session().await.last_error).await;
    assert_contains(&why.message, "files is unavailable");

    let _serving = world.tools.serve_at(&port).await;
    assert_eq!(run.answer().await, "Done.");
    assert_ran_once_on_one_approval(&world, &run, "files.edit").await;
}

#[tokio::test]
async fn steering_is_read_although_an_approved_call_waits_for_its_endpoint() {
    let port = Port::reserve();
    let world = World::with([calls("refund", "{}"), says("Stopped.")])
        .config(&format!("tools.refund.url = '{}/refund'", port.url()))
        .start()
        .await;
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    eventually("the outage", async || run.session().await.last_error).await;
    run.send("Stop", pb::IfBusy::Steer).await;
    assert_eq!(run.answer().await, "Stopped.");
    assert_contains(&run.result("refund").await.text, "did not run");
    world.check_history().await;
}

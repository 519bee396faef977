//! `fermata mcp`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

#[tokio::test]
async fn on_stdio_a_call_in_flight_outlives_its_runner_and_is_not_made_again() {
    let stage = Stage::new(desk()).await;
    let mut command =
        tokio::process::Command::from(fermata(["mcp", "desk", "--runner", &stage.port.url()]));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut input, mut lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut next = async || -> Value {
        serde_json::from_str(&within("a line", lines.next_line()).await.unwrap().unwrap()).unwrap()
    };

    input.write_all(b"\r\nnot JSON\r\n").await.unwrap();
    assert_eq!(next().await["error"]["code"], -32700);
    let gate = stage.world.tools.hold("lookup");
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{{"name":"lookup","arguments":{ORDER}}}}}"#
    );
    input.write_all((call + "\n").as_bytes()).await.unwrap();
    gate.reached(1).await;
    stage.restart_runner().await;
    assert_eq!(next().await["result"]["_meta"]["fermata/status"], "unknown");
    assert_eq!(stage.world.tools.arguments("lookup"), [ORDER]);

    input
        .write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")
        .await
        .unwrap();
    assert_eq!(next().await["method"], "notifications/tools/list_changed");
    drop(input);
    assert!(within("the exit", child.wait()).await.unwrap().success());
    stage.world.check_history().await;
}

#[tokio::test]
async fn on_stdio_a_refusal_or_a_missing_runner_reaches_the_client_as_an_error() {
    let (world, closed) = (desk().start().await, Port::reserve());
    std::fs::write(world.path("ping"), r#"{"jsonrpc":"2.0","id":7,"method":"ping"}"#).unwrap();
    for (url, words) in [
        (world.runner().url, "no gateway"),
        (closed.url(), "cannot reach the runner"),
        (world.store().url, "is it a runner"),
    ] {
        let mut command = fermata(["mcp", "till", "--runner", &url]);
        command.stdin(std::fs::File::open(world.path("ping")).unwrap());
        let reply: Value =
            serde_json::from_str(&world.spawn("mcp", command).output().await).unwrap();
        assert_eq!(reply["id"], 7);
        assert_contains(reply["error"]["message"].as_str().unwrap(), words);
    }
}

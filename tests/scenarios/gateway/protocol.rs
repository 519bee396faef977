//! Listing, and messages that are wrong.

use super::*;

#[tokio::test]
async fn tools_are_listed_as_written_and_a_change_is_announced() {
    let schema = r#"{"properties":{"z":{"maximum":123456789012345678901234567890,"x-mcp-header":"Z"},"$a b":{}},"oneOf":[{"required":["z"]}]}"#;
    let config = format!(
        "tools.deploy.parameters = '{schema}'\ntools.pick.client = true\ngateways.desk.tools = ['de*', 'p*', 'lookup']"
    );
    let world = desk().config(&config).start().await;
    let mcp = Mcp::of(&world);
    let listed = mcp.request("tools/list", "").send().await.unwrap().text().await.unwrap();
    let schema =
        schema.replace(r#","x-mcp-header":"Z""#, "").replace("}]}", r#"}],"type":"object"}"#);
    assert_contains(
        &listed,
        &format!(r#""description":"Roll a version out.","inputSchema":{schema}"#),
    );
    let names = async || {
        let tools = mcp.reply("tools/list", "").await["result"]["tools"].take();
        tools
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names().await, ["deploy", "lookup", "fermata_wait"]);

    let listen = Mcp { takes_tasks: true, ..mcp }
        .request("subscriptions/listen", r#""notifications":{"toolsListChanged":true}"#);
    let mut stream = listen.send().await.unwrap();
    let mut hears = async |method: &str| {
        let chunk = within(method, stream.chunk()).await.unwrap().unwrap();
        assert_contains(str::from_utf8(&chunk).unwrap(), method);
    };
    hears("subscriptions/acknowledged").await;
    world.reload("gateways.desk.tools = ['lookup', 'script']").await;
    hears("tools/list_changed").await;
    assert_eq!(names().await, ["lookup", "script", "fermata_wait"]);
}

#[tokio::test]
async fn what_is_wrong_with_a_message_is_named_and_nothing_is_stored() {
    let world = desk().start().await;
    let mcp = Mcp::of(&world);
    let call = |rest: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":{rest}}}}}"#)
    };
    for (body, words) in [
        ("{".to_owned(), "-32700"),
        ("[]".to_owned(), "one message in each request"),
        ("7".to_owned(), "-32600"),
        (r#"{"id":1,"method":"resources/list"}"#.to_owned(), "-32601"),
        (call("7"), "params cannot be read"),
        (call(r#""wipe""#), "has no tool"),
        (call(r#""read_result""#), "has no tool"),
        (call(r#""""#), "tool is required"),
        (call(r#""lookup","arguments":[]"#), "expected a JSON object"),
        (call(r#""lookup","arguments":{"a":1,"a":2}"#), "duplicate key"),
        (call(r#""lookup","arguments":{"a":"\ud800"}"#), "started nothing"),
        (
            call(&format!(r#""lookup","arguments":{{"a":"{}"}}"#, "x".repeat(1 << 20))),
            "the limit is",
        ),
        (call(r#""lookup","_meta":{"fermata/idempotency_key":7}"#), "must be a string"),
        (call(r#""lookup","_meta":7,"arguments":7"#), "expected a JSON object"),
        (
            call(r#""fermata_wait","arguments":{"id":"\u0000-18446744073709551615"}"#),
            "no call with this id",
        ),
        (call(r#""fermata_wait""#), "no call with this id"),
    ] {
        assert_contains(&mcp.post(body).send().await.unwrap().text().await.unwrap(), words);
    }
    let from_a_site =
        mcp.request("tools/call", r#""name":"lookup""#).header("origin", "https://other.example");
    assert_eq!(from_a_site.send().await.unwrap().status(), 403);
    let elsewhere = Mcp { gateway: "till", ..mcp }.reply("ping", "").await;
    assert_contains(elsewhere["message"].as_str().unwrap(), "this runner has: desk");
    assert!(world.stored_logs().await.is_empty());
    world.check_history().await;
}

//! No tool's schema keeps a provider from answering.

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn a_schema_that_providers_refuse_is_softened_and_calls_meet_the_original() {
    let schema = json!({
        "type": "object",
        "properties": {
            "$top": { "type": "integer", "minimum": 0, "exclusiveMinimum": true },
            "tags": { "type": "array" },
            "name": { "type": "string", "pattern": r"^\p{Lu}[\p{L} ]{1,63}$" },
        },
        "anyOf": [{ "required": ["name"] }, { "required": ["tags"] }],
    });
    let config = format!(
        r#"
        tools.search = {{ url = "$TOOLS/search", parameters = '{schema}' }}
        agents.ops.rules = [{{ tool = "search", when = "args['$top'] < 10", action = "allow" }}]
        "#
    );
    for api in Api::ALL {
        let turn = calls("search", r#"{"_top":5,"name":"Émile"}"#)
            .calls("search", r#"{"_top":5,"name":"émile"}"#)
            .calls("search", r#"{"_top":5}"#);
        let world = World::with([turn, says("Found.")]).config(&config).api(api).start().await;

        assert_eq!(world.send("Search").await.answer().await, "Found.");
        assert_eq!(world.tools.arguments("search"), [r#"{"$top":5,"name":"Émile"}"#]);
        let request = world.provider.last_request();
        assert_contains(request.results()[1], "does not match");
        assert_contains(request.results()[2], "none of the alternatives");
        assert_contains(&request.body["tools"].to_string(), "Must also fit anyOf");
        world.check_history().await;
    }
}

#[tokio::test]
async fn the_fake_provider_refuses_the_tools_that_real_ones_do() {
    #[allow(deprecated, reason = "ring is the provider that needs no cmake")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let provider = Provider::start(script(|_| says("Fine."))).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let with = |x: Value| json!({ "type": "object", "properties": { "x": x } });
    let union = json!({ "type": "object", "properties": {}, "anyOf": [{}] });
    let (chat, responses, anthropic) = ("chat/completions", "responses", "messages");
    let cases = [
        (chat, 1, union.clone(), "at the top level"),
        (anthropic, 1, union, "tools.0.custom.input_schema: input_schema does not support"),
        (anthropic, 1, with(json!({ "properties": { "$top": {} } })), "Property keys"),
        (anthropic, 1, with(json!({ "required": true })), "draft 2020-12"),
        (responses, 1, with(json!({ "type": "array" })), "('properties', 'x'), array schema"),
        (responses, 1, with(json!({ "pattern": r"^\p{L}$" })), "is not a 'regex'"),
        (chat, 1, with(json!({ "pattern": "a" })), "Pattern must start with"),
        (chat, 129, with(json!({})), "array too long"),
    ];
    for (path, count, schema, words) in &cases {
        let tool = |n| match (*path, json!({ "name": format!("t{n}"), "parameters": schema })) {
            ("messages", tool) => json!({ "name": tool["name"], "input_schema": schema }),
            ("responses", tool) => tool,
            (_, tool) => json!({ "function": tool }),
        };
        let tools: Vec<_> = (0..*count).map(tool).collect();
        let hello = json!([{ "role": "user", "content": "Hello" }]);
        let body = json!({ "max_tokens": 99, "messages": hello, "input": hello, "tools": tools });
        provider.expect_refusal(words);
        let request = client.post(format!("{}/v1/{path}", provider.url)).json(&body);
        let answer: Value = request.send().await.unwrap().json().await.unwrap();
        assert_contains(answer["error"]["message"].as_str().unwrap(), words);
    }
    assert_eq!((provider.refusals().len(), provider.faults()), (cases.len(), vec![]));
}

/// Each server's name, its command, and how many tools its pinned version lists.
const SERVERS: [(&str, &str, usize); 8] = [
    ("everything", r#"["mcp-server-everything"]"#, 13),
    ("files", r#"["mcp-server-filesystem", "$DIR"]"#, 14),
    ("git", r#"["mcp-server-git"]"#, 12),
    ("memory", r#"["mcp-server-memory"]"#, 9),
    ("notion", r#"["notion-mcp-server"]"#, 24),
    ("playwright", r#"["playwright-mcp"]"#, 25),
    ("time", r#"["mcp-server-time"]"#, 2),
    ("office", r#"["ms-365-mcp-server"]"#, 188),
];

#[tokio::test]
#[ignore = "needs the MCP servers that .ci/install installs"]
async fn the_tools_of_real_mcp_servers_are_offered_whole_to_each_api() {
    // OpenAI takes 128 tools, so each agent has a share. One runner starts each server once.
    let others = SERVERS.iter().filter(|(name, ..)| *name != "office");
    let mut shares: Vec<Vec<_>> = vec![others.map(|(name, ..)| format!("{name}.*")).collect()];
    shares.extend(["a-g", "h-z"].map(|initials| vec![format!("office.[{initials}]*")]));
    let apis =
        [("openai", "$MODEL/v1"), ("openai-responses", "$MODEL/v1"), ("anthropic", "$MODEL")];
    let mut setup = World::with([says("Hello.")]);
    for (name, command, _) in SERVERS {
        setup = setup.config(&format!("mcp.{name} = {{ command = {command}, env.HOME = '$DIR' }}"));
    }
    for (api, url) in apis {
        setup = setup.config(&format!(
            "models.{api} = {{ api = '{api}', base_url = '{url}', model = 'fake' }}"
        ));
        for (n, tools) in shares.iter().enumerate() {
            setup = setup
                .config(&format!("agents.{api}{n} = {{ model = '{api}', tools = {tools:?} }}"));
        }
    }
    let world = setup.start().await;

    for (api, _) in apis {
        let mut offered = Vec::new();
        for n in 0..shares.len() {
            let request = pb::StartRunRequest { agent: format!("{api}{n}"), ..message("Hello") };
            assert_eq!(world.start_run(request).await.answer().await, "Hello.");
            offered.extend(world.provider.last_request().tools.clone());
        }
        for (server, _, count) in SERVERS {
            let own = offered.iter().filter(|name| name.starts_with(&format!("{server}__")));
            assert_eq!(own.count(), count, "{server} on {api}");
        }
    }
    assert!(!world.log().contains("leaving out"), "{}", world.log());
    world.check_history().await;
}

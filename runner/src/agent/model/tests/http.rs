//! Whole attempts, over sockets.

use fermata_common::limits;
use fermata_proto::StopReason;

use super::{
    server::{Server, left_open, reply},
    *,
};
use crate::agent::model::Failure;

async fn ask(model: &Arc<dyn Model>) -> Result<Turn, ModelError> {
    model.respond(&prompt(&[user("Hello")]), &|_, _| {}).await
}

async fn error_from(reply: String, more: &str) -> ModelError {
    ask(&model(Api::Chat, &Server::start(reply).await.url, more)).await.unwrap_err()
}

#[tokio::test]
async fn each_api_has_its_path_key_header_and_fields() {
    let tool = weather_tool();
    let (name, description, schema) = (&tool.alias, &tool.description, &tool.parameters);
    let function = json!({ "name": name, "description": description, "parameters": schema });
    let chat = json!({
        "max_tokens": 99, "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": function }],
        "messages": [{ "role": "system", "content": "Rules" }, { "role": "user", "content": "Hello" }],
    });
    let marked =
        |text| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
    let anthropic = json!({
        "max_tokens": 99, "system": marked("Rules"),
        "tools": [{ "name": name, "description": description, "input_schema": schema }],
        "messages": [{ "role": "user", "content": marked("Hello") }],
    });
    let responses = json!({
        "max_output_tokens": 99, "store": false, "include": ["reasoning.encrypted_content"],
        "tools": [{
            "type": "function", "strict": false,
            "name": name, "description": description, "parameters": schema,
        }],
        "instructions": "Rules", "input": [{ "type": "message", "role": "user", "content": "Hello" }],
    });
    for (api, base, path, key, mut body) in [
        (
            Api::Chat,
            "/d/?api-version=1",
            "/d/chat/completions?api-version=1",
            "authorization: Bearer",
            chat,
        ),
        (Api::Anthropic, "", "/v1/messages", "x-api-key:", anthropic),
        (Api::Responses, "/v1", "/v1/responses", "authorization: Bearer", responses),
    ] {
        let server = Server::start(reply("200 OK", "", &greeting(api))).await;
        let more = "api_key_env = 'KEY'\ntemperature = 0.5\nmax_output_tokens = 99";
        let model = model(api, &format!("{}{base}", server.url), more);
        let tools = vec![tool.clone()];
        let prompt = Prompt { system: "Rules".into(), tools, ..prompt(&[user("Hello")]) };
        assert_eq!(lines(&model.respond(&prompt, &|_, _| {}).await.unwrap()), ["text Hi"]);
        let request = &server.requests()[0];
        assert!(request.head.starts_with(&format!("POST {path} ")), "{}", request.head);
        assert!(request.head.contains(&format!("{key} {KEY}\r\n")), "{}", request.head);
        (body["model"], body["stream"], body["temperature"]) =
            (json!("m"), json!(true), json!(0.5));
        assert_eq!(request.body, body);
    }
}

#[tokio::test]
async fn extra_headers_and_fields_are_merged_in() {
    let server = Server::start(reply("200 OK", "", &greeting(Api::Chat))).await;
    let more = "headers = { x-team = 'ops' }\nheaders_env = { api-key = 'KEY' }\n\
        max_output_tokens = 9\nmax_tokens_field = 'max_completion_tokens'\n\
        extra_body = { stream_options = { more = [1] }, tool_choice = 'auto' }";
    let model = model(Api::Chat, &server.url, more);
    ask(&model).await.unwrap();
    let with_tools = Prompt { tools: vec![weather_tool()], ..prompt(&[user("Hello")]) };
    model.respond(&with_tools, &|_, _| {}).await.unwrap();
    let [plain, second] = &server.requests()[..] else { panic!("expected two requests") };
    assert!(plain.head.contains("x-team: ops") && plain.head.contains(&format!("api-key: {KEY}")));
    assert_eq!(plain.body["stream_options"], json!({ "include_usage": true, "more": [1] }));
    assert_eq!(plain.body["max_completion_tokens"], 9);
    assert_eq!(plain.body.get("tool_choice"), None);
    assert_eq!(second.body["tool_choice"], "auto");
}

#[tokio::test]
async fn connections_are_reused() {
    let server = Server::start(left_open(&greeting(Api::Chat)) + "0\r\n\r\n").await;
    let model = model(Api::Chat, &server.url, "");
    for _ in 0..20 {
        ask(&model).await.unwrap();
    }
    // A request may set out just before the last one's connection is back in the pool.
    assert!(server.requests().iter().all(|request| request.connection < 5));
}

#[tokio::test]
async fn a_response_left_open_after_its_terminator_holds_nothing_up() {
    for api in APIS {
        let server = Server::start(left_open(&greeting(api))).await;
        assert_eq!(lines(&ask(&model(api, &server.url, "")).await.unwrap()), ["text Hi"]);
    }
}

#[tokio::test]
async fn text_is_passed_on_before_the_answer_ends() {
    let begun = sse(&[json!({ "choices": [{ "delta": { "content": "Hi" } }] })]);
    let model = model(Api::Chat, &Server::start(left_open(&begun)).await.url, "");
    let (sender, mut deltas) = tokio::sync::mpsc::channel(1);
    let on_delta = move |channel, text: &str| sender.try_send((channel, text.to_owned())).unwrap();
    let prompt = prompt(&[user("Hello")]);
    tokio::select! {
        outcome = model.respond(&prompt, &on_delta) => panic!("ended early: {outcome:?}"),
        delta = deltas.recv() => assert_eq!(delta, Some((Channel::Text, "Hi".into()))),
    }
}

#[tokio::test]
async fn a_stall_meets_a_deadline() {
    for reply in [String::new(), left_open(": thinking\n\n")] {
        for key in ["idle_timeout", "timeout"] {
            let error = error_from(reply.clone(), &format!("{key} = '50ms'")).await;
            assert_eq!(error.kind, Failure::Transient { retry_after: None });
            assert!(error.message.ends_with(&format!("50ms ({key})")), "{error}");
        }
    }
}

#[tokio::test]
async fn a_rate_limit_says_how_long_to_wait() {
    let error = error_from(reply("429 Slow", "retry-after: 3\r\n", "Slow down"), "").await;
    assert_eq!(error.kind, Failure::Transient { retry_after: Some(Duration::from_secs(3)) });
    assert!(error.message.ends_with("429 Too Many Requests: Slow down"), "{error}");
}

#[tokio::test]
async fn a_refused_key_is_named_by_its_variable_and_never_shown() {
    let keys = "api_key_env = 'KEY'\nheaders_env = { x-gateway = 'GATEWAY' }";
    let echo = format!("\u{1b}[2J gateway-secret {}", KEY.repeat(9000));
    let json = json!({ "error": { "message": &echo[..900] } }).to_string().replace('/', "\\/");
    for body in [echo, json] {
        let ModelError { kind, message } = error_from(reply("401 No", "", &body), keys).await;
        assert_eq!(kind, Failure::Unauthorized);
        assert!(message.starts_with("check the key in KEY and GATEWAY"), "{message}");
        assert!(message.len() <= limits::ERROR_MESSAGE_BYTES);
        assert!(
            !message.contains(KEY) && !message.contains("secret") && !message.contains('\u{1b}')
        );
    }
    let event = sse(&[json!({ "error": format!("bad {KEY}") })]);
    assert!(
        error_from(reply("200 OK", "", &event), keys).await.message.ends_with("bad [redacted]")
    );
    assert!(error_from(reply("401 No", "", ""), "").await.message.contains("set api_key_env"));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start(reply("200 OK", "", &greeting(Api::Chat))).await;
    let location = format!("location: {}\r\n", elsewhere.url);
    assert_eq!(error_from(reply("307 Moved", &location, ""), "").await.kind, Failure::Permanent);
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_broken_connection_is_transient_and_the_urls_query_is_not_shown() {
    let server = Server::start("not HTTP\r\n\r\n".into()).await;
    let error = ask(&model(Api::Chat, &format!("{}?k=private", server.url), "")).await.unwrap_err();
    assert_eq!(error.kind, Failure::Transient { retry_after: None });
    assert!(error.message.contains(&server.url) && !error.message.contains("private"), "{error}");
}

#[tokio::test]
async fn an_answer_that_used_the_whole_limit_was_cut_whatever_its_label() {
    let server = Server::start(reply("200 OK", "", &greeting(Api::Responses))).await;
    for (limit, reason) in [(12, StopReason::OutputLimit), (13, StopReason::End)] {
        let model = model(Api::Responses, &server.url, &format!("max_output_tokens = {limit}"));
        assert_eq!(ask(&model).await.unwrap().stop_reason, reason);
    }
}

//! A provider's refusal of a prompt heals with the smallest cure, which is found only once.

use axum::{Router, routing::post};
use pb::{CureKind, RunStatus};
use serde_json::Value;

use crate::{observability::scrape, support::*};

/// The start of any PNG file, in base64.
const PNG: &str = "iVBORw0KGg";

fn png(content: &str) -> Vec<u8> {
    [b"\x89PNG\r\n\x1a\n", content.as_bytes()].concat()
}

fn with_image(request: pb::StartRunRequest, content: &str) -> pb::StartRunRequest {
    let source = Some(pb::attachment::Source::Data(png(content)));
    let attachments =
        vec![pb::Attachment { media_type: "image/png".into(), source, ..Default::default() }];
    pb::StartRunRequest { attachments, ..request }
}

/// Makes `lookup` answer with a screenshot that shows its arguments.
async fn screenshots() -> (String, Background) {
    let shoot = async |arguments: String| ([("content-type", "image/png")], png(&arguments));
    let (url, task) = serve_http(Router::new().route("/", post(shoot))).await;
    (format!("tools.lookup.url = '{url}/'"), task)
}

/// Calls `lookup` for each of so many pages, in either form of the history, and then answers.
fn pages(count: usize, request: &Request) -> Turn {
    let text = request.text();
    match (1..=count).rev().find(|page| text.contains(&format!(r#"{{"page":{page}}}"#))) {
        Some(page) if page == count => says("Done."),
        page => thinks("On.").calls("lookup", json!({ "page": page.unwrap_or(0) + 1 })),
    }
}

/// A model that is asked for `count` pages, and refuses what `refuses` says.
fn picky(
    count: usize,
    refuses: impl Fn(&Request) -> Option<Turn> + Send + Sync + 'static,
) -> Script {
    script(move |request| refuses(request).unwrap_or_else(|| pages(count, request)))
}

/// The cures of the session's latest turn, and how many requests got no turn.
async fn cured(world: &World, run: &Run<'_>) -> (Vec<CureKind>, usize) {
    let turns = of_kind!(run.events().await, ModelResponded);
    let kinds = turns.last().unwrap().cures.iter().map(pb::Cure::kind).collect();
    (kinds, world.provider.requests().len() - turns.len())
}

#[tokio::test]
async fn a_text_only_model_goes_on_without_images_whatever_the_status() {
    let (config, _tool) = screenshots().await;
    for (api, status, words) in [
        (Api::Chat, 404, "No endpoints found that support image input"),
        (Api::Anthropic, 500, "image input is not supported - hint: provide the mmproj"),
        (Api::Responses, 400, "Llama-3 is not a multimodal model"),
    ] {
        let model = picky(3, move |it| it.raw.contains(PNG).then(|| fails(status, words)));
        let setup = World::with(model).api(api).config(&config);
        let world = setup.runner_flags(["--http", "127.0.0.1:0"]).start().await;
        let run = world.send("Look").await;
        assert_eq!(run.answer().await, "Done.");
        let metrics = scrape(&world.runner(), "runner-http").await;
        assert_eq!(metrics["fermata_cures_total{agent=ops,kind=no_images}"], 3.0);
        assert_contains(&world.log(), words);

        world.restart_both().await;
        world
            .start_run(with_image(run.message("This?", pb::IfBusy::Reject), "x"))
            .await
            .answer()
            .await;
        assert_eq!(cured(&world, &run).await, (vec![CureKind::NoImages], 1));
        let request = world.provider.last_request();
        assert_eq!(request.results().len(), 3, "the history stays native");
        assert_contains(request.results()[2], "An image is left out");
        assert_eq!(run.result("lookup").await.attachments.len(), 1, "the log keeps it");
        world.check_history().await;
    }
}

#[tokio::test]
async fn images_are_found_at_fault_although_the_refusal_does_not_say_so() {
    let (config, _tool) = screenshots().await;
    // The first refusal costs only the image that is new.
    for (status, unanswered) in [(400, 2), (404, 2), (415, 2)] {
        let model = picky(5, move |it| it.raw.contains(PNG).then(|| fails(status, "no")));
        let world = World::with(model).config(&config).start().await;
        let run = world.send("Look").await;
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(cured(&world, &run).await, (vec![CureKind::NoImages; 2], unanswered));
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_bare_500_that_the_history_causes_is_not_waited_out() {
    let model = script(|request| match request.raw.contains(PNG) {
        true => raw(500, "Internal Server Error"),
        false => says("I cannot see it."),
    });
    let world = World::start(model).await;
    let run = world.start_run(with_image(message("What is this?"), "a cat")).await;
    assert_eq!(run.answer().await, "I cannot see it.");
    let (cures, unanswered) = cured(&world, &run).await;
    assert_eq!(cures, [CureKind::NoImages]);

    run.follow_up("Never mind").await.answer().await;
    assert_eq!(cured(&world, &run).await, (cures, unanswered));
    world.check_history().await;
}

#[tokio::test]
async fn an_outage_that_ends_during_a_trial_costs_no_image() {
    let world = World::start([says("A cat.")]).await;
    world.provider.interject(vec![raw(500, "Internal Server Error"); 4]);
    let run = world.start_run(with_image(message("What is this?"), "a cat")).await;
    assert_eq!(run.answer().await, "A cat.");

    let with_image: Vec<_> =
        world.provider.requests().iter().map(|it| it.raw.contains(PNG)).collect();
    assert_eq!(with_image, [true, true, true, true, false, true]);
    assert_eq!(cured(&world, &run).await.0, []);
    world.check_history().await;
}

#[tokio::test]
async fn one_broken_image_costs_no_other() {
    // "torn", after a PNG's first eight bytes.
    let model = script(|request| match request.raw.contains("p0b3Ju") {
        true => fails(400, "Could not process image"),
        false => says("Seen."),
    });
    let world = World::with(model).api(Api::Anthropic).start().await;
    let run = world.start_run(with_image(message("First"), "good")).await;
    run.answer().await;
    for content in ["torn", "fine"] {
        let next = with_image(run.message("Next", pb::IfBusy::Reject), content);
        assert_eq!(world.start_run(next).await.answer().await, "Seen.");
    }
    assert_eq!(world.provider.last_request().raw.matches(PNG).count(), 2);
    assert_eq!(cured(&world, &run).await, (vec![CureKind::NoImages], 1));
    world.check_history().await;
}

#[tokio::test]
async fn bound_thinking_stays_native_through_window_cuts_and_a_new_prompt() {
    // A gateway may hide the model's name. Then it takes one refusal to find out.
    for (name, refusals) in [("claude-sonnet-5-6", 0), ("smart", 1)] {
        let model = format!("models.main.model = '{name}'");
        let setup = World::with(picky(30, |_| None)).api(Api::Anthropic).config(&model);
        let world = setup.agent("history_max_chars = 6000").start().await;
        world.provider.bind_thinking();
        if refusals > 0 {
            world.provider.expect_refusal("bound to a different conversation");
        }
        world.tools.reply("lookup", 200, &"x".repeat(500));
        let run = world.send("Read").await;
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(cured(&world, &run).await, (vec![CureKind::NoStaleReasoning], refusals));

        let requests = world.provider.requests();
        let thoughtful = requests[15..].iter().filter(|it| it.raw.contains(r#""thinking":"On.""#));
        assert!(thoughtful.count() >= 8, "thinking that is still valid goes back");
        assert_contains(&requests[30].text(), "omitted");

        let next = pb::StartRunRequest {
            instructions: "Be brief.".into(),
            ..run.message("Again", pb::IfBusy::Reject)
        };
        world.restart_runner().await;
        world.start_run(next).await.answer().await;
        assert_eq!(cured(&world, &run).await.1, refusals);
        assert!(!world.provider.last_request().results().is_empty());
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_server_that_refuses_all_reasoning_is_sent_none() {
    let model = picky(6, |request| {
        let refusal = fails(400, "property 'reasoning_content' is unsupported");
        request.raw.contains("reasoning_content").then_some(refusal)
    });
    let world = World::start(model).await;
    let run = world.send("Read").await;
    assert_eq!(run.answer().await, "Done.");
    let (cures, refusals) = cured(&world, &run).await;
    assert_eq!((cures.last(), refusals), (Some(&CureKind::NoReasoning), 2));
    assert_eq!(world.provider.last_request().results().len(), 6);
    world.check_history().await;
}

#[tokio::test]
async fn text_is_remembered_and_native_history_gets_another_try_much_later() {
    let model = picky(40, |request| {
        (request.turns() > 0).then(|| fails(500, "Conversation roles must alternate"))
    });
    let world = World::start(model).await;
    let run = world.send("Read").await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(cured(&world, &run).await, (vec![CureKind::TextHistory], 2));
    world.check_history().await;
}

#[tokio::test]
async fn a_smaller_window_is_remembered_also_in_later_runs() {
    let model = picky(1, |request| {
        (request.text().len() > 30_000).then(|| fails(500, "no user query found in messages"))
    });
    let world = World::start(model).await;
    world.tools.reply("lookup", 200, &"x".repeat(40_000));
    let run = world.send("Read").await;
    run.answer().await;
    run.follow_up("More").await.answer().await;
    assert_eq!(cured(&world, &run).await, (vec![CureKind::SmallerWindow], 1));
    world.check_history().await;
}

#[tokio::test]
async fn a_message_that_is_too_long_fails_its_own_run_and_no_later_one() {
    let model = script(|request| match request.text().len() {
        ..10_000 => says("Fine."),
        _ => fails(400, "prompt is too long"),
    });
    let world = World::start(model).await;
    let run = world.send(&"word ".repeat(9_000)).await;
    assert_eq!(run.finished().await.error.unwrap().reason, "CONTEXT_OVERFLOW");
    assert_eq!(run.follow_up("Sorry. Hello?").await.answer().await, "Fine.");
    assert_contains(world.provider.last_request().user_texts()[0], "too long for you");
    world.check_history().await;
}

#[tokio::test]
async fn text_that_a_filter_refuses_does_not_spoil_the_session() {
    let model = picky(2, |request| {
        request.raw.contains("forbidden").then(|| fails(400, "Content Exists Risk"))
    });
    let world = World::start(model).await;
    world.tools.reply("lookup", 200, "forbidden words");
    let run = world.send("Say something forbidden").await;
    assert_eq!(run.finished().await.error.unwrap().reason, "MODEL_REFUSED");
    assert_eq!(world.provider.requests().len(), 1, "the question itself is never left out");

    assert_eq!(run.follow_up("Read, then").await.answer().await, "Done.");
    assert_eq!(cured(&world, &run).await, (vec![CureKind::TextsLeftOut], 4));
    world.check_history().await;
}

#[tokio::test]
async fn a_filter_spoils_no_session_whoever_wrote_the_text_and_however_it_refuses() {
    let emptied = json!({ "choices": [{ "delta": {}, "finish_reason": "content_filter" }] });
    let emptied = raw(200, &format!("data: {emptied}\n\ndata: [DONE]\n\n"));
    let refused = fails(400, "data_inspection_failed");
    for (history, said, result, refusal, fails_first) in [
        ("native", "Fine.", "forbidden", &emptied, true),
        ("text", "Fine.", "forbidden", &emptied, true),
        ("text", "Fine.", "forbidden", &refused, false),
        ("native", "forbidden", "fine", &refused, false),
        ("text", "forbidden", "fine", &refused, false),
    ] {
        let refusal = refusal.clone();
        let model = script(move |request| match request.raw.contains("forbidden") {
            true => refusal.clone(),
            false => says("Done."),
        });
        let world = World::with(model).agent(&format!("history = '{history}'")).start().await;
        world.provider.interject([says(said).calls("lookup", "{}")]);
        world.tools.reply("lookup", 200, result);
        let run = world.send("Read").await;
        assert_eq!(run.finished().await.error.is_some(), fails_first, "{history} {said}");
        assert_eq!(run.follow_up("Go on").await.answer().await, "Done.");
        assert_eq!(cured(&world, &run).await.0, [CureKind::TextsLeftOut]);
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_model_that_can_process_no_image_stops_getting_them() {
    let (config, _tool) = screenshots().await;
    let model = picky(8, |it| it.raw.contains(PNG).then(|| fails(400, "Could not process image")));
    let world = World::with(model).config(&config).start().await;
    let run = world.send("Look").await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(cured(&world, &run).await.1, 3);
    world.check_history().await;
}

#[tokio::test]
async fn a_schema_is_cured_whatever_its_tool_is_called_and_however_little_is_said() {
    for words in
        ["Invalid schema for function 'set_spend_limit'", "Request contains an invalid argument."]
    {
        let model =
            script(move |request| {
                match schema_of(request, "refund").unwrap()["properties"].get("order") {
                    Some(_) => fails(400, words),
                    None => says("Done."),
                }
            });
        let world = World::start(model).await;
        let run = world.send("Hello").await;
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(cured(&world, &run).await.0, [CureKind::PlainSchemas]);
        world.check_history().await;
    }
}

fn schema_of<'a>(request: &'a Request, tool: &str) -> Option<&'a Value> {
    let place = request.tools.iter().position(|name| name == tool)?;
    Some(&request.body["tools"][place]["function"]["parameters"])
}

#[tokio::test]
async fn a_refused_schema_is_made_plain_and_calls_are_still_checked() {
    let model = script(|request| match (schema_of(request, "refund"), request.turns()) {
        (Some(schema), _) if !schema["properties"]["order"].is_null() => {
            fails(400, "Invalid schema for function 'refund': not today")
        }
        (_, 0) => calls("refund", r#"{"order":"seven"}"#),
        _ => says("Sorry."),
    });
    let world = World::start(model).await;
    let run = world.send("Refund").await;
    assert_eq!(run.answer().await, "Sorry.");
    assert_contains(&run.result("refund").await.text, "integer");
    assert_eq!(cured(&world, &run).await, (vec![CureKind::PlainSchemas], 1));
    let request = world.provider.last_request();
    assert!(schema_of(&request, "deploy").unwrap()["properties"]["env"].is_object());
    assert_contains(&request.raw, "Its arguments fit this JSON Schema");
    world.check_history().await;
}

#[tokio::test]
async fn a_tool_that_is_refused_in_any_form_is_left_out_by_name() {
    let model = picky(2, |request| {
        let place = request.tools.iter().position(|name| name == "deploy")?;
        Some(fails(400, &format!("tools.{place}.custom.input_schema: JSON schema is invalid")))
    });
    let world = World::with(model).api(Api::Anthropic).start().await;
    let run = world.send("Read").await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(cured(&world, &run).await.1, 2);
    assert_eq!(world.provider.last_request().tools, ["lookup", "refund", "script"]);
    assert_contains(&world.log(), r#""cure":"tools_left_out","subjects":"deploy""#);
    world.check_history().await;
}

#[tokio::test]
async fn tools_past_a_providers_limit_are_left_out_by_name() {
    let tools: String =
        (100..230).map(|n| format!("tools.tool{n}.url = '$TOOLS/lookup'\n")).collect();
    for api in [Api::Chat, Api::Responses] {
        let world = World::with(picky(2, |_| None)).api(api).config(&tools).start().await;
        world.provider.expect_refusal("array too long");
        let run = world.send("Read").await;
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(cured(&world, &run).await, (vec![CureKind::ToolsLeftOut], 1));
        assert_eq!(world.provider.last_request().tools.len(), 127);
        assert_contains(&world.log(), "left out: tool223, tool224");
        world.check_history().await;
    }
}

#[tokio::test]
async fn what_no_prompt_can_mend_fails_at_once_and_says_what_to_do() {
    let anthropic = json!({ "type": "error", "error": {
        "type": "rate_limit_error", "message": "You have reached your limit.",
        "details": { "error_code": "enforced_spend_limit_reached" },
    }});
    let gemini = json!([{ "error": {
        "code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota",
        "details": [{ "violations": [{ "quotaId": "GenerateRequestsPerDayPerProjectPerModel" }] }],
    }}]);
    let responses = "Function tools with reasoning_effort are not supported for gpt-5.6 in \
        /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.";
    let world = World::start(picky(1, |_| None)).await;
    let run = world.send("Read").await;
    run.answer().await;
    for (refusal, advice) in [
        (raw(429, &anthropic.to_string()), "quota is spent"),
        (raw(429, &gemini.to_string()), "quota is spent"),
        (fails(400, responses), r#"set api = "openai-responses""#),
    ] {
        world.provider.interject([refusal]);
        let finished = run.follow_up("More").await.finished().await;
        assert_eq!(finished.status(), RunStatus::Failed);
        assert_contains(&finished.error.unwrap().message, advice);
    }
    assert_eq!(cured(&world, &run).await, (vec![], 3));
    world.check_history().await;
}

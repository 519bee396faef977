//! Timelines.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Browser, start, with_page};
use crate::support::*;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const MARKDOWN: &str = "## Report\n\n**Two** things:\n\n1. `cache` is warm\n2. See [the docs](https://example.com/docs), \
    not [this](javascript:alert(1))\n\n| Host | Load |\n|---|---|\n| db-1 | 42 |\n\n```sh\nls -l\n```\n\n\
    ![chart](https://example.com/pixel.png) <script>alert(1)</script>";

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_text_streams_and_a_takeover_voids_it() {
    let (lost, rest, port) = (Gate::default(), Gate::default(), Port::reserve());
    let setup = World::with([says("Second try é").waits(&rest).says(", finished.")]);
    let world = setup.runner_flags(["--http", &port.address.to_string()]).start().await;
    world.provider.interject([says("First try").waits(&lost)]);
    world.start_run(pb::StartRunRequest { session_id: "live".into(), ..message("Talk") }).await;

    let browser = Browser::plays("streaming", &world).await;
    browser.reaches("restart").await;
    world.restart_runner().await;
    browser.reaches("finish").await;
    rest.open();
    browser.ends().await;
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_a_long_session_opens_at_its_end_follows_and_keeps_the_place() {
    let gates: [Gate; 3] = Default::default();
    let [shown, more, rest] = gates.clone();
    let model = script(move |request| {
        let part =
            |name: &str| format!("{}{name} end", "A paragraph of some length.\n\n".repeat(40));
        match request.turns() {
            50 => calls("refund", "{}"),
            200 => {
                let start = says(&part("first")).waits(&shown).waits(&more);
                start.says(&part("second")).waits(&rest).says(&part("third"))
            }
            record => calls("lookup", json!({ "record": record })),
        }
    });
    let world = with_page(model).agent("max_steps = 300").start().await;
    start(&world, "long", "Check every record").await.next_approval().await.approve().await;
    gates[0].reached(1).await;
    gates[0].open();
    let browser = Browser::plays("long", &world).await;
    for (cue, gate) in ["more", "the rest"].into_iter().zip(&gates[1..]) {
        browser.reaches(cue).await;
        gate.open();
    }
    browser.ends().await;
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_each_ending_attempt_and_queued_message_is_told_as_it_was() {
    let model = script(|request| match (&request.user_texts()[..], request.turns()) {
        (["cut"], 0) => says("It was a dark and").at_output_limit(),
        (["refused"], 0) => {
            let choice =
                json!({ "delta": { "refusal": "No." }, "finish_reason": "content_filter" });
            says("")
                .sends(&format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice] })))
                .cut_off()
        }
        (["delayed"], _) => fails(429, "Slow down").header("retry-after", "50"),
        (["limited"], _) => calls("lookup", "{}"),
        (["lost"], 0) => calls("sync", "{}"),
        (["refund"], 0) => calls("refund", "{}"),
        (["pretty"], 0) => calls("camera", "{}"),
        (["pretty", ..], _) => says(MARKDOWN),
        _ => says("Done."),
    });
    let config = r#"
        tools.sync = { url = "$TOOLS/sync", if_unknown = "retry" }
        tools.camera.client = true
        agents.ops.max_steps = 3
        agents.ops.rules = [{ tool = "sync", action = "allow" }, { tool = "camera", action = "allow" }]
    "#;
    let world = with_page(model).config(config).start().await;
    let begin = async |id: &str| {
        world.start_run(pb::StartRunRequest { session_id: id.into(), ..message(id) }).await
    };
    world.tools.reply("sync", 504, "");
    world.provider.interject([fails(401, "Bad key")]);
    for id in ["failed", "cut", "refused", "limited", "lost"] {
        begin(id).await.finished().await;
    }
    let pretty = begin("pretty").await;
    let data = pb::attachment::Source::Data(BASE64_STANDARD.decode(PIXEL).unwrap());
    let image =
        pb::Attachment { media_type: "image/png".into(), source: Some(data), name: String::new() };
    let result = pretty.tool_result(&pretty.started("camera").await.call_id, "A picture");
    let result = pb::SubmitToolResultRequest { attachments: vec![image], ..result };
    world.client().submit_tool_result(result).await.unwrap();
    start(&world, "queue", "refund").await;
    begin("delayed").await;
    Browser::plays("endings", &world).await.ends().await;
    world.check_history().await;
}

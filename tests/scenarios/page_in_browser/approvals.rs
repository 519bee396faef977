//! Deciding.

use super::{Browser, start, with_page};
use crate::{
    back_office::{back_up, office, restore},
    compose::{
        BUILTINS,
        sub_agents::{HELPER, obedient},
    },
    support::*,
};

const LONG: &str = "123456789012345678901234567890";

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_each_verdict_does_what_the_screen_says() {
    let model = script(|request| match request.turns() {
        0 => says(request.user_texts()[0]).calls("refund", request.user_texts()[0]),
        _ => says(&format!("Result: {}", request.results()[0])),
    });
    let rule =
        "rules = [{ name = 'refunds', tool = 'refund', action = 'ask', rememberable = true }]";
    let world = with_page(model).agent(rule).start().await;
    let hostile = json!({ "note": "<img src=x onerror=alert(1)>\u{202e}gpj\u{200b}\u{e0041}" });
    let mut runs = Vec::new();
    for (session_id, arguments) in [
        ("approve", format!(r#"{{"order":{LONG}1,"rate":1.10}}"#)),
        ("edit", r#"{"order":2}"#.to_owned()),
        ("deny", r#"{"order":3}"#.to_owned()),
        ("respond", r#"{"order":4}"#.to_owned()),
        ("keys", r#"{"order":5}"#.to_owned()),
        ("<b>hostile/#?%", hostile.to_string()),
    ] {
        runs.push(start(&world, session_id, &arguments).await);
    }
    Browser::plays("verdicts", &world).await.ends().await;

    assert_eq!(
        world.tools.arguments("refund"),
        [
            format!(r#"{{"order":{LONG}1,"rate":1.10}}"#),
            format!(r#"{{"order":{LONG}}}"#),
            r#"{"order":5}"#.to_owned()
        ]
    );
    assert!(runs[0].next_approval().await.current().await.decisions[0].remember);
    assert_contains(&runs[2].answer().await, "Not this order");
    assert_contains(&runs[3].answer().await, "Paid by hand");
    assert_eq!(runs[5].next_approval().await.current().await.decisions, []);
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_a_caller_answers_questions_also_those_of_a_sub_agent() {
    let model = script(|request| match (request.user_texts()[0], request.turns()) {
        ("Travel", 0) => {
            let options = ["Paris", "<b>Rome</b>"];
            calls("ask_user", json!({ "question": "Which <i>city</i>?", "options": options }))
        }
        _ => obedient(request),
    });
    let setup = with_page(model).config(HELPER).agent(BUILTINS);
    let world = setup.token("app", "default", &["caller"]).start().await;
    let mut runs = Vec::new();
    for session_id in ["option", "text", "decline"] {
        runs.push(start(&world, session_id, "Travel").await);
    }
    start(&world, "tree", "> ask + sleep").await;
    Browser::plays("questions", &world).await.ends().await;
    assert_eq!(runs[0].answer().await, "(<b>Rome</b>)");
    assert_eq!(runs[1].answer().await, "(Oslo)");
    world.check_history().await;
}

fn with_quorum(script: impl Into<Script>) -> Setup {
    let rules = r#"rules = [
        { name = "production", tool = "deploy", action = "ask", expires_after = "4h", approvers = ["lead", "sre", "cto"], quorum = 2 },
        { name = "large refunds", tool = "refund", action = "ask", expires_after = "25m", rememberable = true },
    ]"#;
    let setup = with_page(script).agent(rules).token("ci", "default", &["caller"]);
    setup.token("lead", "default", &["approver"]).token("sre", "*", &["approver"])
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_people_sign_in_and_nobody_approves_an_edit_unseen() {
    let model = [calls("deploy", json!({ "env": "prod-eu" })), says("Shipped.")];
    let world = with_quorum(model).start().await;
    let run = start(&world, "release", "Ship it").await;
    let browser = Browser::plays("quorum", &world).await;
    browser.reaches("revoke").await;
    assert_eq!(run.answer().await, "Shipped.");
    assert_eq!(world.tools.arguments("deploy"), [r#"{"env":"prod-us"}"#]);
    world.check_history().await;
    std::fs::write(world.path("auth.toml"), "").unwrap();
    browser.ends().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_a_doubt_an_edit_and_a_changed_vote_are_shown() {
    let rules = r#"rules = [
        { name = "frozen", tool = "refund", when = "args.frozen", action = "deny" },
        { tool = "refund", action = "ask", quorum = 2 },
    ]"#;
    let setup = with_page([calls("refund", json!({ "amount": 900 }))]).agent(rules);
    let world = setup.token("lead", "default", &["approver"]).start().await;
    let run = start(&world, "ticket", "Refund").await;
    let approval = run.next_approval().await;
    approval.edit(r#"{"amount":400,"frozen":false}"#).await.unwrap();
    let vote = |verdict| pb::DecideRequest { revision: 2, ..approval.verdict(verdict) };
    let response = pb::DecideRequest { result: "Paid".into(), ..vote(pb::Verdict::Respond) };
    approval.decide(response).await.unwrap();
    let mut lead = world.runner().with(Credentials::of("lead")).client();
    lead.decide(vote(pb::Verdict::Approve)).await.unwrap();
    Browser::plays("doubted", &world).await.ends().await;
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_a_page_left_open_follows_a_restore() {
    let port = Port::reserve();
    let address = port.address.to_string();
    let setup = || office().runner_flags(["--http", &address]);
    let (source, target) = tokio::join!(setup().start(), setup().prepare());
    start(&source, "nightly", "script").await;
    target.start_store().await;
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();

    let browser = Browser::plays("restored", &source).await;
    browser.reaches("restore").await;
    source.kill_runner().await;
    target.start_runner().await;
    browser.ends().await;
    assert_eq!(target.times_called("script"), 1);
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_ten_thousand_approvals_and_many_tabs_stay_usable() {
    let refund = |turn: Turn, order| turn.calls("refund", json!({ "order": order }));
    let world = with_page([(1000..1125).fold(says("Refunding."), refund)]).start().await;
    for batch in 0..80 {
        start(&world, &format!("batch-{batch:02}"), "Refund them all").await;
    }
    Browser::plays("crowd", &world).await.ends().await;
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":1124}"#]);
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_whoever_loses_a_race_is_told_and_a_lone_wish_lifts_no_rule() {
    let model = script(|request| match request.turns() {
        0 => calls(request.user_texts()[0], json!({ "order": 500 })),
        _ => says("Done."),
    });
    let rules = "rules = [{ tool = 'deploy', action = 'ask', quorum = 2, rememberable = true }]";
    let setup = with_page(model).agent(rules).token("lead", "default", &["approver"]);
    let world = setup.token("sre", "default", &["approver"]).start().await;
    for session_id in ["sent", "typing", "unconfirmed"] {
        start(&world, session_id, "refund").await;
    }
    start(&world, "pair", "deploy").await;
    Browser::plays("races", &world).await.ends().await;
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":500}"#; 3]);
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_a_preview_is_shown_after_an_edit_a_change_and_a_failure() {
    let config = r#"
        tools.refund.preview = { tool = "quote" }
        agents.ops.rules = [{ tool = "refund", action = "ask", summary = "Refund order {args.order}" }]
        tools.quote.command = ["sh", "-c", """
            order=$(tr -dc 0-9); echo >> $DIR/quotes
            case $(wc -l < $DIR/quotes) in
                *[12]) echo "<b>Pays</b> for order $order" ;;
                *3) echo "<b>Pays</b> for order $order, twice" ;;
                *) exit 1 ;;
            esac"""]
    "#;
    let world = with_page([calls("refund", json!({ "order": 7 }))]).config(config).start().await;
    start(&world, "quoted", "Refund").await;
    Browser::plays("previews", &world).await.ends().await;
    assert_eq!(world.times_called("refund"), 0);
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_an_outage_is_named_and_passes_by_itself() {
    let world = with_page([calls("refund", json!({ "order": 7 })), says("Done.")]).start().await;
    start(&world, "waiting", "Refund").await;
    let (browser, runner) = (Browser::plays("outages", &world).await, world.runner());
    browser.reaches("kill the store").await;
    world.kill_store().await;
    browser.reaches("start the store").await;
    world.start_store().await;
    browser.reaches("freeze").await;
    runner.freeze();
    browser.reaches("thaw").await;
    runner.thaw();
    browser.ends().await;
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_texts_are_read_found_and_edited_as_texts() {
    const PROSE: &str = "שלום Fermata עולם!\nمی\u{200c}خواهم\u{200f}\nOui\u{202f}! 5\u{a0}€\n👩\u{200d}👩\u{200d}👧 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3}";
    let model = script(|request| match (request.user_texts()[0], request.turns()) {
        ("Tidy", 0) => calls(
            "shell",
            r##"{"script":"# tidy  up\r\nrm -rf data","hosts":["db-1"],"rate":1.10}"##,
        ),
        ("Write", 0) => {
            let body = "Dear customer, we are sorry that it broke.\n".repeat(200) + "needle";
            calls("refund", format!(r#"{{"body":{},"order":1}}"#, json!(body)))
        }
        (_, 0) => says(PROSE).calls("refund", r#"{"name":"Zo\u00eb","note":"می\u200cخواهم"}"#),
        _ => says("Done."),
    });
    let shell = r#"[tools.shell]
        url = "$TOOLS/shell"
        [tools.shell.parameters]
        type = "object"
        required = ["script"]
        properties.script = { type = "string", description = "Runs on each host." }
        properties.hosts = { type = "array", items = { type = "string" } }
        properties.retries = { anyOf = [{ type = "integer" }, { type = "null" }] }
        properties.shell = { enum = ["sh", "bash"] }
        properties.verbose = { type = "boolean" }"#;
    let world = with_page(model).config(shell).start().await;
    let run = start(&world, "script", "Tidy").await;
    start(&world, "long", "Write").await;
    start(&world, "prose", PROSE).await;
    Browser::plays("texts", &world).await.ends().await;
    run.answer().await;
    let edited = r##"{"script":"# tidy  up\r\nrm -rf data\r\necho done","hosts":["db-1","db-2"],"rate":1.10,"retries":2,"shell":"bash"}"##;
    assert_eq!(world.tools.arguments("shell"), [edited]);
    world.check_history().await;
}

//! The page in headless Chromium. Each scenario sets the scene, and `tests/page/stories.js` acts in
//! it. With `PAGE_SCREENSHOTS=DIR`, the last one leaves pictures there.

use std::{process::Command, sync::Arc};

use crate::{
    back_office::{back_up, office, restore},
    compose::{
        BUILTINS,
        sub_agents::{HELPER, obedient},
    },
    support::*,
};

const LONG: &str = "123456789012345678901234567890";

struct Browser(Arc<Process>);

impl Browser {
    async fn plays(story: &str, world: &World) -> Self {
        let url = format!("http://{}/", world.runner().address("runner-http").await);
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/page/stories.js")).args([story, &url]);
        Self(world.spawn("browser", node))
    }

    async fn reaches(&self, cue: &str) {
        self.0.logged(&format!("cue: {cue}")).await;
    }

    async fn ends(self) {
        self.reaches("the end").await;
        assert!(self.0.exited().await.success());
    }
}

fn with_page(script: impl Into<Script>) -> Setup {
    World::with(script).runner_flags(["--http", "127.0.0.1:0"])
}

async fn start<'w>(world: &'w World, session_id: &str, text: &str) -> Run<'w> {
    let request = pb::StartRunRequest { session_id: session_id.into(), ..message(text) };
    let run = world.start_run(request).await;
    run.paused().await;
    run
}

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
async fn in_chromium_thousands_of_approvals_and_many_tabs_stay_usable() {
    let refund = |turn: Turn, order| turn.calls("refund", json!({ "order": order }));
    let world = with_page([(1000..1125).fold(says("Refunding."), refund)]).start().await;
    for batch in 0..16 {
        start(&world, &format!("batch-{batch:02}"), "Refund them all").await;
    }
    Browser::plays("crowd", &world).await.ends().await;
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":1124}"#]);
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_the_inbox_warns_and_fits_light_dark_and_a_phone() {
    let model = script(|request| {
        match (request.user_texts()[0].split(' ').next(), request.turns()) {
        (Some("Roll"), 0) => says("I'll check the canary first.")
            .calls("lookup", json!({ "service": "checkout", "stage": "canary" })),
        (Some("Roll"), _) => says("The canary is healthy, so I'm rolling 4.12.0 out.").calls(
            "deploy",
            r#"{"service":"checkout","version":"4.12.0","env":"prod","max_unavailable":1,"rollback_on_error":true}"#,
        ),
        (Some("Order"), _) => {
            calls("refund", r#"{"order":58213,"amount":1249.00,"currency":"EUR"}"#)
        }
        (Some("Pay"), _) => calls("payout", r#"{"invoice":"INV-20417","amount":8400.00}"#),
        _ => calls("script", r#"{"job":"reindex-catalog","dry_run":false}"#),
    }
    });
    let payout = "[tools.payout]\ndescription = 'Pay an invoice.'\nparameters = { type = 'object' }
        url = '$TOOLS/payout'\nif_unknown = 'ask'";
    let world = with_quorum(model).config(payout).start().await;
    world.tools.reply("lookup", 200, "4.12.0 on 5% of traffic for 40 min, error rate 0.02%");
    world.tools.reply("payout", 504, "");

    let request = message("Roll checkout 4.12.0 out to production.");
    let request = pb::StartRunRequest { session_id: "release-4.12".into(), ..request };
    let release = world.start_run_as(Credentials::of("ci"), request).await;
    let vote = release.next_approval().await.verdict(pb::Verdict::Approve);
    world.runner().with(Credentials::of("sre")).client().decide(vote).await.unwrap();
    start(&world, "ticket-8841", "Order 58213 arrived broken. Refund it.").await;
    let invoice = start(&world, "invoices-march", "Pay INV-20417.").await;
    invoice.next_approval().await.approve().await;
    invoice.next_approval().await;
    start(&world, "nightly", "Rebuild the search index.").await;
    Browser::plays("looks", &world).await.ends().await;
    world.check_history().await;
}

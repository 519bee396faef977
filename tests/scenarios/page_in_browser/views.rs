//! The console as a whole: its views, signing on, and `fermata dev`.

use super::{Browser, start, with_page};
use crate::support::*;

const DESK: &str = r#"
models.main.price = { input = 30, output = 150 }
schedules.backups = { cron = "0 3 29 2 *", time_zone = "Europe/Berlin", agent = "ops", text = "Check" }
tools.payout = { url = "$TOOLS/payout", if_unknown = "ask" }
tools.edit_file.url = "$TOOLS/edit_file"
tools.plan.url = "$TOOLS/plan"
tools.deploy.preview = { tool = "plan" }

[agents.ops]
description = "Runs the back office."
tools = ["deploy", "refund", "payout", "lookup", "edit_file"]
rules = [
    { name = "production", tool = "deploy", action = "ask", expires_after = "4h", approvers = ["lead", "sre", "cto"], quorum = 2, summary = "Roll {args.service} {args.version} out to {args.env}" },
    { name = "large refunds", tool = "refund", action = "ask", expires_after = "25m", rememberable = true, summary = "Refund {args.amount} EUR for order {args.order}" },
]
"#;
const PLAN: &str = "--- live/checkout.yaml\n+++ planned/checkout.yaml\n@@ -14,3 +14,3 @@\n   replicas: 12\n\
    -  image: shop/checkout:4.11.3\n+  image: shop/checkout:4.12.0\n   maxUnavailable: 1\n";

fn back_office(request: &Request) -> Turn {
    match (request.user_texts()[0].split(' ').next().unwrap(), request.turns()) {
        ("Roll", 0) => says("I'll check the **canary** first.")
            .calls("lookup", json!({ "service": "checkout", "stage": "canary" })),
        ("Roll", _) => says("The canary is healthy, so I'm rolling `4.12.0` out.")
            .calls("deploy", r#"{"service":"checkout","version":"4.12.0","env":"prod"}"#),
        ("Order", 0) => calls("refund", r#"{"order":58213,"amount":1249.00,"currency":"EUR"}"#),
        ("Pay", _) => calls("payout", r#"{"invoice":"INV-20417","amount":8400.00}"#),
        ("Fix", _) => calls(
            "edit_file",
            r##"{"path":"help/returns.md","edits":[{"oldText":"# Returns\nReturns are free for 3 days.","newText":"# Returns\nReturns are free for 30 days."}]}"##,
        ),
        ("Rebuild", _) => fails(401, "Bad key"),
        _ => says("Understood."),
    }
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_every_view_is_accessible_and_fits_light_dark_and_a_phone() {
    let setup = with_page(script(back_office)).config(DESK).token("ci", "default", &["caller"]);
    let setup = setup.token("lead", "default", &["approver", "caller"]);
    let setup =
        setup.token("sre", "default", &["approver"]).token("auditor", "default", &["viewer"]);
    let world = setup.start().await;
    world.tools.reply("lookup", 200, "4.12.0 on 5% of traffic for 40 min, error rate 0.02%");
    world.tools.reply("plan", 200, PLAN);
    world.tools.reply("payout", 504, "");
    let request =
        |id: &str, text: &str| pb::StartRunRequest { session_id: id.into(), ..message(text) };

    world.start_run(request("nightly", "Rebuild the search index.")).await.finished().await;
    let labels = [("customer".to_owned(), "ada".to_owned())].into();
    let refund = pb::StartRunRequest { labels, ..request("refund-77", "Order 58213 is late.") };
    let refund = world.start_run(refund).await;
    refund.next_approval().await.deny("Not before the audit").await;
    refund.answer().await;
    let release = request("release-4.12", "Roll checkout 4.12.0 out to production.");
    let release = world.start_run_as(Credentials::of("ci"), release).await;
    let vote = release.next_approval().await.verdict(pb::Verdict::Approve);
    world.runner().with(Credentials::of("sre")).client().decide(vote).await.unwrap();
    start(&world, "ticket-8841", "Order 58213 arrived broken. Refund it.").await;
    let invoice = start(&world, "invoices-march", "Pay INV-20417.").await;
    invoice.next_approval().await.approve().await;
    invoice.next_approval().await;
    start(&world, "docs-typo", "Fix the returns page.").await;
    let agent = remote(&["restock"]);
    let mut hire = world.hire(&agent);
    hire.versions = vec![world.put_agent(&agent).await];
    let _worker = hire.start().await;
    Browser::plays("looks", &world).await.ends().await;
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_dev_alone_is_enough_to_chat_and_approve() {
    let model = script(|request| match request.turns() {
        0 => calls("refund", json!({ "order": 7 })),
        _ => says("Refunded."),
    });
    let world = World::with(model).prepare().await;
    let mut dev = world.dev_command();
    dev.arg("--ephemeral");
    let dev = world.launch("runner", dev).await;
    let url = format!("{}/", dev.url);
    dev.logged(&format!("open the console at {url}")).await;
    Browser::plays_with(&["firstHour", &url], &world).ends().await;
    assert_eq!(world.times_called("refund"), 1);
    assert_contains(&world.provider.last_request().raw, "a,b");
}

#[tokio::test]
#[ignore = "needs Chromium, and npm ci in tests/page"]
async fn in_chromium_people_sign_on_at_a_real_provider() {
    let issuer = Port::reserve();
    let table = format!(
        r#"[oidc]
        issuer = "{}"
        audience = "https://fermata.example"
        client_id = "console"
        client_secret_env = "CLIENT_SECRET"
        grants = [{{ group = "finance", roles = ["approver"] }}]
        "#,
        issuer.url()
    );
    let rules =
        "rules = [{ tool = 'refund', action = 'ask', approvers = ['group:finance'], quorum = 2 }]";
    let setup = with_page([calls("refund", json!({ "order": 7 })), says("Done.")]).agent(rules);
    let world = setup.variable("CLIENT_SECRET", "s3cret: +/&=").sign_on(&table).start().await;
    let run = start(&world, "pair", "Refund").await;
    let url = format!("http://{}/", world.runner().address("runner-http").await);
    Browser::plays_with(&["signingOn", &url, &issuer.url()], &world).ends().await;
    let decisions = run.next_approval().await.current().await.decisions;
    let people: Vec<_> = decisions.iter().map(|decision| &decision.by).collect();
    assert_eq!(people, ["ada@example.com", "bo@example.com"]);
    world.check_history().await;
}

//! People approve what a call would do, and it is sent only if that still holds.

use std::fs;

use crate::{audit::exported, cli::ask, compose::config_error, support::*, tool_kinds::alias};

pub const QUOTED: &str = r#"
tools.quote = { description = "Price a refund.", url = "$TOOLS/quote" }
tools.refund.preview = { tool = "quote", with = { dry = true } }
agents.ops.tools = ["refund"]
agents.ops.rules = [{ tool = "refund", action = "ask", summary = "Refund order {args.order}" }]
"#;

async fn quoting(quote: &str) -> World {
    let script = [calls("refund", r#"{"order":90071992547409930001}"#), says("Done.")];
    let world = World::with(script).config(QUOTED).start().await;
    world.tools.reply("quote", 200, quote);
    world
}

#[tokio::test]
async fn a_preview_is_stored_and_made_again_before_the_call_even_after_a_kill() {
    let world = quoting("Pays 40 EUR").await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    assert_eq!(approval.summary, "Refund order 90071992547409930001");
    assert_eq!(approval.preview, "Pays 40 EUR");
    let shown = ask(&world, &["approvals", "show", &approval.id]).await.with(0).out;
    for part in ["Refund order 9007", "Pays 40 EUR", "\"order\": 9007"] {
        assert_contains(&shown, part);
    }

    let second = world.tools.hold("quote");
    approval.approve().await;
    second.reached(1).await;
    assert_eq!(world.times_called("refund"), 0);
    world.restart_runner().await;
    second.open();
    run.answer().await;
    assert_eq!(world.tools.arguments("quote"), [r#"{"order":90071992547409930001,"dry":true}"#; 3]);
    let sent = world.tools.executions("refund");
    assert_eq!(sent.len(), 1);
    assert!(world.tools.executions("quote").iter().all(|quote| quote.key != sent[0].key));
    world.check_history().await;
}

#[tokio::test]
async fn a_changed_preview_asks_again_and_shows_what_changed() {
    let world = quoting("Order 7\nPays 40 EUR\n").await;
    let run = world.send("Go").await;
    let first = run.next_approval().await;
    world.tools.reply("quote", 200, "Order 7\nPays 900 EUR\n");
    first.approve().await;

    let again = run.next_approval().await;
    assert_contains(&again.preview_info.as_ref().unwrap().changes, "-Pays 40 EUR\n+Pays 900 EUR");
    assert_eq!((world.times_called("refund"), again.may_have_run), (0, false));
    first.approve().await;
    assert_eq!(again.current().await.state(), pb::ApprovalState::Pending);
    again.approve().await;
    run.answer().await;
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_change_past_the_part_that_is_shown_counts_too() {
    let long = "line\n".repeat(40_000);
    let world = quoting(&format!("{long}a")).await;
    let run = world.send("Go").await;
    let first = run.next_approval().await;
    assert!(first.preview_info.as_ref().unwrap().omitted_bytes > 0);
    world.tools.reply("quote", 200, &format!("{long}b"));
    first.approve().await;
    assert_contains(&run.next_approval().await.preview_info.as_ref().unwrap().changes, "not shown");
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_gets_a_new_preview_that_its_author_must_approve() {
    let world = quoting("Pays 40 EUR").await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    world.tools.reply("quote", 200, "Pays 15 EUR");
    let edit = ["approvals", "approve", &approval.id, "--arguments", r#"{"order":8}"#];
    let said = ask(&world, &edit).await.with(0).out;
    for part in ["Still pending", "Pays 15 EUR", "--revision 2"] {
        assert_contains(&said, part);
    }
    let edited = approval.current().await;
    assert_eq!((edited.state(), &*edited.summary), (pb::ApprovalState::Pending, "Refund order 8"));

    ask(&world, &["approvals", "approve", &approval.id, "--revision", "2"]).await.with(0);
    run.answer().await;
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":8}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_that_leaves_the_preview_as_it_was_is_no_vote_and_the_export_says_so() {
    let world = quoting("Pays 40 EUR").await;
    let run = world.send("Go").await;
    let first = run.next_approval().await;
    let edited = first.edit(r#"{"order":8}"#).await.unwrap();
    assert_eq!((edited.state(), &*edited.preview), (pb::ApprovalState::Pending, "Pays 40 EUR"));
    let shown = ask(&world, &["approvals", "show", &first.id]).await.with(0).out;
    assert!(shown.contains("edited by") && !shown.contains("approved by"), "{shown}");

    world.tools.reply("quote", 200, "Pays 900 EUR");
    ask(&world, &["approvals", "approve", &first.id, "--revision", "2"]).await.with(0);
    run.next_approval().await.approve().await;
    run.answer().await;
    let rows = exported(&world, &[]).await;
    let fields = ["verdict", "edited", "asked_again", "sent", "outcome"];
    assert_eq!(
        json!(rows.iter().map(|row| fields.map(|name| &row[name])).collect::<Vec<_>>()),
        json!([
            ["VERDICT_UNSPECIFIED", true, true, false, "OUTCOME_UNSPECIFIED"],
            ["VERDICT_APPROVE", false, true, false, "OUTCOME_UNSPECIFIED"],
            ["VERDICT_APPROVE", false, false, true, "OUTCOME_OK"],
        ])
    );
    world.check_history().await;
}

#[tokio::test]
async fn a_preview_that_fails_says_so_and_stands_for_no_other() {
    let world = quoting("Pays 40 EUR").await;
    let run = world.send("Go").await;
    let first = run.next_approval().await;
    world.tools.reply("quote", 400, "The ledger is locked.");
    first.approve().await;

    let blind = run.next_approval().await;
    assert!(blind.preview_info.as_ref().unwrap().failed);
    assert_contains(&blind.preview, "The ledger is locked.");
    world.tools.reply("quote", 200, "Pays 900 EUR");
    blind.approve().await;
    let third = run.next_approval().await;
    assert_eq!((&*third.preview, world.times_called("refund")), ("Pays 900 EUR", 0));
    assert_contains(&third.preview_info.as_ref().unwrap().changes, "+Pays 900 EUR");
    world.check_history().await;
}

#[tokio::test]
async fn a_dry_run_that_the_tool_does_not_know_is_never_sent() {
    for schema in ["{ type = 'object' }", "{ type = 'object', properties = { dryRun = {} } }"] {
        let config = format!(
            "agents.ops.tools = ['wipe']
            [tools.wipe]
            url = '$TOOLS/wipe'
            parameters = {schema}
            preview = {{ tool = 'wipe', with = {{ dryrun = true }} }}"
        );
        let world = World::with([calls("wipe", "{}")]).config(&config).start().await;
        let run = world.send("Go").await;
        assert_contains(&run.next_approval().await.preview, "not in the schema of wipe");
        assert_eq!(world.times_called("wipe"), 0);
    }
}

#[tokio::test]
async fn a_preview_or_a_summary_that_cannot_work_is_refused_with_the_cause() {
    for (toml, cause) in [
        ("tools.refund.preview = { tool = 'lokup' }", "lokup"),
        ("tools.refund.preview = { tool = 'refund' }", "with"),
        ("tools.refund.reconcile = { tool = 'nothing' }", "nothing"),
        (
            "agents.ops.rules = [{ tool = '*', action = 'ask', summary = '{amount}' }]",
            "{args.amount}",
        ),
    ] {
        assert_contains(&config_error(toml).await, cause);
    }
}

#[tokio::test]
#[ignore = "needs git, mcp-server-filesystem and mcp-server-git"]
async fn the_official_servers_show_an_edits_diff_and_a_commits() {
    let world = World::with([]).prepare().await;
    let repository = world.path("").canonicalize().unwrap().join("repository");
    fs::create_dir(&repository).unwrap();
    let (note, secret) = (repository.join("note.txt"), repository.join("secret.txt"));
    let git = |arguments: &str| {
        let mut git = std::process::Command::new("git");
        let output = git.args(arguments.split(' ')).current_dir(&repository).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    fs::write(&note, "Buy milk\n").unwrap();
    for arguments in ["init", "config user.name F", "config user.email f@example.com", "add ."] {
        git(arguments);
    }
    git("commit --no-gpg-sign -m Begin");
    world.reconfigure(&format!(
        r#"
        agents.ops.tools = ["files.edit_file", "git.git_{{add,commit}}"]
        agents.ops.rules = [{{ tool = "git.git_add", action = "allow" }}]
        [mcp.files]
        command = ["mcp-server-filesystem", {repository:?}]
        tools.edit_file.preview = {{ tool = "files.edit_file", with = {{ dryRun = true }} }}
        [mcp.git]
        command = ["mcp-server-git", "--repository", {repository:?}]
        tools.git_commit.preview = {{ tool = "git.git_diff_staged" }}
        "#
    ));
    let path = repository.clone();
    world.provider.rescript(script(move |request| match request.turns() {
        0 => {
            let edits = json!([{ "oldText": "milk", "newText": "bread" }]);
            let arguments =
                json!({ "path": path.join("note.txt"), "edits": edits, "dryRun": false });
            calls(alias(request, "edit_file"), arguments)
        }
        1 => calls(alias(request, "git_add"), json!({ "repo_path": path, "files": ["note.txt"] })),
        2 => calls(alias(request, "git_commit"), json!({ "repo_path": path, "message": "Bread" })),
        _ => says("Committed."),
    }));
    world.start_store().await;
    world.start_runner().await;

    let run = world.send("Change the note, and commit it").await;
    let edit = run.next_approval().await;
    assert_contains(&edit.preview, "-Buy milk\n+Buy bread");
    assert_eq!(fs::read_to_string(&note).unwrap(), "Buy milk\n");
    edit.approve().await;
    let commit = run.next_approval().await;
    assert_contains(&commit.preview, "+Buy bread");

    fs::write(&secret, "hunter2\n").unwrap();
    git("add secret.txt");
    commit.approve().await;
    let again = run.next_approval().await;
    assert_contains(&again.preview_info.as_ref().unwrap().changes, "++hunter2");
    assert_eq!(git("log --format=%s"), "Begin\n");
    again.approve().await;
    run.answer().await;
    assert_eq!(git("log --format=%s"), "Bread\nBegin\n");
    world.check_history().await;
}

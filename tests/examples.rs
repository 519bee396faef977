//! The example agents and the starter config do what they say.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use fermata_runner::{
    agent::Agent,
    config::Config,
    rules::Judgement,
    tools::{Call, Output, Runs},
};

fn agent_in(folder: &Path) -> Arc<Agent> {
    Config::load(&folder.join("fermata.toml")).unwrap().agents.into_values().next().unwrap()
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)
}

fn decision(agent: &Agent, tool: &str, arguments: &str, context: &str) -> String {
    match agent.rules.judge(tool, arguments, context, &[]) {
        Judgement::Allow { rule } => format!("allow: {rule}"),
        Judgement::Deny { rule } => format!("deny: {rule}"),
        Judgement::Ask(question) => format!("ask: {}", question.rule),
    }
}

async fn call(agent: &Agent, tool: &str, key: &str, arguments: &str) -> String {
    let toolset = agent.tools.toolset().await.unwrap();
    let Runs::Here(executor) = &toolset.get(tool).unwrap().runs else {
        panic!("{tool} is a client tool");
    };
    let call = Call {
        call_id: key.into(),
        arguments_json: arguments.into(),
        context_json: r#"{"customer_id": "c-1"}"#.into(),
        ..Call::default()
    };
    match executor.execute(&call).await {
        Output::Known { text, .. } => text,
        Output::NotSent { why } | Output::Unknown { why } => panic!("{why}"),
    }
}

#[test]
fn the_git_assistant_asks_before_it_commits() {
    let agent = agent_in(&example("git-assistant"));
    for (tool, expected) in [
        ("git.git_status", "allow: reading"),
        ("git.git_diff_staged", "allow: reading"),
        ("git.git_add", "allow: staging"),
        ("git.git_checkout", "ask: branching"),
        ("git.git_commit", "ask: committing"),
        ("git.git_push", "ask: default"),
    ] {
        assert_eq!(decision(&agent, tool, "{}", ""), expected);
    }
}

#[test]
fn the_refund_desk_decides_by_amount_and_customer() {
    let agent = agent_in(&example("refund-desk"));
    let (plain, gold) = (r#"{"customer_id": "c"}"#, r#"{"customer_id": "c", "plan": "gold"}"#);
    for (amount, context, expected) in [
        ("100", plain, "allow: small refund"),
        ("100.01", plain, "ask: large refund"),
        ("250", gold, "allow: small refund"),
        ("1e3", gold, "ask: large refund"),
        ("1000.01", gold, "deny: over $1,000"),
        ("\"5\"", plain, "ask: over $1,000"),
        ("5", "", "deny: no customer"),
    ] {
        let arguments = format!(r#"{{"amount": {amount}}}"#);
        assert_eq!(decision(&agent, "refund", &arguments, context), expected, "{amount}");
    }
    assert_eq!(decision(&agent, "list_orders", "{}", plain), "allow: looking up");
}

#[tokio::test]
#[ignore = "needs python3"]
async fn the_refund_tool_pays_once_for_a_key() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["fermata.toml", "desk.py"] {
        fs::copy(example("refund-desk").join(file), folder.path().join(file)).unwrap();
    }
    let agent = agent_in(folder.path());
    let refund = async |key: &str, order: &str, amount: &str| {
        let arguments =
            format!(r#"{{"order": "{order}", "amount": {amount}, "reason": "broken"}}"#);
        call(&agent, "refund", key, &arguments).await
    };
    for _ in 0..2 {
        assert_eq!(refund("a", "A-100", "19.9").await.trim(), "Refunded $19.90 for order A-100.");
    }
    assert!(refund("b", "A-100", "1").await.contains("refunded before"));
    assert!(refund("c", "A-200", "1").await.contains("no such order"));
    assert!(refund("d", "A-101", "0.001").await.contains("whole cents"));
    let orders = call(&agent, "list_orders", "e", "{}").await;
    assert!(orders.contains("Kettle, $39.90, refunded $19.90"), "{orders}");
}

#[tokio::test]
async fn the_starter_tool_is_gated_and_works() {
    let folder = tempfile::tempdir().unwrap();
    let mut init = Command::new(env!("CARGO_BIN_EXE_fermata"));
    assert!(init.arg("init").env_clear().current_dir(&folder).output().unwrap().status.success());
    let (agent, note) = (agent_in(folder.path()), r#"{"text": "$(hello)"}"#);

    assert_eq!(decision(&agent, "save_note", note, ""), "ask: saving a note");
    assert_eq!(call(&agent, "save_note", "a", note).await.trim(), "Saved in notes.txt.");
    assert_eq!(fs::read_to_string(folder.path().join("notes.txt")).unwrap().trim(), note);
}

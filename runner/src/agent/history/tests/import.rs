use fermata_common::{Reason, Result, limits};
use fermata_proto::{HistoryMessage, Role};
use insta::assert_snapshot;

use super::*;

fn message(role: Role, text: &str) -> HistoryMessage {
    HistoryMessage { role: role.into(), text: text.into(), ..Default::default() }
}

fn asks(ids: &[&str]) -> HistoryMessage {
    let tool_calls = ids.iter().map(|id| tool_call(id, "fetch", "")).collect();
    HistoryMessage { tool_calls, ..message(Role::Assistant, "") }
}

fn answers(id: &str, text: &str) -> HistoryMessage {
    HistoryMessage { call_id: id.into(), ..message(Role::Tool, text) }
}

fn imported(messages: Vec<HistoryMessage>) -> Result<Vec<HistoryMessage>> {
    let mut ids = (1..).map(|id| format!("ours_{id}"));
    import(messages, &mut || ids.next().unwrap())
}

#[test]
fn calls_get_our_ids_and_one_result_each_in_call_order() {
    let history = vec![
        asks(&["0", "1", "2"]),
        answers("2", "third"),
        message(Role::User, "Hurry."),
        answers("0", "first"),
        asks(&["0"]),
        answers("0", "fourth"),
    ];
    let messages = imported(history).unwrap();
    let results = messages.iter().filter(|message| message.role() == Role::Tool);
    let results: Vec<_> =
        results.map(|end| (&*end.call_id, end.outcome(), &end.text[..5])).collect();
    let expected = [
        ("ours_1", Outcome::Ok, "first"),
        ("ours_2", Outcome::Unknown, "The o"),
        ("ours_3", Outcome::Ok, "third"),
        ("ours_4", Outcome::Ok, "fourt"),
    ];
    assert_eq!(results, expected);
    assert_eq!(messages[4].text, "Hurry.");
}

#[test]
fn an_import_renders_in_both_modes_and_grants_no_approval() {
    let mut turn = asks(&["a", "b", "c"]);
    turn.tool_calls[1].reissued = true;
    let denied = HistoryMessage { outcome: Outcome::Denied.into(), ..answers("c", "No.") };
    let greeting = message(Role::Assistant, "How can I help?");
    let history = vec![greeting, message(Role::User, GOAL), turn, answers("a", "ok"), denied];
    let mut log = Log::default();
    log.push(Kind::HistoryImported(pb::HistoryImported { messages: imported(history).unwrap() }));
    log.user("Go on.");
    let (native_prompt, text_prompt) = (log.show(native(10_000)), log.show(text(10_000)));
    assert!(!text_prompt.contains("APPROVED") && log.show(native(0)).contains(GOAL));
    assert_snapshot!(format!("{native_prompt}\n\n{text_prompt}"));
}

#[test]
fn faults_are_named_with_their_index() {
    let with_call = |call| HistoryMessage { tool_calls: vec![call], ..asks(&[]) };
    let user = || message(Role::User, "Hi.");
    for (bad, expected) in [
        (message(Role::Unspecified, "Hi."), "role must be"),
        (HistoryMessage { role: 99, ..user() }, "role must be"),
        (message(Role::User, " "), "a user's message needs text"),
        (HistoryMessage { call_id: "a".into(), ..user() }, "call_id cannot be set for ROLE_USER"),
        (
            HistoryMessage { attachments: vec![pb::Attachment::default()], ..user() },
            "attachments[0]",
        ),
        (answers("b", ""), r#"no earlier call has call_id "b""#),
        (answers("a", ""), r#"call "a" already has a result"#),
        (HistoryMessage { outcome: 99, ..answers("a", "") }, "99 is no outcome"),
        (asks(&["b", "b"]), r#"tool_calls[1]: call_id "b" is repeated"#),
        (asks(&[""]), "tool_calls[0]: call_id is required"),
        (asks(&["b"; limits::CALLS_PER_TURN + 1]), "too many tool_calls"),
        (with_call(tool_call("b", "", "{}")), "tool_calls[0]: tool is required"),
        (with_call(tool_call("b", "fetch", "{")), "tool_calls[0]: arguments_json: the JSON ends"),
    ] {
        let error = imported(vec![asks(&["a"]), answers("a", "ok"), bad]).unwrap_err();
        assert!(error.message.starts_with(&format!("history[2]: {expected}")), "{error}");
    }
}

#[test]
fn an_import_that_outgrows_an_event_is_refused() {
    let error = imported(vec![asks(&["a"]); 40_000]).unwrap_err();
    assert_eq!(error.reason, Reason::OverLimit);
}

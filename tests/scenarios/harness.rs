//! The harness can fail: its checker and its provider notice what they are there to notice.

use pb::event::Kind;
use promises::{Execution, Policy, violations};
use serde_json::Value;

use crate::support::*;

const ARGUMENTS: &str = r#"{"order":7}"#;

fn approved_refund() -> Vec<Kind> {
    let (call_id, tool, arguments_json) =
        (|| "c".to_owned(), || "refund".to_owned(), || ARGUMENTS.to_owned());
    let call = pb::ToolCall {
        call_id: call_id(),
        tool: tool(),
        arguments_json: arguments_json(),
        ..Default::default()
    };
    let part = pb::Part { kind: Some(pb::part::Kind::ToolCall(call)), ..Default::default() };
    let asked = pb::Approval {
        id: "a".into(),
        call_id: call_id(),
        arguments_json: arguments_json(),
        state: pb::ApprovalState::Pending.into(),
        ..Default::default()
    };
    let vote = pb::Decision { verdict: pb::Verdict::Approve.into(), ..Default::default() };
    let approved = pb::Approval {
        state: pb::ApprovalState::Approved.into(),
        decisions: vec![vote],
        ..asked.clone()
    };
    vec![
        Kind::RunStarted(Default::default()),
        Kind::ModelResponded(pb::ModelResponded {
            parts: vec![part],
            step: 1,
            ..Default::default()
        }),
        Kind::ApprovalRequested(pb::ApprovalRequested {
            approval: Some(asked),
            ..Default::default()
        }),
        Kind::ApprovalDecided(pb::ApprovalDecided {
            approval: Some(approved),
            ..Default::default()
        }),
        Kind::ToolCallStarted(pb::ToolCallStarted {
            call_id: call_id(),
            tool: tool(),
            arguments_json: arguments_json(),
            attempt: 1,
            approval_id: "a".into(),
            ..Default::default()
        }),
        Kind::ToolCallFinished(pb::ToolCallFinished {
            call_id: call_id(),
            outcome: pb::Outcome::Ok.into(),
            ..Default::default()
        }),
        Kind::RunFinished(Default::default()),
    ]
}

fn check(kinds: Vec<Kind>, executions: &[&str]) -> String {
    let log = kinds.into_iter().zip(1..).map(|(kind, seq)| pb::Event {
        seq,
        kind: Some(kind),
        ..Default::default()
    });
    let ledger = executions.iter().map(|arguments| Execution {
        tool: "refund".into(),
        key: "c".into(),
        arguments: arguments.to_string(),
    });
    violations(&[log.collect()], &ledger.collect::<Vec<_>>(), &Policy::default()).join("\n")
}

#[test]
fn the_checker_notices_each_broken_promise() {
    assert_eq!(check(approved_refund(), &[ARGUMENTS]), "");
    assert_contains(&check(approved_refund(), &[ARGUMENTS, ARGUMENTS]), "more often");
    assert_contains(&check(approved_refund(), &[r#"{"order":8}"#]), "other arguments");
    for (events, complaint) in [
        (&[0, 1, 4, 5, 6][..], "started unasked"),
        (&[0, 1, 2, 4, 5], "without its approval"),
        (&[0, 1, 2, 3, 3, 4, 5, 6], "settled twice"),
        (&[0, 1, 2, 3, 4, 6], "a call open"),
        (&[0, 1, 2, 3, 4, 5, 5, 6], "already has its outcome"),
        (&[0, 1, 2, 3, 5, 6], "without starting"),
    ] {
        let log = events.iter().map(|index| approved_refund().remove(*index)).collect();
        assert_contains(&check(log, &[ARGUMENTS]), complaint);
    }
}

#[test]
fn a_deletion_excuses_only_its_own_calls() {
    let ledger = ["deleted", "stray"].map(|key| Execution {
        tool: "refund".into(),
        key: key.into(),
        arguments: "{}".into(),
    });
    let policy = Policy { deleted_calls: vec!["deleted".into()], ..Policy::default() };
    let broken = violations(&[], &ledger, &policy);
    assert_eq!(broken.len(), 1);
    assert_contains(&broken[0], "stray");
}

#[tokio::test]
async fn the_provider_refuses_each_broken_history() {
    #[allow(deprecated, reason = "ring is the provider that needs no cmake")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let provider = Provider::start(script(|_| says("Fine."))).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let status = async |messages: Value| {
        let request = client.post(format!("{}/v1/messages", provider.url));
        request
            .json(&json!({ "max_tokens": 100, "messages": messages }))
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    let user = json!({ "role": "user", "content": "Hello" });
    let model = |block: Value| json!({ "role": "assistant", "content": [block] });
    let call = |name| model(json!({ "type": "tool_use", "id": "c", "name": name, "input": {} }));
    let result =
        json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c" }] });
    let forged = model(json!({ "type": "thinking", "thinking": "Hm.", "signature": "forged" }));

    assert_eq!(status(json!([user, call("refund"), result])).await, 200);
    for broken in [
        json!([user, call("refund"), user]),
        json!([user, result]),
        json!([user, call("refund"), result, call("refund"), result]),
        json!([user, call("files.read"), result]),
        json!([user, forged, user]),
    ] {
        assert_eq!(status(broken.clone()).await, 400, "{broken}");
    }
    assert_eq!(provider.faults().len(), 5);
}

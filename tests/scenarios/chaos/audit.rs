//! Holds the stored logs against what the clients were told and what the tools received.

use std::collections::{BTreeMap, BTreeSet};

use pb::event::Kind;

use super::{
    client::Diary,
    workload::{GATED, SAFE_TO_REPEAT},
};
use crate::support::*;

pub async fn check(fleet: &Fleet, diaries: &[Diary]) {
    for place in 0..fleet.store_count() {
        let mut store = fleet.store_at(place).store_client();
        let request = pb::ListSessionsRequest::default();
        persist("a store", async || store.list_sessions(request.clone()).await).await;
    }
    let logs = fleet.stored_logs().await;
    assert_eq!(logs.len(), diaries.len(), "a session was lost, or made twice");
    for log in &logs {
        let diary = diaries.iter().find(|diary| diary.session_id == log[0].session_id).unwrap();
        check_log(log, diary);
    }
    let events = logs.concat();
    check_ledger(&fleet.tools.ledger(), &events, diaries);
    fleet.check_history().await;
    print_counts(fleet, &events, diaries);
}

fn check_log(log: &[pb::Event], diary: &Diary) {
    assert_eq!(log, diary.events, "the log differs from what its watcher saw");
    let runs = |wanted: fn(&Kind) -> bool| -> Vec<_> {
        let events = log.iter().filter(|event| event.kind.as_ref().is_some_and(wanted));
        events.map(|event| event.run_id.clone()).collect()
    };
    assert_eq!(runs(|kind| matches!(kind, Kind::RunStarted(_))), diary.run_ids);
    assert_eq!(runs(|kind| matches!(kind, Kind::RunFinished(_))), diary.run_ids);
    let decided = of_kind!(log, ApprovalDecided).into_iter().filter_map(|event| event.approval);
    assert_eq!(decided.collect::<Vec<_>>(), diary.decided, "a decision was lost or changed");
}

fn check_ledger(ledger: &[promises::Execution], events: &[pb::Event], diaries: &[Diary]) {
    let consents: BTreeSet<_> = diaries.iter().flat_map(|diary| &diary.consents).collect();
    let mut keys = BTreeMap::new();
    for call in ledger {
        let (tool, what) = (call.tool.as_str(), (call.tool.clone(), call.arguments.clone()));
        assert!(!GATED.contains(&tool) || consents.contains(&what), "ran unapproved: {call:?}");
        if let Some(earlier_key) = keys.insert(what, &call.key) {
            assert!(SAFE_TO_REPEAT.contains(&tool), "an unsafe call ran twice: {call:?}");
            assert_eq!(earlier_key, &call.key, "a repeat had another idempotency key");
        }
    }
    let executed: BTreeSet<_> = keys.into_values().collect();
    for result in of_kind!(events, ToolCallFinished) {
        let from_tool = result.text == format!("{} done", result.tool);
        assert!(!from_tool || executed.contains(&result.call_id), "never ran: {result:?}");
    }
    let starts = of_kind!(events, ToolCallStarted);
    let started: BTreeSet<_> =
        starts.into_iter().map(|call| (call.tool, call.arguments_json)).collect();
    let dropped = consents.iter().find(|consent| !started.contains(consent));
    assert_eq!(dropped, None, "an approved call was never started");
}

fn print_counts(fleet: &Fleet, events: &[pb::Event], diaries: &[Diary]) {
    let total = |count: fn(&Diary) -> usize| diaries.iter().map(count).sum::<usize>();
    let (sessions, runs) = (diaries.len(), total(|diary| diary.run_ids.len()));
    println!("sessions: {sessions}, runs: {runs}, events: {}", events.len());
    let verdicts = diaries.iter().flat_map(|diary| &diary.decided).map(|approval| {
        if approval.revision > 1 { "Edited".to_owned() } else { format!("{:?}", approval.state()) }
    });
    println!("approvals: {:?}", tally(verdicts));
    let results = of_kind!(events, ToolCallFinished);
    println!("outcomes: {:?}", tally(results.iter().map(|result| result.outcome())));
    let resent = of_kind!(events, ToolCallStarted).iter().filter(|call| call.attempt > 1).count();
    println!("executions: {}, safe calls sent again: {resent}", fleet.tools.http_calls());
    let claimed =
        of_kind!(events, ToolCallStarted).iter().filter(|it| !it.worker_id.is_empty()).count();
    println!("calls claimed by workers: {claimed}");
    println!("sessions taken from a lost runner: {}", fleet.takeovers());
    let reconnections = total(|diary| diary.connections - 1);
    println!("requests repeated: {}, reconnections: {reconnections}", total(|diary| diary.repeats));
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

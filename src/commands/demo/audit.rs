//! Holds the session's events against what the tools say that they received.

use fermata_proto::{self as pb, event::Kind};

use super::shop::{Entry, LOOKUP, REFUND, last_answer};
use crate::display::{Look, Table, arguments};

pub fn table(look: Look, ledger: &[Entry]) -> String {
    let mut table = Table::new(&["TOOL", "ARGUMENTS", "IDEMPOTENCY KEY"], &[]);
    for entry in ledger {
        table.add(&[&entry.tool, &entry.arguments, &entry.key]);
    }
    table.render(look)
}

/// Each claim that the demo makes, and whether it holds.
pub fn findings(
    events: &[pb::Event],
    ledger: &[Entry],
    approved: bool,
) -> Vec<(bool, &'static str)> {
    let kinds = || events.iter().filter_map(|event| event.kind.as_ref());
    let received = |tool| ledger.iter().filter(|entry| entry.tool == tool).collect::<Vec<_>>();
    let asked: Vec<_> = kinds()
        .filter_map(|kind| match kind {
            Kind::ApprovalRequested(asked) => asked.approval.as_ref(),
            _ => None,
        })
        .collect();
    let refund = if approved {
        let is_as_approved = matches!((&received(REFUND)[..], asked.first()), ([entry], Some(asked))
            if entry.key == asked.call_id
                && arguments::compact(&entry.arguments) == arguments::compact(&asked.arguments_json));
        (is_as_approved, "The refund ran once, with the arguments that you approved.")
    } else {
        (received(REFUND).is_empty(), "The refund that you denied never ran.")
    };
    let completed = kinds().any(|kind| {
        matches!(kind, Kind::RunFinished(run)
            if run.status() == pb::RunStatus::Completed && run.text == last_answer(approved))
    });
    let is_gapless = events.iter().zip(1..).all(|(event, seq)| event.seq == seq);
    vec![
        (received(LOOKUP).len() == 1, "The lookup ran once."),
        refund,
        (asked.len() == 1, "You were asked once."),
        (completed && is_gapless, "The run finished, with no event missing or repeated."),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(ledger: &[(&str, &str)], approved: bool) -> bool {
        let approval = pb::Approval { arguments_json: "{}".into(), ..Default::default() };
        let (status, text) = (pb::RunStatus::Completed.into(), last_answer(approved));
        let kinds = [
            Kind::ApprovalRequested(pb::ApprovalRequested {
                approval: Some(approval),
                ..Default::default()
            }),
            Kind::RunFinished(pb::RunFinished { status, text, ..Default::default() }),
        ];
        let event = |(kind, seq)| pb::Event { seq, kind: Some(kind), ..Default::default() };
        let events: Vec<_> = kinds.into_iter().zip(1..).map(event).collect();
        let entry = |&(tool, arguments): &(&str, &str)| Entry {
            tool: tool.into(),
            key: String::new(),
            arguments: arguments.into(),
        };
        let ledger: Vec<_> = ledger.iter().map(entry).collect();
        findings(&events, &ledger, approved).iter().all(|(holds, _)| *holds)
    }

    #[test]
    fn a_lost_repeated_changed_or_denied_refund_fails_the_audit() {
        let (lookup, refund) = ((LOOKUP, "{}"), (REFUND, "{}"));
        assert!(passes(&[lookup, refund], true) && passes(&[lookup], false));
        assert!(!passes(&[lookup], true));
        assert!(!passes(&[lookup, refund, refund], true));
        assert!(!passes(&[lookup, lookup, refund], true));
        assert!(!passes(&[lookup, (REFUND, r#"{"euros":1}"#)], true));
        assert!(!passes(&[lookup, refund], false));
    }
}

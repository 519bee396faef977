//! What holds after any moves at all.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, IfBusy::*, Verdict::*, event::Kind};
use fermata_session::{Session, State, event::approval_in, plan::Pace};
use prost::Message;

use crate::desk::{Move::*, *};

const MOVES: &[Move] = &[
    Say(Queue),
    Say(Steer),
    Say(Interrupt),
    Cancel,
    Propose(&[]),
    Propose(&["free", "gated"]),
    Propose(&["gated_by_two", "repeatable", "client"]),
    Propose(&["serial", "gated_briefly", "serial", "banned"]),
    Propose(&["ask_if_lost", "builtin", "gated"]),
    Propose(&["previewed_and_reconciled", "reconciled"]),
    Shows("a"),
    Shows("a"),
    Shows("b"),
    PreviewFails,
    Finds(Some(true)),
    Finds(Some(false)),
    Finds(None),
    ProposalFails,
    APPROVE,
    APPROVE,
    Vote("bo", Approve),
    Vote("bo", Deny),
    Vote("bo", Respond),
    Reply,
    Reply,
    NotSent,
    RanShort,
    Room(false),
    Room(true),
    Room(true),
    NoReply,
    ClientReplies,
    Crash,
    Seconds(1),
    Seconds(40),
    Stop(Pace::Drain),
    Retarget,
];

/// Checks after each move of 300 seeded histories.
fn always(check: impl Fn(&Desk) -> bool) {
    for seed in 0..300 {
        let (mut rng, mut desk) = (fastrand::Rng::with_seed(seed), Desk::after(&[START]));
        for _ in 0..40 {
            let next = MOVES[rng.usize(..MOVES.len())];
            let happened = desk.play(next);
            assert!(check(&desk), "seed {seed}: {next:?} gave {happened:?}");
        }
    }
}

fn kinds(log: &[pb::Event]) -> impl DoubleEndedIterator<Item = &Kind> {
    log.iter().map(|event| event.kind.as_ref().unwrap())
}

#[test]
fn a_state_survives_the_wire() {
    always(|desk| {
        let bytes = pb::Checkpoint::from(&desk.session.state).encode_to_vec();
        State::try_from(pb::Checkpoint::decode(&*bytes).ok()).as_ref() == Ok(&desk.session.state)
    });
}

#[test]
fn reading_the_log_gives_the_session_that_wrote_it() {
    let outline = |Session { state, index }: &Session| {
        let calls = state.calls().iter().map(|call| (&call.id, index.call(&call.id)));
        let run = state.run.as_ref().map(|run| (&run.id, run.step, run.unread_steering));
        format!("{:?}", (state.seq, &state.queue, &state.last_run, run, calls.collect::<Vec<_>>()))
    };
    always(|desk| {
        let mut read = Session::default();
        desk.log.iter().for_each(|event| read.apply(event.try_into().unwrap()).unwrap());
        outline(&read) == outline(&desk.session)
    });
}

#[test]
fn a_run_that_has_ended_leaves_no_call_or_approval_open() {
    always(|desk| {
        let (mut open, mut pending) = (0, BTreeMap::new());
        desk.log.iter().all(|event| {
            pending.extend(approval_in(event).map(|approval| (&approval.id, approval.state())));
            match event.kind.as_ref().unwrap() {
                Kind::ModelResponded(turn) => open += turn.parts.len(),
                Kind::ToolCallFinished(_) => open -= 1,
                Kind::RunFinished(_) => {
                    return open == 0
                        && !pending.values().any(|it| *it == pb::ApprovalState::Pending);
                }
                _ => {}
            }
            true
        })
    });
}

#[test]
fn a_call_is_sent_only_after_its_start_and_its_approval_and_started_again_only_if_it_may_be() {
    always(|desk| {
        desk.sent.iter().all(|(call, stored)| {
            let log = &desk.log[..*stored];
            let started = kinds(log).rev().find_map(|kind| match kind {
                Kind::ToolCallStarted(started) if *started.call_id == **call => Some(started),
                _ => None,
            });
            let approval =
                log.iter().rev().filter_map(approval_in).find(|it| *it.call_id == **call);
            let is_approved = approval.is_some_and(|it| it.state() == pb::ApprovalState::Approved);
            let is_not_done = |kind: &&Kind| matches!(kind, Kind::ToolCallReconciled(it) if *it.call_id == **call && it.finding() == pb::Finding::NotDone);
            let found_not_done = kinds(log).filter(is_not_done).count() as u32;
            started.is_some_and(|started| match &*started.tool {
                "repeatable" => true,
                "ask_if_lost" => started.attempt == 1 || is_approved,
                "reconciled" => started.attempt <= 1 + found_not_done,
                "previewed_and_reconciled" => is_approved && started.attempt <= 1 + found_not_done,
                tool if tool.starts_with("gated") => is_approved,
                _ => started.attempt == 1,
            })
        })
    });
}

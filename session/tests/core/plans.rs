//! What the planner does. Each row has the moves of a run, and what follows from the last: the events
//! that are stored, the EFFECTS, and what the driver does then.

use fermata_proto::{IfBusy::*, Verdict::*};
use fermata_session::{plan::Pace, restore};

use crate::desk::{Move::*, *};

#[track_caller]
fn check(rows: &[(&[Move], &str)]) {
    for (moves, expected) in rows {
        let (last, earlier) = moves.split_last().unwrap();
        let mut desk = Desk::after(&[&[START], earlier].concat());
        assert_eq!(desk.play(*last).unwrap(), *expected, "after {moves:?}");
    }
}

#[test]
fn a_proposed_call_is_sent_asked_about_or_refused() {
    check(&[
        (&[Propose(&[])], "turn, run Completed, release Idle"),
        (&[Propose(&["free"])], "turn, start free, SEND free #1, wait"),
        (&[Propose(&["free"]), Reply], "free Ok, PROPOSE, wait"),
        (&[Propose(&["gated"])], "turn, ask ToolCall, release Waiting"),
        (&[Propose(&["gated", "free"])], "turn, ask ToolCall, start free, SEND free #1, wait"),
        (&[Propose(&["gated", "free"]), Reply], "free Ok, release Waiting"),
        (&[Propose(&["banned"])], "turn, banned Denied, PROPOSE, wait"),
        (&[Propose(&["misfit", "gone"])], "turn, misfit Error, gone Error, PROPOSE, wait"),
        (&[Propose(&["builtin"])], "turn, start builtin, builtin Ok, PROPOSE, wait"),
        (&[Propose(&["down"])], "turn, LOAD down, wait"),
        (&[Propose(&["serial", "serial"])], "turn, start serial, SEND serial #1, wait"),
        (&[Propose(&["serial", "serial"]), Reply], "serial Ok, start serial, SEND serial #1, wait"),
    ]);
}

#[test]
fn a_waiting_call_goes_on_as_it_is_answered() {
    const GATED: Move = Propose(&["gated"]);
    const BY_TWO: Move = Propose(&["gated_by_two"]);
    check(&[
        (&[GATED, APPROVE], "Approved, start gated, SEND gated #1, wait"),
        (&[GATED, Vote("ada", Deny)], "Denied, gated Denied, PROPOSE, wait"),
        (&[GATED, Vote("ada", Respond)], "Responded, gated Ok, PROPOSE, wait"),
        (&[GATED, Retarget, APPROVE], "Approved, ask ToolCall, release Waiting"),
        (&[BY_TWO, APPROVE], "Pending, release Waiting"),
        (&[BY_TWO, APPROVE, APPROVE], "release Waiting"),
        (
            &[BY_TWO, APPROVE, Vote("bo", Approve)],
            "Approved, start gated_by_two, SEND gated_by_two #1, wait",
        ),
        (&[Propose(&["gated_briefly"]), Seconds(59)], "release Waiting"),
        (
            &[Propose(&["gated_briefly"]), Seconds(60)],
            "Expired, gated_briefly Expired, PROPOSE, wait",
        ),
        (&[Propose(&["gated_briefly", "free"]), Seconds(20)], "wait 40s"),
        (&[Propose(&["client"])], "turn, start client, release Waiting"),
        (&[Propose(&["client"]), ClientReplies], "client Ok, PROPOSE, wait"),
        (&[Propose(&["client"]), Seconds(60)], "client Unknown, PROPOSE, wait"),
    ]);
}

#[test]
fn a_lost_call_is_repeated_only_as_its_tool_says() {
    const REPEATABLE: Move = Propose(&["repeatable"]);
    const ASKS: Move = Propose(&["ask_if_lost"]);
    check(&[
        (&[Propose(&["free"]), Crash], "free Unknown, PROPOSE, wait"),
        (&[Propose(&["free"]), NoReply], "free Unknown, PROPOSE, wait"),
        (&[Propose(&["free"]), NotSent], "free Error, PROPOSE, wait"),
        (&[REPEATABLE, Crash], "start repeatable, SEND repeatable #2, wait"),
        (&[REPEATABLE, Crash, NotSent], "start repeatable, SEND repeatable #3, wait"),
        (&[REPEATABLE, Crash, Crash, Crash, Crash, Crash], "repeatable Unknown, PROPOSE, wait"),
        (&[ASKS, NoReply], "ask UnknownOutcome, release Waiting"),
        (&[ASKS, NoReply, APPROVE], "Approved, start ask_if_lost, SEND ask_if_lost #2, wait"),
        (&[ASKS, NoReply, Vote("ada", Deny)], "Denied, ask_if_lost Unknown, PROPOSE, wait"),
    ]);
}

#[test]
fn an_outage_delays_a_run_and_never_spends_an_approval() {
    const GATED: Move = Propose(&["gated"]);
    const FAILS: [Move; 2] = [ProposalFails, Seconds(2)];
    check(&[
        (&[GATED, APPROVE, NotSent], "wait 500ms"),
        (&[GATED, APPROVE, NotSent, Seconds(1)], "SEND gated #1, wait"),
        (&[GATED, APPROVE, NotSent, Cancel], "cancel, gated Error, run Cancelled, release Idle"),
        (&[Propose(&["gated_command"]), APPROVE, NotSent], "gated_command Error, PROPOSE, wait"),
        (&[OldStore, GATED, APPROVE, NotSent], "gated Error, PROPOSE, wait"),
        (&[ProposalFails], "wait 500ms"),
        (&[ProposalFails, Seconds(1)], "PROPOSE, wait"),
        (&[&FAILS.repeat(3)[..], &[ProposalFails]].concat(), "run Failed, release Idle"),
    ]);
}

#[test]
fn a_call_waits_for_room_unstarted_and_loses_nothing_by_it() {
    const COMMAND: Move = Propose(&["gated_command"]);
    const STARTS: &str = "start gated_command, SEND gated_command #1, wait";
    check(&[
        (&[Room(false), Propose(&["free", "gated"])], "turn, ask ToolCall, wait"),
        (&[Room(false), COMMAND, APPROVE], "Approved, wait"),
        (&[Room(false), COMMAND, APPROVE, Room(true)], STARTS),
        (&[Room(false), COMMAND, APPROVE, Crash, Room(true)], STARTS),
        (&[Room(false), COMMAND, APPROVE, Stop(Pace::Drain)], "release Running"),
        (
            &[Room(false), Propose(&["free"]), Cancel],
            "cancel, free Cancelled, run Cancelled, release Idle",
        ),
        (&[COMMAND, APPROVE, RanShort, Seconds(1)], "SEND gated_command #1, wait"),
        (&[Propose(&["free"]), RanShort, Seconds(1)], "SEND free #1, wait"),
    ]);
}

#[test]
fn a_read_of_the_log_is_never_of_unknown_outcome() {
    const READS: Move = Propose(&["builtin"]);
    const CANCELLED: &str = "cancel, builtin Cancelled, run Cancelled, release Idle";
    check(&[
        (&[ForgetLog, READS], "turn, READ, wait"),
        (&[ForgetLog, READS, Seconds(1)], "wait"),
        (&[ForgetLog, READS, Reply], "start builtin, builtin Ok, PROPOSE, wait"),
        (&[ForgetLog, READS, Crash], "READ, wait"),
        (&[ForgetLog, READS, Cancel], CANCELLED),
        (&[ForgetLog, READS, CancelAndReply], CANCELLED),
    ]);
}

#[test]
fn messages_and_cancels_give_each_call_one_outcome() {
    const BOTH: Move = Propose(&["gated", "free"]);
    check(&[
        (
            &[BOTH, Cancel],
            "cancel, Withdrawn, gated Cancelled, free Unknown, run Cancelled, release Idle",
        ),
        (&[BOTH, Say(Steer)], "Steer, Withdrawn, gated Superseded, wait"),
        (&[Propose(&["serial", "serial"]), Say(Steer)], "Steer, serial Superseded, wait"),
        (&[Say(Queue)], "Queue, wait"),
        (&[Say(Queue), Propose(&[])], "turn, run Completed, run, PROPOSE, wait"),
        (&[Say(Interrupt)], "Interrupt, cancel, run Cancelled, run, PROPOSE, wait"),
    ]);
}

#[test]
fn a_runner_that_stops_or_lacks_the_agent_starts_nothing() {
    check(&[
        (&[Stop(Pace::Drain)], "wait"),
        (&[Stop(Pace::Drain), Propose(&["free"])], "turn, release Running"),
        (&[Stop(Pace::Drain), Propose(&[])], "turn, run Completed, release Idle"),
        (&[Propose(&["free"]), Stop(Pace::Drain), Reply], "free Ok, release Running"),
        (&[Propose(&["free"]), Stop(Pace::Leave)], "release Running"),
        (&[Propose(&["gated"]), LoseAgent, APPROVE], "Approved, release Running"),
        (&[LoseAgent, Cancel], "cancel, run Cancelled, release Idle"),
    ]);
}

#[test]
fn a_restored_run_goes_on_only_when_a_person_says_so() {
    for (next, expected) in [
        (Seconds(1), "release Waiting"),
        (Say(Queue), "Queue, release Waiting"),
        (Seconds(60), "Expired, gated_briefly Unknown, run Failed, release Idle"),
        (APPROVE, "Approved, start gated_briefly, SEND gated_briefly #1, wait"),
    ] {
        let mut desk = Desk::after(&[START, Propose(&["gated_briefly"])]);
        let (mut draft, mut pending) = (desk.draft(), desk.pending());
        assert_eq!(restore::revive(&mut draft, &mut pending), Ok(false));
        assert!(pending[0].may_have_run);
        desk.store(draft);
        assert_eq!(desk.play(next).unwrap(), expected);
    }
}

const NO_WORKER: Move = Workers { free: false, soon: false };
const A_WORKER: Move = Workers { free: true, soon: true };
const REMOTE: Move = Propose(&["remote"]);

#[test]
fn a_workers_call_starts_only_with_its_claim() {
    const AGAIN: Move = Propose(&["repeatable_remote"]);
    const GATED: Move = Propose(&["gated_remote"]);
    const DONE: Move = WorkerReplies { is_error: false };
    check(&[
        (&[REMOTE], "turn, OFFER #1, wait"),
        (&[REMOTE, Claim], "start remote, wait"),
        (&[REMOTE, Claim, Claim], "wait"),
        (&[REMOTE, Claim, DONE], "remote Ok, PROPOSE, wait"),
        (&[REMOTE, WorkerLost], "OFFER #1, wait"),
        (&[REMOTE, Claim, WorkerLost], "remote Unknown, PROPOSE, wait"),
        (&[REMOTE, Claim, Stop(Pace::Drain)], "release Running"),
        (&[REMOTE, Claim, Crash, DONE], "remote Ok, PROPOSE, wait"),
        (&[REMOTE, Cancel], "cancel, remote Cancelled, run Cancelled, release Idle"),
        (&[REMOTE, Claim, Cancel], "cancel, remote Unknown, run Cancelled, release Idle"),
        (&[AGAIN, Claim, WorkerLost], "OFFER #2, wait"),
        (&[AGAIN, Claim, WorkerLost, WorkerLost], "OFFER #2, wait"),
        (
            &[AGAIN, Claim, WorkerLost, Claim, WorkerReplies { is_error: true }],
            "repeatable_remote Unknown, PROPOSE, wait",
        ),
        (&[Workers { free: false, soon: true }, REMOTE], "turn, wait"),
        (&[NO_WORKER, REMOTE], "turn, release Running"),
        (&[NO_WORKER, REMOTE, A_WORKER], "OFFER #1, wait"),
        (&[NO_WORKER, REMOTE, Say(Steer)], "Steer, remote Superseded, PROPOSE, wait"),
        (&[NO_WORKER, GATED], "turn, ask ToolCall, release Waiting"),
        (&[NO_WORKER, GATED, APPROVE, A_WORKER], "OFFER #1, wait"),
        (&[NO_WORKER, GATED, APPROVE, Retarget], "ask ToolCall, release Waiting"),
    ]);
}

#[test]
fn a_claim_or_a_result_is_refused_unless_its_offer_stands() {
    const DONE: Move = WorkerReplies { is_error: false };
    for moves in [
        &[REMOTE, NO_WORKER, WorkerLost, Claim][..],
        &[REMOTE, Seconds(60), Claim],
        &[REMOTE, Cancel, Claim],
        &[REMOTE, DONE],
        &[REMOTE, Claim, WorkerLost, DONE],
        &[REMOTE, Claim, DONE, DONE],
    ] {
        let (last, earlier) = moves.split_last().unwrap();
        let refusal = Desk::after(&[&[START], earlier].concat()).play(*last).unwrap_err();
        assert_eq!(refusal.kind, fermata_session::ErrorKind::CallClosed, "{moves:?}");
    }
}

#[test]
fn a_restore_leaves_no_call_to_a_worker() {
    for moves in [&[NO_WORKER, REMOTE][..], &[REMOTE], &[REMOTE, Claim]] {
        let mut draft = Desk::after(&[&[START], moves].concat()).draft();
        assert!(restore::revive(&mut draft, &mut Vec::new()).unwrap());
        let Some(fermata_proto::event::Kind::ToolCallFinished(end)) = &draft.events[0].kind else {
            panic!()
        };
        assert_eq!((end.outcome(), &draft.state().run), (fermata_proto::Outcome::Unknown, &None));
    }
}

#[test]
fn a_question_takes_an_answer_and_a_tools_own_sends_the_call_again() {
    const ASK: Move = Propose(&["ask_user"]);
    const ANSWER: Move = Vote("ada", Respond);
    const GATED: Move = Propose(&["gated"]);
    check(&[
        (&[ASK], "turn, ask Question, release Waiting"),
        (&[ASK, Seconds(1 << 30)], "release Waiting"),
        (&[ASK, ANSWER], "Responded, ask_user Ok, PROPOSE, wait"),
        (&[ASK, Vote("ada", Deny)], "Denied, ask_user Denied, PROPOSE, wait"),
        (&[ASK, Say(Steer)], "Steer, Withdrawn, ask_user Superseded, PROPOSE, wait"),
        (&[GATED, APPROVE, ToolAsks], "ask Question, release Waiting"),
        (&[GATED, APPROVE, ToolAsks, ANSWER], "Responded, start gated, SEND gated #2, wait"),
        (
            &[GATED, APPROVE, ToolAsks, Vote("ada", Deny)],
            "Denied, start gated, SEND gated #2, wait",
        ),
        (&[GATED, APPROVE, ToolAsks, ANSWER, Crash], "gated Unknown, PROPOSE, wait"),
        (
            &[GATED, APPROVE, ToolAsks, Retarget, ANSWER],
            "Responded, ask UnknownOutcome, release Waiting",
        ),
    ]);
    assert!(Desk::after(&[START, ASK]).play(APPROVE).unwrap_err().message.contains("RESPOND"));
}

#[test]
fn a_sleep_holds_no_lease_and_ends_by_the_clock_a_message_or_a_cancel() {
    const SLEEP: Move = Propose(&["sleep"]);
    check(&[
        (&[SLEEP], "turn, start sleep, release Running"),
        (&[SLEEP, Seconds(59)], "release Running"),
        (&[SLEEP, Crash, Seconds(60)], "sleep Ok, PROPOSE, wait"),
        (&[SLEEP, Say(Steer)], "Steer, sleep Ok, PROPOSE, wait"),
        (&[SLEEP, Cancel], "cancel, sleep Ok, run Cancelled, release Idle"),
        (&[Propose(&["sleep", "gated"])], "turn, start sleep, ask ToolCall, release Waiting"),
    ]);
}

#[test]
fn a_parent_waits_as_its_sub_agents_do_and_outlives_them() {
    const CHILD: Move = Propose(&["child"]);
    const TWO: Move = Propose(&["child", "child"]);
    check(&[
        (&[CHILD], "turn, start child, release Running"),
        (&[CHILD, Crash], "release Running"),
        (&[CHILD, ChildWaits], "release Waiting"),
        (&[TWO, ChildWaits], "release Running"),
        (&[CHILD, ChildEnds], "child Ok, PROPOSE, wait"),
        (&[Propose(&["gated_child"]), APPROVE], "Approved, start gated_child, release Running"),
        (&[Propose(&["child"; 9]), ChildEnds], "child Ok, start child, release Running"),
        (&[TWO, Cancel, ChildEnds], "child Ok, release Running"),
        (&[CHILD, Cancel, ChildEnds], "child Ok, run Cancelled, release Idle"),
        (&[CHILD, Cancel, Seconds(30)], "child Unknown, run Cancelled, release Idle"),
    ]);
}

#[test]
fn a_previewed_call_is_sent_only_if_it_still_does_what_was_shown() {
    const CALL: Move = Propose(&["previewed"]);
    const ASKED: &str = "ask ToolCall, release Waiting";
    const SENT: &str = "start previewed, SEND previewed #1, wait";
    check(&[
        (&[CALL], "turn, PREVIEW, wait"),
        (&[CALL, Shows("a")], ASKED),
        (&[CALL, Crash], "PREVIEW, wait"),
        (&[CALL, PreviewFails], ASKED),
        (&[CALL, PreviewUnreached], ASKED),
        (&[CALL, Shows("a"), APPROVE], "Approved, PREVIEW, wait"),
        (&[CALL, Shows("a"), APPROVE, Shows("a")], SENT),
        (&[CALL, Shows("a"), APPROVE, Shows("b")], ASKED),
        (&[CALL, Shows("a"), APPROVE, PreviewFails], ASKED),
        (&[CALL, Shows("a"), APPROVE, Crash], "PREVIEW, wait"),
        (&[CALL, Shows("a"), APPROVE, PreviewUnreached, Seconds(60), Shows("a")], SENT),
        (&[CALL, PreviewFails, APPROVE, PreviewFails], SENT),
        (&[CALL, PreviewFails, APPROVE, Shows("a")], ASKED),
        (&[CALL, Shows("a"), Vote("ada", Deny)], "Denied, previewed Denied, PROPOSE, wait"),
    ]);
}

#[test]
fn a_lost_call_is_looked_up_before_its_outcome_counts_as_unknown() {
    const CALL: Move = Propose(&["reconciled"]);
    const NOT_DONE: Move = Finds(Some(false));
    const BOTH: Move = Propose(&["previewed_and_reconciled"]);
    check(&[
        (&[CALL, NoReply], "RECONCILE, wait"),
        (&[CALL, Crash], "RECONCILE, wait"),
        (&[CALL, NoReply, Crash], "RECONCILE, wait"),
        (&[CALL, Crash, Finds(Some(true))], "found Done, reconciled Ok, PROPOSE, wait"),
        (&[CALL, Crash, NOT_DONE], "found NotDone, start reconciled, SEND reconciled #2, wait"),
        (&[CALL, Crash, NOT_DONE, Crash], "RECONCILE, wait"),
        (&[CALL, Crash, Finds(None)], "found Unknown, reconciled Unknown, PROPOSE, wait"),
        (&[BOTH, Shows("a"), APPROVE, Shows("a"), Crash, NOT_DONE], "found NotDone, PREVIEW, wait"),
    ]);
}

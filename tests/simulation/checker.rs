//! Holds a finished history against the promises. What depends on the moment, such as whether something
//! was stored before it was seen, is checked as it happens, by the witness and the clients.

use std::collections::{BTreeMap, BTreeSet};

use fermata_common::checkpoint::calls_in;
use fermata_proto::{self as pb, ApprovalState, IfBusy, Outcome, RunStatus, event::Kind};

use crate::{
    agents::{MAX_STEPS, SMALL_AMOUNT, policy, result_of},
    companions, compose, gateway,
    model::{SAW_A_GAP, marks},
    promises::{self, preview_digest},
    sim::{Promise, Sim},
    witness::{Session, Witness, approval_in},
};

/// What the faults of a history excuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Losses {
    /// Runners were lost, or tools timed out.
    Excused,
    None,
}

pub fn check(sim: &Sim, losses: Losses) {
    let witness = sim.witness.lock();
    let logs: Vec<_> = witness.sessions.values().map(|session| session.log.clone()).collect();
    for violation in promises::violations(&logs, &witness.ledger, &policy()) {
        sim.broke(promise_behind(&violation), violation);
    }
    compose::check_history(sim, &witness);
    for session in witness.sessions.values() {
        check_consent(sim, &witness, session);
        check_calls(sim, &witness, session, losses);
        companions::check(sim, &witness, session);
        check_runs(sim, session);
        check_order(sim, session);
        check_queue(sim, session);
        check_reading(sim, session);
        if session.head.as_ref().is_some_and(|head| head.checkpoint.bookmark.is_some()) {
            sim.note("sessions with a bookmark", "");
        }
        session.kinds().filter_map(exercised).for_each(|what| sim.note(what, ""));
    }
}

fn promise_behind(violation: &str) -> Promise {
    let why = violation.rsplit(": ").next().unwrap_or_default();
    let says = |words: &[&str]| words.iter().any(|word| why.contains(word));
    if says(&["more often", "repeated unasked", "attempt", "no log has", "was sent"]) {
        Promise::AtMostOnce
    } else if says(&["approv", "gated", "arguments", "cancel"]) {
        Promise::ApprovedIsWhatRuns
    } else if says(&["step"]) {
        Promise::DurableAcrossPauses
    } else {
        Promise::NoSessionBricked
    }
}

/// Enough people really said yes to the very arguments that were started.
fn check_consent(sim: &Sim, witness: &Witness, session: &Session) {
    for kind in session.kinds() {
        let Kind::ToolCallStarted(started) = kind else { continue };
        let arguments: serde_json::Value = serde_json::from_str(&started.arguments_json).unwrap();
        let needed = match started.tool.as_str() {
            "pay" if arguments["amount"].as_u64() > Some(SMALL_AMOUNT) => 2,
            "pay" => 1,
            _ => usize::from(!started.approval_id.is_empty()),
        };
        let consents = witness.consents.iter().filter(|consent| {
            consent.approval_id == started.approval_id
                && consent.arguments == started.arguments_json
        });
        let people: BTreeSet<_> = consents.map(|consent| &consent.person).collect();
        let how = format_args!("{started:?} had the consent of {people:?}");
        sim.require(people.len() >= needed, Promise::ApprovedIsWhatRuns, how);
    }
}

fn check_calls(sim: &Sim, witness: &Witness, session: &Session, losses: Losses) {
    let (mut starts, mut asked) = (BTreeMap::new(), BTreeMap::new());
    let mut cancelled = false;
    for kind in session.kinds() {
        let lost = match kind {
            Kind::RunStarted(_) | Kind::CancelRequested(_) => {
                cancelled = matches!(kind, Kind::CancelRequested(_));
                false
            }
            Kind::ApprovalRequested(_) if let Some(approval) = approval_in(kind) => {
                let attempt = starts.get(&approval.call_id).map_or(0, |(attempt, _)| *attempt);
                let earlier =
                    asked.insert((&approval.call_id, attempt), &session.approvals[&approval.id]);
                let once = earlier.is_none_or(|it| preview_digest(it) != preview_digest(approval));
                let how = format_args!("{approval:?} was asked again, or hides an earlier attempt");
                let honest = approval.may_have_run == (attempt > 0)
                    // Its start was stored, its tool was out of reach, and then its preview changed.
                    || (approval.tool == "apply" && !approval.may_have_run && sim.count("tools out of reach") > 0);
                sim.require(once && honest, Promise::ApprovedIsWhatRuns, how);
                approval.may_have_run
            }
            Kind::ToolCallStarted(started) => {
                starts.insert(&started.call_id, (started.attempt, started.client));
                started.attempt > 1
            }
            Kind::ToolCallFinished(end) => {
                let ran = witness.ledger.iter().any(|execution| execution.key == end.call_id);
                let admits_it = matches!(end.outcome(), Outcome::Ok | Outcome::Unknown);
                let how = format_args!("{end:?} ran, and is said not to have");
                sim.require(!ran || admits_it, Promise::AtMostOnce, how);
                let sent = starts.get(&end.call_id).is_some_and(|(_, client)| !client);
                if sent && end.text == result_of(&end.call_id) {
                    sim.require(ran, Promise::AtMostOnce, format_args!("{end:?} never ran"));
                }
                sent && !cancelled && end.outcome() == Outcome::Unknown
            }
            _ => false,
        };
        let how = format_args!("an outcome was lost: {kind:?}");
        sim.require(!lost || losses == Losses::Excused, Promise::NoNeedlessUnknown, how);
    }
}

/// Steps and usage carry over pauses and takeovers, and a run ends only for a good reason.
fn check_runs(sim: &Sim, session: &Session) {
    let tokens = |usage: Option<pb::Usage>| usage.map_or(0, |u| u.input_tokens + u.output_tokens);
    let (mut current, mut total) = ("", 0);
    let (mut steps, mut used, mut steered, mut cancelled) = (0, 0, 0, false);
    for event in &session.log {
        match event.kind.as_ref().unwrap() {
            Kind::RunStarted(_) => {
                (current, steps, used, steered, cancelled) = (&event.run_id, 0, 0, 0, false);
            }
            Kind::MessageReceived(message) if message.if_busy() == IfBusy::Steer => steered += 1,
            Kind::CancelRequested(_) => cancelled = true,
            Kind::HistorySummarized(pb::HistorySummarized { usage, .. })
            | Kind::ToolCallFinished(pb::ToolCallFinished { usage, .. }) => {
                (used, total) = (used + tokens(*usage), total + tokens(*usage));
            }
            Kind::ModelResponded(turn) => {
                (steps, used, total) =
                    (steps + 1, used + tokens(turn.usage), total + tokens(turn.usage));
                let how = "a run went past its budget";
                sim.require(steps <= MAX_STEPS + steered.min(1), Promise::DurableAcrossPauses, how);
            }
            Kind::RunFinished(end) if event.run_id == current => {
                let how = format_args!("{end:?} ends {steps} steps and {used} tokens");
                let adds_up = (end.steps, tokens(end.usage)) == (steps, used);
                sim.require(adds_up, Promise::DurableAcrossPauses, how);
                let justified = match end.error.as_ref().map(|error| error.reason.as_str()) {
                    Some("TOO_MANY_TAKEOVERS") => sim.count("takeovers") > 10,
                    _ if cancelled => end.status() == RunStatus::Cancelled,
                    Some("MAX_STEPS") => steps >= MAX_STEPS,
                    Some("NO_ANSWER") => end.stop_reason() == pb::StopReason::MalformedCall,
                    Some("MODEL_REFUSED") => sim.count("model failures") > 0,
                    _ => end.status() == RunStatus::Completed && (steps > 0) == (end.outcome == 0),
                };
                sim.require(justified, Promise::NoStrangeError, format_args!("{end:?}"));
            }
            _ => {}
        }
    }
    if let Some(pb::Checkpoint { usage, seq, .. }) =
        session.head.as_ref().map(|head| &head.checkpoint)
    {
        let covers_log = (tokens(*usage), *seq) == (total, session.log.len() as u64);
        sim.require(
            covers_log,
            Promise::DurableAcrossPauses,
            "the checkpoint is not the log's sum",
        );
    }
}

/// Calls of a tool with `parallel = false` go one at a time, in the model's order.
fn check_order(sim: &Sim, session: &Session) {
    let mut open = Vec::new();
    for kind in session.kinds() {
        open.extend(gateway::call_in(kind).map(|call| &call.call_id));
        match kind {
            Kind::ModelResponded(turn) => {
                let new = calls_in(turn).filter(|call| call.tool == "pay" && !call.reissued);
                open.extend(new.map(|call| &call.call_id));
            }
            Kind::ToolCallStarted(started) if started.tool == "pay" => {
                let how = format_args!("{} started out of turn, among {open:?}", started.call_id);
                sim.require(open.first() == Some(&&started.call_id), Promise::CallsInOrder, how);
            }
            Kind::ToolCallFinished(end) => open.retain(|id| **id != end.call_id),
            _ => {}
        }
    }
}

/// Interrupts start first, and otherwise messages start in the order in which they came.
fn check_queue(sim: &Sim, session: &Session) {
    let mut queue = BTreeMap::new();
    for event in &session.log {
        match event.kind.as_ref().unwrap() {
            Kind::MessageReceived(message) if message.if_busy() != IfBusy::Steer => {
                let place = (message.if_busy() != IfBusy::Interrupt, event.seq);
                queue.insert(place, (&event.run_id, &message.text));
            }
            Kind::RunStarted(started) => {
                let in_turn = queue
                    .pop_first()
                    .is_none_or(|(_, next)| next == (&event.run_id, &started.text));
                let how = format_args!("{} started out of turn", event.run_id);
                sim.require(in_turn, Promise::MessagesAreRead, how);
            }
            Kind::RunFinished(_) => queue.retain(|_, (run_id, _)| **run_id != event.run_id),
            _ => {}
        }
    }
}

/// Each turn saw every message before its prompt, and no run got to its end past an unread one.
fn check_reading(sim: &Sim, session: &Session) {
    let (mut messages, mut unread) = (Vec::new(), BTreeSet::new());
    for event in &session.log {
        match event.kind.as_ref().unwrap() {
            Kind::RunStarted(started) => {
                unread = marks(&started.text).collect();
                messages.extend(marks(&started.text).map(|mark| (event.seq, mark)));
            }
            Kind::MessageReceived(message) if message.if_busy() == IfBusy::Steer => {
                unread.extend(marks(&message.text));
                messages.extend(marks(&message.text).map(|mark| (event.seq, mark)));
            }
            Kind::ModelResponded(turn) if turn.stop_reason() != pb::StopReason::Cancelled => {
                let Some(pb::part::Kind::Text(text)) = &turn.parts[0].kind else { continue };
                let saw = |mark: &str| text.split(' ').any(|word| word == mark);
                let was_dropped = |mark| saw(SAW_A_GAP) && !unread.contains(mark);
                let saw_all = (messages.iter())
                    .all(|(seq, mark)| *seq > turn.prompt_seq || saw(mark) || was_dropped(mark));
                let how = format_args!("the model {text:?}, of {messages:?}");
                sim.require(saw_all, Promise::MessagesAreRead, how);
                unread.retain(|mark| !saw(mark));
            }
            Kind::RunFinished(end)
                if matches!(end.status(), RunStatus::Completed | RunStatus::LimitReached) =>
            {
                let how = format_args!("{} ended with {unread:?} unread", event.run_id);
                sim.require(unread.is_empty(), Promise::MessagesAreRead, how);
            }
            _ => {}
        }
    }
}

fn exercised(kind: &Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::RunStarted(started) if started.gateway_call.is_some() => "calls through a gateway",
        Kind::RunStarted(started) if !started.retry_of.is_empty() => "runs retried",
        Kind::MessageReceived(message) => match message.if_busy() {
            IfBusy::Steer => "messages that steer",
            IfBusy::Interrupt => "messages that interrupt",
            _ => "messages queued",
        },
        Kind::HistorySummarized(_) => "summaries",
        Kind::ModelResponded(turn) if !turn.asked_again.is_empty() => "turns asked again",
        Kind::ModelResponded(turn) if turn.cures.iter().any(|cure| cure.reason.is_empty()) => {
            "cures remembered"
        }
        Kind::ModelResponded(turn) => {
            let reissued = |part: &pb::Part| matches!(&part.kind, Some(pb::part::Kind::ToolCall(call)) if call.reissued);
            turn.parts.iter().any(reissued).then_some("calls reissued")?
        }
        Kind::ApprovalRequested(requested) => {
            requested.approval.as_ref()?.may_have_run.then_some("unknown outcomes asked about")?
        }
        Kind::ApprovalDecided(_) if let Some(approval) = approval_in(kind) => {
            match approval.state() {
                ApprovalState::Approved if approval.revision > 1 => "approvals edited",
                ApprovalState::Approved if approval.quorum > 1 => "approvals by a quorum",
                ApprovalState::Approved => "approvals given",
                ApprovalState::Denied => "approvals denied",
                ApprovalState::Responded => "approvals responded to",
                ApprovalState::Expired => "approvals expired",
                ApprovalState::Withdrawn => "approvals withdrawn",
                _ => return None,
            }
        }
        Kind::ToolCallStarted(started) if started.tool == "read_result" => "results read back",
        Kind::ToolCallStarted(started) if started.client => "client calls",
        Kind::ToolCallStarted(started) if started.attempt > 1 => "unknown outcomes sent again",
        Kind::ToolCallFinished(end) if end.text.contains("its worker") => "workers given up",
        Kind::ToolCallFinished(end) if end.outcome() == Outcome::Unknown => {
            "unknown outcomes reported"
        }
        Kind::RunFinished(end) => match end.status() {
            RunStatus::Completed => "runs completed",
            RunStatus::Cancelled => "runs cancelled",
            RunStatus::LimitReached => "runs at their limit",
            _ => "runs failed",
        },
        _ => return None,
    })
}

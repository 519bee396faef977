//! Votes, and the inputs that are refused.

use fermata_proto::{self as pb, ApprovalState, Verdict};
use fermata_session::{ErrorKind, Result, Time, approval::standing_decisions, input::vote, limits};

use crate::desk::{Move::*, *};

fn paused() -> Desk {
    Desk::after(&[START, Propose(&["gated"])])
}

#[test]
fn a_refused_input_changes_nothing() {
    for (moves, refused, kind) in [
        (&[START][..], START, ErrorKind::SessionBusy),
        (&[START], ClientReplies, ErrorKind::CallClosed),
        (&[START, Propose(&["client"]), Seconds(60)], ClientReplies, ErrorKind::CallClosed),
        (&[START, Propose(&["gated"])], Vote("ada", Verdict::Unspecified), ErrorKind::Invalid),
    ] {
        let mut desk = Desk::after(moves);
        let before = desk.session.state.clone();
        assert_eq!(desk.play(refused).unwrap_err().kind, kind, "{refused:?}");
        assert_eq!(desk.session.state, before);
    }
}

fn pending(quorum: u32) -> pb::Approval {
    pb::Approval { arguments_json: "{}".into(), quorum, ..paused().pending().remove(0) }
}

fn by(person: &str, verdict: Verdict) -> pb::Decision {
    pb::Decision { by: person.into(), verdict: verdict.into(), ..Default::default() }
}

/// The approval afterwards, and whether that took an event.
fn cast(approval: &pb::Approval, decision: pb::Decision) -> Result<(pb::Approval, bool)> {
    let mut draft = paused().draft();
    let ballot = pb::Vote {
        approval_id: approval.id.clone(),
        decision: Some(decision),
        checked_revision: approval.revision,
        ..Default::default()
    };
    vote(&mut draft, approval, &ballot).map(|after| (after, !draft.events.is_empty()))
}

#[test]
fn a_quorum_counts_people_who_gave_the_same_answer() {
    let (once, _) = cast(&pending(2), by("lead", Verdict::Approve)).unwrap();
    assert_eq!(cast(&once, by("lead", Verdict::Approve)).unwrap(), (once.clone(), false));
    assert_eq!(cast(&once, by("sre", Verdict::Respond)).unwrap().0.state(), ApprovalState::Pending);
    assert_eq!(
        cast(&once, by("sre", Verdict::Approve)).unwrap().0.state(),
        ApprovalState::Approved
    );
    assert_eq!(cast(&once, by("lead", Verdict::Deny)).unwrap().0.state(), ApprovalState::Denied);
}

fn after(approval: pb::Approval, votes: &[&pb::Decision]) -> pb::Approval {
    votes.iter().fold(approval, |approval, &vote| cast(&approval, vote.clone()).unwrap().0)
}

#[test]
fn only_each_persons_latest_vote_counts() {
    use ApprovalState::*;
    let (a_yes, a_text) = (&by("a", Verdict::Approve), &by("a", Verdict::Respond));
    let (b_yes, b_text) = (&by("b", Verdict::Approve), &by("b", Verdict::Respond));
    for (votes, state) in [
        (&[a_yes, a_text, b_yes][..], Pending),
        (&[a_text, a_yes, b_text], Pending),
        (&[a_yes, a_text, a_yes], Pending),
        (&[a_yes, a_text, b_text], Responded),
        (&[a_yes, a_text, a_yes, b_yes], Approved),
        (&[a_yes, a_text, b_yes, a_yes], Approved),
    ] {
        assert_eq!(after(pending(2), votes).state(), state, "{votes:?}");
    }
    let done = after(pending(2), &[a_yes, a_text, b_yes, &by("c", Verdict::Approve)]);
    let late = cast(&done, by("d", Verdict::Deny)).unwrap_err();
    assert!(late.message.ends_with("approved by b and c"), "{late}");
}

#[test]
fn a_voter_may_change_their_mind_about_remembering() {
    let once = by("a", Verdict::Approve);
    let always = pb::Decision { remember: true, ..once.clone() };
    for (first, second) in [(&once, &always), (&always, &once)] {
        let approval = pb::Approval { rememberable: true, ..pending(2) };
        let approval = after(approval, &[first, second]);
        let standing: Vec<_> = standing_decisions(&approval).map(|vote| vote.remember).collect();
        assert_eq!(approval.state(), ApprovalState::Pending);
        assert_eq!(standing, [second.remember]);
    }
}

#[test]
fn the_proposed_arguments_outlast_edits_of_any_size_and_a_denial_still_fits() {
    let largest = |letter: &str| letter.repeat(limits::ARGUMENTS_BYTES);
    let edit = |revision, letter| pb::Decision {
        revision,
        arguments_json: largest(letter),
        ..by("a", Verdict::Approve)
    };
    let reason = "x".repeat(limits::REASON_BYTES);
    let denial = pb::Decision { reason, ..by("b", Verdict::Deny) };
    let asked = pb::Approval { arguments_json: largest("p"), doubt: "why".into(), ..pending(2) };
    let denied = after(asked, &[&edit(1, "q"), &edit(2, "r"), &denial]);
    assert!(
        denied.proposed_arguments_json == largest("p") && denied.arguments_json == largest("r")
    );
    assert_eq!(denied.doubt, "before the edit, why");
    assert!(prost::Message::encoded_len(&denied) < limits::EVENT_BYTES);
}

#[test]
fn an_edit_voids_votes_and_must_be_named_from_then_on() {
    let (once, _) = cast(&pending(2), by("lead", Verdict::Approve)).unwrap();
    let edit = pb::Decision { arguments_json: r#"{"n":1}"#.into(), ..by("sre", Verdict::Approve) };
    let (edited, _) = cast(&once, edit).unwrap();
    assert_eq!((edited.state(), edited.revision), (ApprovalState::Pending, 2));
    assert_eq!(
        cast(&edited, by("lead", Verdict::Approve)).unwrap_err().kind,
        ErrorKind::StaleRevision
    );
    let (done, _) =
        cast(&edited, pb::Decision { revision: 2, ..by("lead", Verdict::Approve) }).unwrap();
    assert_eq!(
        (done.state(), done.arguments_json.as_str()),
        (ApprovalState::Approved, r#"{"n":1}"#)
    );
    // Whoever approves the old arguments late must not think that those will run.
    let late = cast(&done, by("cto", Verdict::Approve)).unwrap_err();
    assert!(late.message.ends_with("approved with edited arguments by sre and lead"), "{late}");
}

#[test]
fn an_overdue_approval_takes_no_vote_although_no_runner_has_closed_it() {
    let overdue = pb::Approval { expires_at: Some(Time::from_millis(1000).into()), ..pending(1) };
    assert!(cast(&overdue, by("lead", Verdict::Approve)).unwrap_err().message.ends_with("expired"));
}

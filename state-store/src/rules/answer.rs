//! Answers to what a run waits for: votes on approvals, and client tools' results.

use fermata_common::{
    Error, Reason, Result, Time,
    checkpoint::{Draft, standing_decisions},
    limits,
};
use fermata_proto::{self as pb, ApprovalState, CallState, Outcome, Verdict, event::Kind};

/// Counts a vote, and gives the approval as it then stands. One that only repeats or agrees with what
/// is recorded changes nothing.
pub fn vote(draft: &mut Draft, stored: &pb::Approval, vote: &pb::Vote) -> Result<pb::Approval> {
    let mut decision = vote.decision.clone().ok_or_else(|| Error::missing("decision"))?;
    let verdict = decision.verdict();
    if verdict == Verdict::Unspecified {
        return Err(Error::missing("verdict"));
    }
    if !stored.approvers.is_empty() && !stored.approvers.contains(&decision.by) {
        let message = format!(
            "{:?} is not among the approvers of the rule {:?}: {}",
            decision.by,
            stored.rule,
            stored.approvers.join(", ")
        );
        return Err(Reason::NotAnApprover.because(message));
    }
    if stored.state() != ApprovalState::Pending {
        return if agrees(stored, &decision) { Ok(stored.clone()) } else { Err(settled(stored)) };
    }
    if stored.expires_at.is_some_and(|expiry| Time::from(expiry) <= draft.now) {
        return Err(settled(&pb::Approval {
            state: ApprovalState::Expired.into(),
            ..stored.clone()
        }));
    }

    let mut approval = stored.clone();
    if verdict != Verdict::Deny {
        check_consent(stored, &decision, vote.checked_revision)?;
        if is_edit(stored, &decision) {
            approval.revision += 1;
            approval.arguments_json.clone_from(&decision.arguments_json);
        } else {
            decision.arguments_json.clear();
            if standing_decisions(stored)
                .any(|earlier| earlier.by == decision.by && same_answer(earlier, &decision))
            {
                return Ok(approval);
            }
        }
        limits::check_count(
            "decisions on this approval",
            approval.decisions.len() + 1,
            limits::DECISIONS_PER_APPROVAL,
        )?;
    }
    decision.revision = approval.revision;
    decision.time = Some(draft.now.into());
    approval.decisions.push(decision.clone());

    let agreeing =
        standing_decisions(&approval).filter(|other| same_answer(other, &decision)).count();
    approval.set_state(match verdict {
        Verdict::Deny => ApprovalState::Denied,
        _ if agreeing < approval.quorum as usize => ApprovalState::Pending,
        Verdict::Respond => ApprovalState::Responded,
        _ => ApprovalState::Approved,
    });
    // Voided votes stay in the log; here they shed their bulk, so that a denial always fits.
    let revision = approval.revision;
    for earlier in approval.decisions.iter_mut().filter(|earlier| earlier.revision < revision) {
        for text in [&mut earlier.arguments_json, &mut earlier.result] {
            if text.len() > limits::REASON_BYTES {
                text.clear();
            }
        }
    }
    if approval.state() == ApprovalState::Pending {
        limits::check_size(
            "the approval with this vote",
            prost::Message::encoded_len(&approval),
            limits::REQUEST_BYTES,
        )?;
    }
    draft.record(Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval.clone()) }));
    Ok(approval)
}

pub fn client_result(draft: &mut Draft, result: &pb::ToolCallFinished) -> Result<()> {
    if !matches!(result.outcome(), Outcome::Ok | Outcome::Error) {
        return Err(Error::invalid("a client's result must be OK or ERROR"));
    }
    let call =
        draft.run().and_then(|run| run.calls.iter().find(|call| call.call_id == result.call_id));
    let closed = |why: &str| {
        Reason::CallClosed.because(format!("the call {:?} takes no result: {why}", result.call_id))
    };
    let call = call.ok_or_else(|| closed("it has ended, or is not this session's"))?;
    if call.state() != CallState::AwaitingClient {
        return Err(closed("it has not been handed to the caller"));
    }
    if call.expires_at.is_some_and(|expiry| Time::from(expiry) <= draft.now) {
        return Err(closed("it has timed out"));
    }
    let result = pb::ToolCallFinished { tool: call.tool.clone(), ..result.clone() };
    draft.record(Kind::ToolCallFinished(result));
    Ok(())
}

/// Nobody's consent counts for arguments that they did not see.
fn check_consent(
    approval: &pb::Approval,
    decision: &pb::Decision,
    checked_revision: u32,
) -> Result<()> {
    if !names_current_revision(approval, decision)
        || (is_edit(approval, decision) && checked_revision != approval.revision)
    {
        let message = format!(
            "the approval is at revision {}: read its arguments again, and name that revision",
            approval.revision
        );
        return Err(Reason::StaleRevision.because(message));
    }
    if decision.remember && !approval.rememberable {
        return Err(Reason::NotRememberable
            .because(format!("the rule {:?} is not rememberable", approval.rule)));
    }
    Ok(())
}

fn names_current_revision(approval: &pb::Approval, decision: &pb::Decision) -> bool {
    decision.revision.max(1) == approval.revision
}

fn is_edit(approval: &pb::Approval, decision: &pb::Decision) -> bool {
    !decision.arguments_json.is_empty() && decision.arguments_json != approval.arguments_json
}

fn same_answer(one: &pb::Decision, other: &pb::Decision) -> bool {
    one.verdict == other.verdict && one.result == other.result
}

/// Whether a late decision asks for just what was settled.
fn agrees(approval: &pb::Approval, decision: &pb::Decision) -> bool {
    match (approval.state(), decision.verdict()) {
        (ApprovalState::Denied, Verdict::Deny) => true,
        (ApprovalState::Approved, Verdict::Approve) if decision.arguments_json.is_empty() => {
            names_current_revision(approval, decision)
        }
        (ApprovalState::Approved, Verdict::Approve) => !is_edit(approval, decision),
        (ApprovalState::Responded, Verdict::Respond) => {
            approval.decisions.last().is_some_and(|last| same_answer(last, decision))
        }
        _ => false,
    }
}

fn settled(approval: &pb::Approval) -> Error {
    let last = approval.decisions.last().cloned().unwrap_or_default();
    let people = standing_decisions(approval)
        .filter(|other| same_answer(other, &last))
        .map(|other| other.by.as_str());
    let people = people.collect::<Vec<_>>().join(" and ");
    let how = match approval.state() {
        ApprovalState::Approved if approval.revision > 1 => {
            format!("approved with edited arguments by {people}")
        }
        ApprovalState::Approved => format!("approved by {people}"),
        ApprovalState::Denied => format!("denied by {people}"),
        ApprovalState::Responded => format!("responded to by {people}"),
        ApprovalState::Expired => "expired".to_owned(),
        _ => "withdrawn by a cancel or a newer message".to_owned(),
    };
    Reason::ApprovalSettled
        .because(format!("the approval {} is already settled: {how}", approval.id))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(quorum: u32) -> pb::Approval {
        let state = ApprovalState::Pending.into();
        pb::Approval {
            id: "a".into(),
            arguments_json: "{}".into(),
            revision: 1,
            quorum,
            state,
            ..Default::default()
        }
    }

    fn by(person: &str, verdict: Verdict) -> pb::Decision {
        pb::Decision { by: person.into(), verdict: verdict.into(), ..Default::default() }
    }

    /// The approval afterwards, and whether that took an event.
    fn cast(approval: &pb::Approval, decision: pb::Decision) -> Result<(pb::Approval, bool)> {
        let mut draft =
            Draft::after(&pb::Checkpoint::default(), "s", "token", Time::from_millis(1000));
        let ballot = pb::Vote {
            approval_id: "a".into(),
            decision: Some(decision),
            checked_revision: approval.revision,
        };
        vote(&mut draft, approval, &ballot).map(|after| (after, !draft.events.is_empty()))
    }

    #[test]
    fn a_quorum_counts_people_who_gave_the_same_answer() {
        let (once, _) = cast(&pending(2), by("lead", Verdict::Approve)).unwrap();
        assert_eq!(cast(&once, by("lead", Verdict::Approve)).unwrap(), (once.clone(), false));
        assert_eq!(
            cast(&once, by("sre", Verdict::Respond)).unwrap().0.state(),
            ApprovalState::Pending
        );
        assert_eq!(
            cast(&once, by("sre", Verdict::Approve)).unwrap().0.state(),
            ApprovalState::Approved
        );
        assert_eq!(
            cast(&once, by("lead", Verdict::Deny)).unwrap().0.state(),
            ApprovalState::Denied
        );
    }

    #[test]
    fn an_edit_voids_votes_and_must_be_named_from_then_on() {
        let (once, _) = cast(&pending(2), by("lead", Verdict::Approve)).unwrap();
        let edit =
            pb::Decision { arguments_json: r#"{"n":1}"#.into(), ..by("sre", Verdict::Approve) };
        let (edited, _) = cast(&once, edit).unwrap();
        assert_eq!((edited.state(), edited.revision), (ApprovalState::Pending, 2));
        assert_eq!(
            cast(&edited, by("lead", Verdict::Approve)).unwrap_err().reason,
            Reason::StaleRevision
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
        let overdue =
            pb::Approval { expires_at: Some(Time::from_millis(1000).into()), ..pending(1) };
        assert!(
            cast(&overdue, by("lead", Verdict::Approve)).unwrap_err().message.ends_with("expired")
        );
    }
}

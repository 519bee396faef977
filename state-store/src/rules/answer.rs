//! Answers to what a run waits for: votes on approvals, and client tools' results.

use fermata_common::{
    Error, Reason, Result, Time,
    checkpoint::{Draft, standing_decisions},
    limits,
};
use fermata_proto::{self as pb, ApprovalState, CallState, Outcome, Verdict, event::Kind};

/// Counts a vote in place of the voter's earlier one, and gives the approval as it then stands. A vote
/// that only repeats or agrees with what is recorded changes nothing.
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
            edit(&mut approval, &decision.arguments_json);
        } else {
            decision.arguments_json.clear();
            if standing_decisions(stored).any(|earlier| {
                earlier.by == decision.by
                    && same_answer(earlier, &decision)
                    && earlier.remember == decision.remember
            }) {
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
    shed_bulk(&mut approval);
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

fn edit(approval: &mut pb::Approval, arguments_json: &str) {
    let before = std::mem::replace(&mut approval.arguments_json, arguments_json.to_owned());
    if approval.revision == 1 {
        // A call that is asked about again may have been edited under its earlier approval.
        if approval.proposed_arguments_json.is_empty() {
            approval.proposed_arguments_json = before;
        }
        if !approval.doubt.is_empty() {
            approval.doubt.insert_str(0, "before the edit, ");
        }
    }
    approval.revision += 1;
}

/// Drops long texts that the log or the approval holds anyway, so that a denial always fits.
fn shed_bulk(approval: &mut pb::Approval) {
    let shed = |text: &mut String| {
        if text.len() > limits::REASON_BYTES {
            text.clear();
        }
    };
    let Some((latest, earlier)) = approval.decisions.split_last_mut() else { return };
    for vote in earlier {
        if vote.revision < latest.revision || vote.by == latest.by {
            shed(&mut vote.arguments_json);
            shed(&mut vote.result);
        }
    }
    if prost::Message::encoded_len(approval) > limits::REQUEST_BYTES {
        approval.decisions.iter_mut().for_each(|vote| shed(&mut vote.arguments_json));
    }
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
            let standing: Vec<_> =
                standing_decisions(&approval).map(|vote| vote.remember).collect();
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
        let asked =
            pb::Approval { arguments_json: largest("p"), doubt: "why".into(), ..pending(2) };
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

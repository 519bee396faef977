//! Votes on approvals.

use fermata_proto::{self as pb, ApprovalState, Verdict};

use crate::{
    approval::{Preview, has_quorum, is_same_person, may_decide, standing_decisions},
    draft::Draft,
    error::{Error, ErrorKind, Result},
    limits,
    time::Time,
};

/// Counts a vote in place of the voter's earlier one, and gives the approval as it then stands. A vote
/// that only repeats or agrees with what is recorded changes nothing.
pub fn vote(draft: &mut Draft, stored: &pb::Approval, vote: &pb::Vote) -> Result<pb::Approval> {
    if stored.state() == ApprovalState::Pending
        && !draft.state().pending_approvals().any(|id| **id == *stored.id)
    {
        let message = format!("the call of the approval {} has ended", stored.id);
        return Err(ErrorKind::ApprovalSettled.because(message));
    }
    let mut decision = vote.decision.clone().ok_or_else(|| Error::missing("decision"))?;
    let verdict = decision.verdict();
    if verdict == Verdict::Unspecified {
        return Err(Error::missing("verdict"));
    }
    let is_answer = verdict == Verdict::Respond && !decision.result.trim().is_empty();
    if stored.question.is_some() && !is_answer && verdict != Verdict::Deny {
        let message = "this is a question: answer it with RESPOND and a result that is not empty, or decline with DENY";
        return Err(ErrorKind::Invalid.because(message));
    }
    decision.groups.retain(|group| stored.approvers.contains(group));
    if !may_decide(&stored.approvers, &decision) {
        let message = format!(
            "{:?} is not among the approvers of the rule {:?}: {}",
            decision.by,
            stored.rule,
            stored.approvers.join(", ")
        );
        return Err(ErrorKind::NotAnApprover.because(message));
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

    let (mut approval, mut counts) = (stored.clone(), true);
    if verdict != Verdict::Deny {
        check_consent(stored, &decision, vote.checked_revision)?;
        if is_edit(stored, &decision) {
            edit(&mut approval, &decision.arguments_json);
            describe_edit(&mut approval, vote);
            // The editor has yet to see what the new arguments do.
            counts = approval.preview_info.is_none();
        } else {
            decision.arguments_json.clear();
            if standing_decisions(stored).any(|earlier| {
                is_same_person(earlier, &decision)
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
    decision.revision = if counts { approval.revision } else { stored.revision };
    decision.time = Some(draft.now.into());
    approval.decisions.push(decision.clone());

    let agreed = has_quorum(&approval, approval.quorum, |other| same_answer(other, &decision));
    approval.set_state(match verdict {
        Verdict::Deny => ApprovalState::Denied,
        _ if !agreed => ApprovalState::Pending,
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
    draft.update_approval(approval.clone())?;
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

fn describe_edit(approval: &mut pb::Approval, vote: &pb::Vote) {
    approval.summary.clone_from(&vote.summary);
    let preview = match (&vote.preview_info, &approval.preview_info) {
        (Some(info), _) => Preview { text: vote.preview.clone(), info: info.clone() },
        (None, Some(old)) => Preview::failed(&old.tool, "the runner made none for the edit"),
        (None, None) => return,
    };
    preview.put_on(approval);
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
        if vote.revision < latest.revision || is_same_person(vote, latest) {
            shed(&mut vote.arguments_json);
            shed(&mut vote.result);
        }
    }
    if prost::Message::encoded_len(approval) > limits::REQUEST_BYTES {
        approval.decisions.iter_mut().for_each(|vote| shed(&mut vote.arguments_json));
    }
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
        return Err(ErrorKind::StaleRevision.because(message));
    }
    if decision.remember && !approval.rememberable {
        return Err(ErrorKind::NotRememberable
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
    ErrorKind::ApprovalSettled
        .because(format!("the approval {} is already settled: {how}", approval.id))
}

//! The terms on which a call is asked about, and the one place that counts consent.

use std::time::Duration;

use fermata_proto::{self as pb, ApprovalState, Verdict};

use crate::limits;

/// How an approver begins that names a group, and not a person.
pub const GROUP_PREFIX: &str = "group:";

/// What the rules say of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Allow { rule: String },
    Deny { rule: String },
    Ask(Terms),
}

/// The terms on which a rule asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub rule: String,
    /// Differs between agents, and changes when the rule does.
    pub rule_digest: String,
    pub expires_after: Option<Duration>,
    /// Empty: anyone with the role.
    pub approvers: Vec<String>,
    /// At least 1.
    pub quorum: u32,
    pub rememberable: bool,
    /// It asks only because a condition could not be evaluated; the call might be denied otherwise.
    pub in_place_of_denial: bool,
}

impl Terms {
    /// For asking the same people again.
    pub fn of(approval: &pb::Approval) -> Self {
        let (rule, approvers) = (approval.rule.clone(), approval.approvers.clone());
        Self { rule, approvers, quorum: approval.quorum, ..Self::default() }
    }

    /// Whether the people who approved are enough for these terms.
    pub fn are_met_by(&self, approval: &pb::Approval) -> bool {
        has_quorum(approval, self.quorum, |vote| {
            vote.verdict() == Verdict::Approve && may_decide(&self.approvers, vote)
        })
    }

    /// Whether people who could settle `approval` might not be enough for these terms.
    pub fn are_stricter_than(&self, approval: &pb::Approval) -> bool {
        let all_qualify = !approval.approvers.is_empty()
            && approval.approvers.iter().all(|person| self.approvers.contains(person));
        self.in_place_of_denial
            || self.quorum > approval.quorum
            || !(self.approvers.is_empty() || all_qualify)
    }
}

/// What a call would do, as people are shown it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preview {
    pub text: String,
    pub info: pb::PreviewInfo,
}

impl Preview {
    pub fn failed(tool: &str, why: &str) -> Self {
        let why = limits::clip(why, limits::REASON_BYTES);
        let info = pb::PreviewInfo { tool: tool.to_owned(), failed: true, ..Default::default() };
        Self { text: format!("The preview failed: {why}"), info }
    }

    /// Whether people were shown this one. A failure has no digest, so it equals only another
    /// failure: those who approved then knew that they had no preview.
    pub fn is_shown_on(&self, approval: &pb::Approval) -> bool {
        approval.preview_info.as_ref().is_some_and(|shown| shown.digest == self.info.digest)
    }

    pub(crate) fn put_on(self, approval: &mut pb::Approval) {
        (approval.preview, approval.preview_info) = (self.text, Some(self.info));
    }
}

pub fn may_decide(approvers: &[String], vote: &pb::Decision) -> bool {
    // People who sign on may be able to choose their own names.
    let poses_as_group = !vote.subject.is_empty() && vote.by.starts_with(GROUP_PREFIX);
    approvers.is_empty()
        || (approvers.contains(&vote.by) && !poses_as_group)
        || vote.groups.iter().any(|group| approvers.contains(group))
}

/// Either sign is enough, so that no second token and no new name makes a second person.
pub(crate) fn is_same_person(one: &pb::Decision, other: &pb::Decision) -> bool {
    one.by == other.by || (!one.subject.is_empty() && one.subject == other.subject)
}

/// The decisions that still count: each person's latest, if it is about the current revision.
pub fn standing_decisions(approval: &pb::Approval) -> impl Iterator<Item = &pb::Decision> {
    approval.decisions.iter().enumerate().filter_map(|(index, decision)| {
        let replaced =
            approval.decisions[index + 1..].iter().any(|it| is_same_person(it, decision));
        (decision.revision == approval.revision && !replaced).then_some(decision)
    })
}

/// Whether `quorum` people, and at least one, have a standing decision that `counts`.
pub(crate) fn has_quorum(
    approval: &pb::Approval,
    quorum: u32,
    counts: impl Fn(&pb::Decision) -> bool,
) -> bool {
    standing_decisions(approval).filter(|vote| counts(vote)).count() >= quorum.max(1) as usize
}

/// Lifting a rule for the session takes as many people as passing it once.
pub fn lifts_its_rule(approval: &pb::Approval) -> bool {
    let remembers = |vote: &pb::Decision| vote.verdict() == Verdict::Approve && vote.remember;
    approval.state() == ApprovalState::Approved && has_quorum(approval, approval.quorum, remembers)
}

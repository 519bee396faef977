//! The terms on which a call is asked about, and the one place that counts consent.

use std::time::Duration;

use fermata_proto::{self as pb, ApprovalState, Verdict};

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
            vote.verdict() == Verdict::Approve && may_decide(&self.approvers, &vote.by)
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

pub(crate) fn may_decide(approvers: &[String], person: &String) -> bool {
    approvers.is_empty() || approvers.contains(person)
}

/// The decisions that still count: each person's latest, if it is about the current revision.
pub fn standing_decisions(approval: &pb::Approval) -> impl Iterator<Item = &pb::Decision> {
    approval.decisions.iter().enumerate().filter_map(|(index, decision)| {
        let replaced = approval.decisions[index + 1..].iter().any(|later| later.by == decision.by);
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
pub(crate) fn lifts_its_rule(approval: &pb::Approval) -> bool {
    let remembers = |vote: &pb::Decision| vote.verdict() == Verdict::Approve && vote.remember;
    approval.state() == ApprovalState::Approved && has_quorum(approval, approval.quorum, remembers)
}

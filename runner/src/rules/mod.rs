//! Rules that say whether a call may run, must be asked about, or is denied.

use std::time::Duration;

/// An agent's rules, in order, and its default action.
pub struct Rules {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Allow { rule: String },
    Deny { rule: String },
    Ask(Question),
}

/// The terms on which a rule asks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Question {
    pub rule: String,
    /// Differs between agents, and changes when the rule does.
    pub rule_digest: String,
    pub expires_after: Option<Duration>,
    /// Empty: anyone with the role.
    pub approvers: Vec<String>,
    /// At least 1.
    pub quorum: u32,
    pub rememberable: bool,
}

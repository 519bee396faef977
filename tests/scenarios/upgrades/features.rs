//! What this release stores and the released one does not know. A new feature adds a line here, and
//! every mixed-version scenario then plays it.

use fermata_session::event::{approval_in, calls_in};

use crate::support::*;

/// Each is played by a run that calls `refund` once, with an approval, and then answers.
pub const FEATURES: &[Feature] = &[
    Feature {
        shows: |log| of_kind!(log, RunFinished).iter().any(|end| end.stop_reason != 0),
        ..DETAIL
    },
    Feature { shows: |log| any_turn(log, |turn| !turn.model.is_empty()), ..DETAIL },
    Feature { shows: |log| any_approval(log, |it| !it.exact_target_digest.is_empty()), ..DETAIL },
    Feature {
        first_turn: Some(|| calls("functions.refund", "{}")),
        shows: |log| any_turn(log, |turn| calls_in(turn).any(|call| !call.raw_tool.is_empty())),
        ..DETAIL
    },
    Feature {
        agent: "rules = [{ tool = 'refund', when = 'args.order > 1', action = 'allow' }]",
        shows: |log| any_approval(log, |approval| !approval.doubt.is_empty()),
        needs_new_runner: true,
        ..DETAIL
    },
    Feature {
        first_turn: Some(|| says("")),
        shows: |log| any_turn(log, |turn| !turn.asked_again.is_empty()),
        ..ESSENTIAL
    },
    Feature {
        first_turn: Some(|| fails(400, "Invalid request")),
        shows: |log| any_turn(log, |turn| !turn.cures.is_empty()),
        ..ESSENTIAL
    },
];

pub struct Feature {
    /// Keys for the agent.
    pub agent: &'static str,
    pub first_turn: Option<fn() -> Turn>,
    /// Whether a log holds it.
    pub shows: fn(&[pb::Event]) -> bool,
    /// Once it is stored, no old runner may be given the session.
    pub needs_new_runner: bool,
    /// It cannot be left out, so beside an old store the run waits.
    pub needs_new_store: bool,
}

const DETAIL: Feature = Feature {
    agent: "",
    first_turn: None,
    shows: |_| false,
    needs_new_runner: false,
    needs_new_store: false,
};
const ESSENTIAL: Feature = Feature { needs_new_runner: true, needs_new_store: true, ..DETAIL };

fn any_turn(log: &[pb::Event], holds: fn(&pb::ModelResponded) -> bool) -> bool {
    of_kind!(log, ModelResponded).iter().any(holds)
}

fn any_approval(log: &[pb::Event], holds: fn(&pb::Approval) -> bool) -> bool {
    log.iter().filter_map(approval_in).any(holds)
}

//! `RunnerService`'s requests, apart from their transport. Each checks its caller's role.

mod accounts;
mod answers;
mod calls;
mod converse;
mod directory;
mod edits;
mod forks;
mod listings;
mod reads;
mod runs;
mod submit;
mod validate;
mod work;

use fermata_common::{Principal, Reason, Result, Role};

pub use self::{
    accounts::Accounts, answers::Answers, calls::Repeats, converse::Converse, directory::Directory,
    reads::Reads, runs::Runs, submit::Submitter, work::Work,
};
use crate::store::Reader;

pub const READERS: &[Role] = &[Role::Caller, Role::Approver, Role::Viewer];
/// Who may see lists and totals.
pub const OVERSEERS: &[Role] = &[Role::Caller, Role::Approver, Role::Viewer, Role::Operator];

/// Passes a token with one of `roles`, and a gateway's token for a call of its own.
async fn require_or_own(
    principal: &Principal,
    roles: &[Role],
    store: &Reader,
    session_id: &str,
) -> Result<()> {
    let Err(refusal) = principal.require(roles) else { return Ok(()) };
    if !principal.roles.contains(&Role::Gateway) {
        return Err(refusal);
    }
    let Ok(session) = principal.session(session_id) else { return Err(refusal) };
    match store.state(&session).await {
        Ok(state) if state.gateway.as_ref().is_some_and(|it| it.caller == principal.name) => Ok(()),
        Err(error) if error.is_transient() => Err(error),
        _ => Err(refusal),
    }
}

fn shutting_down() -> fermata_common::Error {
    let message = "this runner is stopping; connect to another, or again later";
    Reason::ShuttingDown.because(message)
}

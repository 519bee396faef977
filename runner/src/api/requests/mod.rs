//! `RunnerService`'s requests, apart from their transport. Each checks its caller's role.

mod accounts;
mod answers;
mod converse;
mod directory;
mod forks;
mod reads;
mod runs;
mod submit;
mod validate;
mod work;

use fermata_common::Role;

pub use self::{
    accounts::Accounts, answers::Answers, converse::Converse, directory::Directory, reads::Reads,
    runs::Runs, submit::Submitter, work::Work,
};

pub const READERS: &[Role] = &[Role::Caller, Role::Approver];

fn shutting_down() -> fermata_common::Error {
    let message = "this runner is stopping; connect to another, or again later";
    fermata_common::Reason::ShuttingDown.because(message)
}

//! `RunnerService`'s requests, apart from their transport. Each checks its caller's role.

mod answers;
mod converse;
mod directory;
mod reads;
mod runs;
mod submit;
mod validate;

pub use self::{
    answers::Answers,
    converse::Converse,
    reads::{READERS, Reads},
    runs::Runs,
    submit::Submitter,
};

fn shutting_down() -> fermata_common::Error {
    let message = "this runner is stopping; connect to another, or again later";
    fermata_common::Reason::ShuttingDown.because(message)
}

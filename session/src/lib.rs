//! Fermata's core: a session's state, and the rules that move it. Both services use it, so they
//! cannot disagree about what an event means.
//!
//! It does no I/O, and is told the time. Start with [`State`], then read `fold.rs` for what each
//! event does, [`plan`] for a run's life, and [`input`] for what callers may do.

pub mod approval;
mod budget;
mod call;
mod draft;
mod error;
pub mod event;
mod failure;
mod fold;
mod ids;
pub mod input;
pub mod level;
pub mod limits;
mod log_index;
pub mod plan;
pub mod restore;
mod state;
mod time;
pub mod tree;
mod wire;

pub use budget::{dollars, micros, narrowed};
pub use call::{CallPhase, Offer, OpenCall, Sends, Wait, WorkerStage};
pub use draft::{Answer, Draft, Ending, SYSTEM_ACTOR};
pub use error::{Error, ErrorKind, Result};
pub use failure::{Cause, RunFailure};
pub use fold::Session;
pub use ids::{
    ApprovalId, CallId, Epoch, Lease, Level, RunId, STORED_AGENTS, Seq, SessionId, SessionKey,
    TenantId,
};
pub use log_index::{CallRecord, LogIndex};
pub use state::{EndedRun, QueuedRun, Retry, Run, State, Status, add_usage};
pub use time::{Time, duration_from_proto, duration_to_proto, parse_duration};

//! Live views of sessions and approvals. The store is the truth; what is kept here only spares reads
//! and carries deltas, and it is bounded however slowly anyone reads.

pub mod approvals;
mod backlog;
mod follower;
mod live_turn;
mod news;
mod relay;
mod streams;
mod topic;
mod topics;

use std::sync::Arc;

use fermata_proto as pb;
use fermata_session::SessionKey;

pub use self::{
    backlog::{Backlog, Parked, SMALL_BYTES},
    follower::{Follower, Item, until_settled},
    news::ApprovalNews,
    relay::Relay,
    streams::{StreamPermit, Streams},
    topic::Topic,
    topics::Topics,
};

/// The two places where word of a commit goes, and the one where it waits for slow readers.
#[derive(Clone)]
pub struct Live {
    pub topics: Topics,
    pub approvals: Arc<ApprovalNews>,
    pub backlog: Backlog,
}

impl Live {
    /// Takes word of a commit whose events are not at hand.
    pub fn changed(&self, session: &SessionKey, changed: pb::SessionChanged) {
        self.topics.invalidate(session, changed.settled);
        self.approvals.fetch_later(session, changed.approval_seqs);
    }

    /// Hints may have been lost.
    pub fn resync(&self) {
        self.topics.invalidate_all();
        self.approvals.report_gap();
    }
}

//! Where the run that we follow stands, as its session's events tell it.

use fermata_proto::{self as pb, event::Kind};

#[derive(Default)]
pub struct Progress {
    pub run_id: String,
    /// The last event read.
    pub seq: u64,
    /// The log's end when we joined.
    joined_at: u64,
    /// The run that was under way then. It is told from its start.
    joined_run: String,
    pending: Vec<pb::Approval>,
    /// Calls that wait for a client's result.
    client_calls: Vec<String>,
    /// Approvals, by id and revision, that this person has done all they can about.
    answered: Vec<(String, u32)>,
    pub finished: Option<pb::RunFinished>,
}

impl Progress {
    pub fn joining(session: &pb::Session) -> Self {
        let is_busy =
            !session.current_run_id.is_empty() && session.state() != pb::SessionState::Idle;
        let joined_run = if is_busy { session.current_run_id.clone() } else { String::new() };
        Self {
            run_id: joined_run.clone(),
            seq: if is_busy { 0 } else { session.last_seq },
            joined_at: session.last_seq,
            joined_run,
            ..Self::default()
        }
    }

    /// For a repeated message, whose run began before we joined.
    pub fn go_back_to(&mut self, after_seq: u64) {
        if after_seq < self.joined_at {
            (self.seq, self.joined_run) = (self.seq.min(after_seq), self.run_id.clone());
        }
    }

    /// Takes in the next event, and says whether it is worth showing.
    pub fn advance(&mut self, event: &pb::Event) -> bool {
        self.seq = event.seq;
        match &event.kind {
            Some(
                Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(approval), .. })
                | Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(approval), .. }),
            ) => self.update(approval),
            Some(Kind::ToolCallStarted(call)) if call.client => {
                self.client_calls.push(call.call_id.clone());
            }
            Some(Kind::ToolCallFinished(call)) => {
                self.pending.retain(|approval| approval.call_id != call.call_id);
                self.client_calls.retain(|id| *id != call.call_id);
            }
            Some(Kind::RunFinished(run)) if event.run_id == self.run_id => {
                self.finished = Some(run.clone());
            }
            _ => {}
        }
        event.seq > self.joined_at || event.run_id == self.joined_run
    }

    pub fn update(&mut self, approval: &pb::Approval) {
        let place = self.pending.iter().position(|known| known.id == approval.id);
        match (place, approval.state() == pb::ApprovalState::Pending) {
            (Some(place), true) => self.pending[place] = approval.clone(),
            (Some(place), false) => drop(self.pending.remove(place)),
            (None, true) => self.pending.push(approval.clone()),
            (None, false) => {}
        }
    }

    pub fn mark_answered(&mut self, approval: &pb::Approval) {
        self.answered.push((approval.id.clone(), approval.revision));
    }

    pub fn pending(&self) -> &[pb::Approval] {
        &self.pending
    }

    /// The next approval to put to the person.
    pub fn question(&self) -> Option<&pb::Approval> {
        let is_open = |it: &&pb::Approval| !self.answered.contains(&(it.id.clone(), it.revision));
        self.pending.iter().find(is_open).filter(|_| self.seq >= self.joined_at)
    }

    /// Whether the question is still the one that was shown.
    pub fn still_asks(&self, shown: &pb::Approval) -> bool {
        let terms = |it: &pb::Approval| (it.revision, it.may_have_run);
        self.pending.iter().any(|it| it.id == shown.id && terms(it) == terms(shown))
    }

    pub fn may_be_waiting(&self) -> bool {
        !self.pending.is_empty() || !self.client_calls.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(seq: u64, run_id: &str, revision: u32) -> pb::Event {
        let state = pb::ApprovalState::Pending.into();
        let approval = Some(pb::Approval { revision, state, ..Default::default() });
        let kind =
            Some(Kind::ApprovalRequested(pb::ApprovalRequested { approval, ..Default::default() }));
        pb::Event { seq, run_id: run_id.into(), kind, ..Default::default() }
    }

    #[test]
    fn nothing_is_asked_from_the_past_and_an_edit_is_asked_anew() {
        let session = pb::Session { last_seq: 2, current_run_id: "b".into(), ..Default::default() };
        let mut progress = Progress::joining(&session);
        assert!(!progress.advance(&asked(1, "a", 1)));
        assert!(progress.question().is_none());
        assert!(progress.advance(&asked(2, "b", 1)));

        let shown = progress.question().unwrap().clone();
        progress.mark_answered(&shown);
        assert!(progress.question().is_none() && progress.still_asks(&shown));

        progress.advance(&asked(3, "b", 2));
        assert!(!progress.still_asks(&shown));
        let edited = progress.question().unwrap().clone();
        assert_eq!(edited.revision, 2);

        progress.update(&pb::Approval { may_have_run: true, ..edited.clone() });
        assert!(!progress.still_asks(&edited));
    }
}

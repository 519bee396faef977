//! Previews: one before people are asked, and another just before the call is sent.

use fermata_proto::ApprovalState;

use super::{Effect, Fact, Planner, Policy, Proposer};
use crate::{approval::Preview, call::OpenCall, error::Result};

impl<'a, C: Policy, P: Proposer> Planner<'a, C, P> {
    /// The call's preview, if it has just been made. Otherwise that is set going, and the call waits.
    pub(super) fn preview(&mut self, tool: &C::Tool, call: &OpenCall) -> Option<&'a Preview> {
        let made = self.at.facts.iter().find_map(|fact| match fact {
            Fact::Previewed { call: id, preview, .. } if *id == call.id => Some(preview),
            _ => None,
        });
        if made.is_none() && self.take_room(tool) {
            self.effects.push(Effect::Preview { call: call.id.clone() });
        }
        made
    }

    /// An approved call waits for its preview's server, as for its own, so that no outage spends
    /// the approval.
    pub(super) fn preview_unreached(&mut self, call: &OpenCall, why: &str) -> Result<()> {
        if self.awaits_second_preview(call)? {
            self.wait_for_tools(&format!("{}: {why}", call.tool), self.at.now)?;
        }
        Ok(())
    }

    /// Whether it is approved on the strength of a preview.
    pub(super) fn awaits_second_preview(&self, call: &OpenCall) -> Result<bool> {
        let approval = self.index().call(&call.id)?.approval();
        let approved = approval.filter(|it| it.state() == ApprovalState::Approved);
        Ok(approved.and_then(|it| it.preview_info.as_ref()).is_some_and(|info| !info.failed))
    }
}

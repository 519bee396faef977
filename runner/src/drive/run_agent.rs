//! Keeps a driver's agent up to date with the config and the store.

use std::{sync::Arc, time::Duration};

use fermata_common::{Reason, Result};
use fermata_session::{CallPhase, RunId, SessionKey, State};
use tokio::time::Instant;

use super::{Context, relatives::bind_to_ancestors};
use crate::{
    agent::{Agent, directory::Configured},
    store::retry,
};

/// How long a tenant's own agent is taken to be the same. An approved call always looks first.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RunAgent {
    /// `None` if this runner does not have it.
    pub agent: Option<Arc<Agent>>,
    /// It has been taken away since. What is in flight may end, and nothing more starts.
    pub is_withdrawn: bool,
    looked: Option<(RunId, Arc<Configured>, Instant)>,
}

pub enum Found {
    SameTools,
    OtherTools,
    /// This runner's config does not permit it, for this reason.
    Unusable(String),
}

impl RunAgent {
    /// Fails if the agent has been deleted.
    pub async fn refresh(
        &mut self,
        context: &Context,
        key: &SessionKey,
        state: &State,
    ) -> Result<Found> {
        let Some(run) = &state.run else { return Ok(Found::SameTools) };
        let configured = context.agents.configured();
        let is_decided = run.calls.iter().any(|call| matches!(call.phase, CallPhase::Decided(_)));
        let is_configured = state.agent_version.is_none()
            && state.ancestors().iter().all(|it| it.agent_version.is_empty());
        match &self.looked {
            Some((id, ..)) if *id != run.id => *self = Self::default(),
            Some((_, earlier, at))
                if Arc::ptr_eq(earlier, &configured)
                    && (is_configured || (at.elapsed() < TRUSTED_FOR && !is_decided)) =>
            {
                return Ok(Found::SameTools);
            }
            _ => {}
        }
        // Ending a run needs no agent.
        if run.is_cancelling() && !is_configured {
            return Ok(Found::SameTools);
        }
        let find = async || {
            let own = match &state.agent_version {
                None => configured.get(&state.agent).cloned(),
                Some(version) => {
                    Some(context.stored_agent(&key.tenant, &state.agent, version).await?)
                }
            };
            let Some(own) = own else { return Ok(None) };
            bind_to_ancestors(context, &key.tenant, state.ancestors(), own).await.map(Some)
        };
        let (found, mut problem) =
            retry::patiently(find).await.map_or_else(|error| (None, Some(error)), |it| (it, None));
        self.looked = Some((run.id.clone(), configured, Instant::now()));
        self.is_withdrawn = found.is_none() && self.agent.is_some();
        if let Some(error) = problem.take_if(|_| !self.is_withdrawn) {
            return if error.reason == Reason::InvalidAgent {
                Ok(Found::Unusable(error.message))
            } else {
                Err(error)
            };
        }
        let earlier = found.and_then(|found| self.agent.replace(found));
        Ok(match earlier.zip(self.agent.as_ref()) {
            Some((earlier, now)) if !Arc::ptr_eq(&earlier.tools, &now.tools) => Found::OtherTools,
            _ => Found::SameTools,
        })
    }
}

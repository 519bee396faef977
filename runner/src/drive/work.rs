//! A session's model and tool calls in flight. They run inside the driver's task, so dropping the
//! driver ends them.

use std::{collections::VecDeque, sync::Arc};

use fermata_proto::part;
use fermata_session::{
    State,
    plan::{self, InFlight, Output},
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use crate::agent::{
    model_loop::{ModelCall, ModelOutcome},
    policy::SubAgents,
    tools::Toolset,
};

/// Results past this wait for the next commit.
const BYTES_PER_COMMIT: usize = 8 << 20;

type Fact = plan::Fact<ModelOutcome>;

pub enum Done {
    Fact(Fact),
    Tools { tools: Arc<Toolset>, sub_agents: SubAgents, all: bool },
}

#[derive(Default)]
pub struct Work {
    running: FuturesUnordered<BoxFuture<'static, Done>>,
    /// Ended, and still counted as in flight.
    ended: VecDeque<Done>,
    /// Ended, and to be stored by the next commit.
    pub facts: Vec<Fact>,
    pub in_flight: InFlight,
    pub model_call: Option<ModelCall>,
    /// The run's tools, once loaded.
    pub tools: Option<Arc<Toolset>>,
    pub sub_agents: SubAgents,
    /// The agent has changed since. They still serve to read a turn, but no call is gated by them.
    pub tools_are_stale: bool,
}

impl Work {
    pub fn start(&mut self, work: impl Future<Output = Done> + Send + 'static) {
        self.running.push(Box::pin(work));
    }

    /// At most how many calls the next plan holds against their schemas and rules.
    pub fn calls_to_check(&self, state: &State) -> usize {
        let parts = self.facts.iter().flat_map(|fact| match fact {
            Fact::Proposed(ModelOutcome::Turn(_, Ok(turn))) => &turn.parts[..],
            _ => &[],
        });
        parts.filter(|part| matches!(part.kind, Some(part::Kind::ToolCall(_)))).count()
            + state.calls().iter().filter(|call| !self.in_flight.calls.contains(&call.id)).count()
    }

    /// Of the results that are not stored yet.
    pub fn bytes(&self) -> usize {
        self.facts.iter().map(size_of_result).sum()
    }

    /// Gives whether there was one.
    pub fn drop_proposal(&mut self) -> bool {
        self.facts.extract_if(.., |fact| matches!(fact, Fact::Proposed(_))).count() > 0
    }

    /// Awaits `other` while the calls go on.
    pub async fn during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = std::pin::pin!(other);
        loop {
            tokio::select! {
                biased;
                Some(done) = self.running.next() => self.ended.push_back(done),
                result = &mut other => return result,
            }
        }
    }

    /// Returns once something has ended.
    pub async fn any_ended(&mut self) {
        if self.ended.is_empty() {
            match self.running.next().await {
                Some(done) => self.ended.push_back(done),
                None => std::future::pending().await,
            }
        }
    }

    /// Moves what has ended into `facts`.
    pub fn collect(&mut self) {
        while let Some(Some(done)) = self.running.next().now_or_never() {
            self.ended.push_back(done);
        }
        let mut bytes = self.bytes();
        while bytes < BYTES_PER_COMMIT
            && let Some(done) = self.ended.pop_front()
        {
            let fact = match done {
                Done::Fact(fact) => fact,
                Done::Tools { tools, sub_agents, all } => {
                    self.sub_agents = sub_agents;
                    (self.tools, self.tools_are_stale) = (Some(tools), false);
                    Fact::ToolsLoaded { all }
                }
            };
            match &fact {
                Fact::ToolsLoaded { .. } | Fact::ToolsFailed { .. } => {
                    self.in_flight.loading_tools = false
                }
                Fact::Proposed(_) => (self.in_flight.proposal, self.model_call) = (false, None),
                Fact::CallEnded { call, .. }
                | Fact::CallAsked { call, .. }
                | Fact::Previewed { call, .. }
                | Fact::Reconciled { call, .. } => _ = self.in_flight.calls.remove(call),
            }
            bytes += size_of_result(&fact);
            self.facts.push(fact);
        }
    }
}

fn size_of_result(fact: &Fact) -> usize {
    match fact {
        Fact::CallEnded { output: Output::Known { text, attachments, .. }, .. } => {
            text.len() + attachments.iter().map(prost::Message::encoded_len).sum::<usize>()
        }
        Fact::Reconciled { found: plan::Found::Done(text), .. } => text.len(),
        Fact::Previewed { preview, .. } => preview.text.len(),
        _ => 0,
    }
}

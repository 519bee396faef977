//! A session's model and tool calls in flight. They run inside the driver's task, so dropping the
//! driver ends them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use fermata_common::Time;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::{observer::Probe, spans};
use crate::{
    machine::{Fact, ModelCall, UnderWay},
    model::Model,
    tools::{Call, Executor, IfUnknown, Output, ToolSource, Toolset},
    watch::Topic,
};

/// Results past this wait for the next commit.
const BYTES_PER_COMMIT: usize = 8 << 20;
/// The pause before a lost call is sent again, doubled each time.
const FIRST_RESEND_DELAY: Duration = Duration::from_millis(250);

enum Done {
    Fact(Fact),
    Tools { tools: Arc<Toolset>, for_model: bool },
}

#[derive(Default)]
pub struct Work {
    running: FuturesUnordered<BoxFuture<'static, Done>>,
    /// Ended, and still counted as under way.
    ended: VecDeque<Done>,
    /// Ended, and to be stored by the next commit.
    pub facts: Vec<Fact>,
    pub under_way: UnderWay,
    /// The run's tools, once loaded.
    pub tools: Option<Arc<Toolset>>,
}

impl Work {
    pub fn load_tools(
        &mut self,
        source: Arc<dyn ToolSource>,
        names: Vec<String>,
        client_tools: Vec<fermata_proto::ClientTool>,
        began: Time,
    ) {
        self.under_way.loading_tools = true;
        self.running.push(Box::pin(async move {
            let for_model = names.is_empty();
            let tools =
                if for_model { source.available().await } else { source.for_calls(&names).await };
            let tools = tools.and_then(|tools| {
                if client_tools.is_empty() {
                    Ok(tools)
                } else {
                    tools.with_client_tools(&client_tools).map(Arc::new)
                }
            });
            match tools {
                Ok(tools) => Done::Tools { tools, for_model },
                Err(why) => Done::Fact(Fact::ToolsFailed { tools: names, why, began }),
            }
        }));
    }

    pub fn call_model(
        &mut self,
        model: Arc<dyn Model>,
        call: ModelCall,
        topic: Arc<Topic>,
        probe: Probe,
    ) {
        self.under_way.model_call = Some(call.clone());
        self.running.push(Box::pin(async move {
            let on_delta = |channel, text: &str| topic.add_delta(channel, text);
            let answer =
                probe.watch(model.respond(&call.prompt, &on_delta), spans::record_answer).await;
            Done::Fact(Fact::ModelEnded(call, answer))
        }));
    }

    pub fn call_tool(
        &mut self,
        executor: Arc<dyn Executor>,
        call: Call,
        attempt: u32,
        if_unknown: IfUnknown,
        probe: Probe,
    ) {
        self.under_way.calls.insert(call.call_id.clone());
        self.running.push(Box::pin(async move {
            let output = probe.watch(executor.execute(&call), spans::record_output).await;
            let still_unknown = match output {
                Output::Known { .. } => false,
                Output::NotSent { .. } => attempt > 1,
                Output::Unknown { .. } => true,
            };
            // Waiting here, and not between the next start's commit and its send, keeps that gap short.
            if if_unknown == IfUnknown::Retry && still_unknown {
                tokio::time::sleep(FIRST_RESEND_DELAY * (1 << attempt.saturating_sub(1).min(4)))
                    .await;
            }
            Done::Fact(Fact::CallEnded { call_id: call.call_id, output })
        }));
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
        let mut bytes: usize = self.facts.iter().map(size_of_result).sum();
        while bytes < BYTES_PER_COMMIT
            && let Some(done) = self.ended.pop_front()
        {
            let fact = match done {
                Done::Fact(fact) => fact,
                Done::Tools { tools, for_model } => {
                    self.tools = Some(tools);
                    Fact::ToolsLoaded { for_model }
                }
            };
            match &fact {
                Fact::ToolsLoaded { .. } | Fact::ToolsFailed { .. } => {
                    self.under_way.loading_tools = false
                }
                Fact::ModelEnded(..) => self.under_way.model_call = None,
                Fact::CallEnded { call_id, .. } => drop(self.under_way.calls.remove(call_id)),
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
        _ => 0,
    }
}

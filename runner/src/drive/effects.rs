//! Sets a plan's effects going, once its commit is synced.

use std::{sync::Arc, time::Duration};

use fermata_common::{Result, Time};
use fermata_proto as pb;
use fermata_session::{CallId, Offer, Session, plan::Fact};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Context,
    log::Log,
    observer::Observer,
    relatives, spans, spending,
    work::{Done, Work},
};
use crate::{
    agent::{
        Agent, Compaction, HistoryMode, cure,
        history::Reading,
        model::Model,
        model_loop::{ModelCall, ModelOutcome, summarize},
        recall::Recall,
        tools::{Call, Companions, IfUnknown, Output, Runs},
    },
    live::Topic,
};

/// The pause before a lost call is sent again, doubled each time.
const FIRST_RESEND_DELAY: Duration = Duration::from_millis(250);

pub struct Performer<'a> {
    pub context: &'a Arc<Context>,
    pub log: &'a Log,
    pub session: &'a Session,
    pub agent: &'a Agent,
    pub observer: &'a mut Observer,
    pub work: &'a mut Work,
    pub now: Time,
}

impl Performer<'_> {
    pub fn load_tools(&mut self, names: Vec<String>) -> Result<()> {
        let (source, mut start) = (self.agent.tools.clone(), self.session.index.start()?.clone());
        let is_served = self.context.agents.configured().narrow(&mut start);
        let (all, began) = (names.is_empty(), self.now);
        let (context, tenant) = (self.context.clone(), self.log.lease.session.tenant.clone());
        self.work.in_flight.loading_tools = true;
        self.work.start(async move {
            let tools = if all { source.available().await } else { source.for_calls(&names).await };
            match is_served.and(tools).and_then(|tools| tools.of_run(&start)) {
                Ok(tools) => Done::Tools {
                    sub_agents: relatives::sub_agents(&context, &tenant, &tools).await,
                    tools,
                    all,
                },
                Err(why) => Done::Fact(Fact::ToolsFailed { tools: names, why, began }),
            }
        });
        Ok(())
    }

    pub fn read_log(&mut self, id: CallId, recall: &Recall, arguments_json: &str) -> Result<()> {
        let (log, state) = (self.log.clone(), &self.session.state);
        let (reading, end) =
            (recall.read_result(self.agent, state.current_run()?, arguments_json), state.seq);
        self.work.in_flight.calls.insert(id.clone());
        self.work.start(async move {
            let answer = match reading {
                Reading::Answer(answer) => answer,
                Reading::InLog(search) => log.search(search, end).await,
            };
            let (is_error, text) = (answer.is_err(), answer.unwrap_or_else(|problem| problem));
            let output = Output::Known { text, attachments: Vec::new(), is_error };
            Done::Fact(Fact::CallEnded { call: id, output })
        });
        Ok(())
    }

    pub fn call_model(&mut self, recall: &mut Recall, topic: &Arc<Topic>) -> Result<()> {
        let Recall { memory, transcript, .. } = recall;
        let (agent, state) = (self.agent, &self.session.state);
        let run = state.current_run()?;
        let (model, topic) = (agent.model_for(run).0.clone(), topic.clone());
        let tools = self.work.tools.iter().flat_map(|tools| tools.specs()).collect();
        let cures = memory.cures(agent, run);
        // Only a cold replay logs.
        let window = cure::window(agent, &cures);
        let is_replay = window.mode == HistoryMode::Text;
        let log_context = is_replay.then(|| self.observer.log_context().entered());
        let call = ModelCall::new(agent, run, transcript, tools, cures, state.seq, self.now);
        drop(log_context);

        let tenant = self.log.lease.session.tenant.clone();
        if let Some(job) = transcript.summary_due(window, call.dropped) {
            let writer = match &agent.compaction {
                Compaction::Summary(Some(writer)) => writer.clone(),
                _ => model,
            };
            let now = self.now;
            return self.propose(writer.clone(), async move {
                ModelOutcome::Summary(summarize(job, writer.as_ref(), &tenant, now).await)
            });
        }
        topic.begin_turn(&run.id, &call);
        let probe = self.observer.model_call(model.as_ref(), &call);
        self.work.model_call = Some(call.clone());
        self.propose(model.clone(), async move {
            let on_delta = |channel, text: &str| topic.add_delta(channel, text);
            let answer = model.respond_for(&tenant, &call.prompt, &on_delta);
            let answer = probe.watch(answer, spans::record_answer).await;
            ModelOutcome::Turn(call, answer)
        })
    }

    /// Makes a `call` of this model, unless a cap on cost forbids it.
    fn propose(
        &mut self,
        model: Arc<dyn Model>,
        call: impl Future<Output = ModelOutcome> + Send + 'static,
    ) -> Result<()> {
        let (context, tenant) = (self.context.clone(), self.log.lease.session.tenant.clone());
        let has_cap = self.session.index.start()?.budget.is_some_and(|it| it.max_cost_micros > 0);
        self.work.in_flight.proposal = true;
        self.work.start(async move {
            Done::Fact(Fact::Proposed(
                match spending::check(&context, &tenant, model.as_ref(), has_cap).await {
                    Ok(()) => call.await,
                    Err(failure) => ModelOutcome::Withheld(failure),
                },
            ))
        });
        Ok(())
    }

    fn call(&self, id: &CallId, arguments_json: String) -> Result<Call> {
        Ok(Call {
            tenant: self.log.lease.session.tenant.to_string(),
            session_id: self.log.lease.session.id.to_string(),
            run_id: self.session.state.current_run()?.id.to_string(),
            call_id: id.to_string(),
            arguments_json,
            context_json: self.session.index.start()?.context_json.clone(),
        })
    }

    /// What the worker is told.
    pub fn offered(
        &mut self,
        id: &CallId,
        offer: &Offer,
        arguments_json: String,
    ) -> Result<pb::OfferedCall> {
        let (state, call) = (&self.session.state, self.call(id, arguments_json)?);
        let tool = state.current_run()?.call(id).map(|it| it.tool.clone()).unwrap_or_default();
        let traceparent = self.observer.offer(&tool, &call, offer.attempt);
        let Call { tenant, session_id, run_id, call_id, arguments_json, context_json } = call;
        Ok(pb::OfferedCall {
            call: Some(pb::CallRef { session_id, call_id, offer_id: offer.id.clone() }),
            run_id,
            agent: state.agent.clone(),
            tool,
            arguments_json,
            context_json,
            attempt: offer.attempt,
            tenant,
            traceparent,
        })
    }

    pub fn preview(&mut self, id: CallId, on_end: impl FnOnce() + Send + 'static) -> Result<()> {
        let Some(companion) = self.companions(&id)?.preview else { return Ok(()) };
        let record = self.session.index.call(&id)?.clone();
        // Under the call's own key, a tool might take the call for a repeat of its preview.
        let call_id = self.context.host.mint("preview");
        let call = Call { call_id, ..self.call(&id, record.arguments_json.clone())? };
        self.work.in_flight.calls.insert(id.clone());
        self.work.start(async move {
            let (preview, is_outage) = companion.preview(&call, record.consent()).await;
            on_end();
            Done::Fact(Fact::Previewed { call: id, preview, is_outage })
        });
        Ok(())
    }

    pub fn reconcile(
        &mut self,
        id: CallId,
        why_lost: String,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let Some(companion) = self.companions(&id)?.reconcile else { return Ok(()) };
        let call = self.call(&id, self.session.index.call(&id)?.arguments_json.clone())?;
        self.work.in_flight.calls.insert(id.clone());
        self.work.start(async move {
            let found = companion.reconcile(&call).await;
            on_end();
            Done::Fact(Fact::Reconciled { call: id, why_lost, found })
        });
        Ok(())
    }

    fn companions(&self, id: &CallId) -> Result<Companions> {
        let call = self.session.state.current_run()?.call(id);
        let tool =
            call.zip(self.work.tools.as_ref()).and_then(|(call, tools)| tools.get(&call.tool));
        Ok(tool.map(|tool| tool.companions.clone()).unwrap_or_default())
    }

    pub fn call_tool(
        &mut self,
        id: CallId,
        tool: &str,
        arguments_json: String,
        attempt: u32,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        let run = self.session.state.current_run()?;
        if run.is_cancelling() {
            let output = Output::NotSent { why: "the run was cancelled.".to_owned() };
            self.work.facts.push(Fact::CallEnded { call: id, output });
            return Ok(());
        }
        let Some(tool) = self.work.tools.as_ref().and_then(|tools| tools.get(tool)) else {
            return Ok(());
        };
        let Runs::Here(executor) = tool.runs.clone() else { return Ok(()) };
        let call = self.call(&id, arguments_json)?;
        let probe = self.observer.tool_call(&tool.name, &call, attempt);
        let asked = self.session.index.call(&id)?.clone();
        let is_repeatable =
            tool.if_unknown == IfUnknown::Retry || tool.companions.reconcile.is_some();
        self.work.in_flight.calls.insert(id.clone());
        self.work.start(async move {
            let record = |span: &_, ended: &Result<_, _>| {
                ended.iter().for_each(|it| spans::record_output(span, it))
            };
            let ended = probe.watch(executor.execute_or_ask(&call, asked.question()), record).await;
            drop(place);
            let output = match ended {
                Ok(output) => output,
                Err(question) => return Done::Fact(Fact::CallAsked { call: id, question }),
            };
            let still_unknown = match output {
                Output::Known { .. } => false,
                Output::NotSent { .. } => attempt > 1,
                Output::Unknown { .. } => true,
            };
            // Waiting here, and not between the next start's commit and its send, keeps that gap short.
            if is_repeatable && still_unknown {
                let doublings = attempt.saturating_sub(1).min(4);
                tokio::time::sleep(FIRST_RESEND_DELAY * (1 << doublings)).await;
            }
            Done::Fact(Fact::CallEnded { call: id, output })
        });
        Ok(())
    }
}

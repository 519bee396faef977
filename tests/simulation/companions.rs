//! The tool `apply` has a preview, `plan`, of a world that drifts, and a reconcile, `find`, that reads
//! the ledger.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use fermata_proto::{self as pb, ApprovalState, Finding, Outcome, event::Kind};
use fermata_runner::tools::{Call, Executor, Output, ToolSource, Toolset};
use serde_json::json;

use crate::{
    agents::{Source, result_of},
    process::Process,
    sim::{Promise, Sim},
    witness::{Session, Witness},
};

#[derive(Default)]
pub struct Previews {
    /// How often the world has changed, by session.
    drift: BTreeMap<String, u32>,
    /// By approval: what `plan` said after it was approved. `None` is a failure.
    after_consent: BTreeMap<String, Vec<Option<String>>>,
}

impl Previews {
    fn note(&mut self, session: &Session, text: &Option<String>) {
        let approved =
            session.approvals.values().filter(|it| it.state() == ApprovalState::Approved);
        for approval in approved {
            self.after_consent.entry(approval.id.clone()).or_default().push(text.clone());
        }
    }
}

/// The companions' server. A preview also fails when that cannot list its tools.
pub struct Server(pub Source);

#[async_trait]
impl ToolSource for Server {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        self.0.toolset().await.inspect_err(|_| {
            // A listing names no session.
            let Witness { sessions, previews, .. } = &mut *self.0.process.sim.witness.lock();
            sessions.values().for_each(|session| previews.note(session, &None));
        })
    }

    fn reserves(&self, name: &str) -> bool {
        self.0.reserves(name)
    }
}

pub struct Plan(pub Arc<Process>);

#[async_trait]
impl Executor for Plan {
    async fn execute(&self, call: &Call) -> Output {
        self.0.unless_dead().await;
        let (sim, faults) = (&self.0.sim, self.0.sim.faults());
        let (fails, drifts) = (sim.chance(faults.tool_timeout), sim.chance(0.2));
        let text = {
            let Witness { sessions, previews, .. } = &mut *sim.witness.lock();
            let drift = previews.drift.entry(call.session_id.clone()).or_default();
            *drift += u32::from(drifts);
            let text = (!fails).then(|| format!("{} at {drift}", call.arguments_json));
            previews.note(&sessions[&call.session_id], &text);
            text
        };
        sim.pause(faults.tool_millis).await;
        match text {
            Some(text) => Output::Known { text, attachments: Vec::new(), is_error: false },
            None => Output::Unknown { why: "the preview timed out.".to_owned() },
        }
    }
}

pub struct Find(pub Arc<Process>);

#[async_trait]
impl Executor for Find {
    async fn execute(&self, call: &Call) -> Output {
        self.0.unless_dead().await;
        let (sim, faults) = (&self.0.sim, self.0.sim.faults());
        let has_run = sim.witness.lock().ledger.iter().any(|it| it.key == call.call_id);
        let answer = match has_run {
            _ if sim.chance(0.2) => json!({ "state": "pending" }),
            true => json!({ "state": "done", "result": result_of(&call.call_id) }),
            false => json!({ "state": "not_done" }),
        };
        sim.pause(faults.tool_millis).await;
        Output::Known { text: answer.to_string(), attachments: Vec::new(), is_error: false }
    }
}

/// What people were shown was seen again after they agreed, and a lost result is looked for.
pub fn check(sim: &Sim, witness: &Witness, session: &Session) {
    let (mut findings, mut shown) = (BTreeMap::new(), BTreeMap::new());
    for kind in session.kinds() {
        match kind {
            Kind::ApprovalRequested(pb::ApprovalRequested {
                approval: Some(asked),
                via_call_id,
            }) if asked.tool == "apply" && via_call_id.is_empty() => {
                let how = format_args!("{asked:?} has no preview");
                sim.require(asked.preview_info.is_some(), Promise::ApprovedIsWhatRuns, how);
                if shown
                    .insert(&asked.call_id, &asked.preview)
                    .is_some_and(|it| *it != asked.preview)
                {
                    sim.note("previews that changed", "");
                }
            }
            Kind::ToolCallStarted(start) if start.tool == "apply" => {
                let approval = &session.approvals[&start.approval_id];
                let has_failed = approval.preview_info.as_ref().is_some_and(|info| info.failed);
                let wanted = (!has_failed).then(|| approval.preview.clone());
                let is_of_these = has_failed || approval.preview.starts_with(&start.arguments_json);
                let later = witness.previews.after_consent.get(&approval.id);
                let holds = is_of_these && later.is_some_and(|later| later.contains(&wanted));
                let how = format_args!(
                    "{start:?} was approved as {wanted:?}, and then seen as {later:?}"
                );
                sim.require(holds, Promise::ApprovedIsWhatRuns, how);
                sim.note(
                    if has_failed {
                        "calls approved with no preview"
                    } else {
                        "previews that held"
                    },
                    "",
                );
                let found = findings.remove(&start.call_id);
                let how = format_args!("{start:?} was sent again after {found:?}");
                sim.require(
                    found.is_none_or(|it| it == Finding::NotDone),
                    Promise::AtMostOnce,
                    how,
                );
            }
            Kind::ToolCallReconciled(found) => {
                findings.insert(&found.call_id, found.finding());
                let what = match found.finding() {
                    Finding::Done => "lost results found",
                    Finding::NotDone => "lost calls found not done",
                    _ => "lost calls not found out",
                };
                sim.note(what, "");
            }
            Kind::ToolCallFinished(end) if findings.get(&end.call_id) == Some(&Finding::Done) => {
                let is_real = end.outcome() == Outcome::Ok && end.text == result_of(&end.call_id);
                sim.require(
                    is_real,
                    Promise::NoNeedlessUnknown,
                    format_args!("{end:?} was found done"),
                );
            }
            _ => {}
        }
    }
}

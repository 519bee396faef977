//! Has a summary written.

use std::time::Duration;

use fermata_proto::{self as pb, StopReason};
use fermata_session::{Time, event::text_of};

use super::turn::{stored_name, usage_of};
use crate::agent::{
    history::SummaryJob,
    model::{Failure, Model, ModelError},
};

/// Before the second try and the third. The run waits for no longer outage: it has its window.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

pub async fn summarize(
    job: SummaryJob,
    model: &dyn Model,
    tenant: &str,
    now: Time,
) -> pb::HistorySummarized {
    let mut pauses = PAUSES.into_iter();
    let turn = loop {
        match (model.respond_for(tenant, &job.prompt, &|_, _| {}).await, pauses.next()) {
            (Ok(turn), _) => break turn,
            (Err(ModelError { kind: Failure::Transient { .. }, .. }), Some(pause)) => {
                tokio::time::sleep(pause).await
            }
            (Err(error), _) => return job.finish(Err(error.message)),
        }
    };
    let usage = Some(usage_of(model, &job.prompt, job.prompt_chars, &turn, now));
    let written = match turn.stop_reason {
        StopReason::Refusal => Err("the model or a content filter declined".to_owned()),
        _ => Ok(text_of(&turn.parts)),
    };
    pb::HistorySummarized { usage, model: stored_name(model), ..job.finish(written) }
}

//! A worker's claim on a call, and its result. Both are fenced by the offer, which only the lease's
//! holder makes and withdraws.

use fermata_proto::{self as pb, Outcome, event::Kind};

use crate::{
    call::{Offer, OpenCall},
    draft::Draft,
    error::{Error, ErrorKind, Result},
    ids::RunId,
};

/// Stores the call's start. A repeat adds nothing. Gives the call's run.
pub fn claim(draft: &mut Draft, named: &pb::CallRef, arguments_json: String) -> Result<RunId> {
    let (call, offer) = offered_call(draft, named)?;
    if draft.run()?.is_cancelling() {
        return Err(closed(named, "its run was cancelled"));
    }
    if !call.is_claimed() {
        if offer.claim_by <= draft.now {
            return Err(closed(named, "the offer is too old"));
        }
        draft.record(Kind::ToolCallStarted(pb::ToolCallStarted {
            call_id: call.id.to_string(),
            arguments_json,
            attempt: offer.attempt,
            rule: offer.rule,
            approval_id: call.approval().map(|id| id.to_string()).unwrap_or_default(),
            tool: call.tool,
            worker_id: offer.worker_id,
            ..Default::default()
        }))?;
    }
    Ok(draft.run()?.id.clone())
}

/// Gives the call's run.
pub fn worker_result(draft: &mut Draft, result: &pb::WorkerResult) -> Result<RunId> {
    let named = result.call.as_ref().ok_or_else(|| Error::missing("call"))?;
    let (call, offer) = offered_call(draft, named)?;
    if !call.is_claimed() {
        return Err(closed(named, "it has not been claimed"));
    }
    let pb::WorkerResult { text, is_error, attachments, .. } = result.clone();
    if is_error && offer.repeats {
        draft.fail_repeat(&call, &text)?;
    } else {
        let outcome = if is_error { Outcome::Error } else { Outcome::Ok }.into();
        let (call_id, tool) = (call.id.to_string(), call.tool);
        let finished = pb::ToolCallFinished {
            call_id,
            tool,
            outcome,
            text,
            attachments,
            ..Default::default()
        };
        draft.record(Kind::ToolCallFinished(finished))?;
    }
    Ok(draft.run()?.id.clone())
}

fn offered_call(draft: &Draft, named: &pb::CallRef) -> Result<(OpenCall, Offer)> {
    let call = draft.state().run.as_ref().and_then(|run| run.call(&named.call_id));
    let call = call.ok_or_else(|| closed(named, "it has ended, or is not this session's"))?;
    let offer = call.offer().filter(|offer| offer.id == named.offer_id);
    let offer = offer.ok_or_else(|| closed(named, "the offer was withdrawn"))?;
    Ok((call.clone(), Offer::clone(offer)))
}

fn closed(named: &pb::CallRef, why: &str) -> Error {
    ErrorKind::CallClosed
        .because(format!("the call {:?} is not this worker's: {why}", named.call_id))
}

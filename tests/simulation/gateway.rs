//! Outside agents, which call tools over MCP at any runner, give up early, and repeat themselves.

use std::time::Duration;

use axum::{body::Body, http::Request};
use fermata_common::{
    Role,
    auth::{Auth, Token},
};
use fermata_proto::{self as pb, event::Kind};
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::ServiceExt;

use crate::{agents::arguments, sim::Promise, world::World};

/// Below the gateways' `wait`.
const PATIENCE: Duration = Duration::from_millis(1500);

impl World {
    /// Makes one call and, where that must be safe, makes it again.
    pub async fn call_from_outside(self, gateway: &'static str) {
        let sim = &self.sim;
        let tool = sim.pick(&["lookup", "sync", "wipe", "pay", "pay", "ship"]);
        let arguments = arguments(sim.pick(&[7, 700]), sim.within(0..=u64::MAX));
        let key = sim.chance(0.3).then(|| format!("key {}", sim.within(0..=u64::MAX)));
        let may_repeat = key.is_some() || matches!(tool, "pay" | "ship");
        let meta = json!({ "fermata/idempotency_key": key });
        let call = format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}"#);

        // The witness holds each token to one effect.
        let token = format!("agent-{:x}", sim.within(0..=u64::MAX));
        let ask = async |params: &str| self.ask(gateway, &token, params).await;

        let (mut id, mut is_watched) = (None, false);
        for attempt in 0..sim.within(1..=5) {
            sim.pause(0..=400).await;
            let wait = json!({ "name": "fermata_wait", "arguments": { "id": id } }).to_string();
            let result = match &id {
                Some(_) if !may_repeat || sim.chance(0.5) => ask(&wait).await,
                _ if may_repeat && sim.chance(0.3) => {
                    let (one, other) = futures::join!(ask(&call), ask(&call));
                    one.or(other)
                }
                _ if may_repeat || attempt == 0 => ask(&call).await,
                _ => return,
            };
            let Some((result, known)) = result else { continue };
            let session_id = known.rsplit_once('-').unwrap().0.to_owned();
            self.check_result(&session_id, &arguments, &result);
            if !std::mem::replace(&mut is_watched, true) {
                tokio::spawn(self.clone().watch_session(session_id));
            }
            id = Some(known);
        }
    }

    /// The result of one `tools/call`, with the call's id, if it gave one in time.
    async fn ask(&self, gateway: &str, token: &str, params: &str) -> Option<(Value, String)> {
        let node = self.runners.any(&self.sim)?;
        self.sim.say(format_args!("{token} to {}: {params}", node.process.name));
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        let request = Request::post(format!("/mcp/{gateway}"))
            .header("authorization", format!("Bearer {token}"));
        let request = request.body(Body::from(body)).unwrap();
        let auth =
            Auth::with_tokens(vec![Token::new(token, token, None, vec![Role::Gateway]).unwrap()]);
        let server = fermata_runner::mcp::routes(node.service.runner.clone(), auth);
        let response = timeout(PATIENCE, node.process.run(Box::pin(server.oneshot(request))));
        let body = axum::body::to_bytes(response.await.ok()??.unwrap().into_body(), usize::MAX);
        let result =
            serde_json::from_slice::<Value>(&body.await.unwrap()).unwrap()["result"].take();
        let id = result["_meta"]["fermata/id"].as_str()?.to_owned();
        Some((result, id))
    }

    fn check_result(&self, session_id: &str, arguments: &str, result: &Value) {
        let (sim, witness) = (&self.sim, self.sim.witness.lock());
        let kinds = || witness.sessions.get(session_id).into_iter().flat_map(|it| it.kinds());
        let is_stored = kinds().filter_map(call_in).any(|call| call.arguments_json == arguments);
        let has_text = |kind: &Kind| matches!(kind, Kind::ToolCallFinished(end) if result["content"][0]["text"] == end.text);
        let is_open =
            matches!(result["_meta"]["fermata/status"].as_str(), Some("waiting" | "running"));
        let how = format_args!("an MCP client got {result}, which is not stored");
        sim.require(
            is_stored && (is_open || kinds().any(has_text)),
            Promise::AcknowledgedIsDurable,
            how,
        );
        if result.to_string().contains("stored result") {
            sim.note("stored results given to repeats", session_id);
        }
    }
}

pub fn call_in(kind: &Kind) -> Option<&pb::ToolCall> {
    let Kind::RunStarted(start) = kind else { return None };
    start.gateway_call.as_ref()?.call.as_ref()
}

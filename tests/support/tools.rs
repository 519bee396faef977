//! Tools that keep their own ledger of what reached them.

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Background, Gate, Port, eventually, promises::Execution, serve_http, serve_http_at};

/// The rename makes an execution appear whole.
const COMMAND: &str = r#"
cd "$(dirname "$0")" || exit
env > "$$.env"
{ echo "$1"; echo "$FERMATA_IDEMPOTENCY_KEY"; cat; } > "$$.partial"
mv "$$.partial" "$$.call"
while [ -e hold ]; do sleep 0.05; done
printf '%s done' "$1"
"#;

/// Unless told otherwise, the tool NAME answers "NAME done". At `/mcp/SERVER` is an MCP server,
/// whose tools `SERVER.edit` and `SERVER.read` work like HTTP tools of those names.
pub struct Tools {
    pub url: String,
    state: Arc<Mutex<HttpTools>>,
    commands: PathBuf,
    _task: Background,
}

#[derive(Default)]
struct HttpTools {
    received: Vec<(Execution, HeaderMap)>,
    replies: HashMap<String, (StatusCode, String)>,
    gates: HashMap<String, Gate>,
    latency: Duration,
}

impl Tools {
    pub(super) async fn start(commands: PathBuf) -> Self {
        fs::create_dir(&commands).unwrap();
        fs::write(commands.join("tool.sh"), COMMAND).unwrap();
        let state = Arc::<Mutex<HttpTools>>::default();
        let (url, task) = serve_http(router(&state)).await;
        Self { url, state, commands, _task: task }
    }

    /// Serves the same tools on another port, until the result is dropped.
    pub async fn serve_at(&self, port: &Port) -> Background {
        serve_http_at(port.address, router(&self.state)).await.1
    }

    /// Sets what an HTTP tool answers from now on.
    pub fn reply(&self, tool: &str, status: u16, body: &str) {
        let reply = (StatusCode::from_u16(status).unwrap(), body.to_owned());
        self.state.lock().replies.insert(tool.to_owned(), reply);
    }

    /// From now on, calls of an HTTP tool take effect and then hang until the gate opens.
    pub fn hold(&self, tool: &str) -> Gate {
        let gate = Gate::default();
        self.state.lock().gates.insert(tool.to_owned(), gate.clone());
        gate
    }

    /// From now on, every HTTP tool takes this long between its effect and its answer.
    pub fn slow_down(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// How many calls have reached the HTTP tools.
    pub fn http_calls(&self) -> usize {
        self.state.lock().received.len()
    }

    /// As [`Self::hold`], for command tools.
    pub fn hold_commands(&self) {
        fs::write(self.commands.join("hold"), "").unwrap();
    }

    /// Every execution: those over HTTP in order, then those of commands.
    pub fn ledger(&self) -> Vec<Execution> {
        let mut ledger: Vec<_> =
            self.state.lock().received.iter().map(|(call, _)| call.clone()).collect();
        for pid in self.command_pids() {
            let record = fs::read_to_string(self.commands.join(format!("{pid}.call"))).unwrap();
            let mut fields = record.splitn(3, '\n').map(str::to_owned);
            let mut field = || fields.next().unwrap();
            ledger.push(Execution { tool: field(), key: field(), arguments: field() });
        }
        ledger
    }

    /// The ids of the calls that these sessions made.
    pub fn calls_of(&self, sessions: &[String]) -> Vec<String> {
        let mut calls = Vec::new();
        for (call, headers) in &self.state.lock().received {
            let session = headers.get("fermata-session-id");
            if session.is_some_and(|session| sessions.iter().any(|it| it == session)) {
                calls.push(call.key.clone());
            }
        }
        for pid in self.command_pids() {
            let environment = self.command_environment(pid);
            let value = |name| environment.lines().find_map(|line| line.strip_prefix(name));
            if sessions.iter().any(|it| value("FERMATA_SESSION_ID=") == Some(it)) {
                calls.extend(value("FERMATA_CALL_ID=").map(str::to_owned));
            }
        }
        calls
    }

    pub fn executions(&self, tool: &str) -> Vec<Execution> {
        self.ledger().into_iter().filter(|call| call.tool == tool).collect()
    }

    /// The exact bytes that each execution of `tool` got.
    pub fn arguments(&self, tool: &str) -> Vec<String> {
        self.executions(tool).into_iter().map(|call| call.arguments).collect()
    }

    /// Waits until `tool` has been executed `count` times.
    pub async fn called(&self, tool: &str, count: usize) {
        let what = format!("execution {count} of {tool}");
        eventually(&what, async || (self.executions(tool).len() >= count).then_some(())).await;
    }

    /// The headers of each call of an HTTP tool.
    pub fn headers(&self, tool: &str) -> Vec<HeaderMap> {
        let state = self.state.lock();
        let calls = state.received.iter().filter(|(call, _)| call.tool == tool);
        calls.map(|(_, headers)| headers.clone()).collect()
    }

    /// The process id of each execution of a command.
    pub fn command_pids(&self) -> Vec<i32> {
        let names = fs::read_dir(&self.commands).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter_map(|name| name.to_str()?.strip_suffix(".call")?.parse().ok()).collect()
    }

    /// What `env` printed in that execution.
    pub fn command_environment(&self, pid: i32) -> String {
        fs::read_to_string(self.commands.join(format!("{pid}.env"))).unwrap()
    }
}

fn router(state: &Arc<Mutex<HttpTools>>) -> Router {
    let router = Router::new().route("/{tool}", post(execute)).route("/mcp/{server}", post(mcp));
    router.with_state(state.clone())
}

async fn mcp(
    state: State<Arc<Mutex<HttpTools>>>,
    Path(server): Path<String>,
    mut headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let params = &request["params"];
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": server, "version": "1" },
        }),
        Some("tools/list") => json!({ "tools": [{ "name": "edit" }, { "name": "read" }] }),
        Some("tools/call") => {
            let meta = &params["_meta"];
            let key = meta["fermata/idempotency_key"].as_str().unwrap();
            headers.insert("idempotency-key", key.parse().unwrap());
            if let Ok(session) = meta["fermata/session_id"].as_str().unwrap().parse() {
                headers.insert("fermata-session-id", session);
            }
            if let Some(traceparent) = meta["traceparent"].as_str() {
                headers.insert("meta-traceparent", traceparent.parse().unwrap());
            }
            let tool = Path(format!("{server}.{}", params["name"].as_str().unwrap()));
            let (_, text) = execute(state, tool, headers, params["arguments"].to_string()).await;
            json!({ "content": [{ "type": "text", "text": text }] })
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).into_response()
}

async fn execute(
    State(state): State<Arc<Mutex<HttpTools>>>,
    Path(tool): Path<String>,
    headers: HeaderMap,
    arguments: String,
) -> (StatusCode, String) {
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok()).unwrap_or_default();
    let execution = Execution { tool: tool.clone(), key: key.to_owned(), arguments };
    let gate = {
        let mut state = state.lock();
        state.received.push((execution, headers));
        state.gates.get(&tool).cloned()
    };
    if let Some(gate) = gate {
        gate.pass().await;
    }
    let latency = state.lock().latency;
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    let reply = state.lock().replies.get(&tool).cloned();
    reply.unwrap_or((StatusCode::OK, format!("{tool} done")))
}

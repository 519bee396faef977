//! Calls through a gateway.

mod calls;
mod clients;
mod protocol;
mod repeats;
mod stdio;

use serde_json::Value;

use crate::support::*;

pub const DESK: &str = "[gateways.desk]
tools = ['refund', 'lookup', 'deploy']
hold = '50ms'
console_url = 'https://approvals.example'
rules = [{ tool = 'lookup', action = 'allow' }]";
const ORDER: &str = r#"{"order":123456789012345678901234567890, "rate":1.10}"#;

pub fn desk() -> Setup {
    World::with([says("Unused.")]).config(DESK)
}

/// An MCP client in plain HTTP, which goes to the newest runner.
#[derive(Clone, Copy)]
pub struct Mcp<'w> {
    world: &'w World,
    gateway: &'w str,
    token: &'w str,
    /// It speaks 2026-07-28 with Tasks, and otherwise 2025-06-18.
    takes_tasks: bool,
}

impl<'w> Mcp<'w> {
    pub fn of(world: &'w World) -> Self {
        Self { world, gateway: "desk", token: ROOT, takes_tasks: false }
    }

    fn post(self, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        let request =
            http_client().post(format!("{}/mcp/{}", self.world.runner().url, self.gateway));
        request
            .bearer_auth(secret_of(self.token))
            .header("content-type", "application/json")
            .body(body)
    }

    /// `params` is the inside of an object.
    fn request(self, method: &str, params: &str) -> reqwest::RequestBuilder {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } },
        });
        let meta = if self.takes_tasks { format!(r#","_meta":{meta}"#) } else { String::new() };
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{params}{meta}}}}}"#
        );
        let headers = fermata_runner::mcp::routing_headers(body.as_bytes());
        headers
            .into_iter()
            .fold(self.post(body), |request, (name, value)| request.header(name, value))
    }

    async fn reply(self, method: &str, params: &str) -> Value {
        within(method, self.request(method, params).send()).await.unwrap().json().await.unwrap()
    }

    pub async fn call(self, tool: &str, arguments: &str) -> Value {
        self.reply("tools/call", &format!(r#""name":"{tool}","arguments":{arguments}"#)).await["result"].take()
    }

    async fn wait(self, waiting: &Value) -> Value {
        self.call("fermata_wait", &json!({ "id": waiting["_meta"]["fermata/id"] }).to_string())
            .await
    }

    async fn task(self, method: &str, task: &Value) -> Value {
        self.reply(method, &format!(r#""taskId":{}"#, task["taskId"])).await
    }
}

pub fn text(result: &Value) -> String {
    let blocks = result["content"].as_array().unwrap_or_else(|| panic!("no content in {result}"));
    blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

/// The one approval that is pending, once there is one.
pub async fn pending(world: &World) -> Approval<'_> {
    let listed = eventually("an approval", async || {
        let listed = world.client().list_approvals(pb::ListApprovalsRequest::default()).await;
        Some(listed.ok()?.into_inner().approvals).filter(|all| !all.is_empty())
    });
    let [asked] = &listed.await[..] else { panic!("several approvals are pending") };
    let run = world.run(&asked.session_id, &asked.run_id);
    run.approval(asked.clone())
}

async fn times_asked(world: &World) -> usize {
    let logs = world.stored_logs().await;
    logs.concat()
        .iter()
        .filter(|it| matches!(it.kind, Some(pb::event::Kind::ApprovalRequested(_))))
        .count()
}

//! The chat protocols.

mod ag_ui;
mod ai_sdk;
mod clients;

use serde_json::Value;

use crate::support::*;

/// A request of one chat protocol, to the newest runner.
fn post(world: &World, path: &str, token: &str, body: Value) -> reqwest::RequestBuilder {
    let url = format!("{}/chat/{path}", world.runner().url);
    http_client().post(url).bearer_auth(secret_of(token)).json(&body)
}

struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    seen: Vec<Value>,
}

impl Events {
    async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert!(response.status().is_success(), "{:?}", response.text().await);
        Self { response, unread: Vec::new(), seen: Vec::new() }
    }

    /// The next one of this type. `None` at the stream's end.
    async fn until(&mut self, kind: &str) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                let data = line.strip_prefix(b"data: ").map(serde_json::from_slice::<Value>);
                let Some(Ok(event)) = data else { continue };
                self.seen.push(event.clone());
                if event["type"] == kind {
                    return Some(event);
                }
            }
            self.unread.extend(within(kind, self.response.chunk()).await.unwrap()?);
        }
    }

    async fn all(mut self) -> Vec<Value> {
        self.until("").await;
        self.seen
    }
}

async fn events(request: reqwest::RequestBuilder) -> Vec<Value> {
    Events::of(request).await.all().await
}

fn find<'a>(events: &'a [Value], kind: &str) -> &'a Value {
    events
        .iter()
        .rfind(|it| it["type"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {events:?}"))
}

async fn refusal(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    assert!(response.status().is_client_error());
    response.text().await.unwrap()
}

fn said(events: &[Value]) -> String {
    let texts = events.iter().filter(|it| it["type"] != "TOOL_CALL_ARGS");
    texts.filter_map(|it| it["delta"].as_str()).collect()
}

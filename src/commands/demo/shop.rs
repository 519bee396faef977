//! The demo's outside world, served over HTTP: a scripted model, and two tools that keep a ledger.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

pub const COMPLAINT: &str = "The teapot from order 1042 arrived broken. Please refund it.";
pub const LAST_STEP: u32 = 3;
pub const LOOKUP: &str = "lookup_order";
pub const REFUND: &str = "refund";

const RECEIPT: &str = "R-2207";
const WORD_TIME: Duration = Duration::from_millis(45);

/// The part of the last answer after which the model stalls, until the runner has been killed.
pub fn opening(refunded: bool) -> &'static str {
    if refunded { "Done. I have refunded 49 euros " } else { "The refund was not approved, so " }
}

pub fn last_answer(refunded: bool) -> String {
    let rest = match refunded {
        true => format!("for the teapot, with receipt {RECEIPT}."),
        false => "no money has moved.".into(),
    };
    opening(refunded).to_owned() + &rest
}

/// One request that a tool received.
#[derive(Clone)]
pub struct Entry {
    pub tool: String,
    pub key: String,
    pub arguments: String,
}

pub struct Shop {
    url: String,
    state: Arc<Books>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
struct Books {
    ledger: Mutex<Vec<Entry>>,
    may_finish: AtomicBool,
}

impl Shop {
    pub async fn open() -> anyhow::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let state = Arc::<Books>::default();
        let router = Router::new()
            .route("/v1/chat/completions", post(model))
            .route("/tools/{tool}", post(tool))
            .with_state(state.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, state, _server: AbortOnDropHandle::new(server) })
    }

    pub fn config(&self) -> String {
        include_str!("fermata.toml").replace("{shop}", &self.url)
    }

    pub fn stop_stalling(&self) {
        self.state.may_finish.store(true, Ordering::SeqCst);
    }

    pub fn ledger(&self) -> Vec<Entry> {
        self.state.ledger.lock().clone()
    }
}

/// Records every request, and does nothing about repeats, so that one would show.
async fn tool(
    State(books): State<Arc<Books>>,
    Path(tool): Path<String>,
    headers: HeaderMap,
    arguments: String,
) -> String {
    let result = match tool.as_str() {
        REFUND => format!("Refunded. Receipt {RECEIPT}."),
        _ => "One teapot, 49 euros, delivered on Tuesday.".into(),
    };
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    books.ledger.lock().push(Entry { tool, key: key.unwrap_or_default().into(), arguments });
    result
}

/// Speaks OpenAI's Chat Completions. Like a real model, it knows only what the request tells it.
async fn model(State(books): State<Arc<Books>>, Json(request): Json<Value>) -> impl IntoResponse {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let results: Vec<_> = messages.iter().filter(|message| message["role"] == "tool").collect();
    let mut stalls = false;
    let (text, call): (String, _) = match results[..] {
        [] => ("Let me look up that order.".into(), Some((LOOKUP, r#"{"order":1042}"#))),
        [_] => (
            "It cost 49 euros. I will refund that, once a person agrees.".into(),
            Some((REFUND, r#"{"order":1042,"euros":49}"#)),
        ),
        [.., last] => {
            let refunded = last["content"].to_string().contains(RECEIPT);
            stalls = !books.may_finish.load(Ordering::SeqCst);
            (if stalls { opening(refunded).into() } else { last_answer(refunded) }, None)
        }
    };
    let chunk = |delta: Value, finish: Option<&str>| {
        let chunk = json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }] });
        Ok::<_, Infallible>(Event::default().data(chunk.to_string()))
    };
    Sse::new(async_stream::stream! {
        for word in str::split_inclusive(&text, ' ') {
            yield chunk(json!({ "content": word }), None);
            tokio::time::sleep(WORD_TIME).await;
        }
        if stalls {
            std::future::pending::<()>().await;
        }
        if let Some((name, arguments)) = call {
            let function = json!({ "name": name, "arguments": arguments });
            let call = json!({ "index": 0, "id": name, "type": "function", "function": function });
            yield chunk(json!({ "tool_calls": [call] }), None);
        }
        yield chunk(json!({}), Some(if call.is_some() { "tool_calls" } else { "stop" }));
        yield Ok(Event::default().data("[DONE]"));
    })
}

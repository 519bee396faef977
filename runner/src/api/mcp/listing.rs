//! A gateway's list of tools, and word of its changes.

use std::{sync::Arc, time::Duration};

use axum::response::Response;
use fermata_common::{
    Result,
    auth::Access,
    serving::json::{data_event, event_stream},
};
use futures::{StreamExt, future::ready};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    calls::Client,
    rpc::{Fault, Request},
    words,
};
use crate::agent::{
    gateway::{WAIT_TOOL, is_served},
    tools::Written,
};

/// Tools change with the config, their servers and deploys. One look covers all three.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const WAIT_SCHEMA: &str = r#"{"type":"object","properties":{"id":{"type":"string","description":"The id that the waiting call gave."}},"required":["id"]}"#;

#[derive(Serialize)]
struct List<'a> {
    tools: Vec<Listed<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<Value>,
}

/// By the names that any model's provider takes.
async fn tools(client: &Client) -> Result<Vec<(String, Arc<Written>)>> {
    let served = client.runner.runs.served(&client.principal, &client.name, "").await?;
    let tools = served.tools(None).await?;
    let served = tools.iter().filter(|tool| is_served(tool));
    Ok(served.map(|tool| (tool.spec.alias.clone(), tool.written.clone())).collect())
}

pub async fn list(client: &Client, request: &Request) -> Result<Response, Fault> {
    let tools = tools(client).await?;
    let own = tools.iter().map(|(name, it)| (&**name, &*it.description, &*it.schema_json, None));
    let reads_only = Some(json!({ "readOnlyHint": true }));
    let wait = (WAIT_TOOL, words::WAIT_DESCRIPTION, WAIT_SCHEMA, reads_only);
    let tools = own.chain([wait]).filter_map(|(name, description, schema, annotations)| {
        let input_schema = serde_json::from_str(schema).ok()?;
        Some(Listed { name, description, input_schema, annotations })
    });
    Ok(request.reply_with(request.cacheable(json!({})), List { tools: tools.collect() }))
}

pub fn changed(params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": params })
}

pub async fn subscribe(
    client: Client,
    access: &Access,
    request: &Request,
) -> Result<Response, Fault> {
    let meta = json!({ "io.modelcontextprotocol/subscriptionId": request.id });
    let is_wanted = request.params.notifications["toolsListChanged"] == true;
    let honoured = if is_wanted { json!({ "toolsListChanged": true }) } else { json!({}) };
    let first = json!({
        "jsonrpc": "2.0",
        "method": "notifications/subscriptions/acknowledged",
        "params": { "notifications": honoured, "_meta": meta },
    });
    let notice = is_wanted.then(|| changed(json!({ "_meta": meta })));
    Ok(announce_changes(client, access, first, notice).await?)
}

/// Sends `first`, and then any `notice` after each change.
pub async fn announce_changes(
    client: Client,
    access: &Access,
    first: Value,
    notice: Option<Value>,
) -> Result<Response> {
    let reads = client.runner.reads.clone();
    let permit = reads.streams.admit(&client.principal.tenant)?;
    let mut known = tools(&client).await.ok();
    let messages = async_stream::stream! {
        yield Ok(first);
        let Some(notice) = notice else { return std::future::pending().await };
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Ok(now) = tools(&client).await
                && known.as_ref() != Some(&now)
            {
                known = Some(now);
                yield Ok(notice.clone());
            }
        }
    };
    let messages = reads.serve(permit, messages).take_until(access.revoked());
    Ok(event_stream(messages.filter_map(|it| ready(it.ok().as_ref().map(data_event)))))
}

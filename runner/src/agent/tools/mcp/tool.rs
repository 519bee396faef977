//! One tool of an MCP server.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use fermata_common::limits::{self, clip};
use fermata_proto as pb;
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::RequestMetaObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::time::timeout;

use super::{
    Server,
    connection::Connection,
    content,
    question::{self, Continuation, Wanted},
    text::Text,
    wire::Reply,
};
use crate::agent::tools::{Call, Executor, IfUnknown, Output, Runs, Tool, output::Failure, trace};

const DESCRIPTION_BYTES: usize = 32 * 1024;
/// How often in a row a server may want the call again with no question, and the pause before each.
const EMPTY_ROUNDS: u32 = 10;
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// A tool as its server lists it. Annotations are not read: a server's word grants nothing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    description: Option<Text>,
    input_schema: Option<Box<RawValue>>,
}

impl Server {
    /// The usable tools of a listing whose full names are `wanted`, by name.
    pub fn tools(self: &Arc<Self>, listing: &[String], wanted: impl Fn(&str) -> bool) -> Vec<Tool> {
        let left_out = |tool: &str, why: String| {
            let (tool, why) = (clip(tool, limits::ID_BYTES), self.target.secrets().scrub(why));
            tracing::warn!(server = self.name, tool, why, "leaving out an MCP tool");
        };
        let mut listed = BTreeMap::new();
        for json in listing {
            match serde_json::from_str::<Listed>(json) {
                Ok(tool) if listed.contains_key(&tool.name) => {
                    left_out(&tool.name, "an earlier tool has this name".into());
                }
                Ok(tool) => drop(listed.insert(tool.name.clone(), tool)),
                Err(error) => {
                    let entry: Value = serde_json::from_str(json).unwrap_or_default();
                    left_out(entry["name"].as_str().unwrap_or_default(), error.to_string());
                }
            }
        }
        for tool in self.overrides.keys().filter(|&name| !listed.contains_key(name)) {
            tracing::warn!(server = self.name, tool, "the config names a tool that is not listed");
        }
        (listed.into_iter())
            .filter(|(name, _)| wanted(&format!("{}.{name}", self.name)))
            .filter_map(|(name, tool)| self.tool(tool).map_err(|why| left_out(&name, why)).ok())
            .collect()
    }

    fn tool(self: &Arc<Self>, listed: Listed) -> Result<Tool, String> {
        let Listed { name, description, input_schema } = listed;
        limits::check_id("its name", &name).map_err(|error| error.to_string())?;
        let schema = input_schema.as_deref().map_or("", RawValue::get);
        let own = self.overrides.get(&name).cloned().unwrap_or_default();
        let mut mirrored = Vec::new();
        find_mirrored(&serde_json::from_str(schema).unwrap_or_default(), &[], &mut mirrored);
        let full_name = format!("{}.{name}", self.name);
        let timeout = own.timeout.unwrap_or(self.timeout);
        let if_unknown = own.if_unknown.unwrap_or(self.if_unknown);
        let parallel = own.parallel.or(self.parallel).unwrap_or(if_unknown == IfUnknown::Retry);
        let fingerprint = self.target.fingerprint();
        let tool = Tool::new(
            full_name,
            clip(
                &self.target.secrets().scrub(description.unwrap_or_default().0),
                DESCRIPTION_BYTES,
            ),
            schema,
            &fingerprint.digest,
            if_unknown,
            Runs::Here(Arc::new(McpTool { server: self.clone(), name, timeout, mirrored })),
        )?;
        Ok(Tool {
            coarse_digest: fingerprint.coarse.clone(),
            queue: (!parallel).then(|| format!("mcp.{}", self.name)),
            is_remote: true,
            ..tool
        })
    }
}

struct McpTool {
    server: Arc<Server>,
    /// As the server knows it.
    name: String,
    timeout: Duration,
    /// The arguments that the schema wants repeated in headers, each with its path.
    mirrored: Vec<(HeaderName, Vec<String>)>,
}

#[derive(Serialize)]
struct Params<'a> {
    name: &'a str,
    arguments: &'a RawValue,
    #[serde(flatten)]
    continuation: &'a Continuation,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Serialize)]
struct Meta<'a> {
    #[serde(flatten)]
    protocol: RequestMetaObject,
    #[serde(rename = "fermata/idempotency_key")]
    idempotency_key: &'a str,
    #[serde(rename = "fermata/tenant")]
    tenant: &'a str,
    #[serde(rename = "fermata/session_id")]
    session_id: &'a str,
    #[serde(rename = "fermata/run_id")]
    run_id: &'a str,
    #[serde(rename = "fermata/call_id")]
    call_id: &'a str,
    #[serde(rename = "fermata/context")]
    context: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

#[async_trait]
impl Executor for McpTool {
    async fn execute(&self, call: &Call) -> Output {
        self.execute_or_ask(call, None)
            .await
            .unwrap_or_else(|_| cannot_answer("nobody is there to ask"))
    }

    async fn execute_or_ask(
        &self,
        call: &Call,
        asked: Option<&pb::Approval>,
    ) -> Result<Output, pb::Question> {
        let secrets = self.server.target.secrets();
        let mut continuation = match asked.map(question::continuation).transpose() {
            Ok(continuation) => continuation.unwrap_or_default(),
            Err(why) => return Ok(cannot_answer(&why)),
        };
        for round in 0..EMPTY_ROUNDS {
            let reply = match self.call(call, &continuation).await {
                Ok(reply) => reply,
                // An earlier round did reach it.
                Err(Failure::NotSent(why)) if round > 0 => {
                    return Ok(Failure::NoReply(why).into_output(secrets));
                }
                Err(failure) => return Ok(failure.into_output(secrets)),
            };
            continuation =
                match content::input_required(&reply).map(|it| question::read(it, secrets)) {
                    None => {
                        return Ok(content::output(reply, secrets)
                            .unwrap_or_else(|it| it.into_output(secrets)));
                    }
                    Some(Err(why)) => return Ok(cannot_answer(&secrets.scrub(why))),
                    Some(Ok(Wanted::Answer(question))) => return Err(question),
                    Some(Ok(Wanted::Again(continuation))) => continuation,
                };
            tokio::time::sleep(ROUND_PAUSE * round).await;
        }
        Ok(cannot_answer("it keeps asking for nothing"))
    }
}

fn cannot_answer(why: &str) -> Output {
    let text = format!("The tool stopped to ask for more input, which cannot be given: {why}");
    Output::Known { text, attachments: Vec::new(), is_error: true }
}

impl McpTool {
    async fn call(&self, call: &Call, continuation: &Continuation) -> Result<Reply, Failure> {
        let connection = self.server.connection().await?;
        match self.send(&connection, call, continuation).await {
            // The server had gone or forgotten us, so this is still the call's first delivery.
            Err(Failure::NotSent(_)) if connection.is_closed() => {
                let connection = self.server.connection().await?;
                self.send(&connection, call, continuation).await.map_err(|failure| match failure {
                    // It ends a new session too, so the call itself is what it turns down.
                    Failure::NotSent(why) if connection.is_closed() => Failure::Refused(why),
                    failure => failure,
                })
            }
            reply => reply,
        }
    }

    async fn send(
        &self,
        connection: &Arc<Connection>,
        call: &Call,
        continuation: &Continuation,
    ) -> Result<Reply, Failure> {
        let raw = |json| {
            serde_json::from_str(json)
                .map_err(|error| Failure::NotSent(format!("not JSON: {error}")))
        };
        let channel = &connection.channel;
        let params = Params {
            name: &self.name,
            arguments: raw(&call.arguments_json)?,
            continuation,
            meta: Meta {
                protocol: channel.meta(),
                idempotency_key: &call.call_id,
                tenant: &call.tenant,
                session_id: &call.session_id,
                run_id: &call.run_id,
                call_id: &call.call_id,
                context: raw(call.context_object())?,
                traceparent: trace::traceparent(),
            },
        };
        let mut headers = trace::headers();
        if channel.is_stateless() {
            headers.extend(self.headers(params.arguments));
        }
        timeout(self.timeout, channel.request("tools/call", &params, headers)).await.map_err(
            |_| {
                self.server.check_pulse(connection.clone());
                Failure::timed_out(self.timeout)
            },
        )?
    }

    /// Stateless servers have gateways route by these.
    fn headers(&self, arguments: &RawValue) -> HeaderMap {
        let mirrored = (self.mirrored.iter())
            .filter_map(|(header, path)| Some((header.clone(), scalar_at(arguments, path)?)));
        (mirrored.chain([(HeaderName::from_static("mcp-name"), self.name.clone())]))
            .filter_map(|(header, text)| Some((header, header_value(&text)?)))
            .collect()
    }
}

fn find_mirrored(schema: &Value, path: &[String], found: &mut Vec<(HeaderName, Vec<String>)>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(name)].concat();
        if let Some(header) = property["x-mcp-header"].as_str()
            && let Ok(header) = HeaderName::try_from(format!("mcp-param-{header}"))
        {
            found.push((header, path.clone()));
        }
        find_mirrored(property, &path, found);
    }
}

fn scalar_at(json: &RawValue, path: &[String]) -> Option<String> {
    let json = path.iter().try_fold(json, |json, name| {
        serde_json::from_str::<BTreeMap<String, &RawValue>>(json.get()).ok()?.remove(name)
    })?;
    match serde_json::from_str(json.get()).ok()? {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(json.get().to_owned()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

pub fn header_value(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    let value = if is_plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    HeaderValue::try_from(value).ok()
}

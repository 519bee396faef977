//! MCP's JSON-RPC, as a server reads and writes it. `rmcp`'s server would round long numbers.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use fermata_common::{Error, limits, telemetry::TRACEPARENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::agent::tools::header_value;

/// The first has no handshake, and the others begin with `initialize`.
pub const VERSIONS: [&str; 3] = ["2026-07-28", "2025-11-25", "2025-06-18"];
pub const TASKS: &str = "io.modelcontextprotocol/tasks";
/// With it, a request can be sent again after a broken connection.
pub const REQUEST_ID_HEADER: &str = "fermata-request-id";
const VERSION_HEADER: &str = "mcp-protocol-version";

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const HEADER_MISMATCH: i32 = -32020;
const MISSING_CAPABILITY: i32 = -32021;
const UNSUPPORTED_VERSION: i32 = -32022;

/// Without an id it is a notification or a response, and gets no answer.
#[derive(Default)]
pub struct Request {
    pub id: Option<Value>,
    pub method: String,
    pub params: Params,
    /// It is of the protocol's newest version.
    pub is_stateless: bool,
    pub takes_tasks: bool,
    /// From [`REQUEST_ID_HEADER`], or empty.
    pub request_id: String,
    pub traceparent: String,
}

/// Those of every method.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    pub name: String,
    pub arguments: Option<Box<RawValue>>,
    pub task_id: String,
    pub request_id: Option<Value>,
    pub protocol_version: String,
    pub notifications: Value,
    #[serde(rename = "_meta")]
    pub meta: Value,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl Request {
    /// The error is the response to send.
    pub fn read(body: &[u8], headers: &HeaderMap) -> Result<Self, Box<Response>> {
        let header = |name| headers.get(name).and_then(|it| it.to_str().ok());
        let mut request = Self::default();
        let checked = request.parse(body).and_then(|()| {
            let version = request.version().or(header(VERSION_HEADER));
            request.is_stateless = version.is_some_and(|it| !VERSIONS[1..].contains(&it))
                && (request.method != "initialize" || request.version().is_some());
            if request.is_stateless && request.id.is_some() {
                request.check(headers)
            } else {
                Ok(())
            }
        });
        checked
            .map_err(|fault| (StatusCode::BAD_REQUEST, request.refuse(fault)).into_response())?;
        request.takes_tasks =
            request.is_stateless && request.capabilities()["extensions"].get(TASKS).is_some();
        request.request_id = header(REQUEST_ID_HEADER).unwrap_or_default().to_owned();
        let traceparent = request.params.meta[TRACEPARENT].as_str().or(header(TRACEPARENT));
        request.traceparent = traceparent.unwrap_or_default().to_owned();
        Ok(request)
    }

    fn parse(&mut self, body: &[u8]) -> Result<(), Fault> {
        if body.trim_ascii_start().starts_with(b"[") {
            return Err(Fault::new(INVALID_REQUEST, "send one message in each request"));
        }
        let Envelope { id, method, params } = serde_json::from_slice(body).map_err(|error| {
            let code = if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR };
            Fault::new(code, format!("this is no JSON-RPC message: {error}"))
        })?;
        (self.id, self.method) = (id.filter(|_| method.is_some()), method.unwrap_or_default());
        if self.id.as_ref().is_some_and(|id| id.to_string().len() > limits::ID_BYTES) {
            self.id = None;
            let message = format!("the id is over {} bytes", limits::ID_BYTES);
            return Err(Fault::new(INVALID_REQUEST, message));
        }
        self.params = serde_json::from_str(params.map_or("{}", RawValue::get))
            .map_err(|error| Fault::invalid(format!("the params cannot be read: {error}")))?;
        Ok(())
    }

    fn version(&self) -> Option<&str> {
        self.params.meta["io.modelcontextprotocol/protocolVersion"].as_str()
    }

    fn capabilities(&self) -> &Value {
        &self.params.meta["io.modelcontextprotocol/clientCapabilities"]
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Fault> {
        let sent = |name| headers.get(name).map(|it| it.as_bytes().trim_ascii());
        let differs = |(name, value): &(_, HeaderValue)| sent(*name) != Some(value.as_bytes());
        if let Some((name, _)) = self.routing().find(differs) {
            let message = format!("the header {name} is missing, or differs from the body");
            return Err(Fault::new(HEADER_MISMATCH, message));
        }
        let version = String::from_utf8_lossy(sent(VERSION_HEADER).unwrap_or_default());
        if version != VERSIONS[0] {
            let message = format!("this server speaks the versions {}", VERSIONS.join(", "));
            let data = Some(json!({ "supported": VERSIONS, "requested": version }));
            return Err(Fault { data, ..Fault::new(UNSUPPORTED_VERSION, message) });
        }
        if self.version().is_none() || !self.capabilities().is_object() {
            return Err(Fault::invalid("_meta needs the protocol's version and the capabilities"));
        }
        Ok(())
    }

    fn routing(&self) -> impl Iterator<Item = (&'static str, HeaderValue)> {
        let name = match self.method.as_str() {
            "tools/call" => Some(&self.params.name),
            "tasks/get" | "tasks/update" | "tasks/cancel" => Some(&self.params.task_id),
            _ => None,
        };
        let fields = [
            (VERSION_HEADER, self.version()),
            ("mcp-method", Some(self.method.as_str())),
            ("mcp-name", name.map(String::as_str)),
        ];
        let fields = fields.into_iter().filter(|_| self.version().is_some());
        fields.filter_map(|(header, text)| Some((header, header_value(text?)?)))
    }

    /// Adds what the newest version wants of a list. Ours can change at any time.
    pub fn cacheable(&self, mut result: Value) -> Value {
        if self.is_stateless {
            (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        }
        result
    }

    pub fn reply(&self, result: Value) -> Response {
        self.reply_with(result, ())
    }

    /// `more` has further fields of the result.
    pub fn reply_with(&self, mut result: Value, more: impl Serialize) -> Response {
        #[derive(Serialize)]
        struct Reply<'a, T> {
            jsonrpc: &'static str,
            id: &'a Option<Value>,
            result: Merged<T>,
        }
        #[derive(Serialize)]
        struct Merged<T> {
            #[serde(flatten)]
            result: Value,
            #[serde(flatten)]
            more: T,
        }
        if self.is_stateless {
            if result.get("resultType").is_none() {
                result["resultType"] = "complete".into();
            }
            result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
        }
        Json(Reply { jsonrpc: "2.0", id: &self.id, result: Merged { result, more } })
            .into_response()
    }

    pub fn refuse(&self, fault: Fault) -> Response {
        let status = match fault.code {
            METHOD_NOT_FOUND if self.is_stateless => StatusCode::NOT_FOUND,
            MISSING_CAPABILITY => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        (status, Json(json!({ "jsonrpc": "2.0", "id": self.id, "error": fault }))).into_response()
    }
}

/// The headers in which the newest version repeats parts of a message, for proxies to route by.
pub fn routing_headers(message: &[u8]) -> Vec<(&'static str, HeaderValue)> {
    let mut request = Request::default();
    request.parse(message).map(|()| request.routing().collect()).unwrap_or_default()
}

pub fn server_info() -> Value {
    json!({ "name": "fermata", "version": env!("CARGO_PKG_VERSION") })
}

/// A JSON-RPC error.
#[derive(Serialize)]
pub struct Fault {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
}

impl Fault {
    fn new(code: i32, message: impl AsRef<str>) -> Self {
        let message = limits::clip(message.as_ref(), limits::ERROR_MESSAGE_BYTES).to_owned();
        Self { code, message, data: None }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(INVALID_PARAMS, message)
    }

    pub fn no_such_method(method: &str) -> Self {
        Self::new(METHOD_NOT_FOUND, format!("a gateway serves tools, and has no method {method:?}"))
    }

    pub fn needs_tasks() -> Self {
        let data = Some(json!({ "requiredCapabilities": { "extensions": { TASKS: {} } } }));
        Self { data, ..Self::new(MISSING_CAPABILITY, format!("declare the extension {TASKS}")) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let is_clients =
            matches!(error.reason.code(), tonic::Code::NotFound | tonic::Code::InvalidArgument);
        let code = if is_clients { INVALID_PARAMS } else { INTERNAL_ERROR };
        Self {
            data: Some(json!({ "reason": error.reason.name() })),
            ..Self::new(code, error.message)
        }
    }
}

//! Tools that are a POST to a URL.

use std::{borrow::Cow, fmt::Write, time::Duration};

use async_trait::async_trait;
use http::{HeaderName, Method, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    Call, Executor, Output,
    endpoint::{Endpoint, check_gateway, json_body},
    output::{Answer, Capture, Failure},
    secrets::Secrets,
    trace,
};

pub(super) struct HttpTool {
    pub endpoint: Endpoint,
    pub timeout: Duration,
}

#[async_trait]
impl Executor for HttpTool {
    async fn execute(&self, call: &Call) -> Output {
        let mut secrets = self.endpoint.secrets.clone();
        let result = self.post(call, &mut secrets).await;
        result.unwrap_or_else(|failure| failure.into_output(&secrets))
    }
}

impl HttpTool {
    async fn post(&self, call: &Call, secrets: &mut Secrets) -> Result<Output, Failure> {
        let request = self.endpoint.request_for(&call.tenant, Method::POST, secrets).await?;
        let name = HeaderName::from_static;
        let request = json_body(request, call.arguments_json.clone())
            .header(name("idempotency-key"), &*id_header(&call.call_id))
            .header(name("fermata-tenant"), &*id_header(&call.tenant))
            .header(name("fermata-session-id"), &*id_header(&call.session_id))
            .header(name("fermata-run-id"), &*id_header(&call.run_id))
            .header(name("fermata-call-id"), &*id_header(&call.call_id))
            .header(name("fermata-context"), ascii_json(call.context_object()))
            .headers(trace::headers());
        let exchange = async {
            let mut response = request.send().await?;
            check_gateway(response.status())?;
            let media_type = response.headers().get(header::CONTENT_TYPE);
            let media_type = media_type.and_then(|value| value.to_str().ok());
            let mut body = Capture::of_type(media_type.unwrap_or_default());
            while !body.overflowed()
                && let Some(chunk) = response.chunk().await?
            {
                body.push(&chunk);
            }
            Ok::<_, Failure>((response.status(), body))
        };
        let exchange = tokio::time::timeout(self.timeout, exchange).await;
        let (status, body) = exchange.map_err(|_| Failure::timed_out(self.timeout))??;

        let mut answer = Answer::default();
        if status.is_redirection() {
            answer.text(format!("HTTP {status} (redirects are not followed)"));
        } else if !status.is_success() {
            answer.text(format!("HTTP {status}"));
        }
        answer.captured(body);
        Ok(answer.finish(!status.is_success(), secrets))
    }
}

fn id_header(id: &str) -> Cow<'_, str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
    utf8_percent_encode(id, ESCAPED).into()
}

/// The same JSON value, in printable ASCII on one line.
fn ascii_json(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for c in json.trim().chars() {
        match c {
            ' '..='~' => ascii.push(c),
            // JSON has these only between its tokens, and all others only inside strings.
            '\t' | '\n' | '\r' => ascii.push(' '),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(ascii, "\\u{unit:04x}");
                }
            }
        }
    }
    ascii
}

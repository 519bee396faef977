//! One attempt at a model call, for any of the APIs.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use fermata_common::{DEFAULT_TENANT, Time};
use fermata_proto as pb;
use http::{HeaderMap, HeaderName, HeaderValue};
use humantime::format_duration;
use tokio::time::timeout;

use super::{
    Failure, Model, ModelError, OnDelta, Turn, anthropic,
    api::Api,
    chat,
    failure::{self, Secrets},
    partial::PartialTurn,
    price::Price,
    quirks,
    request::Settings,
    responses,
    stream::{self, Body},
    transport::Transport,
};
use crate::agent::{prompt::Prompt, secret_file::SecretFile};

const ERROR_BODY_BYTES: usize = 64 * 1024;

pub(super) struct HttpModel {
    pub api: Api,
    pub name: String,
    pub settings: Settings,
    pub lower_limit: Option<LowerLimit>,
    pub transport: Transport,
    pub deadlines: Deadlines,
    pub secrets: Secrets,
    pub header_files: Vec<HeaderFile>,
    pub price: Price,
}

pub(super) struct HeaderFile {
    pub name: HeaderName,
    pub prefix: &'static str,
    pub file: SecretFile,
}

/// For a server that refuses the output limit which the runner chose.
pub(super) struct LowerLimit {
    settings: Settings,
    /// Set once it has helped, so that only one request is refused.
    needed: AtomicBool,
}

impl LowerLimit {
    pub fn new(settings: Settings) -> Self {
        Self { settings, needed: AtomicBool::new(false) }
    }
}

pub(super) struct Deadlines {
    pub idle: Duration,
    pub attempt: Duration,
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn source(&self) -> &str {
        &self.settings.source
    }

    async fn respond(&self, prompt: &Prompt, on_delta: OnDelta<'_>) -> Result<Turn, ModelError> {
        self.respond_for(DEFAULT_TENANT, prompt, on_delta).await
    }

    async fn respond_for(
        &self,
        tenant: &str,
        prompt: &Prompt,
        on_delta: OnDelta<'_>,
    ) -> Result<Turn, ModelError> {
        self.price.look_up().await;
        let (keys, secrets) = self.read_keys(tenant).await?;
        let outcome = timeout(self.deadlines.attempt, self.attempt(prompt, &keys, on_delta)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            let limit = format_duration(self.deadlines.attempt);
            Err(ModelError::transient(format!("the answer took more than {limit} (timeout)")))
        });
        outcome.map_err(|error| secrets.make_safe(error))
    }

    fn cost_micros(&self, usage: &pb::Usage, now: Time) -> Option<u64> {
        self.price.cost_micros(usage, now)
    }
}

impl HttpModel {
    /// The headers that come from files, and all that must not show in an error.
    async fn read_keys(&self, tenant: &str) -> Result<(HeaderMap, Cow<'_, Secrets>), ModelError> {
        let (mut headers, mut secrets) = (HeaderMap::new(), Cow::Borrowed(&self.secrets));
        for HeaderFile { name, prefix, file } in &self.header_files {
            let key = file.read(tenant).await.map_err(|error| match error.is_empty {
                true => ModelError::transient(error.to_string()),
                false => ModelError { kind: Failure::Unauthorized, message: error.to_string() },
            })?;
            secrets.to_mut().add(file.as_written(), &key);
            if let Ok(mut value) = HeaderValue::from_str(&format!("{prefix}{key}")) {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        Ok((headers, secrets))
    }

    async fn attempt(
        &self,
        prompt: &Prompt,
        keys: &HeaderMap,
        on_delta: OnDelta<'_>,
    ) -> Result<Turn, ModelError> {
        let (body, settings) = self.begin(prompt, keys).await?;
        let mut turn = read_answer(self.api, body, on_delta).await?;
        // Some servers call an answer complete although they cut it at the limit.
        if turn.stop_reason == pb::StopReason::End
            && settings.output_limit == Some(turn.usage.output_tokens)
        {
            turn.stop_reason = pb::StopReason::OutputLimit;
        }
        Ok(turn)
    }

    /// Sends the prompt, and says with which settings it was accepted.
    async fn begin(
        &self,
        prompt: &Prompt,
        keys: &HeaderMap,
    ) -> Result<(Body, &Settings), ModelError> {
        let send = |settings| self.send(write_request(self.api, settings, prompt), keys);
        let Some((lower, limit)) = self.lower_limit.as_ref().zip(self.settings.output_limit) else {
            return Ok((send(&self.settings).await?, &self.settings));
        };
        if !lower.needed.load(Relaxed) {
            match send(&self.settings).await {
                Err(error) if quirks::refuses_output_limit(&error, limit) => {}
                outcome => return Ok((outcome?, &self.settings)),
            }
        }
        let body = send(&lower.settings).await?;
        lower.needed.store(true, Relaxed);
        Ok((body, &lower.settings))
    }

    async fn send(&self, request: Vec<u8>, keys: &HeaderMap) -> Result<Body, ModelError> {
        let idle = self.deadlines.idle;
        let response = timeout(idle, self.transport.post(request, keys)).await;
        let mut response = response.map_err(|_| stream::stalled(idle))??;
        let status = response.status();
        if status.is_success() {
            return Ok(Body::of(response, idle));
        }
        let headers = std::mem::take(response.headers_mut());
        let body = Body::of(response, idle).start(ERROR_BODY_BYTES).await;
        let body = String::from_utf8_lossy(&body);
        let address = self.transport.address();
        Err(failure::from_response(&address, status, &headers, &body, SystemTime::now()))
    }
}

pub(super) fn write_request(api: Api, settings: &Settings, prompt: &Prompt) -> Vec<u8> {
    match api {
        Api::Chat => chat::request(settings, prompt),
        Api::Anthropic => anthropic::request(settings, prompt),
        Api::Responses => responses::request(settings, prompt),
    }
}

pub(super) async fn read_answer(
    api: Api,
    body: Body,
    on_delta: OnDelta<'_>,
) -> Result<Turn, ModelError> {
    let partial = PartialTurn::new(on_delta);
    match api {
        Api::Chat => stream::read(body, chat::Decoder::default(), partial).await,
        Api::Anthropic => stream::read(body, anthropic::Decoder::default(), partial).await,
        Api::Responses => stream::read(body, responses::Decoder::default(), partial).await,
    }
}

//! One attempt at a model call, for any of the APIs.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use fermata_proto as pb;
use humantime::format_duration;
use tokio::time::timeout;

use super::{
    Model, ModelError, OnDelta, Turn, anthropic,
    api::Api,
    chat,
    failure::{self, Secrets},
    partial::PartialTurn,
    quirks,
    request::Settings,
    responses,
    stream::{self, Body},
    transport::Transport,
};
use crate::agent::prompt::Prompt;

const ERROR_BODY_BYTES: usize = 64 * 1024;

pub(super) struct HttpModel {
    pub api: Api,
    pub name: String,
    pub settings: Settings,
    pub lower_limit: Option<LowerLimit>,
    pub transport: Transport,
    pub deadlines: Deadlines,
    pub secrets: Secrets,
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
        let outcome = timeout(self.deadlines.attempt, self.attempt(prompt, on_delta)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            let limit = format_duration(self.deadlines.attempt);
            Err(ModelError::transient(format!("the answer took more than {limit} (timeout)")))
        });
        outcome.map_err(|error| self.secrets.make_safe(error))
    }
}

impl HttpModel {
    async fn attempt(&self, prompt: &Prompt, on_delta: OnDelta<'_>) -> Result<Turn, ModelError> {
        let (body, settings) = self.begin(prompt).await?;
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
    async fn begin(&self, prompt: &Prompt) -> Result<(Body, &Settings), ModelError> {
        let send = |settings| self.send(write_request(self.api, settings, prompt));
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

    async fn send(&self, request: Vec<u8>) -> Result<Body, ModelError> {
        let idle = self.deadlines.idle;
        let response = timeout(idle, self.transport.post(request)).await;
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

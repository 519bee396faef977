//! The `[webhook]` table.

use std::time::Duration;

use fermata_proto as pb;
use serde::Deserialize;

use super::{Env, Mistake, Span};
use crate::webhook::{WebhookConfig, WebhookEvents, signing_key};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    url: String,
    secret_env: String,
    timeout: Option<Span>,
    events: Option<Vec<Event>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Event {
    #[serde(rename = "approval.requested")]
    ApprovalRequested,
    #[serde(rename = "approval.decided")]
    ApprovalDecided,
    #[serde(rename = "client_call.requested")]
    ClientCallRequested,
    #[serde(rename = "run.finished")]
    RunFinished,
}

impl Table {
    fn chosen(&self) -> &[Event] {
        self.events.as_deref().unwrap_or(&[Event::ApprovalRequested])
    }

    pub fn events(&self) -> WebhookEvents {
        let has = |event| self.chosen().contains(&event);
        let others = pb::NoticeKinds {
            approval_decided: has(Event::ApprovalDecided),
            client_call_requested: has(Event::ClientCallRequested),
            run_finished: has(Event::RunFinished),
        };
        WebhookEvents { approval_requested: has(Event::ApprovalRequested), others }
    }

    /// For a person to read.
    pub fn subjects(&self) -> String {
        let words = self.chosen().iter().map(|event| match event {
            Event::ApprovalRequested => "new approvals",
            Event::ApprovalDecided => "decisions",
            Event::ClientCallRequested => "client calls",
            Event::RunFinished => "ended runs",
        });
        words.collect::<Vec<_>>().join(", ")
    }

    pub fn build(&self, env: Env) -> Result<WebhookConfig, Mistake> {
        if self.chosen().is_empty() {
            return Err(Mistake::at(&["events"], "name at least one, or leave the table out"));
        }
        let url = (reqwest::Url::parse(&self.url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Mistake::at(&["url"], "must be a URL that starts with http:// or https://")
            })?;
        let secret = env(&self.secret_env).filter(|secret| !secret.trim().is_empty());
        let secret = secret.ok_or_else(|| {
            let name = &self.secret_env;
            let is_name = name.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            let message = match is_name && !name.is_empty() {
                true => format!("the environment variable {name} is not set"),
                false => "no such environment variable; give its name, not the secret".into(),
            };
            Mistake::at(&["secret_env"], message)
        })?;
        signing_key(&secret).map_err(|why| Mistake::at(&["secret_env"], why))?;
        let timeout = self.timeout.map_or(Duration::from_secs(10), |span| span.0);
        Ok(WebhookConfig { url: url.into(), secret, timeout })
    }
}

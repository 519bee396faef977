//! The `[webhook]` table.

use std::time::Duration;

use serde::Deserialize;

use super::{Env, Mistake, Span};
use crate::webhook::{WebhookConfig, signing_key};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    url: String,
    secret_env: String,
    timeout: Option<Span>,
}

impl Table {
    pub fn build(&self, env: Env) -> Result<WebhookConfig, Mistake> {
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

//! Keeps a tool's credentials out of what it returns.

use std::cmp::Reverse;

const REDACTED: &str = "[redacted]";

/// What the name of a header or query parameter says of its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Secrecy {
    /// No part of the target, so it may be rotated while an approval waits.
    Credential,
    /// Such as `projectKey` or `X-Functions-Key`: part of the target, and yet perhaps a secret.
    Unsure,
    Plain,
}

impl Secrecy {
    pub fn of(name: &str) -> Self {
        const CREDENTIALS: [&str; 11] = [
            "apikey",
            "accesskey",
            "secretkey",
            "subscriptionkey",
            "token",
            "secret",
            "password",
            "sig",
            "signature",
            "auth",
            "authorization",
        ];
        let name = name.to_ascii_lowercase().replace(['-', '_'], "");
        if name == "key" || CREDENTIALS.iter().any(|ending| name.ends_with(ending)) {
            Self::Credential
        } else if name.ends_with("key") {
            Self::Unsure
        } else {
            Self::Plain
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Secrets {
    /// Longest first, since one may contain another.
    values: Vec<String>,
}

impl Secrets {
    /// A credential. One of under four bytes would match all over ordinary text.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < 4 {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        for form in [secret, in_json, &in_json.replace('/', "\\/")] {
            if !self.values.iter().any(|known| known == form) {
                self.values.push(form.to_owned());
            }
        }
        self.values.sort_by_key(|value| Reverse(value.len()));
    }

    /// A value that may as well be a setting, such as `true`.
    pub fn add_if_long(&mut self, value: &str) {
        if value.len() >= 8 {
            self.add(value);
        }
    }

    /// A header's value, and the token in it if it reads `Bearer TOKEN` or the like.
    pub fn add_header(&mut self, value: &str) {
        self.add(value);
        if let Some((_scheme, token)) = value.trim().split_once(' ') {
            self.add(token);
        }
    }

    pub fn scrub(&self, mut text: String) -> String {
        for secret in &self.values {
            if text.contains(secret) {
                text = text.replace(secret, REDACTED);
            }
        }
        text
    }
}

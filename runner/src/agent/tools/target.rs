//! Fingerprints of where a tool's calls go. An approval holds one, and is asked again if it changes.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    config::TargetKeys,
    secrets::{Secrecy, stages_in},
};

#[derive(Clone)]
pub(super) struct Fingerprint {
    pub digest: String,
    /// The only one that releases of level 0 know for a URL. It leaves out each value whose name might be
    /// a credential's, and so cannot tell `?key=staging` from `?key=prod`.
    pub coarse: Option<String>,
}

impl Fingerprint {
    pub fn of_command(command: &[String], keys: &TargetKeys) -> Self {
        // As written, so that runners with the config in different folders agree.
        let cwd = keys.cwd.map(|cwd| cwd.to_string_lossy());
        let digest = digest(json!(["command", command, cwd, keys.env, keys.pass_env]));
        Self { digest, coarse: None }
    }

    pub fn of_url(url: &Url, keys: &TargetKeys) -> Self {
        let mut origin = url.origin().ascii_serialization();
        // A user's name with no password is itself the credential.
        let mut password = url.username();
        if let Some(word) = url.password().filter(|word| !word.is_empty()) {
            origin = format!("{}@{origin}", url.username());
            password = word;
        }
        let pairs = url.query().unwrap_or_default().split('&');
        let split = |pair| str::split_once(pair, '=').unwrap_or_default();
        let (masked_query, query): (Vec<_>, Vec<_>) =
            pairs.partition(|&pair| is_masked(split(pair).0));
        let (masked_headers, headers): (Vec<_>, Vec<_>) = (keys.headers.iter())
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .partition(|(name, _)| is_masked(name));
        let coarse = digest(json!(["url", origin, url.path(), query, headers, keys.headers_env]));
        let files = keys.headers_file;
        let coarse = if files.is_empty() { coarse } else { digest(json!([coarse, files])) };

        let masked = masked_query.into_iter().map(split).chain(masked_headers);
        let rest: Vec<_> = (masked.chain([("password", password)]))
            .map(|(name, value)| (name, counted_part(name, value)))
            .filter(|(_, part)| !part.is_empty())
            .collect();
        let digest = if rest.is_empty() { coarse.clone() } else { digest(json!([coarse, rest])) };
        Self { digest, coarse: Some(coarse) }
    }
}

/// A credential stays out of the digest, so that it can be rotated and nobody can test guesses at
/// it. Only a stage that it names counts, as in `sk_test_…` and `sk_live_…`.
fn counted_part(name: &str, value: &str) -> String {
    match Secrecy::of(name, value) {
        Secrecy::Credential => stages_in(value).join(" "),
        Secrecy::Unsure | Secrecy::Plain => value.to_owned(),
    }
}

/// The names that the coarse digest leaves out. Stored approvals depend on this very list.
fn is_masked(name: &str) -> bool {
    const ENDINGS: [&str; 11] = [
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
    name == "key" || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn digest(target: Value) -> String {
    fermata_common::digest(target.to_string().as_bytes())
}

//! A `[models.NAME]` table, checked and turned into a client.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, header};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Model,
    api::Api,
    client::{Deadlines, HeaderFile, HttpModel, LowerLimit},
    failure::Secrets,
    price::{Price, Rates},
    quirks::{self, Quirks},
    request::Settings,
    script::{Script, ScriptedTurn},
    transport::Transport,
};
use crate::agent::{secret_file::SecretFile, values::model_duration};
use fermata_common::http_client::is_loopback;

/// The key at fault, and what is wrong with it.
type Fault = (&'static str, String);
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Request fields that come from the run.
const RESERVED_FIELDS: [&str; 7] =
    ["model", "stream", "messages", "input", "system", "instructions", "tools"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    #[serde(default)]
    api: Api,
    base_url: Option<String>,
    #[serde(default)]
    model: String,
    /// Turns to play, in place of a provider.
    script: Option<Vec<ScriptedTurn>>,
    pub api_key_env: Option<String>,
    pub(crate) api_key_file: Option<String>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    max_tokens_field: Option<MaxTokensField>,
    #[serde(default, deserialize_with = "model_duration")]
    connect_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "model_duration")]
    idle_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "model_duration")]
    timeout: Option<Duration>,
    /// How long the driver retries transient failures.
    #[serde(default, deserialize_with = "model_duration")]
    pub retry_for: Option<Duration>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// From a header's name to the variable that holds its value.
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    /// From a header's name to the file that holds its value.
    #[serde(default)]
    pub(crate) headers_file: BTreeMap<String, String>,
    #[serde(default)]
    extra_body: toml::Table,
    stream_usage: Option<bool>,
    send_reasoning: Option<bool>,
    prompt_caching: Option<bool>,
    price: Option<Rates>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

impl ModelConfig {
    /// Makes a client, without touching the network. `env` looks a variable up.
    pub fn build(&self, base: &Path, env: Env<'_>) -> Result<Arc<dyn Model>, Fault> {
        self.price.iter().try_for_each(Rates::check).map_err(|why| ("price", why))?;
        let price = self.price.map(Price::Given);
        if let Some(turns) = &self.script {
            if self.base_url.is_some() || !self.model.is_empty() {
                return Err(("script", "give `script`, or else `model` and `base_url`".into()));
            }
            return Ok(Arc::new(Script::new(turns, price).map_err(|why| ("script", why))?));
        }
        self.check_values()?;
        let url = self.endpoint().map_err(|message| ("base_url", message))?;
        let (headers, secrets) = self.request_headers(env)?;
        let quirks = Quirks::of(url.host_str().unwrap_or_default(), &self.model);
        let mut fields = self.body_fields(quirks)?;
        let settings = |fields| Settings {
            source: self.source(&url),
            quirks,
            send_reasoning: self.send_reasoning.unwrap_or(true),
            prompt_caching: self.prompt_caching.unwrap_or(true),
            ..Settings::with_fields(fields)
        };
        let mut lower_limit = None;
        if self.api == Api::Anthropic && !fields.contains_key("max_tokens") {
            let budget = fields.get("thinking").and_then(|it| it["budget_tokens"].as_u64());
            let [roomy, lower] = quirks::anthropic_output_limits(budget.unwrap_or(0));
            fields.insert("max_tokens".into(), json!(lower));
            lower_limit = Some(LowerLimit::new(settings(fields.clone())));
            fields.insert("max_tokens".into(), json!(roomy));
        }
        let settings = settings(fields);
        let connect_timeout = self.connect_timeout.unwrap_or(Duration::from_secs(10));
        Ok(Arc::new(HttpModel {
            api: self.api,
            name: self.model.clone(),
            price: price.unwrap_or_else(|| Price::listed(&self.model, url.as_str())),
            transport: Transport::new(url, headers, connect_timeout),
            deadlines: Deadlines {
                idle: self.idle_timeout.unwrap_or(Duration::from_secs(5 * 60)),
                attempt: self.timeout.unwrap_or(Duration::from_secs(30 * 60)),
            },
            settings,
            lower_limit,
            secrets,
            header_files: self.header_files(base)?,
        }))
    }

    pub fn is_scripted(&self) -> bool {
        self.script.is_some()
    }

    /// The header that the key goes in, and what stands before it there.
    fn key_header(&self) -> (HeaderName, &'static str) {
        match self.api {
            Api::Anthropic => (HeaderName::from_static("x-api-key"), ""),
            Api::Chat | Api::Responses => (header::AUTHORIZATION, "Bearer "),
        }
    }

    fn header_files(&self, base: &Path) -> Result<Vec<HeaderFile>, Fault> {
        let mut files = Vec::new();
        if let Some(path) = &self.api_key_file {
            let (name, prefix) = self.key_header();
            let file = SecretFile::new(path, base).map_err(|why| ("api_key_file", why))?;
            files.push(HeaderFile { name, prefix, file });
        }
        for (name, path) in &self.headers_file {
            let fault = |message| ("headers_file", message);
            let file =
                SecretFile::new(path, base).map_err(|why| fault(format!("{name}: {why}")))?;
            files.push(HeaderFile { name: header_name(name).map_err(fault)?, prefix: "", file });
        }
        Ok(files)
    }

    fn check_values(&self) -> Result<(), Fault> {
        let zero = Some(Duration::ZERO);
        let bad_temperature = self.temperature.is_some_and(|t| !t.is_finite() || t < 0.0);
        let (chat, anthropic) = (self.api == Api::Chat, self.api == Api::Anthropic);
        let only_chat = "applies only to api = \"openai\"";
        let faults = [
            ("model", self.model.trim().is_empty(), "is required: the provider's name for it"),
            (
                "api_key_file",
                self.api_key_file.is_some() && self.api_key_env.is_some(),
                "and api_key_env cannot both be given",
            ),
            ("temperature", bad_temperature, "must be a number, 0 or more"),
            ("max_output_tokens", self.max_output_tokens == Some(0), "must be at least 1"),
            ("connect_timeout", self.connect_timeout == zero, "must be more than zero"),
            ("idle_timeout", self.idle_timeout == zero, "must be more than zero"),
            ("timeout", self.timeout == zero, "must be more than zero"),
            ("max_tokens_field", self.max_tokens_field.is_some() && !chat, only_chat),
            ("stream_usage", self.stream_usage.is_some() && !chat, only_chat),
            (
                "prompt_caching",
                self.prompt_caching.is_some() && !anthropic,
                "applies only to api = \"anthropic\"",
            ),
        ];
        match faults.into_iter().find(|(_, broken, _)| *broken) {
            Some((key, _, rule)) => Err((key, format!("{key} {rule}"))),
            None => Ok(()),
        }
    }

    /// The messages do not quote the URL, which may hold a secret by mistake.
    fn endpoint(&self) -> Result<Url, String> {
        let (default, path) = match self.api {
            Api::Chat => ("https://api.openai.com/v1", "/chat/completions"),
            Api::Anthropic => ("https://api.anthropic.com", "/v1/messages"),
            Api::Responses => ("https://api.openai.com/v1", "/responses"),
        };
        let mut url = Url::parse(self.base_url.as_deref().unwrap_or(default))
            .map_err(|error| format!("not a URL ({error}); write it like {default}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("the URL must begin with http:// or https://".into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL must not hold credentials; use api_key_env or headers_env".into());
        }
        let base = url.path().trim_end_matches('/');
        let base = base.strip_suffix(path).unwrap_or(base);
        // Anthropic's SDK takes the URL without /v1, but people write it both ways.
        let base = match self.api {
            Api::Anthropic => base.strip_suffix("/v1").unwrap_or(base),
            Api::Chat | Api::Responses => base,
        };
        url.set_path(&format!("{base}{path}"));
        url.set_fragment(None);
        Ok(url)
    }

    /// Holds the host, since two providers of one model cannot read each other's signatures.
    fn source(&self, url: &Url) -> String {
        let (api, model) = (self.api.name(), &self.model);
        match url.host_str().filter(|_| !is_loopback(url)) {
            Some(host) => format!("{api}/{model}@{host}"),
            None => format!("{api}/{model}"),
        }
    }

    fn request_headers(&self, env: Env<'_>) -> Result<(HeaderMap, Secrets), Fault> {
        let mut headers = HeaderMap::new();
        let mut secrets = Secrets::default();
        let agent = concat!("fermata/", env!("CARGO_PKG_VERSION"));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(agent));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(variable) = &self.api_key_env {
            let (name, prefix) = self.key_header();
            let value = secret_header(env, variable, prefix, &mut secrets);
            headers.insert(name, value.map_err(|message| ("api_key_env", message))?);
        }
        for (name, value) in &self.headers {
            let value = HeaderValue::from_str(value)
                .map_err(|_| ("headers", format!("the value of {name:?} cannot go in a header")))?;
            headers.insert(header_name(name).map_err(|message| ("headers", message))?, value);
        }
        for (name, variable) in &self.headers_env {
            let fault = |message| ("headers_env", message);
            let value = secret_header(env, variable, "", &mut secrets).map_err(fault)?;
            headers.insert(header_name(name).map_err(fault)?, value);
        }
        Ok((headers, secrets))
    }

    /// The fields that are the same in every request.
    pub(super) fn body_fields(&self, quirks: Quirks) -> Result<Map<String, Value>, Fault> {
        let mut fields = Map::new();
        let mut set = |key: &str, value| fields.insert(key.to_owned(), value);
        set("model", json!(self.model));
        set("stream", json!(true));
        if let Some(temperature) = self.temperature {
            set("temperature", json!(temperature));
        }
        let limit_field = match (self.api, self.max_tokens_field, quirks.max_completion_tokens) {
            (Api::Responses, ..) => "max_output_tokens",
            (Api::Chat, Some(MaxTokensField::MaxCompletionTokens), _) | (Api::Chat, None, true) => {
                "max_completion_tokens"
            }
            _ => "max_tokens",
        };
        if let Some(limit) = self.max_output_tokens {
            set(limit_field, json!(limit));
        }
        if self.api == Api::Chat && self.stream_usage.unwrap_or(!quirks.no_stream_options) {
            set("stream_options", json!({ "include_usage": true }));
        }
        if self.api == Api::Responses {
            set("store", json!(false));
            if self.send_reasoning.unwrap_or(true) {
                set("include", json!(["reasoning.encrypted_content"]));
            }
        }
        if let Some(key) = RESERVED_FIELDS.iter().find(|key| self.extra_body.contains_key(**key)) {
            return Err(("extra_body", format!("{key:?} is set by the runner")));
        }
        merge(&mut fields, &self.extra_body).map_err(|message| ("extra_body", message))?;
        Ok(fields)
    }
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    let parsed = HeaderName::try_from(name).map_err(|_| format!("{name:?} is no header name"))?;
    if [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&parsed) {
        return Err(format!("{name:?} is set by the runner"));
    }
    Ok(parsed)
}

fn secret_header(
    env: Env<'_>,
    variable: &str,
    prefix: &str,
    secrets: &mut Secrets,
) -> Result<HeaderValue, String> {
    // Not quoted: this is what a key looks like when it is pasted in place of its variable.
    if variable.is_empty() || !variable.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
        return Err("expected the name of an environment variable, not its value".into());
    }
    let value = env(variable).ok_or_else(|| format!("the variable {variable} is not set"))?;
    // A value read from a file often ends in a newline.
    let value = value.trim();
    if value.is_empty() {
        return Err(format!("the variable {variable} is empty"));
    }
    let mut header = HeaderValue::from_str(&format!("{prefix}{value}"))
        .map_err(|_| format!("the value of {variable} cannot go in a header"))?;
    header.set_sensitive(true);
    secrets.add(variable, value);
    Ok(header)
}

/// Tables merge; any other value replaces.
fn merge(into: &mut Map<String, Value>, table: &toml::Table) -> Result<(), String> {
    for (key, value) in table {
        match (into.get_mut(key), value) {
            (Some(Value::Object(inner)), toml::Value::Table(table)) => merge(inner, table)?,
            _ => drop(into.insert(key.clone(), to_json(value)?)),
        }
    }
    Ok(())
}

fn to_json(value: &toml::Value) -> Result<Value, String> {
    Ok(match value {
        toml::Value::String(text) => json!(text),
        toml::Value::Integer(number) => json!(number),
        toml::Value::Float(number) if number.is_finite() => json!(number),
        toml::Value::Float(number) => return Err(format!("JSON has no number {number}")),
        toml::Value::Boolean(flag) => json!(flag),
        toml::Value::Datetime(time) => json!(time.to_string()),
        toml::Value::Array(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => {
            let mut object = Map::new();
            merge(&mut object, table)?;
            Value::Object(object)
        }
    })
}

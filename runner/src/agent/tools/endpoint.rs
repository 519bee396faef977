//! A URL that calls go to, with its headers and a client that sends nothing twice.

use std::{path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use fermata_common::client::root_cause;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use reqwest::{Client, RequestBuilder, Url, redirect};
use tokio::sync::OnceCell;

use super::{
    config::{Env, Mistake, TargetKeys},
    output::Failure,
    secrets::Secrets,
    target::Fingerprint,
};
use crate::agent::secret_file::SecretFile;
use fermata_common::http_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A call written to a connection that the server is just closing has an unknown outcome. Common
/// servers close idle ones after two seconds or more.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const OUR_HEADERS: [&str; 9] = [
    "content-length",
    "content-type",
    "transfer-encoding",
    "idempotency-key",
    "fermata-tenant",
    "fermata-session-id",
    "fermata-run-id",
    "fermata-call-id",
    "fermata-context",
];
const REDIRECTS: usize = 5;

/// Which redirects are followed. Only 307 and 308 ever are, which say that nothing was done and
/// that the same request belongs elsewhere; and never to another origin, which would get the
/// credentials.
#[derive(Clone, Copy)]
pub(super) enum Follow {
    /// For an HTTP tool, whose path says what it does, and is part of what was approved.
    TrailingSlash,
    WithinOrigin,
}

impl Follow {
    fn decide(self, attempt: redirect::Attempt) -> redirect::Action {
        let to = attempt.url();
        let is_allowed = |from: &Url| match self {
            _ if from.origin() != to.origin() => false,
            Self::WithinOrigin => true,
            Self::TrailingSlash => {
                from.path() != to.path()
                    && from.path().trim_end_matches('/') == to.path().trim_end_matches('/')
                    && from.query() == to.query()
            }
        };
        let follows = matches!(attempt.status().as_u16(), 307 | 308)
            && attempt.previous().len() <= REDIRECTS
            && attempt.previous().last().is_some_and(is_allowed);
        if follows { attempt.follow() } else { attempt.stop() }
    }
}

pub(super) struct Endpoint {
    /// Without user and password, which are in `headers`.
    url: Url,
    headers: HeaderMap,
    /// By the header's name.
    header_files: Vec<(String, SecretFile)>,
    connect_timeout: Duration,
    follow: Follow,
    client: OnceCell<Client>,
    pub secrets: Secrets,
    pub fingerprint: Fingerprint,
}

impl Endpoint {
    pub fn new(
        url: &str,
        keys: &TargetKeys,
        timeout: Duration,
        follow: Follow,
        base: &Path,
        env: Env,
    ) -> Result<Self, Mistake> {
        let mut url = (Url::parse(url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .filter(|url| url.as_str().parse::<http::Uri>().is_ok())
            .ok_or_else(|| Mistake::at(&["url"], "expected an http:// or https:// URL"))?;
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        let fingerprint = Fingerprint::of_url(&url, keys);
        if let Some(basic) = take_credentials(&mut url, &mut secrets) {
            add_header(&mut headers, "authorization", &basic)
                .map_err(|why| Mistake::at(&["url"], why))?;
        }
        for (name, value) in keys.headers {
            secrets.add_literal(name, value);
            add_header(&mut headers, name, value)
                .map_err(|why| Mistake::at(&["headers", name], why))?;
        }
        for (name, variable) in keys.headers_env {
            let at = ["headers_env", name];
            let value = env(variable).filter(|value| !value.trim().is_empty());
            let value = value.ok_or_else(|| Mistake::unset(&at, variable))?;
            secrets.add_header_variable(name, variable, &value);
            add_header(&mut headers, name, &value).map_err(|why| Mistake::at(&at, why))?;
        }
        let (mut header_files, mut taken) = (Vec::new(), headers.clone());
        for (name, path) in keys.headers_file {
            let mistake = |why| Mistake::at(&["headers_file", name], why);
            add_header(&mut taken, name, "").map_err(mistake)?;
            header_files.push((name.clone(), SecretFile::new(path, base).map_err(mistake)?));
        }
        for pair in url.query().unwrap_or_default().split('&') {
            let (name, value) = pair.split_once('=').unwrap_or_default();
            secrets.add_literal(name, value);
            secrets.add_literal(name, &percent_decoded(value));
        }
        Ok(Self {
            fingerprint,
            url,
            headers,
            header_files,
            // Shorter than the call's own, so that a host that never answers is a known failure.
            connect_timeout: CONNECT_TIMEOUT.min(timeout / 2),
            follow,
            client: OnceCell::new(),
            secrets,
        })
    }

    /// The name of a header that differs between tenants.
    pub fn header_per_tenant(&self) -> Option<&str> {
        let mut files = self.header_files.iter();
        files.find(|(_, file)| file.is_per_tenant()).map(|(name, _)| name.as_str())
    }

    /// A request with the configured headers, over a connection that all tenants share.
    pub async fn request(&self, method: Method) -> Result<RequestBuilder, Failure> {
        let mut read = Secrets::default();
        let request = self.request_for("", method, &mut read).await;
        self.secrets.note_rotated(read);
        request
    }

    /// Adds the keys that it reads to `secrets`.
    pub async fn request_for(
        &self,
        tenant: &str,
        method: Method,
        secrets: &mut Secrets,
    ) -> Result<RequestBuilder, Failure> {
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let mut headers = self.headers.clone();
        for (name, file) in &self.header_files {
            let key =
                file.read(tenant).await.map_err(|error| Failure::NotSent(error.to_string()))?;
            secrets.add_header(&key);
            add_header(&mut headers, name, &key).map_err(Failure::NotSent)?;
        }
        Ok(client.request(method, self.url.clone()).headers(headers))
    }

    async fn build_client(&self) -> Result<Client, Failure> {
        let follow = self.follow;
        let client = http_client::build(&self.url, |builder| {
            // Below this, hyper sends a request again only if no byte of it was written.
            (builder.retry(reqwest::retry::never()))
                .redirect(redirect::Policy::custom(move |attempt| follow.decide(attempt)))
                .referer(false)
                .connect_timeout(self.connect_timeout)
                .pool_idle_timeout(IDLE_TIMEOUT)
        });
        client.await.map_err(Failure::NotSent)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = root_cause(&error);
        if error.is_connect() {
            Self::short_of_room(&error)
                .unwrap_or_else(|| Self::NotSent(format!("could not connect: {cause}")))
        } else if error.is_builder() {
            Self::Refused(format!("could not make the request: {cause}"))
        } else {
            Self::NoReply(format!("the connection broke before the reply was complete: {cause}"))
        }
    }
}

/// A gateway's 502 or 504, or Cloudflare's 520 or 524, says only that it, too, got no reply.
pub(super) fn check_gateway(status: StatusCode) -> Result<(), Failure> {
    match status.as_u16() {
        502 | 504 | 520 | 524 => {
            Err(Failure::NoReply(format!("a gateway answered HTTP {status} in the tool's place")))
        }
        _ => Ok(()),
    }
}

pub(super) fn json_body(request: RequestBuilder, json: String) -> RequestBuilder {
    request.header(header::CONTENT_TYPE, HeaderValue::from_static("application/json")).body(json)
}

pub(super) fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Takes the user and password out of `url`, as a value for `Authorization`.
fn take_credentials(url: &mut Url, secrets: &mut Secrets) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let secret = url.password().filter(|password| !password.is_empty()).unwrap_or(url.username());
    secrets.add(secret);
    secrets.add(&percent_decoded(secret));
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    let basic = format!("Basic {}", BASE64_STANDARD.encode(pair));
    secrets.add_header(&basic);
    url.set_password(None).and(url.set_username("")).ok()?;
    Some(basic)
}

fn add_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    let name = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header name"))?;
    if OUR_HEADERS.contains(&name.as_str()) {
        return Err(format!("Fermata sets the header {name} itself"));
    }
    let mut value = HeaderValue::try_from(value.trim())
        .map_err(|_| format!("the value for {name} holds a control character"))?;
    value.set_sensitive(true);
    match headers.insert(&name, value) {
        Some(_) => Err(format!("the header {name} is given twice")),
        None => Ok(()),
    }
}

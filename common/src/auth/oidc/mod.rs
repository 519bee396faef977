//! OpenID Connect: an issuer's keys, and the tokens that they have signed.

mod config;
mod crypto;
mod sign_in;

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{DecodingKey, Validation, errors::ErrorKind, jwk::Jwk};
use parking_lot::RwLock;
use reqwest::{Client, RequestBuilder, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::config::{Config, Granted};
pub use self::sign_in::{Proof, SignedIn, Start};
use crate::{Error, Reason, Result, http_client, limits};

/// After this, keys are fetched again, so that one which the issuer has withdrawn stops counting.
const KEYS_FRESH_FOR: Duration = Duration::from_secs(60);
/// However many tokens name unknown keys.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_BYTES: usize = 1 << 20;
/// How far the issuer's clock may be ahead.
const SKEW_SECONDS: u64 = 60;

pub struct Issuer {
    pub(super) config: Config,
    /// Cancelled once the auth file has another table, or none.
    pub(super) replaced: CancellationToken,
    known: RwLock<Known>,
    /// Held during a fetch.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// It outlasts a failed fetch, so that an outage of the issuer signs nobody out.
    published: Option<Arc<Published>>,
    /// When the latest fetch began.
    tried: Option<Instant>,
    failure: Option<Error>,
}

struct Published {
    metadata: Metadata,
    /// Each with its `kid`.
    keys: Vec<(Option<String>, DecodingKey)>,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
    #[serde(default)]
    authorization_endpoint: String,
    #[serde(default)]
    token_endpoint: String,
    #[serde(default)]
    scopes_supported: Vec<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

impl Published {
    fn keys_for(&self, kid: &Option<String>) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter(move |(own, _)| kid.is_none() || own == kid).map(|(_, key)| key)
    }
}

impl Issuer {
    /// Fetches nothing yet.
    pub(super) fn new(config: Config) -> Arc<Self> {
        crypto::install();
        let (replaced, known, fetching) = Default::default();
        Arc::new(Self { config, replaced, known, fetching })
    }

    /// Fetches the keys again if `token` names one that is new, or if they are old.
    pub(super) async fn prepare(self: &Arc<Self>, token: &[u8]) {
        let Ok(header) = jsonwebtoken::decode_header(token) else { return };
        let (published, tried) = {
            let known = self.known.read();
            (known.published.clone(), known.tried)
        };
        let has_key = published.is_some_and(|it| it.keys_for(&header.kid).next().is_some());
        if !has_key || tried.is_none_or(|tried| tried.elapsed() > KEYS_FRESH_FOR) {
            self.refresh().await;
        }
    }

    /// Returns after a fetch that began no earlier than this call.
    async fn refresh(self: &Arc<Self>) {
        let (issuer, asked) = (self.clone(), Instant::now());
        // In a task, so that a caller who hangs up cuts no fetch short.
        let fetch = tokio::spawn(async move {
            let _turn = issuer.fetching.lock().await;
            let tried = issuer.known.read().tried;
            if tried.is_some_and(|tried| tried >= asked) {
                return;
            }
            tokio::time::sleep_until(tried.map_or(asked, |it| it + BETWEEN_FETCHES)).await;
            issuer.known.write().tried = Some(Instant::now());
            let fetched = issuer.fetch().await.inspect_err(|error| tracing::warn!("{error}"));
            let mut known = issuer.known.write();
            known.failure = fetched.map(|it| known.published = Some(it.into())).err();
        });
        _ = fetch.await;
    }

    async fn fetch(&self) -> Result<Published> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let issuer = &self.config.issuer;
        let discovery =
            format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let metadata: Metadata = ask(&discovery, Client::get).await?;
        if metadata.issuer != *issuer {
            let own = limits::clip(&metadata.issuer, limits::ID_BYTES);
            return Err(unavailable(
                issuer,
                format!("it calls itself {own:?}; set `issuer` to that"),
            ));
        }
        let KeySet { keys } = ask(&metadata.jwks_uri, Client::get).await?;
        // A set may also have keys for encryption, and of kinds that are yet to come.
        let keys = keys.into_iter().filter(|key| key["use"] != "enc").filter_map(|key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        });
        Ok(Published { metadata, keys: keys.collect() })
    }

    fn published(&self) -> Result<Arc<Published>> {
        let known = self.known.read();
        let unfetched = || unavailable(&self.config.issuer, "its keys are not fetched yet".into());
        known.published.clone().ok_or_else(|| known.failure.clone().unwrap_or_else(unfetched))
    }

    /// Gives the claims of a token that the issuer has signed for one of `audiences`.
    pub(super) fn verify(&self, token: &[u8], audiences: &[&str]) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| {
            Reason::Unauthenticated
                .because("the bearer token is not known here, and is no signed JWT")
        })?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.config.issuer]);
        validation.set_audience(audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;
        // The two cancel out for `exp`, which thus holds to the second.
        (validation.leeway, validation.reject_tokens_expiring_in_less_than) =
            (SKEW_SECONDS, SKEW_SECONDS);

        let (published, mut fault) = (self.published()?, None);
        for key in published.keys_for(&header.kid) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|it| it.into_kind()) {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm) => {}
                Err(other) => fault = Some(other),
            }
        }
        let why = match fault {
            // The key may be a new one.
            None if let Some(failure) = self.known.read().failure.clone() => return Err(failure),
            None => "is not signed by a key of the issuer".to_owned(),
            Some(ErrorKind::ExpiredSignature) => "has expired".to_owned(),
            Some(ErrorKind::ImmatureSignature) => "is not valid yet".to_owned(),
            Some(ErrorKind::InvalidAudience) => format!("has an audience other than {audiences:?}"),
            Some(ErrorKind::InvalidIssuer) => "is from another issuer".to_owned(),
            Some(ErrorKind::MissingRequiredClaim(claim)) => format!("lacks the claim {claim:?}"),
            Some(_) => "has claims that cannot be read".to_owned(),
        };
        Err(Reason::Unauthenticated.because(format!("the JWT {why}")))
    }
}

fn unavailable(url: &str, why: String) -> Error {
    let url = limits::clip(url, limits::ID_BYTES);
    Reason::IssuerUnavailable
        .because(format!("the sign-on provider at {url} cannot be used: {why}"))
}

/// An OAuth refusal is the caller's fault, and anything else the issuer's.
async fn ask<T: DeserializeOwned>(
    address: &str,
    request: impl FnOnce(&Client, Url) -> RequestBuilder,
) -> Result<T> {
    let exchange = async {
        let url = config::safe_url(address)?;
        let client = http_client::build(&url, |builder| builder.timeout(TIMEOUT)).await?;
        let mut response = request(&client, url).send().await.map_err(http_client::explain)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(http_client::explain)? {
            body.extend(chunk);
            limits::check_size("its answer", body.len(), REPLY_BYTES).map_err(|it| it.message)?;
        }
        Ok((response.status(), body))
    };
    let (status, body) = exchange.await.map_err(|why| unavailable(address, why))?;
    if status.is_success() {
        let unreadable =
            |error| unavailable(address, format!("its answer cannot be read: {error}"));
        return serde_json::from_slice(&body).map_err(unreadable);
    }
    let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
    match (status.as_u16(), refusal["error"].as_str(), refusal["error_description"].as_str()) {
        (400 | 401, Some(code), why) => {
            let why = format!("the sign-on provider refused: {code}. {}", why.unwrap_or_default());
            Err(Reason::Unauthenticated.because(limits::clip(why.trim_end(), 500)))
        }
        _ => Err(unavailable(address, format!("it answered HTTP {status}"))),
    }
}

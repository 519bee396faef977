//! The page's code flow, with PKCE. The browser's tab keeps all of its state, so each step may reach
//! any runner.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Issuer, ask, config::safe_url, unavailable};
use crate::{Error, Reason, Result, auth::random_hex};

#[derive(Serialize)]
pub struct Start {
    /// Where the browser goes.
    url: String,
    /// It must come back with this.
    state: String,
    verifier: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Proof {
    Code { code: String, verifier: String, redirect_uri: String },
    Renewal { refresh_token: String },
}

#[derive(Deserialize, Serialize)]
pub struct SignedIn {
    id_token: String,
    refresh_token: Option<String>,
}

impl Issuer {
    pub fn signs_people_in(&self) -> bool {
        self.config.client_id.is_some()
    }

    /// The issuer refuses a `redirect_uri` that is not registered with it.
    pub async fn start_sign_in(self: &Arc<Self>, redirect_uri: &str) -> Result<Start> {
        let (client_id, _) = self.client()?;
        self.refresh().await;
        let metadata = &self.published()?.metadata;
        let mut url = safe_url(&metadata.authorization_endpoint).map_err(|why| {
            unavailable(&metadata.issuer, format!("its authorization_endpoint: {why}"))
        })?;
        let mut scopes = self.config.scopes.clone().unwrap_or_else(|| {
            let groups = metadata.scopes_supported.iter().filter(|it| *it == "groups").cloned();
            ["profile", "email"].map(str::to_owned).into_iter().chain(groups).collect()
        });
        scopes.retain(|scope| scope != "openid");
        let (state, verifier) = (random_hex(), random_hex());
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", client_id),
            ("redirect_uri", redirect_uri),
            ("scope", format!("openid {}", scopes.join(" ")).trim_end()),
            ("state", &state),
            ("nonce", &nonce_of(&verifier)),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok(Start { url: url.into(), state, verifier })
    }

    pub async fn finish_sign_in(self: &Arc<Self>, proof: &Proof) -> Result<SignedIn> {
        let (client_id, secret) = self.client()?;
        if self.published().is_err() {
            self.refresh().await;
        }
        let metadata = &self.published()?.metadata;
        let mut form = match proof {
            Proof::Code { code, verifier, redirect_uri } => vec![
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", verifier),
                ("redirect_uri", redirect_uri),
            ],
            Proof::Renewal { refresh_token } => {
                vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)]
            }
        };
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let takes_basic =
            methods.is_empty() || methods.iter().any(|it| it == "client_secret_basic");
        let in_header = secret.as_deref().filter(|_| takes_basic);
        if in_header.is_none() {
            form.push(("client_id", client_id));
            form.extend(secret.as_deref().map(|secret| ("client_secret", secret)));
        }
        let signed_in: SignedIn = ask(&metadata.token_endpoint, |client, url: Url| {
            let request = client.post(url).form(&form);
            match in_header {
                Some(secret) => request.basic_auth(encoded(client_id), Some(encoded(secret))),
                None => request,
            }
        })
        .await?;

        self.prepare(signed_in.id_token.as_bytes()).await;
        let claims = self.verify(signed_in.id_token.as_bytes(), &[client_id])?;
        if matches!(proof, Proof::Code { verifier, .. } if claims["nonce"] != nonce_of(verifier)) {
            return Err(Reason::Unauthenticated.because("the code belongs to another sign-in"));
        }
        Ok(signed_in)
    }

    /// The client's id, and its secret if it has one. A store reads the same table, and needs neither.
    fn client(&self) -> Result<(&str, Option<String>)> {
        let id = self.config.client_id.as_deref();
        let id = id.ok_or_else(|| Error::invalid("the auth file's [oidc] has no client_id"))?;
        let secret = self.config.client_secret_env.as_ref().map(|name| {
            let unset = |_| Error::invalid(format!("the runner's variable {name} is not set"));
            std::env::var(name).map(|secret| secret.trim().to_owned()).map_err(unset)
        });
        Ok((id, secret.transpose()?))
    }
}

/// Ties the ID token to the tab that asked, also at an issuer that ignores PKCE.
fn nonce_of(verifier: &str) -> String {
    crate::digest(format!("nonce {verifier}").as_bytes())
}

/// OAuth wants both halves of basic authentication encoded as in a form.
fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

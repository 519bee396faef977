//! Bearer tokens, of the auth file or of an OpenID Connect issuer: from a request's headers to a [`Principal`].

mod file;
pub mod oidc;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::HeaderMap;
use parking_lot::RwLock;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

pub use file::{Token, mint_token, read_tokens};

use self::file::AuthFile;
use self::oidc::{Granted, Issuer};
use crate::client::TENANT_HEADER;
use crate::{
    DEFAULT_TENANT, Error, Host, Person, Principal, Reason, Result, Role, SystemHost, Time, limits,
    reload,
};

/// The tenant of a token that picks one with each request.
const ANY_TENANT: &str = "*";

/// A server's tokens. Clones share them.
#[derive(Clone)]
pub struct Auth(Option<Arc<RwLock<Loaded>>>);

#[derive(Default)]
struct Loaded {
    tokens: Vec<Admitted>,
    issuer: Option<Arc<Issuer>>,
}

#[derive(Clone)]
struct Admitted {
    token: Token,
    revoked: CancellationToken,
}

/// What an authenticated request may do, and for how long.
#[derive(Clone, Debug)]
pub struct Access {
    pub principal: Principal,
    pub person: Person,
    /// Of a JWT.
    pub expires: Option<Time>,
    /// It could have picked any tenant.
    spans_tenants: bool,
    revoked: Option<CancellationToken>,
}

impl Auth {
    /// Lets anybody do anything.
    pub fn open() -> Self {
        Self(None)
    }

    pub fn with_tokens(tokens: Vec<Token>) -> Self {
        let auth = Self(Some(Arc::default()));
        auth.replace(AuthFile { tokens, oidc: None });
        auth
    }

    /// Reads the file now, and again on SIGHUP and whenever it changes.
    pub fn from_file(path: &Path) -> Result<Self> {
        let mut changes = reload::changes(vec![path.to_owned()]).boxed();
        let auth = Self(Some(Arc::default()));
        auth.replace(file::read(path)?);
        let (live, path) = (auth.clone(), path.to_owned());
        tokio::spawn(async move {
            while changes.next().await.is_some() {
                match file::read(&path) {
                    Ok(file) => {
                        let count = file.tokens.len();
                        live.replace(file);
                        tracing::info!(tokens = count, "reloaded the auth file");
                    }
                    Err(error) => {
                        tracing::error!(%error, "the auth file is broken; the earlier tokens stay");
                    }
                }
            }
        });
        Ok(auth)
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    pub fn issuer(&self) -> Option<Arc<Issuer>> {
        self.0.as_ref()?.read().issuer.clone()
    }

    /// As [`Self::authenticate`], after fetching the issuer's keys if the token needs that.
    pub async fn admit(&self, headers: &HeaderMap) -> Result<Access> {
        if let Some(issuer) = self.issuer() {
            issuer.prepare(bearer(headers)?).await;
        }
        self.authenticate(headers)
    }

    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Access> {
        let Some(loaded) = &self.0 else {
            let tenant = asked_tenant(headers)?.unwrap_or(DEFAULT_TENANT);
            return Ok(Access::of(Principal::anonymous(tenant), true, None));
        };
        let secret = bearer(headers)?;
        let found = find(&loaded.read().tokens, &crate::digest(secret));
        let Some(Admitted { token, revoked }) = found else {
            let unknown = || Reason::Unauthenticated.because("the bearer token is not known here");
            return Access::of_jwt(&*self.issuer().ok_or_else(unknown)?, secret, headers);
        };
        let tenant = match (token.tenant.as_str(), asked_tenant(headers)?) {
            (ANY_TENANT, asked) => asked.unwrap_or(DEFAULT_TENANT),
            (own, Some(asked)) if asked != own => {
                return Err(Reason::MissingRole.because(format!(
                    "the token {:?} is for the tenant {own:?}, not {asked:?}",
                    token.name
                )));
            }
            (own, _) => own,
        };
        let principal =
            Principal { name: token.name, tenant: tenant.to_owned(), roles: token.roles };
        Ok(Access::of(principal, token.tenant == ANY_TENANT, Some(revoked)))
    }

    /// Revokes each token that is gone or has changed. The others keep their streams.
    fn replace(&self, AuthFile { tokens, oidc }: AuthFile) {
        let Some(loaded) = &self.0 else { return };
        let Loaded { tokens: admitted, issuer } = &mut *loaded.write();
        if issuer.as_ref().map(|issuer| &issuer.config) != oidc.as_ref() {
            let earlier = std::mem::replace(issuer, oidc.map(Issuer::new));
            earlier.iter().for_each(|earlier| earlier.replaced.cancel());
        }
        let mut earlier = std::mem::take(admitted);
        for token in tokens {
            admitted.push(match earlier.iter().position(|old| old.token == token) {
                Some(index) => earlier.swap_remove(index),
                None => Admitted { token, revoked: CancellationToken::new() },
            });
        }
        earlier.iter().for_each(|old| old.revoked.cancel());
    }
}

/// 256 bits.
fn random_hex() -> String {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random bytes");
    hex::encode(bytes)
}

impl Access {
    fn of(principal: Principal, spans_tenants: bool, revoked: Option<CancellationToken>) -> Self {
        Self { principal, person: Person::default(), expires: None, spans_tenants, revoked }
    }

    fn of_jwt(issuer: &Issuer, token: &[u8], headers: &HeaderMap) -> Result<Self> {
        let claims = issuer.verify(token, &issuer.config.audiences())?;
        let Granted { principal, person, spans_tenants } =
            issuer.config.grant(&claims, asked_tenant(headers)?)?;
        let expires =
            claims["exp"].as_f64().map(|seconds| Time::from_millis((seconds * 1e3) as u64));
        Ok(Self {
            principal,
            person,
            expires,
            spans_tenants,
            revoked: Some(issuer.replaced.clone()),
        })
    }

    /// Passes if it may see figures that cover every tenant.
    pub(crate) fn require_overview(&self) -> Result<()> {
        let Principal { name, roles, .. } = &self.principal;
        if roles.contains(&Role::Admin) || (self.spans_tenants && roles.contains(&Role::Operator)) {
            return Ok(());
        }
        Err(Reason::MissingRole.because(format!(
            "this needs the role admin, or operator for the tenant {ANY_TENANT:?}, which the token {name:?} lacks"
        )))
    }

    /// Resolves, to the error that should end the request, once its token is revoked, changed or expired.
    pub fn revoked(&self) -> impl Future<Output = Error> + Send + use<> {
        let (revoked, expires) = (self.revoked.clone(), self.expires);
        async move {
            let Some(revoked) = revoked else { return std::future::pending().await };
            // A JWT holds through the second that its `exp` names.
            let left = expires.map(|time| time.since(SystemHost.now()) + Duration::from_secs(1));
            match left {
                None => revoked.cancelled().await,
                Some(left) if tokio::time::timeout(left, revoked.cancelled()).await.is_ok() => {}
                Some(_) => return Reason::Unauthenticated.because("the JWT has expired"),
            }
            Reason::Unauthenticated.because("the token was revoked or changed")
        }
    }
}

/// Compares with every token in full, so that the time taken says nothing about any of them.
fn find(tokens: &[Admitted], digest: &str) -> Option<Admitted> {
    let matches =
        |known: &&Admitted| bool::from(known.token.sha256.as_bytes().ct_eq(digest.as_bytes()));
    tokens.iter().fold(None, |found, known| Some(known).filter(matches).or(found)).cloned()
}

fn bearer(headers: &HeaderMap) -> Result<&[u8]> {
    headers
        .get(http::header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .map(|(_, token)| token.trim_ascii())
        .filter(|token| !token.is_empty())
        .ok_or_else(|| {
            Reason::Unauthenticated
                .because("a token is required: send the header `authorization: Bearer TOKEN`")
        })
}

fn asked_tenant(headers: &HeaderMap) -> Result<Option<&str>> {
    let mut values = headers.get_all(TENANT_HEADER).iter();
    let Some(value) = values.next() else { return Ok(None) };
    // A proxy that adds the header must not be overruled by a copy that its client sent.
    if values.any(|other| other != value) {
        return Err(Error::invalid(format!("the {TENANT_HEADER} header names several tenants")));
    }
    let tenant = str::from_utf8(value.as_bytes())
        .map_err(|_| Error::invalid(format!("the {TENANT_HEADER} header is not UTF-8")))?;
    limits::check_id(&format!("a tenant in the {TENANT_HEADER} header"), tenant)?;
    if tenant == ANY_TENANT {
        return Err(Error::invalid(format!("the {TENANT_HEADER} header must name one tenant")));
    }
    Ok(Some(tenant))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tonic::service::Interceptor;

    use super::*;
    use crate::client::Credentials;

    fn token(secret: &str, tenant: &str, role: Role) -> Token {
        Token::new("lead", secret, Some(tenant), vec![role]).unwrap()
    }

    fn ask(auth: &Auth, authorization: &str, tenants: &[&str]) -> Result<Access> {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", authorization.parse().unwrap());
        for tenant in tenants {
            headers
                .append(TENANT_HEADER, http::HeaderValue::from_bytes(tenant.as_bytes()).unwrap());
        }
        auth.authenticate(&headers)
    }

    #[test]
    fn only_a_known_bearer_token_passes() {
        let auth = Auth::with_tokens(vec![token("s", "acme", Role::Caller)]);
        assert_eq!(ask(&auth, "bearer  s", &[]).unwrap().principal.name, "lead");
        let digest = format!("Bearer {}", crate::digest(b"s"));
        for wrong in ["", "s", "Bearer ", "Bearer S", "Basic s", &digest] {
            assert_eq!(ask(&auth, wrong, &[]).unwrap_err().reason, Reason::Unauthenticated);
        }
    }

    #[test]
    fn the_header_picks_a_tenant_only_where_the_token_leaves_it_open() {
        let tokens = vec![token("one", "acme", Role::Caller), token("any", "*", Role::Caller)];
        let auth = Auth::with_tokens(tokens);
        let tenant = |auth, authorization, tenants: &[&str]| {
            ask(auth, authorization, tenants).map(|a| a.principal.tenant).map_err(|e| e.reason)
        };
        assert_eq!(tenant(&auth, "Bearer one", &[]).unwrap(), "acme");
        assert_eq!(tenant(&auth, "Bearer one", &["acme"]).unwrap(), "acme");
        assert_eq!(tenant(&auth, "Bearer one", &["other"]), Err(Reason::MissingRole));
        assert_eq!(tenant(&auth, "Bearer any", &[]).unwrap(), "default");
        assert_eq!(tenant(&auth, "Bearer any", &["café"]).unwrap(), "café");
        for bad in [&["a\tb"][..], &[""], &["*"], &["a", "b"]] {
            assert_eq!(tenant(&auth, "Bearer any", bad), Err(Reason::InvalidRequest));
        }
        let open = Auth::open();
        assert_eq!(tenant(&open, "", &["acme"]).unwrap(), "acme");
    }

    #[test]
    fn a_clients_credentials_arrive_with_their_accents() {
        let auth = Auth::with_tokens(vec![token("clé", "*", Role::Caller)]);
        let mut credentials = Credentials::new(Some("clé\r\n"), Some("café")).unwrap();
        let request = credentials.call(tonic::Request::new(())).unwrap();
        let access = auth.authenticate(&request.metadata().clone().into_headers());
        assert_eq!(access.unwrap().principal.tenant, "café");
    }

    #[test]
    fn a_reload_revokes_what_changed_and_nothing_else() {
        let secrets = ["kept", "changed", "gone"];
        let auth = Auth::with_tokens(secrets.map(|s| token(s, "acme", Role::Caller)).to_vec());
        let granted = secrets.map(|secret| ask(&auth, &format!("Bearer {secret}"), &[]).unwrap());
        let tokens =
            vec![token("changed", "acme", Role::Approver), token("kept", "acme", Role::Caller)];
        auth.replace(AuthFile { tokens, oidc: None });
        let revoked = granted.map(|access| access.revoked().now_or_never().is_some());
        assert_eq!(revoked, [false, true, true]);
    }
}

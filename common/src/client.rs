//! The client's side of a connection to a runner or a store.

use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use http::Uri;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

use crate::{Error, Result, limits, reload, tls};

/// The header by which a request picks its tenant.
pub(crate) const TENANT_HEADER: &str = "fermata-tenant";

pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(20);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct ClientTls {
    /// The authority that signed the server's certificate. Default: the system's.
    pub ca: Option<PathBuf>,
    /// The client's own certificate, for mutual TLS.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl ClientTls {
    /// Yields on SIGHUP and whenever the files change. `None` if there are no files.
    pub fn changes(&self) -> Option<BoxStream<'static, ()>> {
        let paths = [&self.ca, &self.cert, &self.key].into_iter().flatten().cloned();
        self.is_set().then(|| reload::changes(paths.collect()).boxed())
    }

    fn is_set(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.key.is_some()
    }

    fn config(&self) -> Result<ClientTlsConfig> {
        tls::install_provider();
        let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let config = match &self.ca {
            Some(path) => config.trust_anchors(tls::authorities(path)?.roots),
            None => config.with_native_roots(),
        };
        match (&self.cert, &self.key) {
            (None, None) => Ok(config),
            (Some(cert), Some(key)) => {
                // tonic would find the same faults, without naming the file.
                tls::identity(cert, key)?;
                Ok(config.identity(Identity::from_pem(tls::read(cert)?, tls::read(key)?)))
            }
            _ => Err(Error::invalid("a client certificate and its key must be given together")),
        }
    }
}

/// Takes `http://host:port`, `https://host:port` or `host:port`. The last means TLS if any of `tls` is set.
pub fn endpoint(url: &str, tls: &ClientTls) -> Result<Endpoint> {
    let uri = parse_url(url, tls.is_set())?;
    let endpoint = Endpoint::from(uri.clone())
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    if uri.scheme_str() == Some("http") {
        return Ok(endpoint);
    }
    // An IPv6 address is bracketed in a URL, and bare in a certificate.
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    endpoint
        .tls_config(tls.config()?.domain_name(host))
        .map_err(|error| Error::invalid(format!("cannot set up TLS for {url}: {}", causes(&error))))
}

fn parse_url(url: &str, has_tls: bool) -> Result<Uri> {
    let url = url.trim();
    if url.contains('@') {
        return Err(Error::invalid("a server's URL takes no user or password; use a token"));
    }
    let scheme = match (url.contains("://"), has_tls) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let malformed = || {
        Error::invalid(format!(
            "{url:?} is not a server's address; write http://HOST:PORT or https://HOST:PORT"
        ))
    };
    let uri: Uri = format!("{scheme}{url}").parse().map_err(|_| malformed())?;
    let (host, authority) = uri.host().zip(uri.authority()).ok_or_else(malformed)?;
    let bad_port = uri.port().is_none() && authority.as_str() != host;
    if host.is_empty() || bad_port || uri.path() != "/" || uri.query().is_some() {
        return Err(malformed());
    }
    match uri.scheme_str() {
        Some("http") if has_tls => Err(Error::invalid(format!(
            "certificates were given, but {url} does not use TLS; write https://"
        ))),
        Some("http" | "https") => Ok(uri),
        _ => Err(malformed()),
    }
}

/// An error with its sources. A transport error alone says little more than "transport error".
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    chain(error).skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Only the last of [`causes`].
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    chain(error).last().unwrap_or(error).to_string()
}

fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// Adds a bearer token and a tenant to each request.
#[derive(Clone, Default)]
pub struct Credentials {
    authorization: Option<AsciiMetadataValue>,
    tenant: Option<AsciiMetadataValue>,
}

impl Credentials {
    /// An empty token or tenant counts as none, as an empty variable would.
    pub fn new(token: Option<&str>, tenant: Option<&str>) -> Result<Self> {
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let tenant = tenant.filter(|tenant| !tenant.is_empty());
        tenant.map(|tenant| limits::check_id("the tenant", tenant)).transpose()?;
        Ok(Self {
            authorization: token
                .map(|t| header("the token", &format!("Bearer {t}")))
                .transpose()?,
            tenant: tenant.map(|tenant| header("the tenant", tenant)).transpose()?,
        })
    }
}

fn header(what: &str, text: &str) -> Result<AsciiMetadataValue> {
    AsciiMetadataValue::try_from(text.as_bytes())
        .map_err(|_| Error::invalid(format!("{what} holds a control character")))
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(mut authorization) = self.authorization.clone() {
            authorization.set_sensitive(true);
            request.metadata_mut().insert("authorization", authorization);
        }
        if let Some(tenant) = self.tenant.clone() {
            request.metadata_mut().insert(TENANT_HEADER, tenant);
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_address_uses_tls_only_with_certificates() {
        assert_eq!(parse_url("store:7421", false).unwrap(), "http://store:7421/");
        assert_eq!(parse_url(" [::1]:7421", true).unwrap(), "https://[::1]:7421/");
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for url in ["", ":7421", "ftp://a:1", "a:port", "a:70000", "http://a:1/path", "a b:1"] {
            assert!(parse_url(url, false).is_err(), "{url}");
        }
        assert!(parse_url("http://a:1", true).unwrap_err().message.contains("https://"));
        assert!(!parse_url("http://me:secret@a:1", false).unwrap_err().message.contains("secret"));
    }
}

//! Certificates and keys from PEM files, with errors that name the file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{Accept, TlsAcceptor};

use crate::{Error, Result, reload};

/// Whether a connection failed because a certificate was refused, which no retry will mend.
pub fn is_about_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error does not give what it wraps as its source.
    let inner = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || inner.map(|inner| inner as _).or(error.source()).is_some_and(is_about_certificate)
}

/// What a server presents, and whom it lets in.
#[derive(Clone, Debug)]
pub struct ServerTls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, each client must present a certificate that this authority signed.
    pub client_ca: Option<PathBuf>,
}

/// A server's side of the handshake, with the certificates that are current.
#[derive(Clone)]
pub struct Acceptor(Arc<RwLock<Arc<ServerConfig>>>);

impl Acceptor {
    /// Loads the files now, and again on SIGHUP and whenever they change.
    pub fn start(files: ServerTls) -> Result<Self> {
        let paths = [&files.cert, &files.key].into_iter().chain(&files.client_ca).cloned();
        let mut changes = reload::changes(paths.collect()).boxed();
        let acceptor = Self(Arc::new(RwLock::new(files.load()?)));
        let live = acceptor.clone();
        tokio::spawn(async move {
            while changes.next().await.is_some() {
                match files.load() {
                    Ok(config) => {
                        *live.0.write() = config;
                        tracing::info!("reloaded the TLS files");
                    }
                    Err(error) => {
                        tracing::error!(%error, "the TLS files are broken; the earlier ones stay");
                    }
                }
            }
        });
        Ok(acceptor)
    }

    pub(crate) fn accept(&self, tcp: TcpStream) -> Accept<TcpStream> {
        TlsAcceptor::from(self.0.read().clone()).accept(tcp)
    }
}

impl ServerTls {
    fn load(&self) -> Result<Arc<ServerConfig>> {
        let (chain, key) = identity(&self.cert, &self.key)?;
        let provider = Arc::new(provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default TLS versions");
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let roots = Arc::new(authorities(path)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider)
                    .build()
                    .map_err(|error| unusable(path, error))?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        let mut config =
            builder.with_single_cert(chain, key).map_err(|error| unusable(&self.cert, error))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// Makes ring the process's cryptography. rustls and reqwest need one to have been chosen.
pub fn install_provider() {
    // It fails only if one is installed already.
    let _ = provider().install_default();
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| unusable(path, error))?;
    }
    Ok(roots)
}

/// A certificate chain and the key that belongs to it.
pub(crate) fn identity(
    cert_path: &Path,
    key_path: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = certificates(cert_path)?;
    let key = PrivateKeyDer::from_pem_slice(&read(key_path)?).map_err(|error| match error {
        pem::Error::NoItemsFound => unusable(key_path, "it holds no unencrypted PEM private key"),
        // The parser's own words may quote a line of the key.
        _ => unusable(key_path, "it is not valid PEM"),
    })?;
    CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider()).map_err(|error| {
        unusable(key_path, format!("it is not the key of {} ({error})", cert_path.display()))
    })?;
    Ok((chain, key))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(path)?)
        .collect::<Result<_, _>>()
        .map_err(|_| unusable(path, "it is not valid PEM"))?;
    if found.is_empty() {
        return Err(unusable(path, "it holds no PEM certificate"));
    }
    Ok(found)
}

/// The file's bytes, without a byte-order mark.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use {}: {why}", path.display()))
}

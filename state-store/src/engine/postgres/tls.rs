//! libpq's TLS options, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Default)]
pub(super) struct TlsOptions {
    pub(super) mode: Option<String>,
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl TlsOptions {
    pub(super) fn connector(&self) -> Result<(SslMode, MakeRustlsConnect), String> {
        let trusts_system = self.roots.as_deref() == Some(Path::new("system"));
        let mode = self.mode.as_deref();
        let mode = mode.unwrap_or(if trusts_system { "verify-full" } else { "prefer" });
        let negotiation = match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(format!("sslmode must be {modes}"));
            }
        };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            roots: self.roots(mode, trusts_system)?,
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let private = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| format!("cannot read sslkey {}: {error}", key.display()))?;
                builder
                    .with_client_auth_cert(certificates("sslcert", certificate)?, private)
                    .map_err(|error| format!("sslcert and sslkey do not work together: {error}"))?
            }
            _ => return Err("sslcert and sslkey must be given together".into()),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((negotiation, MakeRustlsConnect::new(config)))
    }

    /// Whom the server's certificate must come from, if it is checked at all.
    fn roots(&self, mode: &str, trusts_system: bool) -> Result<Option<Roots>, String> {
        let usual = || Some(std::env::home_dir()?.join(".postgresql/root.crt"));
        let file = self.roots.clone().or_else(|| usual().filter(|path| path.exists()));
        let trusted = match (mode, file.filter(|_| !trusts_system)) {
            ("verify-full", None) => rustls_native_certs::load_native_certs().certs,
            // Anyone can get some certificate from a public authority.
            _ if trusts_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert".into()),
            ("disable", _) | (_, None) => return Ok(None),
            (_, Some(file)) => certificates("sslrootcert", &file)?,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(trusted.iter().cloned());
        if store.is_empty() {
            return Err("found no usable root certificate; name a file with sslrootcert".into());
        }
        Ok(Some(Roots { store, certificates: trusted }))
    }
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{option} {} holds no PEM certificate", path.display()))
        }
        found => found.map_err(|error| format!("cannot read {option} {}: {error}", path.display())),
    }
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

/// rustls checks both the issuer and the name; libpq's modes check neither, the first, or both.
#[derive(Debug)]
struct Verifier {
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let (trusted, all) = (&roots.store, self.algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, trusted, chain, now, all) {
                // `openssl req -x509` marks a self-signed certificate as an authority's, which
                // rustls refuses of a server even when that very certificate is trusted.
                Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                    if roots.certificates.contains(certificate) => {}
                verdict => verdict?,
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! The database URL, read as libpq reads it. No error quotes it, since it may hold a password.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use fermata_common::client::causes;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::hosts::Hosts;
use super::tls::TlsOptions;

/// For each address, so that a dead one leaves time to try the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Target {
    pub(super) config: Config,
    pub(super) hosts: Hosts,
    /// Hosts, ports and database, for errors and logs.
    pub(super) name: String,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        Self::read(url).map_err(|why| format!("cannot use the database URL: {why}"))
    }

    fn read(url: &str) -> Result<Self, String> {
        let (url, tls) = take_tls_options(url)?;
        let mut config: Config = url.parse().map_err(|error| describe(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("it names no host".into());
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("fermata");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        // A standby could neither write nor show every acknowledged write.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let (mode, tls) = tls.connector()?;
        // As with libpq, a Unix socket never carries TLS.
        let is_local = |host: &Host| matches!(host, Host::Unix(_));
        let is_local = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_local);
        config.ssl_mode(if is_local { tokio_postgres::config::SslMode::Disable } else { mode });
        Ok(Self { name: name(&config), hosts: Hosts::new(&config, tls)?, config })
    }
}

/// Splits off the options that `tokio-postgres` does not know.
fn take_tls_options(url: &str) -> Result<(String, TlsOptions), String> {
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err("it must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE".into());
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    // Otherwise a piece of the password would be taken for the host, and be logged as such.
    if query.contains('@') || base.matches('@').count() > 1 {
        return Err("write @ as %40 and ? as %3F in a user name, password or option".into());
    }
    let mut tls = TlsOptions::default();
    let mut others = Vec::new();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sslmode", mode)) => tls.mode = Some(mode.to_owned()),
            Some(("sslrootcert", path)) => tls.roots = Some(unescape(path).into()),
            Some(("sslcert", path)) => tls.certificate = Some(unescape(path).into()),
            Some(("sslkey", path)) => tls.key = Some(unescape(path).into()),
            _ => others.push(option),
        }
    }
    Ok((format!("{base}?{}", others.join("&")), tls))
}

fn unescape(text: &str) -> OsString {
    OsString::from_vec(percent_encoding::percent_decode_str(text).collect())
}

fn name(config: &Config) -> String {
    let mut hosts: Vec<String> = (config.get_hosts().iter())
        .map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        })
        .collect();
    if hosts.is_empty() {
        hosts.extend(config.get_hostaddrs().iter().map(ToString::to_string));
    }
    let ports = config.get_ports();
    for (index, host) in hosts.iter_mut().enumerate() {
        *host = format!("{host}:{}", ports.get(index).or(ports.first()).unwrap_or(&5432));
    }
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("{}/{database}", hosts.join(","))
}

/// Leaves out a server error's detail, which can quote stored data.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| causes(error), |refusal| refusal.message().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_target_leaves_out_the_password() {
        let url = "postgresql://me:p%40ss@one,two:6000/runs?sslmode=require&application_name=x";
        let target = Target::parse(url).unwrap();
        assert_eq!(target.name, "one:5432,two:6000/runs");
        assert_eq!(target.config.get_password(), Some(&b"p@ss"[..]));
        assert_eq!(target.config.get_application_name(), Some("x"));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("mysql://me:hunter2@db/runs", "postgres://"),
            ("host=db password=hunter2", "postgres://"),
            ("postgres://me:hunter2", "port"),
            ("postgres://me:a@hunter2@db/runs", "%40"),
            ("postgres://me:a?hunter2@db/runs", "%3F"),
            ("postgres://db/runs?password=a@hunter2", "%40"),
            ("postgres://me:hunter2@/runs", "no host"),
            ("postgres://me:hunter2@db/runs?colour=red", "colour"),
            ("postgres://me:hunter2@db/runs?sslmode=maybe", "verify-full"),
            ("postgres://me:hunter2@db/runs?sslrootcert=/no%20such.pem", "/no such.pem"),
            ("postgres://me:hunter2@db/runs?sslcert=/client.pem", "sslkey"),
            ("postgres://me:hunter2@db/runs?sslrootcert=system&sslmode=require", "verify-full"),
        ] {
            let error = Target::parse(url).err().expect(url);
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}

//! Finds the host that takes writes.
//!
//! `tokio-postgres` limits only the wait for a socket, so a host that accepts and then says nothing
//! would keep it from ever trying the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

/// For a connection, and for a small statement.
pub(super) const DEADLINE: Duration = Duration::from_secs(5);

/// What a host gets for TLS and the login, on top of `connect_timeout`.
const HANDSHAKE: Duration = Duration::from_secs(1);

type Connected =
    (Client, Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

#[derive(Clone)]
pub(super) struct Hosts {
    each: Arc<[Config]>,
    tls: MakeRustlsConnect,
    patience: Duration,
    /// Where a search begins, so that one cut short by its deadline is carried on by the next.
    first: Arc<AtomicUsize>,
}

impl Hosts {
    pub(super) fn new(config: &Config, tls: MakeRustlsConnect) -> Result<Self, String> {
        let (names, addresses) = (config.get_hosts().len(), config.get_hostaddrs().len());
        let (count, ports) = (names.max(addresses), config.get_ports().len());
        if ![0, count].contains(&names.min(addresses)) || ![0, 1, count].contains(&ports) {
            return Err("its numbers of hosts, hostaddrs and ports do not match".into());
        }
        let socket = config.get_connect_timeout().copied().unwrap_or(DEADLINE);
        let patience = match count {
            1 => DEADLINE,
            _ => socket.saturating_add(HANDSHAKE).min(DEADLINE - HANDSHAKE),
        };
        let each = (0..count).map(|index| only_host(config, index)).collect();
        Ok(Self { each, tls, patience, first: Arc::default() })
    }

    /// Goes on for as long as every host is silent, so the caller needs a deadline.
    pub(super) async fn connect(&self) -> Result<Connected, Error> {
        loop {
            let (first, count) = (self.first.load(Ordering::Relaxed), self.each.len());
            let mut refusal = None;
            for index in (first..count).chain(0..first) {
                self.first.store(index, Ordering::Relaxed);
                match timeout(self.patience, self.each[index].connect(self.tls.clone())).await {
                    Ok(Ok(connected)) => {
                        self.first.store(index, Ordering::Relaxed);
                        return Ok(connected);
                    }
                    Ok(Err(error)) => refusal = Some(error),
                    Err(_) => {}
                }
            }
            self.first.store(0, Ordering::Relaxed);
            if let Some(error) = refusal {
                return Err(error);
            }
        }
    }
}

impl deadpool_postgres::Connect for Hosts {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, connection) = Hosts::connect(self).await?;
            // The client's next call reports the connection's end.
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}

/// A `Config` cannot drop a host, so every other setting is copied.
fn only_host(all: &Config, index: usize) -> Config {
    let mut one = Config::new();
    all.get_hosts().get(index).map(|host| match host {
        Host::Tcp(name) => one.host(name),
        Host::Unix(path) => one.host_path(path),
    });
    all.get_hostaddrs().get(index).map(|address| one.hostaddr(*address));
    all.get_ports().get(index).or(all.get_ports().first()).map(|port| one.port(*port));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|name| one.application_name(name));
    all.get_connect_timeout().map(|time| one.connect_timeout(*time));
    all.get_tcp_user_timeout().map(|time| one.tcp_user_timeout(*time));
    all.get_keepalives_interval().map(|time| one.keepalives_interval(time));
    all.get_keepalives_retries().map(|count| one.keepalives_retries(count));
    one.keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle())
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs())
        .load_balance_hosts(all.get_load_balance_hosts());
    one
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_keeps_every_setting() {
        let config = |hosts: &str| {
            let settings = "options=-cx&application_name=a&connect_timeout=7&tcp_user_timeout=8\
                &keepalives=0&keepalives_idle=9&keepalives_interval=3&keepalives_retries=4\
                &sslmode=require&sslnegotiation=direct&channel_binding=require\
                &target_session_attrs=read-write&load_balance_hosts=random";
            format!("postgres://me:secret@{hosts}/runs?{settings}").parse::<Config>().unwrap()
        };
        assert_eq!(only_host(&config("one:1,two:2"), 1), config("two:2"));
    }
}

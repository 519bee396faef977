//! A bound socket, and the connections that it accepts.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::tls::Acceptor;
use crate::{Error, Result};

const BACKLOG: u32 = 4096;
const HANDSHAKES: usize = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

type Connections<Io> = BoxStream<'static, Io>;

/// Turns `HOST:PORT` into an address. Of a name's addresses it prefers IPv4.
pub async fn resolve(address: &str) -> Result<SocketAddr> {
    let found = tokio::net::lookup_host(address).await.and_then(|addresses| {
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::ErrorKind::NotFound.into())
    });
    found.map_err(|error| {
        Error::invalid(format!(
            "cannot listen on {address:?}: {error}; write HOST:PORT, such as 127.0.0.1:7420"
        ))
    })
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Acceptor>,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<Acceptor>) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // A restarted server takes its port back at once.
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket, tls })
        };
        bind().map_err(|error| Error::invalid(format!("cannot listen on {address}: {error}")))
    }

    /// With the port that the system chose, if port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn connections(
        self,
    ) -> Either<Connections<TcpStream>, Connections<TlsStream<TcpStream>>> {
        let plain = accepted(self.socket);
        let Some(tls) = self.tls else { return Either::Left(plain.boxed()) };
        // Side by side, so that a client that stalls holds up nobody else.
        let handshakes = plain.map(move |tcp| handshake(tls.clone(), tcp));
        Either::Right(handshakes.buffer_unordered(HANDSHAKES).filter_map(future::ready).boxed())
    }

    pub(super) fn for_http(self) -> Connections<Either<TcpStream, TlsStream<TcpStream>>> {
        match self.connections() {
            Either::Left(plain) => plain.map(Either::Left).boxed(),
            Either::Right(secured) => secured.map(Either::Right).boxed(),
        }
    }
}

fn accepted(socket: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(socket, |socket| async {
        loop {
            match socket.accept().await {
                Ok((tcp, _)) => {
                    // It fails only on a connection that is closed already.
                    let _ = tcp.set_nodelay(true);
                    return Some((tcp, socket));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Most likely out of descriptors. Trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    })
}

async fn handshake(tls: Acceptor, tcp: TcpStream) -> Option<TlsStream<TcpStream>> {
    let peer = tcp.peer_addr().ok()?;
    let error = match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp)).await.ok()? {
        Ok(secured) => return Some(secured),
        Err(error) => error,
    };
    // A probe that connects and leaves is not worth a line.
    if error.kind() == io::ErrorKind::InvalidData {
        tracing::warn!(%peer, %error, "a TLS handshake failed");
    }
    None
}

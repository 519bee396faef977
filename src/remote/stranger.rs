//! Tells a server of the wrong kind from one of ours that is restarting.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::http::{Response, Uri};
use tonic::{Code, Status};

/// The preface, and an empty SETTINGS frame.
const HTTP2_OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const FRAME_HEADER_BYTES: u64 = 9;
/// A proxy with no server behind it hangs up within this time, before anything is said.
const GREETING_TIME: Duration = Duration::from_millis(250);
const PROBE_TIME: Duration = Duration::from_secs(1);
/// Marks a status that [`require_grpc`] made up.
const HTTP_STATUS: &str = "fermata-http-status";

/// What answers in place of a runner or a store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stranger {
    /// It speaks HTTP/2, and answered with this status.
    WebServer(u16),
    Http1,
    WantsTls,
    LacksTls,
    NotHttp,
    HangsUp,
}

impl Stranger {
    /// From a failed TLS handshake. tonic passes rustls's errors on only as text.
    pub fn in_handshake(cause: &str) -> Option<Self> {
        if cause.contains("corrupt message") {
            return Some(Self::LacksTls);
        }
        let signs = ["HTTP/2 was not negotiated", "NoApplicationProtocol"];
        signs.iter().any(|sign| cause.contains(sign)).then_some(Self::Http1)
    }

    pub fn in_status(status: &Status) -> Option<Self> {
        status.metadata().get(HTTP_STATUS)?.to_str().ok()?.parse().ok().map(Self::WebServer)
    }
}

/// Turns an answer that is not gRPC into a status, before tonic reads a web page as messages.
pub fn require_grpc(response: Response<Body>) -> Response<Body> {
    let (headers, http) = (response.headers(), response.status());
    let kind = headers.get("content-type").map_or(&[][..], |kind| kind.as_bytes());
    if kind.starts_with(b"application/grpc") || headers.contains_key("grpc-status") {
        return response;
    }
    let code = match http.as_u16() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        // What a proxy says while the server behind it is down.
        408 | 429 | 500 | 502..=504 | 520.. => Code::Unavailable,
        _ => Code::Unimplemented,
    };
    let mut status = Status::new(code, format!("a web server or a proxy answered HTTP {http}"));
    if code == Code::Unimplemented {
        status.metadata_mut().insert(HTTP_STATUS, http.as_u16().into());
    }
    status.into_http()
}

pub enum Finding {
    Stranger(Stranger),
    /// It takes connections and says nothing, as a frozen server does too.
    Silent,
    Inconclusive,
}

/// Opens HTTP/2 on a connection of its own, and judges the first bytes that come back.
pub async fn probe(uri: &Uri) -> Finding {
    if uri.scheme_str() != Some("http") {
        return Finding::Inconclusive;
    }
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
    let Ok(Ok(mut socket)) = timeout(PROBE_TIME, TcpStream::connect(address)).await else {
        return Finding::Inconclusive;
    };
    if let Ok(Ok(0) | Err(_)) = timeout(GREETING_TIME, socket.peek(&mut [0])).await {
        return Finding::Inconclusive;
    }
    // A server that has hung up shows in the read.
    let _ = socket.write_all(HTTP2_OPENING).await;
    let (mut socket, mut start) = (socket.take(FRAME_HEADER_BYTES), Vec::new());
    let has_ended = timeout(PROBE_TIME, socket.read_to_end(&mut start)).await.is_ok();
    Finding::Stranger(match start[..] {
        [] if !has_ended => return Finding::Silent,
        [] => Stranger::HangsUp,
        // SETTINGS or GOAWAY.
        [0, _, _, 4 | 7, ..] => return Finding::Inconclusive,
        // An alert.
        [0x15, 3, ..] => Stranger::WantsTls,
        // Some servers refuse the version with a bare page.
        [b'H', b'T', b'T', b'P', ..] | [b'<', ..] => Stranger::Http1,
        _ => Stranger::NotHttp,
    })
}

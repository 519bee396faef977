//! Just enough HTTP/1.1 for the runner's requests. A full server would take CPU from what is measured.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The start of a response whose body lasts until the connection closes.
const OPEN_ENDED: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";

pub struct Connection {
    socket: TcpStream,
    buffer: Vec<u8>,
}

pub struct Request<'a> {
    pub path: &'a str,
    pub body: &'a [u8],
}

impl Connection {
    pub fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket, buffer: Vec::with_capacity(4096) })
    }

    /// `None` once the client has gone. It reads a response too, whose status is then the `path`.
    pub async fn request(&mut self) -> Result<Option<Request<'_>>> {
        self.buffer.clear();
        let head_bytes = loop {
            // A killed runner resets its idle connections.
            if self.socket.read_buf(&mut self.buffer).await.unwrap_or(0) == 0 {
                return Ok(None);
            }
            if let Some(at) = self.buffer.windows(4).position(|bytes| bytes == b"\r\n\r\n") {
                break at + 4;
            }
        };
        let end = head_bytes + content_length(str::from_utf8(&self.buffer[..head_bytes])?)?;
        self.buffer.reserve(end.saturating_sub(self.buffer.len()));
        while self.buffer.len() < end {
            ensure!(self.socket.read_buf(&mut self.buffer).await? > 0, "a request was cut off");
        }
        let (head, body) = self.buffer.split_at(head_bytes);
        let path = str::from_utf8(head)?.split(' ').nth(1).context("a request has no path")?;
        Ok(Some(Request { path, body }))
    }

    pub async fn post(&mut self, path: &str, json: &str) -> Result<()> {
        let length = json.len();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{json}"
        );
        Ok(self.socket.write_all(request.as_bytes()).await?)
    }

    pub async fn respond(&mut self, media_type: &str, body: &str) -> Result<()> {
        let length = body.len();
        let response = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        Ok(self.socket.write_all(response.as_bytes()).await?)
    }

    /// Begins an event stream, and gives the blocking socket on which to go on.
    pub async fn into_event_stream(mut self) -> Result<std::net::TcpStream> {
        self.socket.write_all(OPEN_ENDED.as_bytes()).await?;
        let socket = self.socket.into_std()?;
        socket.set_nonblocking(false)?;
        Ok(socket)
    }
}

fn content_length(head: &str) -> Result<usize> {
    let mut headers = head.lines().filter_map(|line| line.split_once(':'));
    let found = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
    Ok(found.context("a request has no content-length")?.1.trim().parse()?)
}

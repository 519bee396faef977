use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use fermata_runner::tools::{Call, Catalog, McpConfig, Output, Runs, ToolConfig, Toolset};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};

pub const SECRET: &str = "s3cret-t0ken";
/// Numbers that a float would change, and an order that a map would.
pub const EXACT: &str = r#"{"z": 123456789012345678901234567890, "a": 0.10000000000000000001}"#;
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0";

pub fn catalog(config: &str, dir: &Path) -> Result<Catalog, (Vec<String>, String)> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct File {
        tools: BTreeMap<String, ToolConfig>,
        mcp: BTreeMap<String, McpConfig>,
    }
    let file: File = toml::from_str(config).map_err(|error| (vec![], error.to_string()))?;
    Catalog::new(&file.tools, &file.mcp, dir, &|name| match name {
        "TOKEN" => Some(SECRET.into()),
        "BEARER" => Some(format!("Bearer {SECRET}")),
        "AWS_REGION" => Some("eu-west-1".into()),
        "DB_HOST" => Some("db7.internal".into()),
        "DB_PASSWORD_STAGE" | "API_TOKEN_ZONE" => Some(SECRET.into()),
        "REDIS_HOST" => Some("redis://u:Pw93kdls@cache".into()),
        "PATH" => std::env::var("PATH").ok(),
        _ => None,
    })
}

/// A config in a folder of its own.
pub struct Bench {
    pub catalog: Catalog,
    pub dir: TempDir,
}

impl Bench {
    pub fn new(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { catalog: catalog(config, dir.path()).unwrap(), dir }
    }

    pub async fn tools(&self, glob: &str) -> Result<Arc<Toolset>, String> {
        self.catalog.source(&[glob.into()])?.toolset().await
    }

    pub async fn call(&self, tool: &str, arguments: &str) -> Output {
        execute(&self.tools(tool).await.unwrap(), tool, &call(arguments)).await
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.dir.path().join(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(file)).unwrap_or_default()
    }
}

pub async fn execute(tools: &Toolset, tool: &str, call: &Call) -> Output {
    match &tools.get(tool).unwrap().runs {
        Runs::Here(executor) => executor.execute(call).await,
        Runs::AtClient { .. } => panic!("{tool} is a client tool"),
    }
}

pub fn call(arguments: &str) -> Call {
    Call {
        tenant: "acme".into(),
        session_id: "café 100%".into(),
        run_id: "run-1".into(),
        call_id: "call-1".into(),
        arguments_json: arguments.into(),
        context_json: "{\n\"who\":\"Zoë 🎻\",\"id\":18446744073709551617}".into(),
    }
}

#[track_caller]
pub fn ok(output: Output) -> String {
    match output {
        Output::Known { text, is_error: false, .. } => text,
        other => panic!("expected OK: {other:?}"),
    }
}

#[track_caller]
pub fn error(output: Output) -> String {
    match output {
        Output::Known { text, is_error: true, .. } => text,
        Output::NotSent { why } => format!("did not run: {why}"),
        other => panic!("expected ERROR: {other:?}"),
    }
}

#[track_caller]
pub fn unknown(output: Output) -> String {
    match output {
        Output::Unknown { why } => why,
        other => panic!("expected UNKNOWN: {other:?}"),
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.2000}");
}

pub async fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until the processes, whose ids are separated by white space, are dead.
pub async fn all_end(pids: &str) {
    assert!(!pids.trim().is_empty());
    for pid in pids.split_whitespace() {
        // An orphan stays a zombie where the init process reaps nothing.
        let script = "kill -0 $0 && ! grep -q '^State:.Z' /proc/$0/status";
        let probe = || Command::new("sh").args(["-c", script, pid]).output().unwrap().status;
        eventually("the process has ended", || !probe().success()).await;
    }
}

#[derive(Clone, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// Which connection it came on.
    pub peer_port: u16,
}

pub enum Act {
    Send(Vec<u8>),
    SendAndClose(Vec<u8>),
    Stall,
}

pub fn respond(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Act {
    let body = body.as_ref();
    let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.len());
    Act::Send([head.as_bytes(), body].concat())
}

/// A port that is ours and refuses connections.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// An HTTP server that can misbehave, and keeps what it was sent.
pub struct Mock {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(act: impl Fn(&Request) -> Act + Send + Sync + 'static) -> Self {
        let (socket, address) = closed_port();
        let listener = socket.listen(128).unwrap();
        let (requests, act) = (Arc::<Mutex<Vec<Request>>>::default(), Arc::new(act));
        let log = requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (log, act) = (log.clone(), act.clone());
                tokio::spawn(async move {
                    let mut stream = BufReader::new(stream);
                    while let Some(request) = read_request(&mut stream).await {
                        log.lock().push(request.clone());
                        match act(&request) {
                            Act::Send(bytes) => stream.write_all(&bytes).await.ok()?,
                            Act::SendAndClose(bytes) => return stream.write_all(&bytes).await.ok(),
                            Act::Stall => std::future::pending().await,
                        }
                    }
                    None
                });
            }
        });
        Self { address, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

async fn read_request(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let peer_port = stream.get_ref().peer_addr().ok()?.port();
    let mut lines = (&mut *stream).lines();
    let first = lines.next_line().await.ok()??;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, path) = (words.next()?, words.next()?);
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    Some(Request { method, path, headers, body: String::from_utf8(body).unwrap(), peer_port })
}

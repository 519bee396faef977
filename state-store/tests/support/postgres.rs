//! A throwaway PostgreSQL cluster. It needs `initdb` and `postgres`, and runs them as `nobody` when
//! the tests run as root.

// Several test crates include this file, and each uses a part of it.
#![allow(dead_code)]

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const USER: &str = "fermata";
pub const PASSWORD: &str = "cluster-secret";
const NOBODY: u32 = 65534;

/// Runs the server until its own standard input closes, which it does however the test ends. The
/// line that it reads, if any, names the signal to stop with.
const KEEPER: &str = r#"
"$0" "$@" </dev/null & server=$!
read -r signal
kill -CONT $server; kill -"${signal:-QUIT}" $server; wait $server
"#;

pub struct Cluster {
    folder: tempfile::TempDir,
    programs: PathBuf,
    as_nobody: bool,
    port: u16,
    keeper: Option<Child>,
}

impl Cluster {
    /// Creates a cluster and returns once it accepts connections.
    pub fn start() -> Self {
        let mut cluster = Self::create();
        // Another process may take the port between our choosing it and the server binding it.
        for _ in 0..5 {
            if cluster.try_resume() {
                return cluster;
            }
            cluster.port = free_port();
        }
        panic!("PostgreSQL did not start:\n{}", cluster.log());
    }

    fn create() -> Self {
        let folder = tempfile::Builder::new().prefix("fermata-pg").tempdir().unwrap();
        let as_nobody = fs::metadata(folder.path()).unwrap().uid() == 0;
        let cluster =
            Self { folder, programs: programs(), as_nobody, port: free_port(), keeper: None };
        cluster.hand_over(cluster.folder.path());
        let password = cluster.put_file("password", PASSWORD);
        let output = cluster
            .command(cluster.programs.join("initdb"))
            .args(["--no-sync", "--no-locale", "-E", "UTF8", "-A", "scram-sha-256", "-U", USER])
            .arg("--pwfile")
            .arg(password)
            .arg(cluster.data())
            .output()
            .expect("cannot run initdb");
        assert!(output.status.success(), "initdb: {}", String::from_utf8_lossy(&output.stderr));
        cluster.configure("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''");
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Puts PgBouncer, in transaction mode, in front of it. `settings` are further lines of its config.
    pub fn pooler(&self, settings: &str) -> Pooler {
        let (port, log) = (free_port(), self.put_file("pooler.log", ""));
        let users = self.put_file("users", &format!("{USER:?} {PASSWORD:?}\n"));
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\n\
             pool_mode = transaction\n{settings}\n",
            self.port,
            users.display()
        );
        // A copy, since `nobody` may have no way to where it is installed.
        let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
        let installed = folders.iter().map(|it| it.join("pgbouncer")).find(|it| it.is_file());
        let program = self.folder.path().join(format!("pgbouncer-{port}"));
        let copied =
            Command::new("cp").arg(installed.expect("pgbouncer is missing")).arg(&program).status();
        assert!(copied.unwrap().success());
        let keeper = (self.command("sh").args(["-c", KEEPER]).arg(program))
            .arg(self.put_file("pooler.ini", &config))
            .stdin(Stdio::piped())
            .stderr(fs::File::create(&log).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        let url = self.url().replace(&format!(":{}/", self.port), &format!(":{port}/"));
        let (pooler, deadline) = (Pooler { url, keeper }, Instant::now() + Duration::from_secs(60));
        while !fs::read_to_string(&log).unwrap().contains("process up") {
            assert!(Instant::now() < deadline, "{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
        pooler
    }

    /// Shuts down in good order, cutting off the clients.
    pub fn stop(&mut self) {
        self.end("INT");
    }

    /// Stops without a checkpoint, so that the next start recovers from the log.
    pub fn crash(&mut self) {
        self.end("QUIT");
    }

    /// Starts a stopped cluster again, on the same port.
    pub fn resume(&mut self) {
        assert!(self.try_resume(), "PostgreSQL did not start:\n{}", self.log());
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    /// Appends to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let path = self.data().join("postgresql.conf");
        writeln!(fs::OpenOptions::new().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    /// Writes a private file of the server's. Names are relative to the parent of `data/`.
    pub fn put_file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.hand_over(&path);
        path
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn try_resume(&mut self) -> bool {
        assert!(self.keeper.is_none(), "the cluster is running");
        let log = fs::File::create(self.folder.path().join("log")).unwrap();
        let keeper = self
            .command("sh")
            .args(["-c", KEEPER])
            .arg(self.programs.join("postgres"))
            .args(["-p", &self.port.to_string(), "-D"])
            .arg(self.data())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log)
            // In a group of its own, the keeper outlives a signal to the test's group and cleans up.
            .process_group(0)
            .spawn()
            .expect("cannot run sh");
        self.keeper = Some(keeper);
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline {
            let log = self.log();
            if log.contains("ready to accept connections") {
                return true;
            }
            if log.contains("database system is shut down") {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        self.crash();
        false
    }

    fn end(&mut self, signal: &str) {
        if let Some(mut keeper) = self.keeper.take() {
            if let Some(mut input) = keeper.stdin.take() {
                let _ = writeln!(input, "{signal}");
            }
            let _ = keeper.wait();
        }
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.folder.path());
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn hand_over(&self, path: &Path) {
        if self.as_nobody {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}

pub struct Pooler {
    pub url: String,
    keeper: Child,
}

impl Drop for Pooler {
    fn drop(&mut self) {
        if let Some(mut input) = self.keeper.stdin.take() {
            let _ = writeln!(input, "KILL");
        }
        let _ = self.keeper.wait();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The folder that holds `initdb`.
fn programs() -> PathBuf {
    let configured = Command::new("pg_config").arg("--bindir").output().ok();
    let configured = configured.map(|out| String::from_utf8_lossy(&out.stdout).trim().into());
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    configured
        .into_iter()
        .chain(debian.map(|version| version.path().join("bin")))
        .find(|folder: &PathBuf| folder.join("initdb").is_file())
        .expect("initdb is missing: install PostgreSQL's server programs")
}

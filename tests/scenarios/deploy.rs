//! The command lines and variables of `deploy/`, run as plain processes. Only the folders, the
//! addresses, the database and the agent's config are the test's own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use fermata_common::client::{self, ClientTls};
use pb::runner_service_client::RunnerServiceClient;
use serde_json::Value;
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client};

use crate::support::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

/// One process, as a deployment describes it.
#[derive(Clone, Default)]
struct Service {
    host: String,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    /// Kubernetes probes.
    probes: Vec<Value>,
    /// How many seconds it has between SIGTERM and SIGKILL.
    grace: u64,
}

fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(DEPLOY).join(file)).unwrap()
}

fn output(command: &mut Command) -> String {
    let done = command.current_dir(DEPLOY).output();
    let done = done.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn assignment(line: &str) -> (String, String) {
    line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).unwrap()
}

fn seconds(time: &str) -> u64 {
    humantime::parse_duration(time).unwrap().as_secs()
}

fn systemd(world: &World, unit: &str) -> Service {
    let mut service = Service { host: "localhost".into(), ..Service::default() };
    for line in read(format!("systemd/{unit}.service")).lines() {
        match line.split_once('=') {
            Some(("ExecStart", words)) => {
                service.arguments = words.split(' ').skip(1).map(str::to_owned).collect();
            }
            Some(("Environment", pair)) => service.variables.extend([assignment(pair)]),
            Some(("EnvironmentFile", file)) if !file.starts_with('-') => {
                service.variables.extend(read(localize(world, file)).lines().map(assignment));
            }
            Some(("TimeoutStopSec", time)) => service.grace = seconds(time),
            _ => {}
        }
    }
    service
}

fn compose(world: &World, file: &str) -> Vec<Service> {
    let mut command = Command::new("docker-compose");
    command.args(["-f", file, "config", "--format", "json"]);
    let project = output(command.env("FERMATA_SECRETS", world.path("secrets")));
    let project: Value = serde_json::from_str(&project).unwrap();
    let services = project["services"].as_object().unwrap().iter();
    let ours = services.filter(|(name, _)| *name != "postgres").map(|(name, service)| {
        let variables = serde_json::from_value(service["environment"].clone()).unwrap();
        assert_mounted(&variables, items(&service["volumes"]).map(|mount| &mount["target"]));
        Service {
            host: name.clone(),
            arguments: items(&service["command"]).map(text).collect(),
            variables,
            probes: Vec::new(),
            grace: service["stop_grace_period"].as_str().map_or(10, seconds),
        }
    });
    ours.collect()
}

fn kubernetes(world: &World, variant: &str) -> Vec<Service> {
    const TO_JSON: &str =
        "import json, sys, yaml; print(json.dumps([*yaml.safe_load_all(sys.argv[1])]))";
    let yaml = output(Command::new("kustomize").args(["build", variant]));
    let json = output(Command::new("python3").args(["-c", TO_JSON, &yaml]));
    let mut services = Vec::new();
    for object in serde_json::from_str::<Vec<Value>>(&json).unwrap() {
        let Some(replicas) = object["spec"]["replicas"].as_u64() else { continue };
        let pod = &object["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let mut variables = BTreeMap::new();
        if container["envFrom"][0]["secretRef"]["name"] == "fermata-runner-env" {
            variables.extend(read(world.path("secrets/runner.env")).lines().map(assignment));
        }
        for variable in items(&container["env"]) {
            let value = variable["value"].as_str().unwrap_or_default();
            variables.insert(text(&variable["name"]), value.to_owned());
        }
        assert_mounted(&variables, items(&container["volumeMounts"]).map(|m| &m["mountPath"]));
        let pre_stop = container["lifecycle"]["preStop"]["exec"]["command"][1].as_str();
        let service = Service {
            host: text(&object["metadata"]["name"]),
            arguments: items(&container["args"]).map(text).collect(),
            variables,
            probes: ["startupProbe", "livenessProbe", "readinessProbe"]
                .map(|probe| container[probe].clone())
                .into(),
            grace: pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(30)
                - pre_stop.map_or(0, |sleep| sleep.parse().unwrap()),
        };
        services.extend((0..replicas).map(|_| service.clone()));
    }
    services
}

fn assert_mounted<'a>(variables: &BTreeMap<String, String>, at: impl Iterator<Item = &'a Value>) {
    let mounts: Vec<_> = at.map(text).collect();
    for path in variables.values().filter(|value| value.starts_with('/')) {
        assert!(
            mounts.iter().any(|mount| Path::new(path).starts_with(mount)),
            "{path} is unmounted"
        );
    }
}

fn localize(world: &World, value: &str) -> String {
    let folders =
        [("/etc/fermata/config/", ""), ("/etc/fermata/", "secrets"), ("/var/lib/fermata/", "")];
    let moved = folders.iter().find_map(|(theirs, ours)| {
        Some(world.path(ours).join(value.strip_prefix(theirs)?).display().to_string())
    });
    moved.unwrap_or_else(|| value.to_owned())
}

async fn world_with_secrets() -> World {
    let world = World::with([calls("refund", "{}"), says("Refunded.")]).prepare().await;
    let programs = Path::new(EXECUTABLE).parent().unwrap().display();
    let path = format!("{programs}:{}", env::var("PATH").unwrap());
    output(Command::new("sh").arg("secrets.sh").arg(world.path("secrets")).env("PATH", path));
    let mut mint = fermata(["token", "lead", "--role", "caller,approver", "--auth"]);
    let token = output(mint.arg(world.path("secrets/runner/auth.toml")));
    fs::write(world.path("secrets/lead.token"), token).unwrap();
    world
}

struct Running<'w> {
    world: &'w World,
    service: Service,
    process: Arc<Process>,
    grpc: String,
    http: String,
}

impl<'w> Running<'w> {
    async fn start(world: &'w World, service: Service, stores: &[Self], database: &str) -> Self {
        let mut command = fermata(service.arguments.iter().map(String::as_str));
        for (name, value) in &service.variables {
            let value = match name.as_str() {
                "FERMATA_LISTEN" | "FERMATA_HTTP" => "127.0.0.1:0".to_owned(),
                "FERMATA_DATABASE_URL" => database.to_owned(),
                "FERMATA_STORE" => {
                    let urls = value.split(',').map(|url| Self::resolve(stores, url));
                    urls.collect::<Vec<_>>().join(",")
                }
                _ => localize(world, value),
            };
            command.env(name, value);
        }
        command.env("FERMATA_LOG_FORMAT", "json");
        let role = &service.arguments[0];
        let process = world.spawn(&service.host, command);
        let scheme = service.scheme();
        let grpc = format!("{scheme}://{}", process.address(role).await);
        let http = format!("{scheme}://{}", process.address(&format!("{role}-http")).await);
        Self { world, service, process, grpc, http }
    }

    /// The store that a runner would find at this URL.
    fn resolve(stores: &[Self], url: &str) -> String {
        let found = stores.iter().find(|Self { service, .. }| {
            let port = service.port("FERMATA_LISTEN");
            url == format!("{}://{}:{port}", service.scheme(), service.host)
        });
        let store = found.unwrap_or_else(|| panic!("no store is at {url}"));
        let mut check = Command::new("openssl");
        check.args(["x509", "-noout", "-checkhost", &store.service.host, "-in"]);
        assert_contains(
            &output(check.arg(store.world.path("secrets/store/tls.crt"))),
            "does match",
        );
        store.grpc.clone()
    }

    fn token(&self, name: &str) -> String {
        read(self.world.path(&format!("secrets/{name}.token"))).trim().to_owned()
    }

    fn channel(&self) -> Channel {
        let ca = (self.service.scheme() == "https").then(|| self.world.path("secrets/ca.crt"));
        let tls = ClientTls { ca, ..ClientTls::default() };
        client::endpoint(&self.grpc, &tls).unwrap().timeout(DEADLINE).connect_lazy()
    }

    fn client(&self) -> RunnerClient {
        let credentials = Credentials { token: Some(self.token("lead")), tenant: None };
        RunnerServiceClient::with_interceptor(self.channel(), credentials)
    }

    async fn get(&self, path: &str, token: &str) -> u16 {
        fermata_common::tls::install_provider();
        let authority = read(self.world.path("secrets/ca.crt"));
        let authority = reqwest::Certificate::from_pem(authority.as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]);
        let request = client.build().unwrap().get(format!("{}{path}", self.http));
        within(path, request.bearer_auth(token).send()).await.unwrap().status().as_u16()
    }

    async fn passes(&self, probe: &Value) -> bool {
        let Some(grpc) = probe.get("grpc") else {
            assert_eq!(text(&probe["httpGet"]["scheme"]).to_lowercase(), self.service.scheme());
            return self.get(&text(&probe["httpGet"]["path"]), "none").await == 200;
        };
        assert_eq!(self.service.scheme(), "http", "the kubelet's gRPC probe cannot speak TLS");
        assert_eq!(grpc["port"].to_string(), self.service.port("FERMATA_LISTEN"));
        let service = grpc["service"].as_str().unwrap_or_default().to_owned();
        let mut health = health_client::HealthClient::new(self.channel());
        let answer = health.check(HealthCheckRequest { service }).await.unwrap();
        answer.get_ref().status() == ServingStatus::Serving
    }
}

impl Service {
    fn scheme(&self) -> &'static str {
        if self.variables.contains_key("FERMATA_TLS_CERT") { "https" } else { "http" }
    }

    fn port(&self, variable: &str) -> &str {
        self.variables[variable].rsplit(':').next().unwrap()
    }
}

/// Starts the services, and sees a run through an approval. Of two runners, the first is killed.
async fn exercise(world: &World, services: Vec<Service>, database: &str) {
    let (mut stores, mut runners) = (Vec::new(), Vec::new());
    let (store_services, runner_services): (Vec<_>, Vec<_>) =
        services.into_iter().partition(|service| service.arguments[0] == "store");
    for service in store_services {
        stores.push(Running::start(world, service, &[], database).await);
    }
    for service in runner_services {
        assert!(service.grace > seconds(&service.variables["FERMATA_DRAIN_TIMEOUT"]) + 5);
        runners.push(Running::start(world, service, &stores, database).await);
    }
    for server in stores.iter().chain(&runners) {
        for probe in &server.service.probes {
            eventually("a probe", async || server.passes(probe).await.then_some(())).await;
        }
        assert_eq!(server.get("/metrics", "guessed").await, 401);
        assert_eq!(server.get("/metrics", &server.token("metrics")).await, 200);
    }

    let (first, last) = (&runners[0], runners.last().unwrap());
    let start = pb::StartRunRequest { request_id: "start".into(), ..message("Refund it") };
    let started = persist("a start", async || first.client().start_run(start.clone()).await).await;
    let pb::StartRunResponse { session_id, run_id, .. } = started.into_inner();
    let wait = pb::WaitRunRequest { session_id, run_id };
    let wait = async || {
        persist("the run", async || last.client().wait_run(wait.clone()).await).await.into_inner()
    };
    let approval_id = wait().await.session.unwrap().pending_approvals.remove(0).id;
    if runners.len() > 1 {
        first.process.kill().await;
    }
    let verdict = pb::Verdict::Approve.into();
    let decision = pb::DecideRequest { approval_id, verdict, ..Default::default() };
    persist("a decision", async || last.client().decide(decision.clone()).await).await;
    assert_eq!(wait().await.finished.unwrap().text, "Refunded.");
    assert_eq!(world.times_called("refund"), 1);

    for store in &stores {
        assert!(store.process.stop().await.success());
    }
    if let [_, liveness, readiness] = &last.service.probes[..] {
        eventually("unreadiness", async || (!last.passes(readiness).await).then_some(())).await;
        assert!(last.passes(liveness).await, "a lost store would restart the runners");
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_systemd_units_serve_a_run() {
    let world = world_with_secrets().await;
    let units = ["fermata-store", "fermata-runner"].map(|unit| systemd(&world, unit));
    exercise(&world, units.into(), "").await;
}

#[tokio::test]
#[ignore = "needs openssl and docker-compose"]
async fn the_compose_file_for_sled_serves_a_run() {
    let world = world_with_secrets().await;
    exercise(&world, compose(&world, "compose/sled.yaml"), "").await;
}

#[tokio::test]
#[ignore = "needs openssl, docker-compose and PostgreSQL's initdb"]
async fn the_compose_file_for_postgres_serves_a_run() {
    let (world, cluster) = (world_with_secrets().await, Cluster::start());
    exercise(&world, compose(&world, "compose/postgres.yaml"), &cluster.url()).await;
}

#[tokio::test]
#[ignore = "needs openssl, kustomize and PyYAML"]
async fn the_kubernetes_manifests_for_sled_serve_a_run() {
    for variant in ["kubernetes/base", "kubernetes/sled"] {
        let world = world_with_secrets().await;
        exercise(&world, kubernetes(&world, variant), "").await;
    }
}

#[tokio::test]
#[ignore = "needs openssl, kustomize, PyYAML and PostgreSQL's initdb"]
async fn the_kubernetes_manifests_for_postgres_serve_a_run() {
    let (world, cluster) = (world_with_secrets().await, Cluster::start());
    exercise(&world, kubernetes(&world, "kubernetes/postgres"), &cluster.url()).await;
}

#[test]
fn the_deployed_config_is_valid() {
    output(fermata(["check", "--config", "config/fermata.toml"]).env("OPENAI_API_KEY", "unused"));
}

#[tokio::test]
async fn every_metric_in_the_alerts_is_exported() {
    let http = ["--http", "127.0.0.1:0"];
    let world = World::with([]).store_flags(http).runner_flags(http).start().await;
    fermata_common::tls::install_provider();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut scraped = String::new();
    for (server, service) in [(world.store(), "store-http"), (world.runner(), "runner-http")] {
        let scrape = client.get(format!("http://{}/metrics", server.address(service).await)).send();
        scraped += &within("a scrape", scrape).await.unwrap().text().await.unwrap();
    }
    let exported: BTreeSet<_> =
        scraped.lines().filter_map(|l| l.split([' ', '{']).next()).collect();

    let alerts = read("prometheus/alerts.yaml");
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    let used: BTreeSet<_> = words.filter(|word| word.starts_with("fermata_")).collect();
    assert!(!used.is_empty());
    assert_eq!(used.difference(&exported).collect::<Vec<_>>(), [&""; 0]);
}

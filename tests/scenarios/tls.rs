//! TLS and mutual TLS, on every hop.

use std::fs;
use std::process::Command;

use fermata_common::client::{self, ClientTls};
use pb::runner_service_client::RunnerServiceClient;
use pb::state_store_service_client::StateStoreServiceClient;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tonic::transport::Channel;

use crate::support::*;

/// Writes an authority `NAME-ca.pem`, and a certificate `NAME.pem` with `NAME.key` that it signed.
fn issue(world: &World, name: &str) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();
    for (suffix, pem) in
        [("-ca.pem", authority.pem()), (".pem", certificate.pem()), (".key", key.serialize_pem())]
    {
        // As an editor on Windows would save it.
        let saved = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        fs::write(world.path(&format!("{name}{suffix}")), saved).unwrap();
    }
}

async fn world_with_certificates() -> World {
    let world = World::with([says("Hello.")]).prepare().await;
    for name in ["server", "client", "stranger"] {
        issue(&world, name);
    }
    world
}

fn with_tls(mut command: Command) -> Command {
    command.args(["--tls-cert", "server.pem", "--tls-key", "server.key", "--http", "127.0.0.1:0"]);
    command
}

fn with_mutual_tls(command: Command) -> Command {
    let mut command = with_tls(command);
    command.args(["--tls-client-ca", "client-ca.pem"]);
    command
}

fn channel(world: &World, address: &str, trusts: Option<&str>, shows: Option<&str>) -> Channel {
    let tls = ClientTls {
        ca: trusts.map(|name| world.path(&format!("{name}-ca.pem"))),
        cert: shows.map(|name| world.path(&format!("{name}.pem"))),
        key: shows.map(|name| world.path(&format!("{name}.key"))),
    };
    client::endpoint(address, &tls).unwrap().timeout(DEADLINE).connect_lazy()
}

async fn answers(channel: Channel) -> bool {
    let request = tonic_health::pb::HealthCheckRequest::default();
    tonic_health::pb::health_client::HealthClient::new(channel).check(request).await.is_ok()
}

async fn answers_https(world: &World, address: &str, shows: Option<&str>) -> bool {
    fermata_common::tls::install_provider();
    let read =
        |file: String| fs::read_to_string(world.path(&file)).unwrap().replace('\u{feff}', "");
    let authority = reqwest::Certificate::from_pem(read("server-ca.pem".into()).as_bytes());
    let mut client = reqwest::Client::builder().no_proxy().tls_certs_only([authority.unwrap()]);
    if let Some(name) = shows {
        let pem = read(format!("{name}.pem")) + &read(format!("{name}.key"));
        client = client.identity(reqwest::Identity::from_pem(pem.as_bytes()).unwrap());
    }
    let response = client.build().unwrap().get(format!("https://{address}/healthz")).send();
    within("an answer", response).await.is_ok_and(|response| response.status() == 200)
}

async fn complete_a_run(channel: Channel) {
    let mut runner = RunnerServiceClient::new(channel);
    let started = runner.start_run(message("Hi")).await.unwrap().into_inner();
    let wait = pb::WaitRunRequest { session_id: started.session_id, run_id: started.run_id };
    assert_eq!(runner.wait_run(wait).await.unwrap().into_inner().finished.unwrap().text, "Hello.");
}

#[tokio::test]
async fn mutual_tls_guards_every_hop() {
    let world = world_with_certificates().await;
    let store = world.spawn("store", with_mutual_tls(world.store_command(world.store_port())));
    let store_address = store.address("store").await;
    let mut command = with_mutual_tls(world.runner_command(&format!("https://{store_address}")));
    command.args([
        "--store-ca",
        "server-ca.pem",
        "--store-cert",
        "client.pem",
        "--store-key",
        "client.key",
    ]);
    let runner = world.spawn("runner", command);

    let trusted = |address: &str| channel(&world, address, Some("server"), Some("client"));
    complete_a_run(trusted(&runner.address("runner").await)).await;
    let mut ops = StateStoreServiceClient::new(trusted(&store_address));
    let listed = ops.list_sessions(pb::ListSessionsRequest::default()).await.unwrap();
    assert_eq!(listed.into_inner().sessions.len(), 1);

    for (process, service) in [(&store, "store"), (&runner, "runner")] {
        let address = process.address(service).await;
        for (trusts, shows) in [
            (None, None),
            (Some("server"), None),
            (Some("server"), Some("stranger")),
            (Some("stranger"), Some("client")),
        ] {
            let answered = answers(channel(&world, &address, trusts, shows)).await;
            assert!(!answered, "{service}: trusting {trusts:?}, showing {shows:?}");
        }
        let http = process.address(&format!("{service}-http")).await;
        assert!(!answers_https(&world, &http, None).await);
        assert!(!answers_https(&world, &http, Some("stranger")).await);
        assert!(answers_https(&world, &http, Some("client")).await);
    }
}

#[tokio::test]
async fn a_runner_that_cannot_verify_its_store_says_why_and_takes_a_mended_file() {
    let world = world_with_certificates().await;
    let store = world.spawn("store", with_tls(world.store_command(world.store_port())));
    let mut command = world.runner_command(&store.address("store").await);
    command.args(["--store-ca", "stranger-ca.pem"]);
    let runner = world.launch("runner", command).await;
    runner.logged("invalid peer certificate").await;

    fs::copy(world.path("server-ca.pem"), world.path("stranger-ca.pem")).unwrap();
    runner.logged("linked to the store").await;
    complete_a_run(runner.channel()).await;
}

#[tokio::test]
async fn dev_under_mutual_tls_still_reaches_its_store() {
    let world = world_with_certificates().await;
    let dev = world.spawn("dev", with_mutual_tls(world.dev_command()));
    complete_a_run(channel(&world, &dev.address("runner").await, Some("server"), Some("client")))
        .await;
    assert!(!answers(channel(&world, &dev.address("store").await, Some("server"), None)).await);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let world = world_with_certificates().await;
    let store = world.spawn("store", with_tls(world.store_command(world.store_port())));
    let address = store.address("store").await;
    // A client that never begins its handshake holds up nobody.
    let _silent = tokio::net::TcpStream::connect(&address).await.unwrap();

    fs::copy(world.path("stranger.key"), world.path("server.key")).unwrap();
    store.logged("the TLS files are broken").await;
    assert!(answers(channel(&world, &address, Some("server"), None)).await);

    fs::copy(world.path("stranger.pem"), world.path("server.pem")).unwrap();
    store.logged("reloaded the TLS files").await;
    assert!(answers(channel(&world, &address, Some("stranger"), None)).await);
}

#[tokio::test]
async fn an_unusable_certificate_or_key_is_named() {
    let world = world_with_certificates().await;
    for (cert, key, complaint) in [
        ("missing.pem", "server.key", "cannot use missing.pem"),
        ("server.key", "server.key", "server.key: it holds no PEM certificate"),
        ("server.pem", "server.pem", "server.pem: it holds no unencrypted PEM private key"),
        ("server.pem", "client.key", "client.key: it is not the key of server.pem"),
    ] {
        let mut command = world.store_command(world.store_port());
        command.args(["--tls-cert", cert, "--tls-key", key]);
        let store = world.spawn("store", command);
        store.logged(complaint).await;
        assert!(!store.exited().await.success());
    }
}

#[tokio::test]
async fn a_command_without_tls_is_told_that_the_server_expects_it() {
    let world = world_with_certificates().await;
    world.start_store().await;
    let runner = world.spawn("runner", with_tls(world.runner_command(&world.store_port().url())));
    let address = runner.address("runner").await;
    runner.signal(rustix::process::Signal::HUP);
    runner.logged("reloaded the TLS files").await;

    let run = world.spawn("run", fermata(["run", "Hi", "--timeout", "1h", "--runner", &address]));
    run.logged("expects TLS").await;
    assert_eq!(run.exited().await.code(), Some(6));
    world.check_history().await;
}

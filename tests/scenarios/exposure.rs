//! What a server keeps from its own tools, and from connections that say nothing.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn a_connection_that_sends_no_request_is_closed_and_quiet_streams_stay() {
    let setup = World::with([calls("refund", "{}"), says("Done.")]);
    let world = setup.runner_flags(["--http", "127.0.0.1:0"]).start().await;
    let run = world.send("Refund").await;
    let last_seq = run.paused().await.last_seq;
    let (grpc, http) =
        (world.runner().address("runner").await, world.runner().address("runner-http").await);
    let mut watch = run.watch(last_seq).await;
    fermata_common::tls::install_provider();
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = browser.post(format!("http://{http}/fermata.v1.RunnerService/WatchSession"));
    let body = json!({ "session_id": run.session_id, "after_seq": last_seq, "follow": true });
    let mut page = request.json(&body).send().await.unwrap().error_for_status().unwrap();

    let is_closed = async |(address, start): (&String, &str)| {
        let mut connection = TcpStream::connect(address).await.unwrap();
        connection.write_all(start.as_bytes()).await.unwrap();
        // A reset closes it as well.
        _ = within("the server to hang up", connection.read_to_end(&mut Vec::new())).await;
    };
    let unfinished = [
        (&grpc, ""),
        (&grpc, "PRI * HTTP/2.0"),
        (&grpc, "POST /fermata.v1.RunnerService/GetSession HTTP/1.1\r\nhost: localhost\r\n"),
        (&http, ""),
        (&http, "PRI * HTTP/2.0"),
        (&http, "GET /healthz HTTP/1.1\r\nhost: localhost\r\n"),
    ];
    futures::future::join_all(unfinished.map(is_closed)).await;

    run.next_approval().await.approve().await;
    assert_eq!(events_in(vec![next(&mut watch).await])[0].seq, last_seq + 1);
    while !within("an event", page.chunk()).await.unwrap().unwrap().starts_with(b"id: ") {}
}

/// Linux gives the private `/proc` files of a process that is not dumpable to root.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_runners_environment_is_closed_to_its_own_user() {
    use std::os::unix::{fs::MetadataExt, process::CommandExt};

    const NO_GROUP: u32 = 65534;
    let world = World::with([says("Hello.")]).prepare().await;
    let store = world.store_port();
    for (service, mut command, is_closed) in [
        ("runner", world.runner_command(&store.url()), true),
        ("runner", world.dev_command(), true),
        ("store", world.store_command(store), false),
    ] {
        if rustix::process::geteuid().is_root() {
            command.gid(NO_GROUP);
        }
        let server = world.launch(service, command).await;
        let path = |file: &str| format!("/proc/{}/{file}", server.pid());
        let environ = std::fs::metadata(path("environ")).unwrap();
        assert_eq!((environ.uid(), environ.gid()) == (0, 0), is_closed, "{service}");
        assert_contains(&std::fs::read_to_string(path("status")).unwrap(), "VmRSS");
        server.kill().await;
    }
}

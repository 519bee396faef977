//! `--runner` and `--store` at a port that is somebody else's.

use axum::http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Sends `greeting`, reads, sends `reply`, and hangs up.
async fn serve_bytes(greeting: &'static str, reply: &'static str) -> (String, Background) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let task = tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                socket.write_all(greeting.as_bytes()).await?;
                let _length = socket.read(&mut [0; 4096]).await?;
                socket.write_all(reply.as_bytes()).await
            });
        }
    });
    (url, Background::new(task))
}

/// With a timeout beyond the test's deadline, so that waiting it out fails.
async fn assert_refused(world: &World, url: &str, cause: &str) {
    for command in [["run", "Hi", "--runner"], ["sessions", "list", "--store"]] {
        let ended = ask(world, &[&command[..], &[url, "--timeout", "1h"]].concat()).await.with(6);
        assert_contains(&ended.err, cause);
        assert!(!ended.err.contains("may or may not"), "{}", ended.err);
    }
}

#[tokio::test]
async fn a_server_of_another_kind_is_named_without_waiting() {
    let world = World::with([says("Hello.")]).runner_flags(["--http", "127.0.0.1:0"]).start().await;
    for (greeting, reply, cause) in [
        ("", "HTTP/1.1 400 Bad Request\r\n\r\n", "only HTTP/1"),
        ("SSH-2.0-OpenSSH_9.6\r\n", "", "does not speak HTTP"),
        ("", "-ERR unknown command\r\n", "does not speak HTTP"),
        ("", "", "hangs up"),
    ] {
        let (url, _server) = serve_bytes(greeting, reply).await;
        assert_refused(&world, &url, cause).await;
    }
    let page = world.runner().address("runner-http").await;
    assert_refused(&world, &page, "the console's --http address").await;
    let (site, _server) = serve_http(axum::Router::new().fallback(async || "<html>")).await;
    assert_refused(&world, &site, "HTTP 200 instead of gRPC").await;
    assert_refused(&world, &world.runner().url.replace("http:", "https:"), "does not speak TLS")
        .await;

    let swapped = ask(&world, &["stats", "--store", &world.runner().url]).await.with(6);
    assert_contains(&swapped.err, "it is a runner");
    let urls = format!("{site},{}", world.runner().url);
    assert_eq!(ask(&world, &["run", "--runner", &urls, "Hi"]).await.with(0).out, "Hello.\n");
    world.spawn("runner", world.runner_command(&page)).logged("is not a store").await;
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_that_is_down_behind_a_proxy_is_waited_for() {
    let world = World::start([says("Hello.")]).await;
    let proxy = Proxy::to(world.runner().url.trim_start_matches("http://").parse().unwrap()).await;
    proxy.cut();
    let unavailable = async || (StatusCode::SERVICE_UNAVAILABLE, "no healthy upstream");
    let (gateway, _server) = serve_http(axum::Router::new().fallback(unavailable)).await;
    let [direct, behind_gateway] = [&proxy.url, &gateway]
        .map(|url| world.spawn("run", cli(&world, &["run", "--runner", url, "Hi"])));
    assert_contains(&behind_gateway.logged("Still trying").await, "HTTP 503");
    direct.logged("Still trying").await;
    proxy.heal();
    assert_eq!(direct.output().await, "Hello.");
    world.check_history().await;
}

#[tokio::test]
async fn a_server_that_says_nothing_is_reported_while_it_is_waited_for() {
    let world = World::start([says("Hello.")]).await;
    let (command, runner) = (cli(&world, &["run", "Hi"]), world.runner());
    runner.freeze();
    let run = world.spawn("run", command);
    run.logged("It is frozen, or not a runner").await;
    runner.thaw();
    assert_eq!(run.output().await, "Hello.");
    world.check_history().await;
}

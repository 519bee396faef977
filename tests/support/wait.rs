//! Waiting, with a deadline so that a broken promise fails instead of hanging.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::sync::watch;

/// Long enough for a heavily loaded machine. A passing test never waits it out.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    match tokio::time::timeout(DEADLINE, future).await {
        Ok(value) => value,
        Err(_) => panic!("gave up waiting for {what}"),
    }
}

/// Polls, for the few things that announce nothing: files, processes and the store's ops reads.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

/// Holds up a model's answer or a tool's until the test opens it. It then stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<watch::Sender<GateState>>);

#[derive(Debug, Default)]
struct GateState {
    arrivals: usize,
    open: bool,
}

impl Gate {
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Waits until `count` have come to the gate, in all.
    pub async fn reached(&self, count: usize) {
        let mut state = self.0.subscribe();
        within("an arrival at the gate", state.wait_for(|state| state.arrivals >= count))
            .await
            .unwrap();
    }

    pub async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        self.0.subscribe().wait_for(|state| state.open).await.unwrap();
    }
}

/// Ends a background task with its owner.
pub type Background = tokio_util::task::AbortOnDropHandle<()>;

/// Serves `router` on a free loopback port, and gives its URL.
pub async fn serve_http(router: axum::Router) -> (String, Background) {
    serve_http_at(([127, 0, 0, 1], 0).into(), router).await
}

pub async fn serve_http_at(address: SocketAddr, router: axum::Router) -> (String, Background) {
    use axum::serve::ListenerExt;

    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let router = router.layer(axum::extract::DefaultBodyLimit::disable());
    let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
    (url, Background::new(task))
}

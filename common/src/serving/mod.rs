//! What both servers do alike: listening, letting requests in, health, reflection and monitoring.

mod gate;
mod health;
mod inbound;
pub mod json;
mod listener;
pub mod monitoring;
mod opening;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_reflection::pb::{v1, v1alpha};
use tower::{Service, ServiceExt};

pub use gate::{Spans, caller};
pub use inbound::{Failure, inbound};
pub use listener::{Listener, resolve};

use self::opening::{OPENING_TIMEOUT, Opening};
use crate::auth::Auth;
use crate::client::{CONNECTION_WINDOW_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW_BYTES};
use crate::limits;

/// Whether the server can do its work now.
pub type Readiness = Arc<dyn Fn() -> bool + Send + Sync>;

/// On one connection. Above the runner's own limit, so that a client meets a refusal, not a queue.
const CONCURRENT_STREAMS: u32 = 2 * limits::STREAMS as u32;
/// A client that cancels many calls at once must not lose its connection.
const RESET_STREAMS: usize = 4096;
const FRAME_BYTES: u32 = 256 << 10;

/// One of Fermata's services behind `auth`, with health and reflection beside it.
pub fn routes<S>(service: S, auth: Auth, spans: Spans, ready: Readiness) -> Routes
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: NamedService + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(fermata_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
            .with_service_name(S::NAME)
            .with_service_name(health_server::SERVICE_NAME)
            .with_service_name(v1::server_reflection_server::SERVICE_NAME)
            .with_service_name(v1alpha::server_reflection_server::SERVICE_NAME)
    };
    Routes::new(gate::Gate { service, auth, spans })
        .add_service(HealthServer::new(health::Health { service: S::NAME, ready }))
        .add_service(reflection().build_v1().expect("the built-in descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the built-in descriptors are valid"))
        .prepare()
}

/// Serves until `stop`, and then until the open requests have ended.
pub async fn serve_grpc(listener: Listener, routes: Routes, stop: CancellationToken) {
    serve(listener, routes, Server::builder(), stop).await;
}

/// As [`serve_grpc`], with `others` for every request that is not gRPC.
pub async fn serve_grpc_beside(
    listener: Listener,
    grpc: Routes,
    others: axum::Router,
    stop: CancellationToken,
) {
    let grpc = grpc.into_axum_router();
    let choose = tower::service_fn(move |request: axum::extract::Request| {
        let media_type = request.headers().get(http::header::CONTENT_TYPE);
        // gRPC has no guard against other sites, so what a browser can send in plain text must not reach it.
        let is_grpc = request.version() == http::Version::HTTP_2
            && media_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
        if is_grpc { &grpc } else { &others }.clone().oneshot(request)
    });
    let routes = Routes::from(axum::Router::new().fallback_service(choose)).prepare();
    serve(listener, routes, Server::builder().accept_http1(true), stop).await;
}

async fn serve(listener: Listener, routes: Routes, server: Server, stop: CancellationToken) {
    match listener.connections() {
        Either::Left(plain) => serve_connections(plain, routes, server, stop).await,
        Either::Right(secured) => serve_connections(secured, routes, server, stop).await,
    }
}

async fn serve_connections<Io>(
    connections: impl Stream<Item = Io>,
    routes: Routes,
    server: Server,
    stop: CancellationToken,
) where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let connections = connections.map(Opening::new);
    let served = server
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(CONCURRENT_STREAMS)
        .max_frame_size(FRAME_BYTES)
        .http2_max_pending_accept_reset_streams(Some(RESET_STREAMS))
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .serve_with_incoming_shutdown(routes, connections.map(io::Result::Ok), stop.cancelled());
    if let Err(error) = served.await {
        tracing::error!(error = %crate::client::causes(&error), "the gRPC server failed");
    }
}

/// As [`serve_grpc`], for the `--http` address.
pub async fn serve_http(listener: Listener, router: axum::Router, stop: CancellationToken) {
    // `axum::serve` gives hyper no timer, and so no deadline for a request's head.
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(OPENING_TIMEOUT);
    server
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    let (mut connections, open) = (listener.for_http(), TaskTracker::new());
    while let Some(Some(io)) = stop.run_until_cancelled(connections.next()).await {
        let service = TowerToHyperService::new(router.clone());
        let (server, stop) = (server.clone(), stop.clone());
        open.spawn(async move {
            let io = TokioIo::new(Opening::new(io));
            let mut connection = std::pin::pin!(server.serve_connection(io, service));
            // A connection that fails is its client's affair.
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            }
        });
    }
    drop(connections);
    open.close();
    open.wait().await;
}

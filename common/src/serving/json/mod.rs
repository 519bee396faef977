//! A gRPC service's RPCs as JSON and server-sent events. Each request is turned into a gRPC call to
//! the service in this process, so tokens, roles and limits are the same, and no RPC has code here.

mod body;
mod call;
mod guard;
mod openapi;
mod refusal;

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    extract::{Path, Request, State},
    response::Response,
    routing::{get, post},
};
use http::header::CONTENT_TYPE;
use prost_reflect::MethodDescriptor;
use tonic::service::Routes;

pub use self::{
    body::{BODY_BYTES, data_event, event_stream, read_body, read_body_within},
    guard::{Guard, host_name},
    refusal::Refusal,
};
use crate::{Reason, auth::Auth, limits, proto_json::POOL};

struct Api {
    grpc: Routes,
    auth: Auth,
    methods: Vec<MethodDescriptor>,
}

/// Serves the RPCs of `service` that take one message, but for those in `hidden`.
pub fn router(grpc: Routes, service: &str, hidden: &[&str], guard: Guard) -> Router {
    let service = POOL.get_service_by_name(service).expect("it is one of Fermata's services");
    let is_served =
        |it: &MethodDescriptor| !it.is_client_streaming() && !hidden.contains(&it.name());
    let methods = service.methods().filter(is_served).collect();
    let api = Arc::new(Api { grpc, auth: guard.auth.clone(), methods });
    let rpcs = Router::new().route(&format!("/{}/{{method}}", service.full_name()), post(serve));
    let (described, document) = (api.clone(), Arc::new(OnceLock::new()));
    let describe = move || async move {
        let document =
            document.get_or_init(|| openapi::document(&service, &described.methods).to_string());
        ([(CONTENT_TYPE, "application/json")], document.clone())
    };
    // Like gRPC's reflection, the description is no secret.
    guard.protect(rpcs.with_state(api)).route("/openapi.json", get(describe))
}

async fn serve(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    // Before the body is read.
    let (head, body) = request.into_parts();
    api.auth.admit(&head.headers).await?;
    let method = api.methods.iter().find(|method| method.name() == name).ok_or_else(|| {
        let name = limits::clip(&name, limits::ID_BYTES);
        Reason::NoSuchMethod
            .because(format!("{name:?} is not served as JSON; /openapi.json lists what is"))
    })?;
    call::call(api.grpc.clone(), method, Request::from_parts(head, body)).await
}

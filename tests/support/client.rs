//! gRPC clients, with or without a token.

use std::{fmt::Debug, ops::Deref, sync::Arc};

use fermata_proto::{
    runner_service_client::RunnerServiceClient, state_store_service_client::StateStoreServiceClient,
};
use tonic::{
    Code, Request, Status, Streaming,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tonic_types::StatusExt;

use super::{DEADLINE, Process, within};

pub type RunnerClient = RunnerServiceClient<InterceptedService<Channel, Credentials>>;
pub type StoreClient = StateStoreServiceClient<InterceptedService<Channel, Credentials>>;

/// The default sends neither a token nor a tenant.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub token: Option<String>,
    pub tenant: Option<String>,
}

impl Credentials {
    /// Those of a token that was given to [`super::Setup::token`].
    pub fn of(name: &str) -> Self {
        Self { token: Some(secret_of(name)), tenant: None }
    }

    pub fn in_tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.to_owned()), ..self }
    }
}

pub fn secret_of(token_name: &str) -> String {
    format!("bearer-secret-of-{token_name}")
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata_mut();
        if let Some(token) = &self.token {
            headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        if let Some(tenant) = &self.tenant {
            headers.insert("fermata-tenant", tenant.parse().unwrap());
        }
        Ok(request)
    }
}

/// A process that serves gRPC.
#[derive(Clone)]
pub struct Server {
    process: Arc<Process>,
    pub url: String,
    channel: Channel,
    credentials: Credentials,
}

impl Server {
    /// Waits until the process has `service` listening.
    pub async fn listening(process: Arc<Process>, service: &str) -> Self {
        let url = format!("http://{}", process.address(service).await);
        let channel = Endpoint::from_shared(url.clone()).unwrap().timeout(DEADLINE).connect_lazy();
        Self { process, url, channel, credentials: Credentials::default() }
    }

    /// The same server, called with other credentials.
    pub fn with(&self, credentials: Credentials) -> Self {
        Self { credentials, ..self.clone() }
    }

    pub fn process(&self) -> Arc<Process> {
        self.process.clone()
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn client(&self) -> RunnerClient {
        RunnerServiceClient::with_interceptor(self.channel(), self.credentials.clone())
    }

    pub fn store_client(&self) -> StoreClient {
        StateStoreServiceClient::with_interceptor(self.channel(), self.credentials.clone())
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

pub fn http_client() -> reqwest::Client {
    fermata_common::tls::install_provider();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(DEADLINE).build().unwrap()
}

/// The next message of a stream that must neither fail nor end.
pub async fn next<T>(stream: &mut Streaming<T>) -> T {
    within("a message", stream.message()).await.unwrap().expect("the stream ended")
}

/// The remaining messages of a stream that must end well.
pub async fn rest<T>(mut stream: Streaming<T>) -> Vec<T> {
    let mut messages = Vec::new();
    while let Some(message) = within("the stream's end", stream.message()).await.unwrap() {
        messages.push(message);
    }
    messages
}

/// Asserts a refusal with this code and `ErrorInfo` reason, and gives its message.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T, Status>, code: Code, reason: &str) -> String {
    let status = result.expect_err("the request was accepted");
    let given = status.get_details_error_info().map(|info| info.reason).unwrap_or_default();
    assert_eq!((status.code(), given.as_str()), (code, reason), "{}", status.message());
    status.message().to_owned()
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in {text:?}");
}

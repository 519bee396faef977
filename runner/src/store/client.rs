//! [`StoreApi`] over gRPC, for any number of stores that share a database.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use fermata_common::client::{self, ClientTls, Credentials};
use fermata_common::{Error, Reason, Result, StoreApi, limits, telemetry};
use fermata_proto as pb;
use fermata_proto::state_store_service_client::StateStoreServiceClient;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;

use super::commits::{BATCH_BYTES, Client, Commits};

const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// How often one store's same trouble is logged.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Stays with one store until that fails, then moves to the next. It connects on first use.
#[derive(Clone)]
pub struct StoreClient(Arc<Shared>);

struct Shared {
    stores: Vec<Store>,
    credentials: Credentials,
    current: Mutex<Arc<Connection>>,
    /// The connection of the latest link, which is the one that `fail_over` speaks of.
    linked: Mutex<Option<Weak<Connection>>>,
}

struct Store {
    url: String,
    endpoint: Mutex<Endpoint>,
    last_logged: Mutex<Option<(String, Instant)>>,
}

struct Connection {
    store: usize,
    client: Client,
    commits: Mutex<Option<Arc<Commits>>>,
    last_answer: Mutex<Option<Instant>>,
    /// Why it was given up, for the calls that were still on it.
    abandoned_for: Mutex<Option<Error>>,
    abandoned: CancellationToken,
}

/// Where the connection after a failed one leads.
enum Next {
    SameStore,
    OtherStore,
}

impl StoreClient {
    pub fn new(urls: &[String], tls: &ClientTls, token: Option<&str>) -> Result<Self> {
        let renewals = tls.changes();
        let store = |url: &String| {
            let endpoint = Mutex::new(client::endpoint(url, tls)?);
            Ok(Store { url: url.clone(), endpoint, last_logged: Mutex::default() })
        };
        let stores = urls.iter().map(store).collect::<Result<Vec<_>>>()?;
        if stores.is_empty() {
            return Err(Error::missing("a store's URL"));
        }
        let credentials = Credentials::new(token, None)?;
        let current = Mutex::new(Connection::new(&stores, 0, &credentials));
        let shared = Arc::new(Shared { stores, credentials, current, linked: Mutex::default() });
        if let Some(renewals) = renewals {
            tokio::spawn(renew_certificates(Arc::downgrade(&shared), tls.clone(), renewals));
        }
        Ok(Self(shared))
    }

    fn current(&self) -> Arc<Connection> {
        self.0.current.lock().clone()
    }

    async fn unary<T, U, F>(
        &self,
        message: T,
        call: impl FnOnce(Client, Request<T>) -> F,
    ) -> Result<U>
    where
        F: Future<Output = Result<Response<U>, Status>>,
    {
        let mut request = Request::new(message);
        if let Some(parent) = telemetry::current_traceparent().and_then(|text| text.parse().ok()) {
            request.metadata_mut().insert(telemetry::TRACEPARENT, parent);
        }
        let connection = self.current();
        // Boxed, or its size would be added to that of every streamed commit.
        let call = Box::pin(call(connection.client.clone(), request));
        let response = self.attempt(&connection, call).await?;
        connection.note_answer();
        Ok(response.into_inner())
    }

    async fn attempt<U>(
        &self,
        connection: &Connection,
        call: impl Future<Output = Result<U, Status>>,
    ) -> Result<U> {
        let result = tokio::select! {
            biased;
            result = call => result,
            error = connection.abandoned() => return Err(error),
            () = tokio::time::sleep(CALL_DEADLINE) => {
                let trouble = "the store is out of reach: it does not answer".to_owned();
                return Err(self.abandon(connection, trouble, Next::OtherStore));
            }
        };
        result.map_err(|status| self.judge(connection, status))
    }

    /// Passes a store's refusal on. Anything that says that this store is of no use ends the connection.
    fn judge(&self, connection: &Connection, status: Status) -> Error {
        let reason =
            status.get_details_error_info().and_then(|info| Reason::from_name(&info.reason));
        let trouble = match reason {
            // The runner's own callers must not take this for a fault of their token.
            Some(Reason::Unauthenticated | Reason::MissingRole) => format!(
                "the store refuses this runner's token: FERMATA_STORE_TOKEN must hold one with the runner role ({})",
                status.message()
            ),
            Some(Reason::ShuttingDown) => "the store is shutting down".to_owned(),
            Some(reason) => {
                let refusal = reason.because(status.message());
                if !refusal.is_transient() {
                    connection.note_answer();
                }
                return refusal;
            }
            None => {
                let source = std::error::Error::source(&status);
                let cause = source.map_or_else(|| status.message().to_owned(), client::causes);
                format!("the store is out of reach: {cause}")
            }
        };
        // If only the connection broke, its store is about to free this runner's sessions. The next
        // store may be frozen, so the quickest way to keep them is back.
        let broke = reason.is_none() && connection.last_answer.lock().is_some();
        self.abandon(connection, trouble, if broke { Next::SameStore } else { Next::OtherStore })
    }

    /// Replaces the connection, unless another of its failures already has.
    fn abandon(&self, connection: &Connection, trouble: String, next: Next) -> Error {
        let Shared { stores, credentials, current, .. } = &*self.0;
        let error = Reason::StoreUnavailable.because(trouble);
        let mut current = current.lock();
        if std::ptr::eq(&**current, connection) {
            let store = match next {
                Next::SameStore => connection.store,
                Next::OtherStore => (connection.store + 1) % stores.len(),
            };
            *current = Connection::new(stores, store, credentials);
            drop(current);
            *connection.abandoned_for.lock() = Some(error.clone());
            connection.abandoned.cancel();
            stores[connection.store].log(&error.message);
        }
        error
    }
}

/// Keeps the certificates of the next connection current.
async fn renew_certificates(
    shared: Weak<Shared>,
    tls: ClientTls,
    mut renewals: BoxStream<'static, ()>,
) {
    while let Some(shared) = renewals.next().await.and_then(|()| shared.upgrade()) {
        let renewed = shared.stores.iter().try_for_each(|store| {
            client::endpoint(&store.url, &tls).map(|endpoint| *store.endpoint.lock() = endpoint)
        });
        match renewed {
            Ok(()) => tracing::info!("reloaded the TLS files for the store"),
            Err(error) => {
                tracing::error!(%error, "the TLS files for the store are broken; the earlier ones stay")
            }
        }
    }
}

impl Store {
    fn log(&self, trouble: &str) {
        let mut last = self.last_logged.lock();
        if last.as_ref().is_none_or(|(said, at)| said != trouble || at.elapsed() > LOG_INTERVAL) {
            tracing::warn!(store = self.url, "{trouble}");
            *last = Some((trouble.to_owned(), Instant::now()));
        }
    }
}

impl Connection {
    fn new(stores: &[Store], store: usize, credentials: &Credentials) -> Arc<Self> {
        let channel = stores[store].endpoint.lock().connect_lazy();
        Arc::new(Self {
            store,
            client: StateStoreServiceClient::with_interceptor(channel, credentials.clone())
                .max_decoding_message_size(limits::STORE_MESSAGE_BYTES),
            commits: Mutex::default(),
            last_answer: Mutex::default(),
            abandoned_for: Mutex::default(),
            abandoned: CancellationToken::new(),
        })
    }

    fn note_answer(&self) {
        *self.last_answer.lock() = Some(Instant::now());
    }

    fn commits(&self) -> Arc<Commits> {
        let mut commits = self.commits.lock();
        // A proxy may have closed an idle stream.
        commits.take_if(|commits| !commits.is_open());
        commits.get_or_insert_with(|| Arc::new(Commits::open(self.client.clone()))).clone()
    }

    async fn abandoned(&self) -> Error {
        self.abandoned.cancelled().await;
        self.abandoned_for.lock().clone().expect("set before the token is cancelled")
    }
}

/// For an RPC that the first release lacks.
fn too_old(status: Status) -> Status {
    match status.code() {
        Code::Unimplemented => Error::store_too_old().into(),
        _ => status,
    }
}

#[async_trait]
impl StoreApi for StoreClient {
    async fn save_checkpoint(&self, mut request: pb::SaveCheckpointRequest) -> Result<()> {
        request.newer_lease = request.lease.take_if(|_| request.level > 0);
        let bytes = request.encoded_len();
        limits::check_size("a commit", bytes, limits::STORE_MESSAGE_BYTES)?;
        // A large commit would hold up those behind it, and a trace needs a call of its own.
        if bytes > BATCH_BYTES || telemetry::is_recording() {
            self.unary(request, |mut c, r| async move { c.save_checkpoint(r).await }).await?;
            return Ok(());
        }
        let connection = self.current();
        self.attempt(&connection, connection.commits().save(request, bytes)).await?;
        connection.note_answer();
        Ok(())
    }

    async fn load_checkpoint(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse> {
        self.unary(request, |mut c, r| async move { c.load_checkpoint(r).await }).await
    }

    async fn delete_then_continue(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted> {
        let call = self.unary(request, |mut c, r| async move { c.delete_then_continue(r).await });
        call.await?.accepted.ok_or_else(|| Error::missing("the store's reply"))
    }

    async fn submit_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted> {
        let call = self.unary(request, |mut c, r| async move { c.submit_input(r).await });
        call.await?.accepted.ok_or_else(|| Error::missing("the store's reply"))
    }

    async fn claim_sessions(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse> {
        self.unary(request, |mut c, r| async move { c.claim_sessions(r).await }).await
    }

    async fn abandon_run(&self, request: pb::AbandonRunRequest) -> Result<()> {
        self.unary(request, |mut c, r| async move { c.abandon_run(r).await }).await.map(drop)
    }

    async fn link(
        &self,
        requests: BoxStream<'static, pb::LinkRequest>,
    ) -> Result<BoxStream<'static, Result<pb::LinkResponse>>> {
        let connection = self.current();
        *self.0.linked.lock() = Some(Arc::downgrade(&connection));
        // The transport owns the requests, and would keep the stream open after its reader has gone.
        let ended = connection.abandoned.child_token();
        let requests: BoxStream<'static, _> =
            requests.take_until(ended.clone().cancelled_owned()).boxed();
        let end_on_drop = ended.drop_guard();
        let mut client = connection.client.clone();
        let mut responses =
            self.attempt(&connection, client.link(requests).boxed()).await?.into_inner();
        let this = self.clone();
        Ok(Box::pin(async_stream::try_stream! {
            let _end_on_drop = end_on_drop;
            loop {
                let next = tokio::select! {
                    biased;
                    error = connection.abandoned() => Err(error),
                    next = responses.message() => next.map_err(|status| this.judge(&connection, status)),
                };
                let Some(response) = next? else { break };
                connection.note_answer();
                yield response;
            }
        }))
    }

    async fn find_session(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse> {
        self.unary(request, |mut c, r| async move { c.find_session(r).await }).await
    }

    async fn find_approvals(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        let call = self.unary(request, |mut c, r| async move { c.find_approvals(r).await });
        Ok(call.await?.page.unwrap_or_default())
    }

    async fn take_notices(
        &self,
        request: pb::TakeNoticesRequest,
    ) -> Result<pb::TakeNoticesResponse> {
        self.unary(request, |mut c, r| async move { c.take_notices(r).await }).await
    }

    async fn save_agent(&self, request: pb::SaveAgentRequest) -> Result<pb::SaveAgentResponse> {
        self.unary(request, |mut c, r| async move { c.save_agent(r).await.map_err(too_old) }).await
    }

    async fn find_records(
        &self,
        request: pb::FindRecordsRequest,
    ) -> Result<pb::FindRecordsResponse> {
        self.unary(request, |mut c, r| async move { c.find_records(r).await.map_err(too_old) })
            .await
    }

    async fn find_usage(&self, request: pb::FindUsageRequest) -> Result<pb::FindUsageResponse> {
        self.unary(request, |mut c, r| async move { c.find_usage(r).await.map_err(too_old) }).await
    }

    async fn fire_schedule(
        &self,
        request: pb::FireScheduleRequest,
    ) -> Result<pb::FireScheduleResponse> {
        self.unary(request, |mut c, r| async move { c.fire_schedule(r).await.map_err(too_old) })
            .await
    }

    async fn find_agents(&self, request: pb::FindAgentsRequest) -> Result<pb::FindAgentsResponse> {
        let none_if_old = |status: Status| match status.code() {
            Code::Unimplemented => Ok(Response::new(Default::default())),
            _ => Err(status),
        };
        self.unary(request, |mut c, r| async move { c.find_agents(r).await.or_else(none_if_old) })
            .await
    }

    /// If the link's own failure has moved the client on already, moving again could lead straight
    /// back to the store that failed.
    fn fail_over(&self) {
        let linked = self.0.linked.lock().clone();
        if let Some(connection) = linked.map_or_else(|| Some(self.current()), |weak| weak.upgrade())
        {
            self.abandon(
                &connection,
                "the store is silent or failing".to_owned(),
                Next::OtherStore,
            );
        }
    }

    fn has_other_stores(&self) -> bool {
        self.0.stores.len() > 1
    }

    fn answered_within(&self, time: Duration) -> bool {
        self.current().last_answer.lock().is_some_and(|at| at.elapsed() < time)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::net::TcpListener;

    use super::*;

    /// A client of three stores that accept a connection and never answer.
    async fn frozen_stores() -> (StoreClient, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let urls = vec![listener.local_addr().unwrap().to_string(); 3];
        (StoreClient::new(&urls, &ClientTls::default(), None).unwrap(), listener)
    }

    #[tokio::test]
    async fn failing_over_frees_the_calls_that_hang_and_moves_on_once() {
        let (client, listener) = frozen_stores().await;
        let calls = async {
            tokio::join!(
                client.link(futures::stream::pending().boxed()).map(|link| link.map(drop)),
                client.save_checkpoint(pb::SaveCheckpointRequest::default()),
                client.abandon_run(pb::AbandonRunRequest::default()),
            )
        };
        let give_up = async {
            let connection = listener.accept().await;
            client.fail_over();
            client.fail_over();
            connection
        };
        let (results, _connection) = tokio::join!(calls, give_up);
        for result in <[_; 3]>::from(results) {
            assert_eq!(result.unwrap_err().message, "the store is silent or failing");
        }
        client.fail_over();
        assert_eq!(client.current().store, 1);
    }

    #[tokio::test]
    async fn a_store_that_has_answered_gets_one_more_connection() {
        let (client, _listener) = frozen_stores().await;
        let first = client.current();
        let refusal = Reason::StaleEpoch.because("the epoch is 4");
        assert_eq!(client.judge(&first, refusal.clone().into()), refusal);
        assert_eq!(client.current().store, 0);

        assert!(client.answered_within(CALL_DEADLINE));

        for next_store in [0, 1, 2] {
            let broken = client.current();
            for _ in 0..2 {
                assert!(client.judge(&broken, Status::unknown("reset")).is_transient());
            }
            assert_eq!(client.current().store, next_store);
        }
        client.current().note_answer();
        client.judge(&client.current(), Reason::ShuttingDown.because("stopping").into());
        assert_eq!(client.current().store, 0);
        assert!(client.attempt::<()>(&first, pending()).await.unwrap_err().is_transient());
    }
}

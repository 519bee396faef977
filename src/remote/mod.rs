//! Calls to a runner or a store that outlast its restart, and fail with a cause and an exit code.

mod args;
mod fault;
mod ids;
mod listing;
mod runner;
mod stranger;
mod watch;
mod web;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use fermata_common::{Host, SystemHost};
use fermata_common::{
    client::{Credentials, root_cause},
    tls::is_about_certificate,
};
use fermata_proto::runner_service_client::RunnerServiceClient;
use fermata_proto::state_store_service_client::StateStoreServiceClient;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};
use tower::util::MapResponse;

pub use self::args::{Lookup, RunnerArgs, StoreArgs, local_runner, wrong_store};
use self::fault::{Fault, Service};
pub use self::ids::Reach;
pub use self::listing::{Age, Paging};
use self::stranger::{Finding, Stranger};
pub use self::watch::Update;
use crate::display::Tone;
use crate::terminal::Screen;

type Check = fn(http::Response<Body>) -> http::Response<Body>;
type Transport = InterceptedService<MapResponse<Channel, Check>, Credentials>;
pub type Runner = Remote<RunnerServiceClient<Transport>>;
pub type Store = Remote<StateStoreServiceClient<Transport>>;

/// How long a call fails before the person is told that it is being repeated.
const QUIET_RETRIES: Duration = Duration::from_secs(2);
const MAY_HAVE_LANDED: &str = "the request may or may not have been carried out";

/// Lets a mutation be sent again without happening twice.
pub fn request_id() -> String {
    SystemHost.mint("cli")
}

pub struct Remote<C> {
    service: &'static Service,
    urls: String,
    endpoints: Vec<Endpoint>,
    credentials: Credentials,
    timeout: Duration,
    flags: String,
    client: fn(Transport) -> C,
    channel: RefCell<Option<Channel>>,
    /// The index of the one that `channel` leads to, or last did.
    endpoint: Cell<usize>,
    next_endpoint: Cell<usize>,
    /// Until a server has answered, a failure more likely means a wrong address than a restart.
    has_answered: Cell<bool>,
}

impl<C> Remote<C> {
    /// The flags, bar the token, with which another command reaches the same server.
    pub fn flags(&self) -> &str {
        &self.flags
    }

    /// Makes a call that changes nothing.
    pub async fn read<T>(
        &self,
        rpc: impl AsyncFn(C) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        self.call(false, rpc).await
    }

    /// Makes a mutation, which must carry a `request_id`: once sent it may have landed, so it is
    /// repeated until there is an answer.
    pub async fn write<T>(
        &self,
        rpc: impl AsyncFn(C) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        self.call(true, rpc).await
    }

    /// Makes a call that may take long and is never repeated.
    pub async fn once<T>(
        &self,
        rpc: impl AsyncFnOnce(C) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        let result = match self.connect().await {
            Ok(client) => rpc(client).await.map_err(Fault::from),
            Err(fault) => Err(fault),
        };
        match result {
            Ok(response) => Ok(response),
            Err(fault) => Err(self.failure(&self.diagnose(fault).await)),
        }
    }

    async fn call<T>(
        &self,
        mutates: bool,
        rpc: impl AsyncFn(C) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let mut patience = Patience::new(self.timeout);
        let (mut may_have_landed, mut told) = (false, false);
        let mut untried = self.endpoints.len();
        loop {
            let result = tokio::select! {
                result = self.attempt(&rpc) => result,
                never = self.remark_on_silence() => match never {},
            };
            let fault = match result {
                Ok(response) => return Ok(response),
                Err(fault) if fault.may_pass() => fault,
                Err(fault) => return Err(self.failure(&fault)),
            };
            let was_sent = !matches!(fault, Fault::NoConnection(_) | Fault::Untrusted(_));
            may_have_landed |= mutates && was_sent && !matches!(fault, Fault::Stranger(_));
            // `NoConnection` means that every server was tried.
            untried = if was_sent { untried.saturating_sub(1) } else { 0 };
            let is_worth_waiting = self.has_answered.get() || may_have_landed;
            // A frozen server uses up all the patience, and the others must still get their turn.
            if untried == 0 && !(is_worth_waiting && patience.wait().await) {
                let failure = self.failure(&fault);
                return Err(match may_have_landed {
                    true => failure.context(MAY_HAVE_LANDED),
                    false => failure,
                });
            }
            if !told && patience.since.elapsed() > QUIET_RETRIES {
                told = true;
                Screen::Err
                    .line(Tone::Faint, &format!("Still trying: {}", self.failure(&fault)))?;
            }
        }
    }

    async fn attempt<T>(
        &self,
        rpc: impl AsyncFn(C) -> Result<Response<T>, Status>,
    ) -> Result<T, Fault> {
        let result = match tokio::time::timeout(self.timeout, rpc(self.connect().await?)).await {
            Ok(result) => result.map(Response::into_inner).map_err(Fault::from),
            Err(_) => {
                let waited = humantime::format_duration(self.timeout);
                Err(Fault::Broken(format!("no answer in {waited}")))
            }
        };
        if matches!(result, Ok(_) | Err(Fault::Refused { .. })) {
            self.has_answered.set(true);
        }
        match result {
            Err(fault) if fault.may_pass() => {
                self.channel.take();
                Err(self.diagnose(fault).await)
            }
            result => result,
        }
    }

    /// Finds out whether a first call broke because the server is of the wrong kind.
    async fn diagnose(&self, fault: Fault) -> Fault {
        if matches!(fault, Fault::Broken(_))
            && !self.has_answered.get()
            && let Finding::Stranger(stranger) = stranger::probe(self.uri()).await
        {
            return Fault::Stranger(stranger);
        }
        fault
    }

    /// A server that says nothing may be ours and frozen, so it is waited for, but not in silence.
    async fn remark_on_silence(&self) -> Infallible {
        tokio::time::sleep(QUIET_RETRIES / 2).await;
        if !self.has_answered.get() && matches!(stranger::probe(self.uri()).await, Finding::Silent)
        {
            let (uri, name) = (self.uri(), self.service.name);
            let remark = format!(
                "Still trying: {uri} takes connections and says nothing. It is frozen, or not a {name}."
            );
            // The call matters more than the remark.
            let _ = Screen::Err.line(Tone::Faint, &remark);
        }
        std::future::pending().await
    }

    fn uri(&self) -> &http::Uri {
        self.endpoints[self.endpoint.get()].uri()
    }

    async fn connect(&self) -> Result<C, Fault> {
        let channel = MapResponse::new(self.channel().await?, stranger::require_grpc as Check);
        Ok((self.client)(InterceptedService::new(channel, self.credentials.clone())))
    }

    /// Uses the open connection, or else the next server that takes one.
    async fn channel(&self) -> Result<Channel, Fault> {
        let (mut cause, mut untrusted) = (String::new(), false);
        for _ in &self.endpoints {
            if self.channel.borrow().is_some() {
                break;
            }
            let index = self.next_endpoint.get();
            self.endpoint.set(index);
            self.next_endpoint.set((index + 1) % self.endpoints.len());
            match self.endpoints[index].connect().await {
                Ok(channel) => drop(self.channel.replace(Some(channel))),
                Err(error) => {
                    (cause, untrusted) = (root_cause(&error), is_about_certificate(&error))
                }
            }
        }
        self.channel.borrow().clone().ok_or_else(|| {
            let fault = if untrusted { Fault::Untrusted } else { Fault::NoConnection };
            let stranger = Stranger::in_handshake(&cause);
            stranger.map_or(fault(cause), Fault::Stranger)
        })
    }

    fn failure(&self, fault: &Fault) -> anyhow::Error {
        fault.explain(self.service, &self.urls).into()
    }
}

/// Spaces out retries, and bounds them.
struct Patience {
    since: Instant,
    limit: Duration,
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self { since: Instant::now(), limit }
    }

    /// False once it has run out.
    async fn wait(&mut self) -> bool {
        let waited = self.since.elapsed();
        if waited >= self.limit {
            return false;
        }
        let pause = (waited / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
        true
    }
}

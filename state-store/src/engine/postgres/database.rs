//! A pool of connections on which every call has a deadline.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, ManagerConfig, Object, Pool, PoolError};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use super::EngineError;
use super::hosts::DEADLINE;
use super::url::{Target, describe};

/// A large write gets a further second for each this many bytes.
const BYTES_PER_SECOND: usize = 2 << 20;
/// The pause after the server has refused one more connection. One of ours may come free meanwhile.
const NO_ROOM_PAUSE: Duration = Duration::from_millis(50);

/// Guards need a fresh snapshot after their locks. Plans are made once, often while the table is
/// still empty, so the planner is left no choice but the index.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '60s';
    SET lock_timeout = '5s';
    SET client_min_messages = warning;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET max_parallel_workers_per_gather = 0;
    SET jit = off";

pub(super) fn deadline_for(bytes: usize) -> Duration {
    DEADLINE + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64)
}

type Parameters<'a> = [&'a (dyn ToSql + Sync)];

/// With its parameters' types, so that it can also be sent unprepared.
pub(super) struct Statement {
    sql: &'static str,
    types: &'static [Type],
}

impl Statement {
    pub(super) const fn new(sql: &'static str, types: &'static [Type]) -> Self {
        Self { sql, types }
    }
}

#[derive(Clone)]
pub(super) struct Database {
    pool: Pool,
    pub(super) target: Arc<Target>,
    /// A pooler in transaction mode may lie in between, so nothing is set or prepared.
    pub(super) is_stateless: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("no answer in time")]
    Deadline,
    #[error("{0}")]
    Refused(String),
}

impl Database {
    pub(super) fn new(
        target: &Arc<Target>,
        connections: usize,
        is_stateless: bool,
    ) -> Result<Self, Failure> {
        let set_up = Hook::async_fn(|client, _| {
            let script = format!("{}; {SESSION}", super::peers::announcement());
            Box::pin(async move { client.batch_execute(&script).await.map_err(HookError::Backend) })
        });
        let (config, hosts) = (target.config.clone(), target.hosts.clone());
        let pool = Pool::builder(Manager::from_connect(config, hosts, ManagerConfig::default()));
        let pool = if is_stateless { pool } else { pool.post_create(set_up) };
        let pool = pool.max_size(connections).build();
        let pool = pool.map_err(|error| Failure::Refused(error.to_string()))?;
        Ok(Self { pool, target: target.clone(), is_stateless })
    }

    /// Opens every connection now, or the first burst of work, such as a takeover, would wait for the
    /// logins. If the server allows fewer, the pool shrinks to that. Gives its size.
    pub(super) async fn fill(&self, statements: &[&Statement]) -> usize {
        // Each is held until the last is open, or the pool would hand out the same one again.
        let (mut held, deadline) = (Vec::new(), Instant::now() + DEADLINE);
        while held.len() < self.pool.status().max_size {
            match self.borrow(deadline).await {
                Ok(call) => {
                    let wanted = statements.iter().filter(|_| !self.is_stateless);
                    let prepared =
                        wanted.map(|it| call.client.prepare_typed_cached(it.sql, it.types));
                    if timeout_at(deadline, join_all(prepared)).await.is_err() {
                        break;
                    }
                    held.push(call);
                }
                Err(failure) if failure.is_no_room() => {
                    self.pool.resize(held.len().max(1));
                    break;
                }
                // The rest are opened when they are needed.
                Err(_) => break,
            }
        }
        self.pool.status().max_size
    }

    /// Runs one statement, whose parameters come to about `bytes`.
    pub(super) async fn query(
        &self,
        Statement { sql, types }: &Statement,
        parameters: &Parameters<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, EngineError> {
        let rows = async {
            let call = self.call(deadline_for(bytes)).await?;
            let client = &call.client;
            let rows = async {
                if self.is_stateless {
                    let typed: Vec<_> =
                        parameters.iter().copied().zip(types.iter().cloned()).collect();
                    return client.query_typed(sql, &typed).await;
                }
                client.query(&client.prepare_typed_cached(sql, types).await?, parameters).await
            };
            let rows = timeout_at(call.deadline, rows).await;
            self.finish(call, rows.ok())
        };
        rows.await.map_err(|failure| failure.at(&self.target))
    }

    /// Runs statements as one transaction, and returns the first value that they select.
    pub(super) async fn script(&self, sql: &str) -> Result<Option<String>, Failure> {
        let call = self.call(DEADLINE).await?;
        let messages = timeout_at(call.deadline, call.client.simple_query(sql)).await;
        Ok(self.finish(call, messages.ok())?.iter().find_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        }))
    }

    async fn call(&self, patience: Duration) -> Result<Borrowed, Failure> {
        let deadline = Instant::now() + patience;
        loop {
            match self.borrow(deadline).await {
                Err(failure)
                    if failure.is_no_room() && Instant::now() + NO_ROOM_PAUSE < deadline =>
                {
                    sleep(NO_ROOM_PAUSE).await
                }
                call => return call,
            }
        }
    }

    async fn borrow(&self, deadline: Instant) -> Result<Borrowed, Failure> {
        match timeout_at(deadline, self.pool.get()).await.map_err(|_| Failure::Deadline)? {
            Ok(client) => Ok(Borrowed { client, deadline }),
            Err(
                PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)),
            ) => Err(error.into()),
            Err(error) => Err(Failure::Refused(error.to_string())),
        }
    }

    /// After silence, or an error such as a primary turned standby, only new connections help: the
    /// idle ones lead to the same place.
    fn finish<T>(
        &self,
        call: Borrowed,
        answer: Option<Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let failure = match answer {
            Some(Ok(value)) => return Ok(value),
            Some(Err(error)) => error.into(),
            None => Failure::Deadline,
        };
        drop(Object::take(call.client));
        let _ = self.pool.retain(|_, _| false);
        Err(failure)
    }
}

struct Borrowed {
    client: Object,
    deadline: Instant,
}

impl Failure {
    pub(super) fn at(&self, target: &Target) -> EngineError {
        let message = format!("PostgreSQL at {}: {self}", target.name);
        match self.code() {
            // data_corrupted and index_corrupted
            Some("XX001" | "XX002") => EngineError::Damaged(message),
            _ => EngineError::Unavailable(message),
        }
    }

    /// Whether the same attempt may succeed later with nothing reconfigured.
    pub(super) fn may_pass(&self) -> bool {
        let Self::Postgres(error) = self else { return matches!(self, Self::Deadline) };
        if let Some(code) = self.code() {
            // Connections, rollbacks, resources, a lock timeout, and a server starting or stopping.
            return ["08", "40", "53", "55P03", "57"].iter().any(|class| code.starts_with(class));
        }
        match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
            // That is how rustls reports a bad certificate.
            Some(cause) => cause.kind() != io::ErrorKind::InvalidData,
            None => error.is_closed(),
        }
    }

    fn is_no_room(&self) -> bool {
        self.code() == Some(SqlState::TOO_MANY_CONNECTIONS.code())
    }

    fn code(&self) -> Option<&str> {
        let Self::Postgres(error) = self else { return None };
        error.code().map(|code| code.code())
    }
}

//! A pool of connections on which every call has a deadline.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, ManagerConfig, Object, Pool, PoolError};
use futures::future::join_all;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::EngineError;
use super::hosts::DEADLINE;
use super::url::{Target, describe};

/// A large write gets a further second for each this many bytes.
const BYTES_PER_SECOND: usize = 2 << 20;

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

#[derive(Clone)]
pub(super) struct Database {
    pool: Pool,
    target: Arc<Target>,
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
    pub(super) fn new(target: &Arc<Target>, connections: usize) -> Result<Self, Failure> {
        let set_up = Hook::async_fn(|client, _| {
            let script = format!("{}; {SESSION}", super::peers::announcement());
            Box::pin(async move { client.batch_execute(&script).await.map_err(HookError::Backend) })
        });
        let (config, hosts) = (target.config.clone(), target.hosts.clone());
        let pool = Pool::builder(Manager::from_connect(config, hosts, ManagerConfig::default()))
            .max_size(connections)
            .post_create(set_up)
            .build()
            .map_err(|error| Failure::Refused(error.to_string()))?;
        Ok(Self { pool, target: target.clone() })
    }

    /// Opens every connection now, or the first burst of work, such as a takeover, would wait for the
    /// logins. After a failure, the rest are opened when they are needed.
    pub(super) async fn filled(self, statements: &[&str]) -> Self {
        // Each is held until the last is open, or the pool would hand out the same one again.
        let mut held = Vec::new();
        while held.len() < self.pool.status().max_size
            && let Ok(call) = self.call(DEADLINE).await
        {
            let prepared = join_all(statements.iter().map(|sql| call.client.prepare_cached(sql)));
            if timeout_at(call.deadline, prepared).await.is_err() {
                break;
            }
            held.push(call);
        }
        self
    }

    /// Runs one statement, whose parameters come to about `bytes`.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[&(dyn ToSql + Sync)],
        bytes: usize,
    ) -> Result<Vec<Row>, EngineError> {
        let rows = async {
            let call = self.call(deadline_for(bytes)).await?;
            let client = &call.client;
            let rows = async { client.query(&client.prepare_cached(sql).await?, parameters).await };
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

    fn code(&self) -> Option<&str> {
        let Self::Postgres(error) = self else { return None };
        error.code().map(|code| code.code())
    }
}

//! Records in PostgreSQL, which any number of stores can share.
//!
//! Every operation is one statement that the server finishes by itself, so a store that freezes
//! holds no lock.

mod batch;
mod database;
mod gossip;
mod hosts;
mod peers;
mod pooler;
mod schema;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::sync::Semaphore;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use tokio_util::task::AbortOnDropHandle;

use self::batch::Batcher;
use self::database::{Database, Failure, Statement};
use self::gossip::Gossip;
use self::url::Target;
use super::scanned::Scanned;
use super::{Engine, EngineError, Heard, Key, Record, Scan, Write, Written};

const CONNECT_RETRY: Duration = Duration::from_millis(250);
/// While waiting for the database, every so many attempts are logged.
const ATTEMPTS_PER_LOG: u64 = 20;
/// A scan asks for at most this much at once, so that each query can meet its deadline.
const SCAN_ROWS: usize = 2048;
const SCAN_BYTES: usize = 4 << 20;

const GET: Statement =
    Statement::new("SELECT stamp, value FROM fermata_records WHERE key = $1", &[Type::BYTEA]);
const SCAN: Statement = Statement::new(
    "SELECT stamp, value, key FROM (
        SELECT *, sum(octet_length(value)) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS through
        FROM (SELECT * FROM fermata_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3) r
    ) sized WHERE through - octet_length(value) < $4 ORDER BY key",
    &[Type::BYTEA, Type::BYTEA, Type::INT8, Type::INT8],
);
const OLDER_PEERS: Statement = Statement::new(peers::FIND, &[Type::TEXT, Type::OID, Type::OID]);
const SIZE: Statement = Statement::new("SELECT pg_total_relation_size('fermata_records')", &[]);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostgresOptions {
    /// The most connections that it opens. It needs two.
    pub connections: usize,
    /// If the main URL leads through a pooler in transaction mode: one that does not, for the one
    /// connection that listens to the other stores.
    pub direct_url: Option<String>,
}

impl Default for PostgresOptions {
    fn default() -> Self {
        Self { connections: 10, direct_url: None }
    }
}

pub struct PostgresEngine {
    database: Database,
    /// Fewer than the connections, so that reads never keep a commit waiting.
    reads: Arc<Semaphore>,
    batcher: Batcher,
    gossip: Gossip,
}

impl PostgresEngine {
    /// Connects and migrates. It waits for a database that is not up yet, and fails at once on what
    /// waiting would not mend: a bad URL, password or certificate, or a newer schema.
    pub async fn connect(url: &str) -> Result<Self, EngineError> {
        Self::connect_with(url, &PostgresOptions::default()).await
    }

    pub async fn connect_with(url: &str, options: &PostgresOptions) -> Result<Self, EngineError> {
        let parse = |url| Target::parse(url).map(Arc::new).map_err(EngineError::Unavailable);
        let (target, direct) = (parse(url)?, options.direct_url.as_deref().map(parse).transpose()?);
        let mut attempts = 0u64;
        loop {
            let connecting = Self::try_connect(&target, direct.as_ref(), options.connections);
            let (failure, place) = match connecting.await {
                Ok(engine) => return Ok(engine),
                Err(failure) => failure,
            };
            let error = failure.at(place);
            if !failure.may_pass() {
                return Err(error);
            }
            if attempts.is_multiple_of(ATTEMPTS_PER_LOG) {
                tracing::warn!(%error, "waiting for the database");
            }
            attempts += 1;
            tokio::time::sleep(CONNECT_RETRY).await;
        }
    }

    /// A failure comes with the URL that it concerns.
    async fn try_connect<'a>(
        target: &'a Arc<Target>,
        direct: Option<&'a Arc<Target>>,
        connections: usize,
    ) -> Result<Self, (Failure, &'a Target)> {
        let listened = direct.unwrap_or(target);
        let (at_main, at_listened) = (|it| (it, &**target), |it| (it, &**listened));
        pooler::refuse(listened, direct.is_some()).await.map_err(at_listened)?;
        let pooled = connections.saturating_sub(1).max(1);
        let database = Database::new(target, pooled, direct.is_some()).map_err(at_main)?;
        if direct.is_some() {
            pooler::check_isolation(&database).await.map_err(at_main)?;
        }
        let table = schema::migrate(&database).await.map_err(at_main)?;
        let gossip = Gossip::start(listened, database.clone(), table).await.map_err(at_listened)?;
        let opened = database.fill(&[&GET, &SCAN, &batch::WRITE]).await;
        if opened < pooled {
            let connections = opened + 1;
            tracing::warn!(
                connections,
                "the database allows no more connections; making do with these"
            );
        }
        let reads =
            Semaphore::new(opened.saturating_sub(batch::IN_FLIGHT + 1).max(opened.div_ceil(2)));
        Ok(Self {
            batcher: Batcher::start(database.clone()),
            database,
            reads: reads.into(),
            gossip,
        })
    }

    /// In a task of its own: a caller that reads ahead may not poll it for long, and would keep its
    /// turn and its connection from everyone meanwhile.
    async fn read(
        &self,
        statement: &'static Statement,
        values: Vec<Box<dyn ToSql + Send + Sync>>,
    ) -> Result<Vec<Row>, EngineError> {
        let (database, reads) = (self.database.clone(), self.reads.clone());
        let task = tokio::spawn(async move {
            let turn = tokio::time::timeout(hosts::DEADLINE, reads.acquire()).await;
            let _turn = turn.map_err(|_| Failure::Deadline.at(&database.target))?;
            let parameters: Vec<_> = values.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect();
            database.query(statement, &parameters, 0).await
        });
        let stopped = |_| EngineError::Unavailable("a read was stopped".into());
        AbortOnDropHandle::new(task).await.map_err(stopped)?
    }
}

#[async_trait]
impl Engine for PostgresEngine {
    fn name(&self) -> &'static str {
        "postgres"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        self.read(&GET, vec![Box::new(key.to_vec())]).await?.first().map(record).transpose()
    }

    async fn scan(&self, mut scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        let mut page = Scanned::new(&scan);
        while !page.is_full() {
            let (records, bytes) = page.room();
            let (records, bytes) = (records.min(SCAN_ROWS), bytes.min(SCAN_BYTES));
            let (from, until) = (Box::new(scan.from.clone()), Box::new(scan.until.clone()));
            let (limit, budget) = (Box::new(records as i64), Box::new(bytes as i64));
            let rows = self.read(&SCAN, vec![from, until, limit, budget]).await?;
            let mut bytes_read = 0;
            for row in &rows {
                let record = record(row)?;
                bytes_read += record.value.len();
                page.push(column(row, 2)?, record);
            }
            match rows.last() {
                Some(last) if rows.len() == records || bytes_read >= bytes => {
                    scan.from = [column::<&[u8]>(last, 2)?, &[0]].concat();
                }
                _ => break,
            }
        }
        Ok(page.into_records())
    }

    async fn write(&self, write: Write) -> Result<Written, EngineError> {
        self.batcher.write(write).await
    }

    async fn stored_bytes(&self) -> Result<u64, EngineError> {
        let rows = self.read(&SIZE, Vec::new()).await?;
        Ok(rows.first().map_or(Ok(0), |row| column::<i64>(row, 0))?.cast_unsigned())
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn has_older_peers(&self) -> Result<bool, EngineError> {
        let (listen, level) = (self.gossip.listen_statement(), fermata_session::Level::CURRENT.0);
        let class = Box::new(peers::LOCK_CLASS);
        let older = self.read(&OLDER_PEERS, vec![Box::new(listen), class, Box::new(level)]).await?;
        Ok(!older.is_empty())
    }

    fn tell(&self, message: Bytes) {
        self.gossip.tell(message);
    }

    fn listen(&self) -> BoxStream<'static, Heard> {
        self.gossip.listen()
    }
}

fn record(row: &Row) -> Result<Record, EngineError> {
    let (stamp, value): (i64, Vec<u8>) = (column(row, 0)?, column(row, 1)?);
    Ok(Record { stamp: stamp.cast_unsigned(), value: value.into() })
}

fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: &'a Row,
    index: usize,
) -> Result<T, EngineError> {
    row.try_get(index).map_err(|error| {
        EngineError::Damaged(format!("the table fermata_records has been altered: {error}"))
    })
}

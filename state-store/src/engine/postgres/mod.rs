//! Records in PostgreSQL, which any number of stores can share.
//!
//! Every operation is one statement that the server finishes by itself, so a store that freezes
//! holds no lock.

mod batch;
mod database;
mod gossip;
mod hosts;
mod peers;
mod schema;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio_postgres::Row;

use self::batch::Batcher;
use self::database::{Database, Failure};
use self::gossip::Gossip;
use self::url::Target;
use super::scanned::Scanned;
use super::{Engine, EngineError, Heard, Key, Record, Scan, Write, Written};

const READ_CONNECTIONS: usize = 6;
const CONNECT_RETRY: Duration = Duration::from_millis(250);
/// While waiting for the database, every so many attempts are logged.
const ATTEMPTS_PER_LOG: u64 = 20;
/// A scan asks for at most this much at once, so that each query can meet its deadline.
const SCAN_ROWS: usize = 2048;
const SCAN_BYTES: usize = 4 << 20;

const GET: &str = "SELECT stamp, value FROM fermata_records WHERE key = $1";
const SCAN: &str = "
    SELECT stamp, value, key FROM (
        SELECT *, sum(octet_length(value)) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS through
        FROM (SELECT * FROM fermata_records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3) r
    ) sized WHERE through - octet_length(value) < $4 ORDER BY key";
const SIZE: &str = "SELECT pg_total_relation_size('fermata_records')";

pub struct PostgresEngine {
    reads: Database,
    batcher: Batcher,
    gossip: Gossip,
}

impl PostgresEngine {
    /// Connects and migrates. It waits for a database that is not up yet, and fails at once on what
    /// waiting would not mend: a bad URL, password or certificate, or a newer schema.
    pub async fn connect(url: &str) -> Result<Self, EngineError> {
        let target = Arc::new(Target::parse(url).map_err(EngineError::Unavailable)?);
        let mut attempts = 0u64;
        loop {
            let failure = match Self::try_connect(&target).await {
                Ok(engine) => return Ok(engine),
                Err(failure) => failure,
            };
            let error = failure.at(&target);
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

    async fn try_connect(target: &Arc<Target>) -> Result<Self, Failure> {
        let reads = Database::new(target, READ_CONNECTIONS)?;
        let table = schema::migrate(&reads).await?;
        let gossip = Gossip::start(target, table).await?;
        Ok(Self {
            batcher: Batcher::start(target).await?,
            reads: reads.filled(&[GET, SCAN]).await,
            gossip,
        })
    }
}

#[async_trait]
impl Engine for PostgresEngine {
    fn name(&self) -> &'static str {
        "postgres"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        self.reads.query(GET, &[&key], 0).await?.first().map(record).transpose()
    }

    async fn scan(&self, mut scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        let mut page = Scanned::new(&scan);
        while !page.is_full() {
            let (records, bytes) = page.room();
            let (records, bytes) = (records.min(SCAN_ROWS), bytes.min(SCAN_BYTES));
            let (limit, budget) = (records as i64, bytes as i64);
            let rows =
                self.reads.query(SCAN, &[&scan.from, &scan.until, &limit, &budget], 0).await?;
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
        let rows = self.reads.query(SIZE, &[], 0).await?;
        Ok(rows.first().map_or(Ok(0), |row| column::<i64>(row, 0))?.cast_unsigned())
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn has_older_peers(&self) -> Result<bool, EngineError> {
        let (listen, level) = (self.gossip.listen_statement(), fermata_session::Level::CURRENT.0);
        let older =
            self.reads.query(peers::FIND, &[&listen, &peers::LOCK_CLASS, &level], 0).await?;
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

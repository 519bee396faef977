//! Commits the writes that are waiting in one statement, each with its own verdict.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_postgres::types::{ToSql, Type};
use tokio_util::task::AbortOnDropHandle;

use super::database::{Database, Failure, Statement, deadline_for};
use super::url::Target;
use super::{EngineError, Write, Written, column};

/// With two, the server can work on one batch while it syncs the other.
pub(super) const IN_FLIGHT: usize = 2;
const QUEUED_WRITES: usize = 1024;
/// How many waiting writes are considered for a batch.
const CANDIDATES: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
/// PostgreSQL's lock table is small and shared. One write with more keys than this locks them all
/// at once instead.
const BATCH_KEYS: usize = 256;
/// The lock on all keys: every other batch shares it. It sorts before any key's own.
const ALL_KEYS: i32 = -1;

const WRITE_TYPES: &[Type] = &[
    Type::INT4_ARRAY,
    Type::BOOL_ARRAY,
    Type::INT4_ARRAY,
    Type::BYTEA_ARRAY,
    Type::INT8_ARRAY,
    Type::INT4_ARRAY,
    Type::BYTEA_ARRAY,
    Type::INT8_ARRAY,
    Type::BYTEA_ARRAY,
];
pub(super) const WRITE: Statement =
    Statement::new("SELECT fermata_write($1, $2, $3, $4, $5, $6, $7, $8, $9)", WRITE_TYPES);
/// Sets for itself what a direct connection has set for its session. It writes nothing, and gives
/// no row, under an isolation that would hide another store's write from the guards.
const STATELESS_WRITE: Statement = Statement::new(
    "SELECT fermata_write($1, $2, $3, $4, $5, $6, $7, $8, $9) FROM (
        SELECT set_config('lock_timeout', '5s', true), set_config('jit', 'off', true),
            set_config('plan_cache_mode', 'force_generic_plan', true),
            set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
            set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true)
        OFFSET 0
    ) settings WHERE current_setting('transaction_isolation') = 'read committed'",
    WRITE_TYPES,
);

pub(super) struct Batcher {
    queue: mpsc::Sender<Job>,
    target: Arc<Target>,
    _task: AbortOnDropHandle<()>,
}

struct Job {
    write: Write,
    reply: oneshot::Sender<Result<Written, EngineError>>,
}

impl Batcher {
    pub(super) fn start(database: Database) -> Self {
        let ((queue, jobs), target) = (mpsc::channel(QUEUED_WRITES), database.target.clone());
        Self { queue, target, _task: AbortOnDropHandle::new(tokio::spawn(run(database, jobs))) }
    }

    pub(super) async fn write(&self, write: Write) -> Result<Written, EngineError> {
        let deadline = deadline_for(bytes(&write));
        let (reply, written) = oneshot::channel();
        let written = tokio::time::timeout(deadline, async {
            self.queue.send(Job { write, reply }).await.ok()?;
            written.await.ok()
        });
        written.await.ok().flatten().unwrap_or_else(|| Err(Failure::Deadline.at(&self.target)))
    }
}

async fn run(database: Database, mut jobs: mpsc::Receiver<Job>) {
    let lanes = Arc::new(Semaphore::new(IN_FLIGHT));
    let mut waiting = Vec::new();
    while let Ok(lane) = lanes.clone().acquire_owned().await {
        if waiting.is_empty() && jobs.recv_many(&mut waiting, CANDIDATES).await == 0 {
            return;
        }
        while waiting.len() < CANDIDATES
            && let Ok(job) = jobs.try_recv()
        {
            waiting.push(job);
        }
        waiting.retain(|job| !job.reply.is_closed());
        let mut chosen = choose(waiting.iter().map(|job| &job.write)).into_iter();
        let batch: Vec<Job> = waiting.extract_if(.., |_| chosen.next() == Some(true)).collect();
        if !batch.is_empty() {
            let database = database.clone();
            tokio::spawn(async move {
                commit(&database, batch).await;
                drop(lane);
            });
        }
    }
}

/// Marks the writes that go into the next batch: the oldest, and those that fit beside it without
/// depending on one another.
fn choose<'a>(writes: impl Iterator<Item = &'a Write>) -> Vec<bool> {
    let mut is_changed: HashMap<&[u8], bool> = HashMap::new();
    let mut batch_bytes = 0;
    let mut chosen = Vec::new();
    for write in writes {
        let fits = batch_bytes + bytes(write) <= BATCH_BYTES
            && is_changed.len() + keys(write).count() <= BATCH_KEYS;
        let collides = keys(write)
            .any(|(key, changes)| is_changed.get(key).is_some_and(|changed| changes || *changed));
        let joins = chosen.is_empty() || (fits && !collides);
        if joins {
            batch_bytes += bytes(write);
            keys(write).for_each(|(key, changes)| *is_changed.entry(key).or_default() |= changes);
        }
        chosen.push(joins);
    }
    chosen
}

async fn commit(database: &Database, batch: Vec<Job>) {
    let conflicts = send(database, &batch.iter().map(|job| &job.write).collect::<Vec<_>>()).await;
    for (number, job) in (0..).zip(batch) {
        let _ = job.reply.send(match &conflicts {
            Ok(conflicts) if conflicts.contains(&number) => Ok(Written::Conflict),
            Ok(_) => Ok(Written::Synced),
            Err(error) => Err(error.clone()),
        });
    }
}

/// Returns the numbers of the writes whose guards failed.
async fn send(database: &Database, writes: &[&Write]) -> Result<Vec<i32>, EngineError> {
    let (locks, exclusive): (Vec<i32>, Vec<bool>) = locks(writes).into_iter().unzip();
    let mut guards: (Vec<i32>, Vec<&[u8]>, Vec<Option<i64>>) = Default::default();
    let mut changes: (Vec<i32>, Vec<&[u8]>, Vec<Option<i64>>) = Default::default();
    let mut values: Vec<Option<&[u8]>> = Vec::new();
    for (number, write) in (0..).zip(writes) {
        for (key, stamp) in &write.guards {
            guards.extend([(number, &key[..], stamp.map(u64::cast_signed))]);
        }
        for (key, record) in &write.changes {
            changes.extend([(number, &key[..], record.as_ref().map(|r| r.stamp.cast_signed()))]);
            values.push(record.as_ref().map(|record| &record.value[..]));
        }
    }
    let parameters: [&(dyn ToSql + Sync); 9] = [
        &locks, &exclusive, &guards.0, &guards.1, &guards.2, &changes.0, &changes.1, &changes.2,
        &values,
    ];
    let size = writes.iter().map(|write| bytes(write)).sum();
    let statement = if database.is_stateless { &STATELESS_WRITE } else { &WRITE };
    match database.query(statement, &parameters, size).await?.first() {
        Some(row) => column(row, 0),
        None if database.is_stateless => Err(EngineError::Unavailable(
            "the default isolation is no longer read committed".into(),
        )),
        None => Err(EngineError::Damaged("the function fermata_write has been altered".into())),
    }
}

/// The advisory locks to take, in order, and whether each is exclusive. Stores of different
/// versions must agree on these, so the hash is part of the schema.
fn locks(writes: &[&Write]) -> BTreeMap<i32, bool> {
    let mut locks = BTreeMap::new();
    for (key, changes) in writes.iter().flat_map(|write| keys(write)) {
        *locks.entry((crc32fast::hash(key) >> 1).cast_signed()).or_default() |= changes;
    }
    if locks.len() > BATCH_KEYS {
        return BTreeMap::from([(ALL_KEYS, true)]);
    }
    locks.insert(ALL_KEYS, false);
    locks
}

/// The keys that a write touches, and whether it changes each.
fn keys(write: &Write) -> impl Iterator<Item = (&[u8], bool)> {
    let guarded = write.guards.iter().map(|(key, _)| (&key[..], false));
    guarded.chain(write.changes.iter().map(|(key, _)| (&key[..], true)))
}

fn bytes(write: &Write) -> usize {
    let values = write.changes.iter().flat_map(|(_, record)| record).map(|r| r.value.len());
    values.chain(keys(write).map(|(key, _)| key.len())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(guarded: &str, changed: &str) -> Write {
        Write {
            guards: guarded.bytes().map(|key| (vec![key], None)).collect(),
            changes: changed.bytes().map(|key| (vec![key], None)).collect(),
        }
    }

    #[test]
    fn writes_share_a_batch_unless_one_changes_what_another_touches() {
        let writes =
            [write("ag", "a"), write("g", "b"), write("a", "c"), write("", "g"), write("", "b")];
        assert_eq!(choose(writes.iter()), [true, true, false, false, false]);
    }

    #[test]
    fn a_write_with_many_keys_goes_alone_and_locks_everything() {
        let changes = (0..1000u32).map(|key| (key.to_be_bytes().to_vec(), None)).collect();
        let large = Write { guards: Vec::new(), changes };
        assert_eq!(choose([&large, &write("", "a")].into_iter()), [true, false]);
        assert_eq!(locks(&[&large]), BTreeMap::from([(ALL_KEYS, true)]));
    }
}

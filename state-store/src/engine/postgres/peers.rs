//! Finds stores of a lower feature level on the same table.
//!
//! Every store keeps one connection that only listens. From level 1 on, that connection also holds a
//! shared advisory lock whose number is the level.

use fermata_session::Level;

use super::{EngineError, database::Database};

/// Beside the classes of `fermata_write` and of migrations.
const LOCK_CLASS: u32 = 1_718_776_433;

/// PostgreSQL hides another role's statements. Such a role counts as an older store if it connects
/// under Fermata's name, and none of its connections holds the lock.
const FIND: &str = "
    WITH peers AS (
        SELECT usesysid, query, application_name, EXISTS (
            SELECT FROM pg_locks l WHERE l.pid = a.pid AND locktype = 'advisory'
                AND classid = $2 AND objid >= $3
        ) AS is_current
        FROM pg_stat_activity a WHERE datname = current_database()
    )
    SELECT FROM peers p WHERE NOT is_current AND (query = $1 OR (
        query = '<insufficient privilege>' AND application_name = 'fermata'
        AND NOT EXISTS (SELECT FROM peers WHERE usesysid = p.usesysid AND is_current)
    )) LIMIT 1";

/// To be run on the listening connection, before it listens.
pub(super) fn announcement() -> String {
    format!("SELECT pg_advisory_lock_shared({LOCK_CLASS}, {})", Level::CURRENT.0)
}

/// `listen` is the statement that the table's stores listen with.
pub(super) async fn any_older(database: &Database, listen: &str) -> Result<bool, EngineError> {
    Ok(!database.query(FIND, &[&listen, &LOCK_CLASS, &Level::CURRENT.0], 0).await?.is_empty())
}

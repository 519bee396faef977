//! Finds stores of a lower feature level on the same table.
//!
//! Every store keeps one connection that only listens. From level 1 on, each direct connection holds a
//! shared advisory lock whose number is the level.

use fermata_session::Level;

/// Beside the classes of `fermata_write` and of migrations.
pub(super) const LOCK_CLASS: u32 = 1_718_776_433;

/// Takes the statement that the table's stores listen with, the lock's class, and this level.
///
/// Statements are hidden if they are another role's, or if `track_activities` is off. Then any
/// connection under Fermata's name counts, once it has had time to take its lock. Another role's
/// start time is hidden too, so such a role counts if none of its connections has the lock.
pub(super) const FIND: &str = "
    WITH peers AS (
        SELECT usesysid, query, state, application_name, backend_start, EXISTS (
            SELECT FROM pg_locks l WHERE l.pid = a.pid AND locktype = 'advisory'
                AND classid = $2 AND objid >= $3
        ) AS is_current
        FROM pg_stat_activity a WHERE datname = current_database()
    )
    SELECT FROM peers p WHERE NOT is_current AND (query = $1 OR (
        coalesce(state, 'disabled') = 'disabled'
        AND application_name IN ('fermata', current_setting('application_name'))
        AND coalesce(
            backend_start < now() - interval '500 ms',
            NOT EXISTS (SELECT FROM peers WHERE usesysid = p.usesysid AND is_current)
        )
    )) LIMIT 1";

/// To be run first on each connection.
pub(super) fn announcement() -> String {
    format!("SELECT pg_advisory_lock_shared({LOCK_CLASS}, {})", Level::CURRENT.0)
}

/// Gives a row if this server process has announced itself in the asker's database.
pub(super) fn find_process(pid: u32) -> String {
    format!(
        "SELECT pid FROM pg_locks WHERE pid = {pid} AND locktype = 'advisory' AND classid = {LOCK_CLASS}
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
}

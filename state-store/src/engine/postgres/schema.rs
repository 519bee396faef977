//! Versioned migrations, safe when several stores start at once.

use super::database::{Database, Failure};

/// Append only: version `n` is the first `n` of these.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1_records.sql")];

/// An advisory lock, in a class of its own beside those of `fermata_write`.
const LOCK: &str = "SELECT pg_advisory_xact_lock(1718776432, 0)";

/// Brings the schema up to date, and returns the id of the records table. A schema that is up to
/// date already needs no right to create anything.
pub(super) async fn migrate(database: &Database) -> Result<u32, Failure> {
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(version(database).await?) {
        database.script(&script(index + 1, migration)).await?;
    }
    let version = version(database).await?;
    if version > MIGRATIONS.len() {
        return Err(Failure::Refused(format!(
            "the schema is at version {version}, which is newer than this Fermata's ({}); \
             upgrade Fermata",
            MIGRATIONS.len()
        )));
    }
    number(database, "SELECT 'fermata_records'::regclass::oid").await
}

async fn version(database: &Database) -> Result<usize, Failure> {
    if database.script("SELECT to_regclass('fermata_migrations')").await?.is_none() {
        return Ok(0);
    }
    Ok(number(database, "SELECT coalesce(max(version), 0) FROM fermata_migrations").await? as usize)
}

async fn number(database: &Database, sql: &str) -> Result<u32, Failure> {
    let number = database.script(sql).await?.and_then(|text| text.parse().ok());
    number.ok_or_else(|| Failure::Refused(format!("`{sql}` gave no number")))
}

/// Whoever gets the lock second finds the migration done.
fn script(version: usize, migration: &str) -> String {
    format!(
        "{LOCK};
        CREATE TABLE IF NOT EXISTS fermata_migrations (
            version integer PRIMARY KEY,
            applied_at timestamptz NOT NULL DEFAULT now()
        );
        DO $migration$ BEGIN
            IF NOT EXISTS (SELECT FROM fermata_migrations WHERE version >= {version}) THEN
                {migration}
                INSERT INTO fermata_migrations (version) VALUES ({version});
            END IF;
        END $migration$"
    )
}

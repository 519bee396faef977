//! Poolers in transaction mode, which lend a server connection for one statement at a time. Nothing
//! that a session sets, prepares or listens to outlasts that.

use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;

use super::database::{Database, Failure};
use super::hosts::DEADLINE;
use super::url::Target;

/// Fails if `target` leads through one.
pub(super) async fn refuse(target: &Target, is_direct_url: bool) -> Result<(), Failure> {
    if !timeout(DEADLINE, shares_connections(target)).await.map_err(|_| Failure::Deadline)?? {
        return Ok(());
    }
    let remedy = match is_direct_url {
        true => "--database-direct-url must reach the database itself, or a pooler in session mode",
        false => {
            "add --database-direct-url, which reaches the database itself or a pooler in session mode; the store needs one connection there"
        }
    };
    Err(Failure::Refused(format!(
        "this is a pooler in transaction mode, such as PgBouncer; {remedy}"
    )))
}

/// Without a pooler, each client has a server process of its own for good. The order of the
/// questions shows a pooler that lends the latest connection first, and one that goes round.
async fn shares_connections(target: &Target) -> Result<bool, Failure> {
    let connect = async || {
        let (client, connection) = target.hosts.connect().await?;
        Ok::<_, Failure>((client, AbortOnDropHandle::new(tokio::spawn(connection))))
    };
    let clients = [connect().await?, connect().await?];
    let mut answers = Vec::new();
    for asker in [0, 0, 1, 1, 0, 1] {
        answers.push((asker, process_of(&clients[asker].0).await?));
    }
    // A goodbye frees their places at once, which a role with few connections needs.
    for (client, connection) in clients {
        drop(client);
        let _ = connection.await;
    }
    let disagree =
        |one: &(usize, String), other: &(usize, String)| (one.0 == other.0) != (one.1 == other.1);
    Ok(answers.iter().any(|one| answers.iter().any(|other| disagree(one, other))))
}

pub(super) async fn process_of(client: &Client) -> Result<String, Failure> {
    let rows = client.simple_query("SELECT pg_backend_pid()").await?;
    let pid = rows.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    Ok(pid.unwrap_or_default().to_owned())
}

/// Guards need a fresh snapshot after their locks, and no single statement can choose its isolation.
pub(super) async fn check_isolation(database: &Database) -> Result<(), Failure> {
    match database.script("SHOW transaction_isolation").await?.as_deref() {
        Some("read committed") => Ok(()),
        _ => Err(Failure::Refused(
            "through a pooler, the default isolation must be read committed; run ALTER ROLE ... SET default_transaction_isolation = 'read committed'".into(),
        )),
    }
}

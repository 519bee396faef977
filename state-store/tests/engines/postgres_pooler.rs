//! Managed databases: a pooler in transaction mode, and roles with few connections.

use fermata_state_store::engine::{EngineError, PostgresEngine, PostgresOptions};
use futures::{FutureExt, future::join_all};

use crate::cluster::{Cluster, PASSWORD, USER};
use crate::postgres::{refusal, sql};
use crate::*;

pub async fn connect(url: &str, direct_url: &str) -> Result<PostgresEngine, EngineError> {
    let mut options = PostgresOptions::default();
    options.direct_url = Some(direct_url.to_owned());
    tokio::time::timeout(PATIENCE, PostgresEngine::connect_with(url, &options)).await.unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb, and pgbouncer"]
async fn a_transaction_pooler_is_refused_at_the_start_unless_there_is_a_direct_url() {
    let cluster = Cluster::start();
    for settings in ["", "server_round_robin = 1\nmin_pool_size = 2", "default_pool_size = 1"] {
        let error = refusal(&cluster.pooler(settings).url).await;
        assert!(
            error.contains("transaction mode, such as PgBouncer; add --database-direct-url"),
            "{settings}: {error}"
        );
    }
    let in_session_mode = cluster.pooler("pool_mode = session");
    store(&PostgresEngine::connect(&in_session_mode.url).await.unwrap(), put("k", 1, "")).await;

    let pooler = cluster.pooler("");
    let why = async |direct: &str| connect(&pooler.url, direct).await.err().unwrap().to_string();
    assert!(
        why(&pooler.url).await.contains("--database-direct-url must reach the database itself")
    );
    sql(&cluster, "CREATE DATABASE other").await;
    let other = format!("{}/other", cluster.url().rsplit_once('/').unwrap().0);
    assert!(why(&other).await.contains("another database"));
    let engine = connect(&pooler.url, &cluster.url()).await.unwrap();
    assert!(!engine.has_older_peers().await.unwrap());

    sql(
        &cluster,
        &format!("ALTER ROLE {USER} SET default_transaction_isolation = 'repeatable read'"),
    )
    .await;
    let error = connect(&cluster.pooler("").url, &cluster.url()).await.err().unwrap().to_string();
    assert!(error.contains("must be read committed"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_store_makes_do_with_the_connections_that_its_role_or_its_flag_allows() {
    let cluster = Cluster::start();
    for (role, allowed, asked) in [("two", 2, 10), ("three", 3, 10), ("flag", 100, 4)] {
        let create =
            format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT {allowed}");
        sql(&cluster, &format!("{create}; CREATE SCHEMA AUTHORIZATION {role}")).await;
        let mut options = PostgresOptions::default();
        options.connections = asked;
        let url = cluster.url().replace(&format!("//{USER}:"), &format!("//{role}:"));
        let engine = &PostgresEngine::connect_with(&url, &options).await.unwrap();

        let writers = (0..ledger::WRITERS).map(async |writer| {
            for _ in 0..20 {
                ledger::append(engine, writer).await.unwrap();
            }
        });
        join_all(writers).await;
        ledger::audit(engine, [20; ledger::WRITERS]).await;
        let open =
            sql(&cluster, &format!("SELECT pid FROM pg_stat_activity WHERE usename = '{role}'"))
                .await;
        assert!(open.len() <= asked.min(allowed), "{role} has {open:?}");
    }
}

/// A backup reads ahead, and then waits for its client.
#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn reads_that_nobody_waits_for_keep_no_connection() {
    let cluster = Cluster::start();
    let engine = PostgresEngine::connect(&cluster.url()).await.unwrap();
    store(&engine, put("k", 1, "here")).await;
    let mut ahead: Vec<_> = (0..20).map(|_| engine.get(b"k")).collect();
    for read in &mut ahead {
        assert!(read.now_or_never().is_none());
    }
    assert_eq!(engine.get(b"k").await.unwrap(), Some(record(1, "here")));
    assert!(join_all(ahead).await.iter().all(Result::is_ok));
}

//! Starting, and living through a database that restarts or freezes.

use std::sync::Arc;

use fermata_state_store::engine::{EngineError, PostgresEngine};
use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::cluster::{Cluster, PASSWORD};
use crate::*;

async fn connect(url: &str) -> PostgresEngine {
    PostgresEngine::connect(url).await.unwrap()
}

/// Why connecting fails, which it must do without waiting for the database to change its mind.
pub async fn refusal(url: &str) -> String {
    let connected = tokio::time::timeout(PATIENCE, PostgresEngine::connect(url)).await;
    connected.expect("it kept waiting").err().expect("it connected").to_string()
}

/// The first column of what the statements select.
pub async fn sql(cluster: &Cluster, statements: &str) -> Vec<String> {
    let (client, connection) = tokio_postgres::connect(&cluster.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    let messages = client.simple_query(statements).await.unwrap().into_iter();
    let values = messages.filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    });
    values.collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn stores_that_start_at_once_migrate_once_and_refuse_a_newer_schema() {
    let cluster = Cluster::start();
    let url = cluster.url();
    for (writer, engine) in join_all((0..8).map(|_| connect(&url))).await.iter().enumerate() {
        ledger::append(engine, writer % ledger::WRITERS).await.unwrap();
    }
    assert_eq!(sql(&cluster, "SELECT version FROM fermata_migrations").await, ["1"]);
    ledger::audit(&connect(&url).await, [2; ledger::WRITERS]).await;

    sql(&cluster, "INSERT INTO fermata_migrations VALUES (99)").await;
    let error = refusal(&url).await;
    assert!(error.contains("version 99") && error.contains("upgrade Fermata"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_wrong_password_or_database_fails_at_once() {
    let cluster = Cluster::start();
    let error = refusal(&cluster.url().replace(PASSWORD, "hunter2")).await;
    assert!(error.contains("password authentication") && !error.contains("hunter2"), "{error}");
    let error = refusal(&format!("{}_typo", cluster.url())).await;
    assert!(error.contains("does not exist") && !error.contains(PASSWORD), "{error}");
    let error = refusal(&format!("{}?sslmode=require", cluster.url())).await;
    assert!(error.contains("does not support TLS"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn connecting_waits_for_a_database_that_is_not_up() {
    let mut cluster = Cluster::start();
    cluster.stop();
    let url = cluster.url();
    let mut connecting = std::pin::pin!(connect(&url));
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut connecting).await.is_err());
    cluster.resume();
    store(&connecting.await, put("k", 1, "up")).await;
}

/// With `synchronous_commit` off and a slow log writer, a crash would lose the latest commits.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_database_crash_loses_nothing_whatever_its_defaults() {
    let mut cluster = Cluster::start();
    cluster.configure("synchronous_commit = off\nwal_writer_delay = 10s");
    cluster.configure("default_transaction_isolation = serializable");
    cluster.restart();
    let (one, other) = (Arc::new(connect(&cluster.url()).await), connect(&cluster.url()).await);
    let mut heard = other.listen();
    for _ in 0..3 {
        let (report, mut progress) = watch::channel(0);
        let engine = one.clone();
        let writer = tokio::spawn(async move {
            let mut acknowledged = 0;
            loop {
                match ledger::append(&*engine, 0).await {
                    Ok(number) => acknowledged = number,
                    Err(error) => return (acknowledged, error),
                }
                report.send_modify(|writes| *writes += 1);
            }
        });
        progress.wait_for(|writes| *writes >= 20).await.unwrap();
        cluster.crash();
        let (acknowledged, error) = writer.await.unwrap();
        assert!(matches!(&error, EngineError::Unavailable(why) if !why.contains(PASSWORD)));

        cluster.resume();
        eventually("writes go on", async || ledger::append(&*one, 1).await.is_ok()).await;
        ledger::audit(&other, [acknowledged, 0, 0, 0]).await;
        assert_eq!(hear(&mut heard).await, Heard::Gap);
        one.tell("back".into());
        assert_eq!(hear(&mut heard).await, Heard::Message("back".into()));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_silent_link_gives_errors_blocks_no_other_store_and_heals() {
    let cluster = Cluster::start();
    let (silence, is_silent) = watch::channel(false);
    let port = relay(cluster.port(), is_silent).await;
    let url = cluster.url().replace(&format!(":{}/", cluster.port()), &format!(":{port}/"));
    let (cut_off, other) = (connect(&url).await, connect(&cluster.url()).await);
    let mut heard = cut_off.listen();
    store(&cut_off, put("k", 1, "before")).await;

    silence.send_replace(true);
    let write = cut_off.write(guarded("k", Some(1), put("k", 2, "unanswered")));
    let meanwhile = async {
        eventually("it lands", async || other.get(b"k").await.unwrap().unwrap().stamp == 2).await;
        store(&other, guarded("k", Some(2), put("k", 3, "meanwhile"))).await;
    };
    let (written, read, ()) = tokio::join!(write, cut_off.get(b"k"), meanwhile);
    assert!(matches!(written, Err(EngineError::Unavailable(_))), "{written:?}");
    assert!(matches!(read, Err(EngineError::Unavailable(_))), "{read:?}");

    silence.send_replace(false);
    let write = guarded("k", Some(3), put("k", 4, "after"));
    eventually("writes go on", async || cut_off.write(write.clone()).await.is_ok()).await;
    assert_eq!(cut_off.get(b"k").await.unwrap(), Some(record(4, "after")));
    assert_eq!(hear(&mut heard).await, Heard::Gap);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_host_that_accepts_and_never_answers_is_passed_over() {
    let cluster = Cluster::start();
    let (silence, is_silent) = watch::channel(false);
    let port = relay(cluster.port(), is_silent).await;
    let hosts = format!(":{port},127.0.0.1:{}/", cluster.port());
    let url = cluster.url().replace(&format!(":{}/", cluster.port()), &hosts);
    let early = connect(&url).await;
    let backends = "SELECT pid FROM pg_stat_activity WHERE application_name = 'fermata'";
    assert_eq!(sql(&cluster, backends).await.len(), 10, "all are opened ahead of need");
    let mut heard = early.listen();

    silence.send_replace(true);
    let late = tokio::time::timeout(PATIENCE, connect(&url)).await.expect("it kept waiting");
    eventually("writes go on", async || early.write(put("k", 1, "moved")).await.is_ok()).await;
    assert_eq!(late.get(b"k").await.unwrap(), Some(record(1, "moved")));
    assert_eq!(hear(&mut heard).await, Heard::Gap);
    late.tell("here".into());
    assert_eq!(hear(&mut heard).await, Heard::Message("here".into()));
}

/// Forwards connections. One that meets a silence stays open, and never passes an answer again.
async fn relay(to: u16, is_silent: watch::Receiver<bool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", to)).await.unwrap();
            let (mut requests, mut client) = client.into_split();
            let (mut answers, mut server) = server.into_split();
            let mut is_silent = is_silent.clone();
            tokio::spawn(async move {
                let answering = async {
                    tokio::select! {
                        biased;
                        _ = is_silent.wait_for(|is_silent| *is_silent) => {}
                        _ = tokio::io::copy(&mut answers, &mut client) => {}
                    }
                };
                let _ = tokio::join!(tokio::io::copy(&mut requests, &mut server), answering);
                let _ = client.shutdown().await;
            });
        }
    });
    port
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL's initdb"]
async fn many_writers_share_transactions_and_use_the_index() {
    let cluster = Cluster::start();
    let engine = connect(&cluster.url()).await;
    let full_scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'fermata_records'";
    let writers = (0..64).map(async |writer| {
        let head = format!("h{writer}");
        for number in 0..40u64 {
            let mut write = guarded(&head, number.checked_sub(1), put(&head, number, "head"));
            write.changes.extend(put(&format!("e{writer}/{number}"), 0, "event").changes);
            write.changes.push((key(&format!("q{writer}")), None));
            store(&engine, write).await;
        }
    });
    join_all(writers).await;
    assert_eq!(engine.scan(under("e")).await.unwrap().len(), 64 * 40);
    drop(engine);

    // A backend reports its statistics when it ends. Building the index was the one full scan.
    let backends = "SELECT pid FROM pg_stat_activity WHERE application_name = 'fermata'";
    eventually("it disconnects", async || sql(&cluster, backends).await.is_empty()).await;
    assert_eq!(sql(&cluster, full_scans).await, ["1"]);
    let transactions = sql(&cluster, "SELECT DISTINCT xmin::text FROM fermata_records").await;
    assert!(transactions.len() < 64 * 40 / 4, "{} transactions", transactions.len());
}

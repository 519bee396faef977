use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use fermata_common::SystemHost;
use fermata_session::{Run, RunId, Seq, SessionKey, State};

use super::*;
use crate::{
    engine::{Engine, EngineError, MemoryEngine, Record, Write, Written},
    records::{Stamped, Writer},
};

/// Counts the records that are read.
struct Counting(MemoryEngine, AtomicUsize);

#[async_trait]
impl Engine for Counting {
    fn name(&self) -> &'static str {
        "counting"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.get(key).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        self.0.scan(scan).await.inspect(|page| _ = self.1.fetch_add(page.len(), Ordering::Relaxed))
    }

    async fn write(&self, write: Write) -> Result<Written, EngineError> {
        self.0.write(write).await
    }

    async fn stored_bytes(&self) -> Result<u64, EngineError> {
        self.0.stored_bytes().await
    }
}

/// The last 150 of `count` sessions differ from the rest in every way, after a change.
async fn store_of(count: usize) -> (Arc<Counting>, Writer) {
    let engine = Arc::new(Counting(MemoryEngine::new(), 0.into()));
    let writer = Writer::new(engine.clone(), Arc::new(SystemHost));
    for number in 0..count {
        let key = SessionKey::new("t", &format!("s{number:05}")).unwrap();
        let mut head = Head::new(key, "i".into(), Time::from_millis(1000));
        head.labels = [("team".into(), "many".into()), ("plan".into(), "free".into())].into();
        let mut batch = writer.batch();
        batch.put_head(None, &head);
        batch.put(keys::indexed(), &());
        let old = Stamped { value: head.clone(), stamp: batch.stamp };
        writer.write(batch).await.unwrap();
        if number + 150 >= count {
            let run = Some(Run::new(RunId::new("r").unwrap(), Seq(1)));
            head.state = State { agent: "rare".into(), run, ..State::default() }.into();
            head.labels.insert("team".into(), "few".into());
            (head.updated, head.holder) =
                (Time::from_millis(2000), (number % 2 == 0).then(|| "r".into()));
            let mut batch = writer.batch();
            batch.put_head(Some(&old), &head);
            writer.write(batch).await.unwrap();
        }
    }
    (engine, writer)
}

#[tokio::test]
async fn a_page_of_rare_sessions_takes_as_many_reads_among_ten_times_as_many() {
    let any = pb::ListSessionsRequest::default();
    let labels = [("plan".into(), "free".into()), ("team".into(), "few".into())].into();
    let filters = [
        pb::ListSessionsRequest { state: SessionState::Running.into(), ..any.clone() },
        pb::ListSessionsRequest { agent: "rare".into(), ..any.clone() },
        pb::ListSessionsRequest { labels, ..any.clone() },
        pb::ListSessionsRequest { updated_after: Some(Time::from_millis(1500).into()), ..any },
    ];
    let mut reads = Vec::new();
    for count in [400, 4000] {
        let (engine, writer) = store_of(count).await;
        for mut filter in filters.clone() {
            let mut ids = Vec::new();
            for size in [100, 50] {
                let page =
                    list_sessions(&writer.records, &Principal::anonymous("t"), filter.clone())
                        .await
                        .unwrap();
                assert_eq!(
                    (page.sessions.len(), page.next_page_token.is_empty()),
                    (size, size == 50)
                );
                ids.extend(page.sessions.into_iter().map(|session| session.id));
                filter.page_token = page.next_page_token;
            }
            assert!(ids.into_iter().eq((count - 150..count).map(|number| format!("s{number:05}"))));
            reads.push(engine.1.swap(0, Ordering::Relaxed));
        }
    }
    assert_eq!(reads[..4], reads[4..]);
}

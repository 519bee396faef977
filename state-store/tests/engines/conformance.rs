//! What every engine promises. Each case gets two stores' engines on the same records; on sled,
//! which cannot be shared, the two are one.

use std::collections::BTreeMap;
use std::sync::Arc;

use fermata_state_store::engine::{MemoryEngine, PostgresEngine, SledEngine};
use futures::future::join_all;

use crate::*;

type Stores = [Arc<dyn Engine>; 2];

macro_rules! on_every_engine {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn memory() {
                let engine = MemoryEngine::new();
                $case([Arc::new(engine.handle()), Arc::new(engine)]).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn sled() {
                let folder = tempfile::tempdir().unwrap();
                let engine = Arc::new(SledEngine::open(folder.path()).unwrap());
                $case([engine.clone(), engine]).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL's initdb"]
            async fn postgres() {
                let cluster = cluster::Cluster::start();
                let connect = async || PostgresEngine::connect(&cluster.url()).await.unwrap();
                $case([Arc::new(connect().await), Arc::new(connect().await)]).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL's initdb, and pgbouncer"]
            async fn postgres_through_a_pooler() {
                let cluster = cluster::Cluster::start();
                let pooler = cluster.pooler("default_pool_size = 4");
                let connect = async || postgres_pooler::connect(&pooler.url, &cluster.url()).await.unwrap();
                $case([Arc::new(connect().await), Arc::new(connect().await)]).await;
            }
        }
    )*};
}

on_every_engine!(
    records_of_any_size_come_back_whole,
    a_write_of_64_mib_lands,
    random_operations_match_a_sorted_map,
    one_of_many_racing_writers_wins,
    writers_that_guard_each_others_keys_cannot_both_win,
    racing_transfers_keep_their_sum,
    readers_never_see_a_torn_or_older_value,
    a_dropped_write_is_whole_or_undone,
    other_stores_hear_what_one_tells,
);

async fn records_of_any_size_come_back_whole([one, other]: Stores) {
    let longest = "k".repeat(1024);
    for size in [0, 1, 4095, 4096, 4097, 4 << 20, 8192, 0] {
        let (stamp, value) = (u64::MAX - size as u64, noise(size as u64, size));
        store(&*one, put(&longest, stamp, value.clone())).await;
        assert!(other.get(longest.as_bytes()).await.unwrap() == Some(record(stamp, value)));
    }
    assert_eq!(other.get(b"k").await.unwrap(), None);
    assert!(other.stored_bytes().await.unwrap() > 0);
}

async fn a_write_of_64_mib_lands([one, other]: Stores) {
    let value = noise(1, 4 << 20);
    let changes = (0..16).map(|n| (vec![b'k', n], Some(record(n.into(), value.clone())))).collect();
    store(&*one, Write { guards: Vec::new(), changes }).await;
    let found = other.scan(under("k")).await.unwrap();
    assert_eq!(found.len(), 16);
    assert!(found.iter().all(|(_, record)| record.value == value));
}

/// It writes enough for sled's journal to be folded many times on the way.
async fn random_operations_match_a_sorted_map(stores: Stores) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut model: BTreeMap<Key, Record> = BTreeMap::new();
    // Few symbols, so that keys repeat and extend one another.
    let any_key = |random: &mut fastrand::Rng| -> Key {
        let first = [1, b'a', 0xff][random.usize(..3)];
        let rest = (0..random.usize(..4)).map(|_| [0, 1, 0xff][random.usize(..3)]);
        std::iter::once(first).chain(rest).collect()
    };
    for stamp in 0..600 {
        let mut write = Write::default();
        for _ in 0..random.usize(..3) {
            let key = any_key(&mut random);
            let held = model.get(&key).map(|record| record.stamp);
            write.guards.push((key, [held, held, held, None, Some(0)][random.usize(..5)]));
        }
        let changes = (0..random.usize(..6)).map(|_| {
            let size = [0, 30, 500, 4096, 9000, 70_000][random.usize(..6)];
            let value = (random.u8(..4) > 0).then(|| record(stamp, noise(random.u64(..), size)));
            (any_key(&mut random), value)
        });
        write.changes.extend(changes.collect::<BTreeMap<_, _>>());
        let holds = write.guards.iter().all(|(k, s)| model.get(k).map(|r| r.stamp) == *s);
        let written = stores[random.usize(..2)].write(write.clone()).await.unwrap();
        assert_eq!(written == Written::Synced, holds, "write {stamp}");
        for (key, change) in write.changes.into_iter().filter(|_| holds) {
            match change {
                Some(record) => model.insert(key, record),
                None => model.remove(&key),
            };
        }

        let reader = &stores[random.usize(..2)];
        let key = any_key(&mut random);
        assert!(reader.get(&key).await.unwrap().as_ref() == model.get(&key), "get {stamp}");
        let scan = Scan {
            from: if random.u8(..8) == 0 { Key::new() } else { any_key(&mut random) },
            until: any_key(&mut random),
            max_records: [0, 1, 7, usize::MAX][random.usize(..4)],
            max_bytes: [1, 4096, 100_000, usize::MAX][random.usize(..4)],
        };
        let mut bytes = 0;
        let expected: Vec<_> = (model.clone().into_iter())
            .filter(|(key, _)| (&scan.from..&scan.until).contains(&key))
            .take(scan.max_records)
            .take_while(|(_, record)| {
                bytes += record.value.len();
                bytes - record.value.len() < scan.max_bytes
            })
            .collect();
        assert!(reader.scan(scan.clone()).await.unwrap() == expected, "{scan:?} after {stamp}");
    }
}

/// Sends the writes at once, through the stores in turn, and returns the numbers of the winners.
async fn race(stores: &Stores, writes: impl IntoIterator<Item = Write>) -> Vec<u64> {
    let racers = writes.into_iter().zip(stores.iter().cloned().cycle());
    let racers = racers.map(|(write, store)| tokio::spawn(async move { store.write(write).await }));
    let verdicts = join_all(racers).await.into_iter().map(|verdict| verdict.unwrap().unwrap());
    (0..).zip(verdicts).filter(|(_, written)| *written == Written::Synced).map(|(n, _)| n).collect()
}

async fn one_of_many_racing_writers_wins(stores: Stores) {
    for round in 0..30 {
        let name = format!("k{round}");
        let mut held = None;
        for base in [100, 200] {
            let writes = (0..8).map(|n| guarded(&name, held, put(&name, base + n, "")));
            let [winner] = race(&stores, writes).await[..] else { panic!("not one winner") };
            held = stores[0].get(name.as_bytes()).await.unwrap().map(|record| record.stamp);
            assert_eq!(held, Some(base + winner));
        }
    }
}

async fn writers_that_guard_each_others_keys_cannot_both_win(stores: Stores) {
    for round in 0..100 {
        let (a, b) = (format!("a{round}"), format!("b{round}"));
        let mut first = guarded(&a, None, put(&b, 1, ""));
        if round % 4 == 0 {
            // So many keys that PostgreSQL takes a different kind of lock.
            first.changes.extend((0..400).map(|n| (key(&format!("c{n}")), None)));
        }
        let winners = race(&stores, [first, guarded(&b, None, put(&a, 1, ""))]).await;
        assert_eq!(winners.len(), 1, "round {round}");
    }
}

/// The accounts are touched in every order, which is what would make locks deadlock.
async fn racing_transfers_keep_their_sum(stores: Stores) {
    for account in 0..6 {
        store(&*stores[0], put(&format!("k{account}"), 0, vec![100])).await;
    }
    let tellers = (0..12u64).map(|teller| {
        let engine = stores[teller as usize % 2].clone();
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(teller);
            let mut done = 0;
            while done < 8 {
                let from = random.u8(..6);
                let mut write = Write::default();
                for (account, amount) in [(from, -1), ((from + random.u8(1..6)) % 6, 1)] {
                    let key = key(&format!("k{account}"));
                    let held = engine.get(&key).await.unwrap().unwrap();
                    let balance = vec![held.value[0].strict_add_signed(amount)];
                    write.guards.push((key.clone(), Some(held.stamp)));
                    write.changes.push((key, Some(record(held.stamp + 1, balance))));
                }
                done += u8::from(engine.write(write).await.unwrap() == Written::Synced);
            }
        })
    });
    join_all(tellers).await.into_iter().for_each(Result::unwrap);
    let accounts = stores[1].scan(under("k")).await.unwrap();
    assert_eq!(accounts.iter().map(|(_, r)| u32::from(r.value[0])).sum::<u32>(), 600);
    assert_eq!(accounts.iter().map(|(_, r)| r.stamp).sum::<u64>(), 12 * 8 * 2);
}

async fn readers_never_see_a_torn_or_older_value([one, other]: Stores) {
    const VERSIONS: u64 = 300;
    let version = |stamp: u64| noise(stamp, 10 + (stamp as usize * 7919) % 60_000);
    store(&*one, put("k0", 0, version(0))).await;
    let (acknowledge, acknowledged) = tokio::sync::watch::channel(0);
    let reader = tokio::spawn(async move {
        let mut floor = 0;
        while floor < VERSIONS {
            floor = *acknowledged.borrow();
            let mut found = other.scan(under("k")).await.unwrap();
            found.push((Key::new(), other.get(b"k0").await.unwrap().unwrap()));
            assert!(found.iter().all(|(_, record)| record.value == version(record.stamp)));
            assert!(found.iter().any(|(_, record)| record.stamp >= floor));
            tokio::task::yield_now().await;
        }
    });
    for stamp in 1..=VERSIONS {
        store(&*one, put(&format!("k{}", stamp % 40), stamp, version(stamp))).await;
        acknowledge.send_replace(stamp);
    }
    reader.await.unwrap();
}

async fn a_dropped_write_is_whole_or_undone([one, other]: Stores) {
    for round in 0..40 {
        let (a, b) = (format!("k{round}/a"), format!("k{round}/b"));
        let mut both = guarded(&a, None, put(&a, 1, ""));
        both.changes.extend(put(&b, 1, "").changes);
        let mut write = one.write(both);
        let is_done = futures::poll!(&mut write).is_ready();
        for _ in 0..round {
            tokio::task::yield_now().await;
        }
        drop(write);
        // Whichever of the two lands first shuts the other out.
        let fence = other.write(guarded(&a, None, put(&a, 2, ""))).await.unwrap();
        let has_landed = other.get(b.as_bytes()).await.unwrap().is_some();
        assert_eq!(has_landed, fence == Written::Conflict);
        assert!(has_landed || !is_done);
    }
}

async fn other_stores_hear_what_one_tells([one, other]: Stores) {
    assert_eq!(one.is_shared(), !Arc::ptr_eq(&one, &other));
    if !one.is_shared() {
        return;
    }
    let (mut one_hears, mut other_hears) = (one.listen(), other.listen());
    let messages = [0, 1, 1, 4096, 4096, 4096, 300].map(|size| noise(1, size));
    messages.iter().for_each(|message| one.tell(message.clone()));
    for message in messages {
        assert_eq!(hear(&mut other_hears).await, Heard::Message(message));
    }
    other.tell("reply".into());
    assert_eq!(hear(&mut one_hears).await, Heard::Message("reply".into()));

    (0..30_000).for_each(|_| one.tell("flood".into()));
    // Either all of them arrive, or word of a gap does.
    for _ in 0..30_000 {
        match hear(&mut other_hears).await {
            Heard::Gap => break,
            heard => assert_eq!(heard, Heard::Message("flood".into())),
        }
    }
}

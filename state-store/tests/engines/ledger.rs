//! A workload whose every byte can be checked afterwards. Each of several writers numbers its
//! writes, and one write replaces a head, adds an event and moves a queue entry.

use fermata_state_store::engine::EngineError;

use crate::*;

pub const WRITERS: usize = 4;

/// The number of each writer's last write.
pub type Progress = [u64; WRITERS];

fn head(number: u64) -> Record {
    record(number, noise(number, [400, 30_000, 400, 90_000][number as usize % 4]))
}

fn event(writer: usize, number: u64) -> (Key, Record) {
    let size = if number.is_multiple_of(16) { 9000 } else { 250 };
    (key(&format!("e{writer}/{number:08}")), record(number, noise(number, size)))
}

fn queued(writer: usize, number: u64) -> Key {
    key(&format!("q{writer}/{number:08}"))
}

/// Makes a writer's next write, and returns its number.
pub async fn append(engine: &dyn Engine, writer: usize) -> Result<u64, EngineError> {
    let head_key = key(&format!("h{writer}"));
    loop {
        let last = engine.get(&head_key).await?.map(|head| head.stamp);
        let number = last.unwrap_or(0) + 1;
        let (event_key, event) = event(writer, number);
        let changes = vec![
            (head_key.clone(), Some(head(number))),
            (event_key, Some(event)),
            (queued(writer, number - 1), None),
            (queued(writer, number), Some(record(number, ""))),
        ];
        let write = Write { guards: vec![(head_key.clone(), last)], changes };
        if engine.write(write).await? == Written::Synced {
            return Ok(number);
        }
    }
}

pub async fn fill(engine: &dyn Engine, writes_each: usize) -> Progress {
    let mut progress = Progress::default();
    for writer in (0..WRITERS).cycle().take(WRITERS * writes_each) {
        progress[writer] = append(engine, writer).await.unwrap();
    }
    progress
}

/// Checks that every acknowledged write is there, and that no write is there in part.
pub async fn audit(engine: &dyn Engine, acknowledged: Progress) {
    for (writer, acknowledged) in acknowledged.into_iter().enumerate() {
        let found = engine.get(format!("h{writer}").as_bytes()).await.unwrap();
        let last = found.as_ref().map_or(0, |head| head.stamp);
        assert!(last >= acknowledged, "writer {writer} is back at {last} from {acknowledged}");
        assert!(found == (last > 0).then(|| head(last)), "head {last} of writer {writer}");
        let events = engine.scan(under(&format!("e{writer}/"))).await.unwrap();
        assert!(events.into_iter().eq((1..=last).map(|n| event(writer, n))), "events of {writer}");
        let queue = engine.scan(under(&format!("q{writer}/"))).await.unwrap();
        let queue: Vec<_> = queue.into_iter().map(|(key, _)| key).collect();
        assert_eq!(queue, Vec::from_iter((last > 0).then(|| queued(writer, last))));
    }
}

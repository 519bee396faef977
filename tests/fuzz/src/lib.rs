//! The fuzz targets. Each has a folder in `seeds/`, which also keeps the inputs that once failed.

mod backup;
mod requests;

use std::sync::Arc;

use fermata_common::SystemHost;
use fermata_runner::fuzzing;
use fermata_state_store::{Store, engine::MemoryEngine};

/// Panics if the input shows a fault.
pub fn run(target: &str, input: &[u8]) {
    match target {
        "arguments" => fuzzing::arguments(input),
        "backup" => block_on(backup::restore(input)),
        "mcp" => fuzzing::mcp_output(input),
        "requests" => block_on(requests::send(input)),
        "streams" => block_on(fuzzing::stream(input)),
        _ => panic!("there is no target {target:?}"),
    }
}

/// Timers pass at once, and all tasks end with it.
fn block_on(work: impl Future<Output = ()>) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(work);
}

async fn empty_store() -> Store {
    Store::start(Arc::new(MemoryEngine::default()), Arc::new(SystemHost)).await.unwrap()
}

#[test]
fn no_seed_shows_a_fault() {
    let paths = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for folder in paths(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds").into()) {
        for seed in paths(std::path::PathBuf::from(&folder)) {
            println!("{}", seed.display());
            run(folder.file_name().unwrap().to_str().unwrap(), &std::fs::read(seed).unwrap());
            count += 1;
        }
    }
    assert!(count >= 5);
}

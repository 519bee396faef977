//! Memory, as Linux reports it: with a watcher that does not read, and when a long session recovers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use pb::watch_session_response::Response;
use prost::Message;
use tonic::transport::Endpoint;

use super::filler;
use crate::support::*;

const MB: usize = 1_000_000;

/// The processor time that the process has had. Unlike a clock, it says the same on a busy machine.
fn processor_time(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(user_and_system.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
}

#[tokio::test]
async fn a_watcher_that_stops_reading_holds_nothing_up_and_later_gets_every_event() {
    const STEPS: usize = 60;
    let (begin, halfway) = (Gate::default(), Gate::default());
    let gates = [begin.clone(), halfway.clone()];
    let turns = script(move |request| match request.step() {
        step @ ..=STEPS => {
            let gate = &gates[usize::from(step > STEPS / 2)];
            waits(gate).says("Reading.").calls("lookup", json!({ "step": step }))
        }
        _ => says("Done."),
    });
    let setup = World::with(turns).agent("history_max_chars = 10000");
    let fleet = Fleet::start(setup, Engine::Sled, 1).await;
    fleet.tools.reply("lookup", 200, &filler(MB));
    // The holder keeps the conversation, so memory is measured at a runner that only watches.
    let (bystander, holder) = (fleet.runner_on(0).await, fleet.runner_on(0).await);
    let run = fleet.start_on(&holder, message("Read it all")).await;
    let mut stalled = Vec::new();
    for runner in [&holder, &bystander] {
        // A connection of its own, or the unread stream would use up the others' window.
        let channel = Endpoint::from_shared(runner.url.clone()).unwrap().connect_lazy();
        let mut client = pb::runner_service_client::RunnerServiceClient::new(channel);
        stalled.push(client.watch_session(run.watch_request(0)).await.unwrap().into_inner());
    }
    let before = bystander.peak_memory();
    begin.open();
    // By now every buffer on the way is full.
    halfway.reached(1).await;
    let at_half = bystander.peak_memory();
    halfway.open();

    assert_eq!(run.wait().await.finished.unwrap().text, "Done.");
    let (early, late) =
        (at_half.saturating_sub(before), bystander.peak_memory().saturating_sub(at_half));
    println!("with each {} MB unread, the runner grew by {early} and {late} bytes", STEPS / 2);
    assert!(early < STEPS / 2 * MB && late < 4 * MB);
    let last_seq = run.session().await.last_seq;
    for mut stream in stalled {
        let mut seq = 0;
        while seq < last_seq {
            if let Some(Response::Event(event)) = next(&mut stream).await.response {
                seq += 1;
                assert_eq!(event.seq, seq);
            }
        }
    }
}

#[tokio::test]
#[ignore = "long: 5,000 steps"]
async fn long_a_session_of_5000_steps_recovers() {
    recover_at_half_and_full_size(5000, 100).await;
}

#[tokio::test]
#[ignore = "long: it stores 200 MB"]
async fn long_a_session_of_200_mb_recovers() {
    recover_at_half_and_full_size(200, MB).await;
}

/// Kills both services twice, and prints what each recovery took.
async fn recover_at_half_and_full_size(steps: usize, result_bytes: usize) {
    let stops = [(steps / 2, Gate::default()), (steps, Gate::default())];
    let (gates, reached) = (stops.clone(), Arc::new(AtomicUsize::new(0)));
    let progress = reached.clone();
    let turns = script(move |request| {
        let step = request.step();
        progress.store(step, Ordering::Relaxed);
        let turn = match gates.iter().find(|(done, _)| step == done + 1) {
            Some((_, gate)) => waits(gate).says("Done."),
            None => says("Reading."),
        };
        if step > steps { turn } else { turn.calls("lookup", json!({ "step": step })) }
    });
    let world =
        World::with(turns).agent("max_steps = 10000\nhistory_max_chars = 1000").start().await;
    world.tools.reply("lookup", 200, &filler(result_bytes));
    let run = world.send("Read it all").await;
    let mut stored = 0;

    for (done, gate) in &stops {
        for step in (0..=*done).step_by(20) {
            let passed = async || (reached.load(Ordering::Relaxed) > step).then_some(());
            eventually("more steps", passed).await;
        }
        gate.reached(1).await;
        world.restart_both().await;
        world.store().logged("a runner is gone").await;
        let freed = Instant::now();
        gate.reached(2).await;
        let took = world.provider.last_request().received.saturating_duration_since(freed);
        let (runner, store) = (world.runner().peak_memory(), world.store().peak_memory());
        let work = processor_time(&world.runner()) + processor_time(&world.store());
        stored = world.stored_events(&run.session_id).await.iter().map(Message::encoded_len).sum();
        println!(
            "{done} steps, {:.1} MB: recovered in {took:.2?}, with {work:.2?} of processor time; peak memory: runner {} MB, store {} MB",
            stored as f64 / MB as f64,
            runner / MB,
            store / MB
        );
        assert!(runner < 100 * MB);
        gate.open();
    }
    assert!(stored > steps * result_bytes);
    assert_eq!(run.wait().await.finished.unwrap().text, "Done.");
    assert_eq!(world.times_called("lookup"), steps);
    world.check_history().await;
}

//! Fixed stories in simulated time. Each ends as a seeded history does, and meets the same checker.

mod deploys;
mod leases;
mod outages;
mod writes;

use std::time::Duration;

use fermata_proto::{self as pb, IfBusy, Outcome, event::Kind};
use tokio::time::{Instant, sleep};

use crate::{
    checker::{self, Losses},
    clients::{Request, message},
    process::Process,
    sim::simulate,
    witness::Session,
    world::{Layout, Squeeze, World},
};

const SECOND: Duration = Duration::from_secs(1);

fn layout(stores: usize, runners: usize) -> Layout {
    Layout { stores, runners, max_runs: 8, squeeze: Squeeze::Nothing, skew_millis: 0 }
}

/// Tells a story, from the moment that every runner is linked. `FERMATA_SIM_TRACE` shows it.
fn tell<T>(seed: u64, layout: Layout, losses: Losses, story: impl AsyncFnOnce(&World) -> T) -> T {
    let verbose = std::env::var_os("FERMATA_SIM_TRACE").is_some();
    let (outcome, findings) = simulate(seed, verbose, async |sim| {
        let world = World::start(&sim, layout);
        sim.pause(200..=1000).await;
        let outcome = story(&world).await;
        world.finish().await;
        checker::check(&sim, losses);
        outcome
    });
    assert_eq!(findings.broken, [], "seed {seed}, {layout:?}");
    outcome
}

impl World {
    async fn say(&self, session_id: &str, text: &str) {
        let request = Request::Start(message(session_id, "native", text, IfBusy::Reject));
        self.deliver(&self.letter(session_id, request)).await.unwrap();
    }

    /// Gives the time that it took.
    async fn until(&self, what: &str, happened: impl Fn() -> bool) -> Duration {
        let began = Instant::now();
        while !happened() {
            assert!(began.elapsed() < 60 * SECOND, "waited in vain until {what}");
            sleep(Duration::from_millis(5)).await;
        }
        began.elapsed()
    }

    /// Starts a session, and returns while its one call is in flight, which it is for `time`.
    async fn begin_slow_call(&self, session_id: &str, time: Duration) {
        let (millis, before) = (time.as_millis() as u64, self.executions());
        self.sim.faults.lock().tool_millis = millis..=millis;
        self.say(session_id, "do lookup").await;
        self.until("the call is sent", || self.executions() > before).await;
    }

    fn stored(&self, session_id: &str) -> Session {
        self.sim.witness.lock().session(session_id).clone()
    }

    fn holder(&self, session_id: &str) -> Option<std::sync::Arc<Process>> {
        let holder = self.sim.witness.lock().session(session_id).holder().to_owned();
        let mut runners = self.runners.live().into_iter().map(|node| node.process);
        runners.find(|process| process.runner_id().as_ref() == Some(&holder))
    }

    fn executions(&self) -> usize {
        self.sim.witness.lock().ledger.len()
    }

    fn outcomes(&self, session_id: &str) -> Vec<Outcome> {
        let outcome = |kind: &Kind| match kind {
            Kind::ToolCallFinished(finished) => Some(finished.outcome()),
            _ => None,
        };
        self.stored(session_id).kinds().filter_map(outcome).collect()
    }

    /// Of the session's latest run.
    fn end(&self, session_id: &str) -> pb::EndedRun {
        self.stored(session_id).head.unwrap().checkpoint.last_run.expect("no run has ended")
    }
}

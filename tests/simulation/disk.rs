//! One store's engine: the memory engine, behind delays, outages and blows at writes.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use fermata_state_store::engine::{
    Engine, EngineError, Heard, Key, MemoryEngine, Record, Scan, Write, Written,
};
use futures::{StreamExt, stream::BoxStream};
use tokio::time::{Instant, sleep_until};

use crate::{
    faults::{Blow, LEASE, Moment, Outage},
    process::Process,
    witness,
};

pub struct Disk {
    pub engine: MemoryEngine,
    pub process: Arc<Process>,
}

fn failure() -> EngineError {
    EngineError::Unavailable("the simulated database failed".to_owned())
}

impl Disk {
    async fn reach(&self, writing: bool) -> Result<(), EngineError> {
        let (sim, faults) = (&self.process.sim, self.process.sim.faults());
        if sim.chance(faults.slowness) {
            sim.pause(1..=30).await;
        }
        if let Some(until) = faults.writes_stall_until.filter(|_| writing) {
            sleep_until(until).await;
        }
        match faults.outage.filter(|(_, until)| Instant::now() < *until) {
            Some((Outage::Hangs, until)) => sleep_until(until).await,
            Some((Outage::ReadOnly, _)) if !writing => {}
            Some(_) => return Err(failure()),
            None => {}
        }
        self.process.unless_dead().await;
        Ok(())
    }

    fn next_blow(&self, of_session: bool) -> Option<(Moment, Blow)> {
        let sim = &self.process.sim;
        let mut faults = sim.faults.lock();
        if let Some(trap) = faults.trap.as_mut().filter(|trap| of_session || !trap.sessions_only) {
            match trap.writes_to_pass.checked_sub(1) {
                Some(fewer) => trap.writes_to_pass = fewer,
                None => return faults.trap.take().map(|trap| (trap.moment, trap.blow)),
            }
        }
        (of_session && sim.chance(faults.blow))
            .then(|| (sim.pick(Moment::BOTH), sim.pick(faults.blows)))
    }

    async fn strike(&self, moment: Moment, blow: Blow, holder: &str) -> Result<(), EngineError> {
        let sim = &self.process.sim;
        let name = |before, after| if moment == Moment::Before { before } else { after };
        let processes: Vec<_> = sim.processes.lock().iter().filter_map(Weak::upgrade).collect();
        let runners = processes.iter().filter(|process| {
            process.runner_id().is_some_and(|id| holder.is_empty() || id == holder)
        });
        for runner in runners {
            match blow {
                Blow::RunnerDies | Blow::StoreAndRunnerDie => runner
                    .kill(name("runner crashes before a write", "runner crashes after a write")),
                Blow::RunnerFreezes => runner.freeze("runner freezes at a write", LEASE * 5 / 4),
                Blow::WriteFails | Blow::StoreDies => {}
            }
        }
        if matches!(blow, Blow::StoreDies | Blow::StoreAndRunnerDie) {
            self.process.kill(name("store crashes before a write", "store crashes after a write"));
            self.process.unless_dead().await;
        }
        match (blow, moment) {
            (Blow::WriteFails, _) => {
                sim.note(name("writes that fail", "writes that land and fail"), &self.process.name);
                Err(failure())
            }
            (Blow::RunnerDies, Moment::Before) => Err(failure()),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Engine for Disk {
    fn name(&self) -> &'static str {
        "simulated"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        self.reach(false).await?;
        self.engine.get(key).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        self.reach(false).await?;
        self.engine.scan(scan).await
    }

    async fn write(&self, write: Write) -> Result<Written, EngineError> {
        let sim = &self.process.sim;
        let changes = witness::Change::of(&write);
        let change = changes.first();
        if change.is_some() {
            sim.pause(1..=3).await;
        }
        self.reach(true).await?;
        let blow = self.next_blow(change.is_some());
        let holder = changes.iter().map(|it| sim.witness.lock().holder_around(it)).max();
        let holder = holder.unwrap_or_default();
        if let Some((Moment::Before, blow)) = blow {
            self.strike(Moment::Before, blow, &holder).await?;
        }
        for (_, record) in &write.changes {
            // A value ends in a checksum of itself and its key.
            sim.fold(record.as_ref().map(|record| (record.stamp, record.value.last_chunk::<4>())));
        }
        let written = self.engine.write(write).await?;
        match written {
            Written::Synced if changes.is_empty() => {}
            Written::Synced => sim.witness.lock().stored(sim, changes),
            Written::Conflict => sim.note("write conflicts", &self.process.name),
        }
        if let Some((Moment::After, blow)) = blow {
            self.strike(Moment::After, blow, &holder).await?;
        }
        if sim.chance(sim.faults().slowness) {
            sim.pause(1..=30).await;
        }
        Ok(written)
    }

    async fn stored_bytes(&self) -> Result<u64, EngineError> {
        self.engine.stored_bytes().await
    }

    fn is_shared(&self) -> bool {
        self.engine.is_shared()
    }

    async fn has_older_peers(&self) -> Result<bool, EngineError> {
        self.reach(false).await.map(|()| self.process.sim.faults().older_store)
    }

    fn tell(&self, message: Bytes) {
        if !self.process.is_dead() {
            self.engine.tell(message);
        }
    }

    fn listen(&self) -> BoxStream<'static, Heard> {
        let sim = self.process.sim.clone();
        let lose = move |heard| {
            if !sim.chance(sim.faults().hint_gap) {
                return heard;
            }
            sim.note("hints lost between stores", "");
            Heard::Gap
        };
        self.engine.listen().map(lose).boxed()
    }
}

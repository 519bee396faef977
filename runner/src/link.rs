//! The runner's standing tie to the store: one heartbeat for all its leases, hints both ways, and claims.

use std::{sync::atomic::Ordering, time::Duration};

use fermata_common::{Reason, Result, duration_to_proto};
use fermata_proto::{self as pb, hint};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::Runner;

/// Well within the time that the store gives a runner whose link has closed.
const RELINK_PAUSE: Duration = Duration::from_millis(50);
const SILENT: &str = "the store does not answer";
const RETRY_HEARTBEAT: Duration = Duration::from_millis(100);
/// A link that brings no stored heartbeat for this long is replaced, whatever else the store does.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How often the run queue is scanned, for timers and for hints that were lost.
const CLAIM_EVERY: Duration = Duration::from_millis(500);
const CLAIM_BATCH: usize = 64;
/// After losing a race for sessions, a runner claims again this often, each after a random pause.
const CLAIM_RETRIES: u32 = 5;
const LONGEST_CLAIM_PAUSE_MILLIS: u64 = 30;
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

enum Claimed {
    AllItCan,
    NotAll,
    /// Others took what this runner tried to, and more may be waiting.
    LostRace,
}

impl Runner {
    pub(crate) async fn stay_linked(self, mut hints: mpsc::Receiver<pb::Hint>) {
        let mut complained: Option<Instant> = None;
        for link_number in 1.. {
            let Err(error) = self.hold_link(link_number, &mut hints).await;
            if self.linked.swap(false, Ordering::Relaxed)
                || complained.is_none_or(|last| last.elapsed() > COMPLAIN_EVERY)
            {
                tracing::warn!(%error, "waiting for the store");
                complained = Some(Instant::now());
            }
            sleep(RELINK_PAUSE).await;
        }
    }

    async fn hold_link(
        &self,
        link_number: u64,
        hints: &mut mpsc::Receiver<pb::Hint>,
    ) -> Result<std::convert::Infallible> {
        let ttl = self.settings.lease_ttl;
        let interval = (ttl / 5).min(Duration::from_secs(2));
        // Leaves time to reach another store before the lease is over.
        let patience = (ttl * 2 / 5).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let heartbeat = pb::Heartbeat {
            runner_id: self.id.clone(),
            link_number,
            lease_ttl: Some(duration_to_proto(ttl)),
            seat: self.settings.seat.clone(),
        };
        let beat = pb::LinkRequest { heartbeat: Some(heartbeat), hints: Vec::new() };
        let move_on = |why: &str| {
            self.store.fail_over();
            Reason::StoreUnavailable.because(why)
        };

        // A message that finds the channel full is dropped: the link is stuck, and will be given up.
        let (requests, receiver) = mpsc::channel(256);
        let send = |request| drop(requests.try_send(request));
        send(beat.clone());
        let mut opening = self.store.link(ReceiverStream::new(receiver).boxed());
        let mut responses = loop {
            match timeout(patience, &mut opening).await {
                Ok(opened) => break opened?,
                Err(_) if self.should_stay(patience, "") => {}
                Err(_) => return Err(move_on(SILENT)),
            }
        };

        let (mut next_beat, mut deadline) =
            (Instant::now() + interval, Instant::now() + interval + patience);
        let (mut trouble, mut overdue_by) = (String::new(), Duration::ZERO);
        loop {
            let mut outgoing = Vec::new();
            tokio::select! {
                biased;
                () = sleep_until(next_beat) => {
                    send(beat.clone());
                    self.hub.renew_interests();
                    // After a freeze of this process, the store has had no chance to answer.
                    deadline += next_beat.elapsed();
                    next_beat = Instant::now() + interval;
                }
                response = responses.next() => {
                    let response = response.ok_or_else(|| move_on("the store closed the link"))??;
                    response.hints.into_iter().for_each(|hint| self.take_hint(hint));
                    match response.answer {
                        Some(answer) if answer.failure.is_empty() => {
                            (deadline, overdue_by) = (next_beat + patience, Duration::ZERO);
                            trouble.clear();
                            self.take_leases(answer.leases);
                        }
                        Some(answer) => {
                            if self.linked.swap(false, Ordering::Relaxed) {
                                tracing::warn!(error = answer.failure, "the store cannot write");
                            }
                            next_beat = next_beat.min(Instant::now() + RETRY_HEARTBEAT);
                            trouble = answer.failure;
                        }
                        None => {}
                    }
                }
                () = sleep_until(deadline + overdue_by) => {
                    if overdue_by >= LONGEST_WAIT || !self.should_stay(patience, &trouble) {
                        return Err(move_on(if trouble.is_empty() { SILENT } else { &trouble }));
                    }
                    if self.linked.swap(false, Ordering::Relaxed) {
                        tracing::warn!(error = "a heartbeat is overdue", "waiting for the store");
                    }
                    overdue_by += RETRY_HEARTBEAT;
                }
                1.. = hints.recv_many(&mut outgoing, 512) => send(pb::LinkRequest { heartbeat: None, hints: outgoing }),
            }
        }
    }

    /// Whether to keep a link whose heartbeat is overdue. Leaving a store that is merely slow repeats
    /// every call to it, and a closed link soon costs the leases.
    fn should_stay(&self, patience: Duration, write_failure: &str) -> bool {
        !self.store.has_other_stores()
            || (write_failure.is_empty() && self.store.answered_within(patience))
    }

    fn take_leases(&self, held: Vec<pb::HeldLease>) {
        if !self.linked.swap(true, Ordering::Relaxed) {
            tracing::info!(runner = self.id, "linked to the store");
            self.resync();
        }
        // These were granted in replies that were lost, or that are still on their way.
        for pb::HeldLease { lease, suspect, .. } in self.roster.reconcile(held) {
            self.drive(pb::Grant { lease, suspect, ..Default::default() });
        }
    }

    fn take_hint(&self, hint: pb::Hint) {
        let session = hint.session.unwrap_or_default();
        match hint.kind {
            Some(hint::Kind::Changed(changed)) => {
                self.roster.log_reaches(&session, changed.last_seq);
                self.hub.changed(&session, changed);
            }
            Some(hint::Kind::RunnableAgent(agent))
                if agent.is_empty() || self.agents.contains_key(&agent) =>
            {
                self.roster.claim_wanted.notify_one()
            }
            Some(hint::Kind::Watching(from_start)) => {
                self.hub.watched_elsewhere(&session, hint.from, from_start)
            }
            Some(hint::Kind::Delta(delta)) => self.hub.relayed(&session, delta),
            Some(hint::Kind::Resync(_)) => self.resync(),
            _ => {}
        }
    }

    fn resync(&self) {
        self.roster.claim_wanted.notify_one();
        self.hub.resync();
    }

    pub(crate) async fn claim_sessions(self) {
        let mut retries = 0;
        loop {
            retries = match self.claim_once().await {
                Claimed::NotAll => 0,
                Claimed::LostRace if retries < CLAIM_RETRIES => {
                    let pause = 1 + self.host.random() % LONGEST_CLAIM_PAUSE_MILLIS;
                    sleep(Duration::from_millis(pause)).await;
                    retries + 1
                }
                Claimed::AllItCan | Claimed::LostRace => {
                    _ = timeout(CLAIM_EVERY, self.roster.claim_wanted.notified()).await;
                    0
                }
            };
        }
    }

    async fn claim_once(&self) -> Claimed {
        let Some(room) = self.room_for(CLAIM_BATCH) else { return Claimed::AllItCan };
        let request = pb::ClaimSessionsRequest {
            runner_id: self.id.clone(),
            agents: self.agents.keys().cloned().collect(),
            limit: room.size as u32,
        };
        let Ok(claimed) = self.store.claim_sessions(request).await else {
            return Claimed::AllItCan;
        };
        let outcome = match (claimed.more, claimed.grants.len()) {
            (false, _) => Claimed::AllItCan,
            (true, 0) => Claimed::LostRace,
            (true, _) => Claimed::NotAll,
        };
        claimed.grants.into_iter().for_each(|grant| self.drive(grant));
        outcome
    }

    /// A lease is safe to take only while the store knows this runner to be alive.
    pub(crate) fn room_for(&self, leases: usize) -> Option<crate::driver::Room> {
        self.linked.load(Ordering::Relaxed).then(|| self.roster.reserve(leases))?
    }
}

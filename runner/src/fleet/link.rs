//! The runner's one stream to the store: a heartbeat for all its leases, and hints both ways.

use std::{sync::Arc, time::Duration};

use fermata_common::{Reason, Result, duration_to_proto};
use fermata_proto::{self as pb, hint};
use fermata_session::{Level, SessionKey};
use futures::StreamExt;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::drive::{Context, drive};

/// Well within the time that the store gives a runner whose link has closed.
const RELINK_PAUSE: Duration = Duration::from_millis(50);
const SILENT: &str = "the store does not answer";
const RETRY_HEARTBEAT: Duration = Duration::from_millis(100);
/// A link that brings no stored heartbeat for this long is replaced, whatever else the store does.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub struct Link {
    pub drivers: Arc<Context>,
    /// See `Heartbeat.seat`.
    pub seat: String,
}

impl Link {
    pub async fn keep_open(self, mut hints: mpsc::Receiver<pb::Hint>) {
        let mut complained: Option<Instant> = None;
        for link_number in 1.. {
            let Err(error) = self.hold_link(link_number, &mut hints).await;
            if self.drivers.roster.set_linked(false)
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
        let ttl = self.drivers.lease_ttl;
        let interval = (ttl / 5).min(Duration::from_secs(2));
        // Leaves time to reach another store before the lease is over.
        let patience = (ttl * 2 / 5).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let heartbeat = pb::Heartbeat {
            runner_id: self.drivers.runner_id.clone(),
            link_number,
            lease_ttl: Some(duration_to_proto(ttl)),
            seat: self.seat.clone(),
        };
        let beat = pb::LinkRequest { heartbeat: Some(heartbeat), hints: Vec::new() };
        let move_on = |why: &str| {
            self.drivers.store.fail_over();
            Reason::StoreUnavailable.because(why)
        };

        // A message that finds the channel full is dropped: the link is stuck, and will be given up.
        let (requests, receiver) = mpsc::channel(256);
        let send = |request| drop(requests.try_send(request));
        send(beat.clone());
        let mut opening = self.drivers.store.link(ReceiverStream::new(receiver).boxed());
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
                    self.drivers.live.topics.renew_interests();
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
                            self.drivers.saver.note_level(Level(answer.level));
                            self.take_leases(answer.leases);
                        }
                        Some(answer) => {
                            if self.drivers.roster.set_linked(false) {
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
                    if self.drivers.roster.set_linked(false) {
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
        !self.drivers.store.has_other_stores()
            || (write_failure.is_empty() && self.drivers.store.answered_within(patience))
    }

    fn take_leases(&self, held: Vec<pb::HeldLease>) {
        if !self.drivers.roster.set_linked(true) {
            tracing::info!(runner = self.drivers.runner_id, "linked to the store");
            self.resync();
        }
        // These were granted in replies that were lost, or that are still on their way.
        for pb::HeldLease { lease, suspect, .. } in self.drivers.roster.reconcile(held) {
            drive(&self.drivers, pb::Grant { lease, suspect, ..Default::default() });
        }
    }

    fn take_hint(&self, hint: pb::Hint) {
        let Context { roster, live, agents, workers, .. } = &*self.drivers;
        match (hint.kind, SessionKey::try_from(hint.session)) {
            (Some(hint::Kind::Changed(changed)), Ok(session)) => {
                roster.log_reaches(&session, changed.last_seq);
                live.changed(&session, changed);
            }
            (Some(hint::Kind::RunnableAgent(agent)), _)
                if agent.is_empty() || agents.configured().has_queue(&agent) =>
            {
                roster.claim_wanted.notify_one()
            }
            (Some(hint::Kind::Watching(from_start)), Ok(session)) => {
                live.topics.watched_elsewhere(&session, &hint.from, from_start)
            }
            (Some(hint::Kind::Delta(delta)), Ok(session)) => live.topics.relayed(&session, &delta),
            (Some(hint::Kind::AwaitsWorker(agent)), Ok(session)) => {
                workers.note_waiting(&session.tenant, &agent)
            }
            (Some(hint::Kind::Worker(news)), _) => workers.hear_of(news),
            (Some(hint::Kind::Resync(_)), _) => self.resync(),
            _ => {}
        }
    }

    fn resync(&self) {
        self.drivers.roster.claim_wanted.notify_one();
        self.drivers.live.resync();
    }
}

//! What a runner knows of one worker.

use std::{collections::BTreeMap, time::Duration};

use fermata_common::Time;
use fermata_proto as pb;
use tokio::{sync::mpsc, time::Instant};

/// A worker that is silent for this long is given up.
pub const SILENCE: Duration = Duration::from_secs(10);
/// How long its version of an agent stays current without it, so that a restart is no rollback.
pub const MISSED_FOR: Duration = Duration::from_secs(30);
/// One that has missed a few heartbeats is offered nothing.
const QUIET: Duration = Duration::from_secs(3);
/// How long a worker whose stream has closed has to open another.
const RECONNECT_WITHIN: Duration = Duration::from_millis(500);
/// What arrives this soon after a stream's end may have been sent before a kill.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How often the other runners hear that nothing has changed.
const TELL_EVERY: Duration = Duration::from_millis(700);
/// How long an offer stands. It doubles with each that the worker lets pass, in case its way is slow.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));

#[derive(Default)]
pub struct Presence {
    link: u32,
    beats: u64,
    heard: Option<Instant>,
    told: Option<Instant>,
    closed: Option<Instant>,
    versions: Vec<String>,
    is_draining: bool,
    /// The calls of this runner's drivers that it has, or is about to be offered.
    pub calls: usize,
    /// When it was last given one, as a count.
    pub turn: u64,
    /// Set if its stream is here.
    pub stream: Option<Stream>,
}

pub struct Stream {
    pub link: u32,
    /// The agent of each tool, by the tool's fingerprint.
    pub tools: BTreeMap<String, String>,
    pub offers: mpsc::Sender<pb::OfferedCall>,
    pub max_calls: usize,
    has_passed: bool,
    patience: Duration,
}

/// How a worker stands, for a driver that waits for it.
#[derive(Clone, Copy, Default)]
pub struct Sign {
    /// It changes with each sign of life.
    pub beats: u64,
    /// Its stream closed, and it opened no other.
    pub is_gone: bool,
    /// How long an offer to it should stand. Zero if it will claim none.
    pub patience: Duration,
}

impl Stream {
    pub fn new(
        link: u32,
        tools: BTreeMap<String, String>,
        max_calls: usize,
        offers: mpsc::Sender<pb::OfferedCall>,
    ) -> Self {
        Self { link, tools, offers, max_calls, has_passed: false, patience: PATIENCE.0 }
    }

    pub fn pass(&mut self) {
        if !std::mem::replace(&mut self.has_passed, true) {
            self.patience = (self.patience * 2).min(PATIENCE.1);
        }
    }
}

impl Presence {
    /// Gives whether the other runners should be told.
    pub fn hear_first_hand(&mut self, worker: &pb::Worker, now: Instant) -> bool {
        let has_changed = worker.link > self.link
            || (worker.draining && !self.is_draining)
            || (!worker.versions.is_empty() && worker.versions != self.versions);
        let is_news = has_changed || self.told.is_none_or(|told| now - told >= TELL_EVERY);
        self.told = if is_news { Some(now) } else { self.told };
        self.hear(worker, now);
        is_news
    }

    pub fn hear(&mut self, worker: &pb::Worker, now: Instant) {
        self.closed.take_if(|closed| worker.link > self.link || now - *closed > LAST_WORDS);
        (self.link, self.beats, self.heard) =
            (self.link.max(worker.link), self.beats + 1, Some(now));
        self.is_draining |= worker.draining;
        if !worker.versions.is_empty() && worker.versions != self.versions {
            self.versions.clone_from(&worker.versions);
        }
        // The worker has given up on a stream whose end has not reached this runner.
        self.stream.take_if(|stream| stream.link < self.link);
        if let Some(stream) = &mut self.stream {
            stream.has_passed &= !worker.has_room;
        }
    }

    pub fn connect(&mut self, stream: Stream) {
        if stream.link >= self.link {
            (self.stream, self.closed) = (Some(stream), None);
        }
    }

    pub fn close(&mut self, link: u32, now: Instant) {
        if link >= self.link && self.stream.is_none() {
            (self.link, self.closed) = (link, Some(now));
        }
    }

    /// Its stream, if it is here and the worker may claim what it is offered.
    pub fn listening(&self, now: Instant) -> Option<&Stream> {
        self.stream.as_ref().filter(|_| !self.is_draining && self.was_heard_within(QUIET, now))
    }

    pub fn room(&self, now: Instant) -> usize {
        let stream = self.listening(now).filter(|stream| !stream.has_passed);
        stream.map_or(0, |stream| stream.max_calls.saturating_sub(self.calls))
    }

    pub fn serves(&self, version: &str, now: Instant) -> bool {
        self.versions.iter().any(|it| it == version)
            && !self.is_draining
            && !self.is_gone(now)
            && self.was_heard_within(SILENCE, now)
    }

    pub fn served_lately(&self, version: &str, now: Instant) -> bool {
        self.versions.iter().any(|it| it == version) && self.was_heard_within(MISSED_FOR, now)
    }

    /// `time` is what the clock shows at `now`.
    pub fn status(&self, id: &str, now: Instant, time: Time) -> Option<pb::WorkerStatus> {
        let silent_for = Some(now - self.heard?).filter(|silent_for| *silent_for < MISSED_FOR)?;
        let heard_at =
            Time::from_millis(time.millis().saturating_sub(silent_for.as_millis() as u64));
        Some(pb::WorkerStatus {
            id: id.to_owned(),
            versions: self.versions.clone(),
            draining: self.is_draining,
            heard_at: Some(heard_at.into()),
            alive: !self.is_gone(now) && silent_for < SILENCE,
        })
    }

    pub fn sign(&self, now: Instant) -> Sign {
        let patience = self.listening(now).map_or(Duration::ZERO, |stream| stream.patience);
        Sign { beats: self.beats, is_gone: self.is_gone(now), patience }
    }

    pub fn is_worth_keeping(&self, now: Instant) -> bool {
        self.calls > 0
            || self.stream.is_some()
            || self.was_heard_within(MISSED_FOR, now)
            || self.closed.is_some_and(|closed| now - closed < SILENCE)
    }

    fn is_gone(&self, now: Instant) -> bool {
        self.closed.is_some_and(|closed| now - closed >= RECONNECT_WITHIN)
    }

    fn was_heard_within(&self, time: Duration, now: Instant) -> bool {
        self.heard.is_some_and(|heard| now - heard < time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_link(link: u32) -> pb::Worker {
        pb::Worker { link, ..Default::default() }
    }

    #[test]
    fn a_worker_is_gone_only_if_its_latest_stream_closed_and_nothing_followed() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let is_gone = |closed_link, then: Option<(u32, u64)>| {
            let mut worker = Presence::default();
            worker.hear(&on_link(2), start);
            worker.close(closed_link, start);
            then.into_iter().for_each(|(link, millis)| worker.hear(&on_link(link), at(millis)));
            assert!(!worker.sign(at(499)).is_gone);
            worker.sign(at(500)).is_gone
        };
        assert!(is_gone(2, None));
        assert!(is_gone(2, Some((2, 50))), "a heartbeat that was on its way");
        assert!(!is_gone(2, Some((2, 300))), "it has not noticed the break");
        assert!(!is_gone(2, Some((3, 10))), "it is back");
        assert!(!is_gone(1, None), "an old stream's late end");
    }
}

//! Messages between stores, by `LISTEN` and `NOTIFY`. The listener has a connection of its own.
//!
//! A notification is a sender's id, a serial number, and words separated by spaces: each a message
//! in Base64, or a mark that the sender lost some.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client, types::Type};
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;

use super::Heard;
use super::database::{Database, Failure, Statement};
use super::hosts::DEADLINE;
use super::url::Target;
use super::{peers, pooler};

const MESSAGE_BYTES: usize = 4096;
/// PostgreSQL refuses a payload of 8,000 bytes.
const PAYLOAD_BYTES: usize = 7900;
/// In each direction.
const QUEUED_MESSAGES: usize = 8192;
const MESSAGES_PER_ROUND: usize = 1024;
/// The rest after a round, in which messages gather for the next.
const PACE: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(250);
/// A connection that only listens would never notice that it is dead.
const PING: Duration = Duration::from_secs(5);
const LOST: &str = "!";

const NOTIFY: Statement = Statement::new(
    "SELECT count(pg_notify($1, payload)) FROM unnest($2) AS payload",
    &[Type::TEXT, Type::TEXT_ARRAY],
);

pub(super) struct Gossip {
    outbox: mpsc::Sender<Bytes>,
    line: Arc<Line>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// What the speaking and the listening task share.
struct Line {
    target: Arc<Target>,
    channel: String,
    sender: String,
    has_lost: AtomicBool,
    heard: broadcast::Sender<Heard>,
}

struct Subscription {
    client: Client,
    connection: AbortOnDropHandle<()>,
}

impl Gossip {
    /// The channel is named for the table, since one database may hold several in its schemas.
    pub(super) async fn start(
        target: &Arc<Target>,
        database: Database,
        table: u32,
    ) -> Result<Self, Failure> {
        let line = Arc::new(Line {
            target: target.clone(),
            channel: format!("fermata_{table}"),
            sender: format!("{:016x}", RandomState::new().hash_one(())),
            has_lost: AtomicBool::new(false),
            heard: broadcast::Sender::new(QUEUED_MESSAGES),
        });
        let subscription = line.subscribe().await?;
        let process = timeout(DEADLINE, pooler::process_of(&subscription.client)).await;
        let process = process.map_err(|_| Failure::Deadline)??.parse().unwrap_or(0);
        if database.script(&peers::find_process(process)).await?.is_none() {
            let why = "--database-direct-url leads to another database than --database-url";
            return Err(Failure::Refused(why.into()));
        }
        let (outbox, messages) = mpsc::channel(QUEUED_MESSAGES);
        let speaking = tokio::spawn(line.clone().speak(database, messages));
        let listening = tokio::spawn(line.clone().stay_subscribed(subscription));
        Ok(Self { outbox, line, _tasks: [speaking, listening].map(AbortOnDropHandle::new) })
    }

    pub(super) fn listen_statement(&self) -> String {
        self.line.listen_statement()
    }

    pub(super) fn tell(&self, message: Bytes) {
        if message.len() > MESSAGE_BYTES || self.outbox.try_send(message).is_err() {
            self.line.has_lost.store(true, Ordering::SeqCst);
        }
    }

    pub(super) fn listen(&self) -> BoxStream<'static, Heard> {
        let heard = BroadcastStream::new(self.line.heard.subscribe());
        heard.map(|heard| heard.unwrap_or(Heard::Gap)).boxed()
    }
}

impl Line {
    fn listen_statement(&self) -> String {
        format!("LISTEN {}", self.channel)
    }

    async fn speak(self: Arc<Self>, database: Database, mut outbox: mpsc::Receiver<Bytes>) {
        let mut messages = Vec::new();
        loop {
            // A loss is announced after what was queued before it, even if nothing more is told.
            let has_lost = outbox.is_empty() && self.has_lost.swap(false, Ordering::SeqCst);
            if !has_lost && outbox.recv_many(&mut messages, MESSAGES_PER_ROUND).await == 0 {
                return;
            }
            let is_losing = self.has_lost.load(Ordering::SeqCst);
            let words = messages.drain(..).map(|message| BASE64_STANDARD.encode(message));
            let words = words.chain((has_lost || is_losing).then(|| LOST.to_owned()));
            let payloads = pack(&self.sender, words);
            match database.query(&NOTIFY, &[&self.channel, &payloads], 0).await {
                Ok(_) => sleep(PACE).await,
                Err(error) => {
                    tracing::debug!(%error, "cannot tell the other stores");
                    self.has_lost.store(true, Ordering::SeqCst);
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn stay_subscribed(self: Arc<Self>, mut subscription: Subscription) {
        loop {
            subscription.until_dead().await;
            tracing::warn!(database = %self.target.name, "lost the database; reconnecting");
            subscription = loop {
                match self.subscribe().await {
                    Ok(subscription) => break subscription,
                    Err(_) => sleep(RETRY).await,
                }
            };
            tracing::info!(database = %self.target.name, "reconnected to the database");
            let _ = self.heard.send(Heard::Gap);
        }
    }

    async fn subscribe(self: &Arc<Self>) -> Result<Subscription, Failure> {
        let subscribe = async {
            let (client, mut connection) = self.target.hosts.connect().await?;
            let line = self.clone();
            let connection = AbortOnDropHandle::new(tokio::spawn(async move {
                let mut messages = futures::stream::poll_fn(|cx| connection.poll_message(cx));
                while let Some(Ok(message)) = messages.next().await {
                    if let AsyncMessage::Notification(notification) = message {
                        for heard in unpack(&line.sender, notification.payload()) {
                            let _ = line.heard.send(heard);
                        }
                    }
                }
            }));
            client.batch_execute(&peers::announcement()).await?;
            client.batch_execute(&self.listen_statement()).await?;
            Ok(Subscription { client, connection })
        };
        timeout(DEADLINE, subscribe).await.unwrap_or(Err(Failure::Deadline))
    }
}

impl Subscription {
    async fn until_dead(mut self) {
        while timeout(PING, &mut self.connection).await.is_err() {
            if !matches!(timeout(DEADLINE, self.client.check_connection()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// The serial number keeps PostgreSQL from merging equal notifications.
fn pack(sender: &str, words: impl Iterator<Item = String>) -> Vec<String> {
    let mut payloads: Vec<String> = Vec::new();
    for word in words {
        match payloads.last_mut() {
            Some(payload) if payload.len() + word.len() < PAYLOAD_BYTES => {
                payload.extend([" ", &word]);
            }
            _ => payloads.push(format!("{sender} {} {word}", payloads.len())),
        }
    }
    payloads
}

fn unpack(listener: &str, payload: &str) -> Vec<Heard> {
    let mut words = payload.split(' ');
    if words.next() == Some(listener) {
        return Vec::new();
    }
    let decode =
        |word| BASE64_STANDARD.decode(word).map_or(Heard::Gap, |m| Heard::Message(m.into()));
    words.skip(1).map(decode).collect()
}

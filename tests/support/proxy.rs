//! A TCP proxy that can slow, hold or cut what passes between a runner and its store.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::watch,
};

use super::Background;

pub struct Proxy {
    pub url: String,
    weather: watch::Sender<Weather>,
    replied: Arc<AtomicUsize>,
    _task: Background,
}

#[derive(Clone, Copy, Default)]
struct Weather {
    delay: Duration,
    requests_held: bool,
    replies_held: bool,
    cut: bool,
    /// Lets a connection notice a cut that was healed before it looked.
    cuts: u32,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (weather, watcher) = watch::channel(Weather::default());
        let replied = Arc::<AtomicUsize>::default();
        let counter = replied.clone();
        let task = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, target, watcher.clone(), counter.clone()));
            }
        });
        Self { url, weather, replied, _task: Background::new(task) }
    }

    /// The bytes that the store has sent since this was last asked.
    pub fn take_replied(&self) -> usize {
        self.replied.swap(0, Ordering::Relaxed)
    }

    /// Delays each read, in both directions.
    pub fn delay(&self, delay: Duration) {
        self.weather.send_modify(|weather| weather.delay = delay);
    }

    /// Passes nothing, but keeps connections open.
    pub fn hold(&self) {
        self.weather.send_modify(|weather| weather.requests_held = true);
        self.hold_replies();
    }

    /// Requests still arrive.
    pub fn hold_replies(&self) {
        self.weather.send_modify(|weather| weather.replies_held = true);
    }

    /// Closes every connection, and each new one. What was held is lost.
    pub fn cut(&self) {
        self.weather.send_modify(|weather| (weather.cut, weather.cuts) = (true, weather.cuts + 1));
    }

    pub fn heal(&self) {
        self.weather
            .send_modify(|weather| *weather = Weather { cuts: weather.cuts, ..Weather::default() });
    }
}

async fn relay(
    client: TcpStream,
    target: SocketAddr,
    weather: watch::Receiver<Weather>,
    replied: Arc<AtomicUsize>,
) -> io::Result<()> {
    let cuts = weather.borrow().cuts;
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut watcher = weather.clone();
    let cut = async { drop(watcher.wait_for(|now| now.cut || now.cuts != cuts).await) };
    tokio::select! {
        biased;
        () = cut => Ok(()),
        ended = pump(from_client, to_server, weather.clone(), |now| now.requests_held, Arc::default()) => ended,
        ended = pump(from_server, to_client, weather, |now| now.replies_held, replied) => ended,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut weather: watch::Receiver<Weather>,
    held: fn(&Weather) -> bool,
    passed: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let delay = weather.wait_for(|now| !held(now)).await.map_err(io::Error::other)?.delay;
        if length == 0 {
            return Ok(());
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        passed.fetch_add(length, Ordering::Relaxed);
        to.write_all(&buffer[..length]).await?;
    }
}

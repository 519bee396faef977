//! The services' only sources of time, ids and tasks, so that a simulation can supply its own.

use std::time::{SystemTime, UNIX_EPOCH};

use fermata_session::Time;
use futures::future::BoxFuture;

pub trait Host: Send + Sync + 'static {
    fn now(&self) -> Time;

    fn random(&self) -> u64;

    /// A unique id, `prefix_` and 32 hex digits. Ids of one process sort in the order of their minting.
    fn mint(&self, prefix: &str) -> String;

    fn spawn(&self, task: BoxFuture<'static, ()>);
}

/// The real clock and the current Tokio runtime.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemHost;

impl Host for SystemHost {
    fn now(&self) -> Time {
        Time::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn mint(&self, prefix: &str) -> String {
        format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

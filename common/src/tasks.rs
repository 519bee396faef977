//! A service's background tasks, which all end when it stops.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::Host;

#[derive(Clone)]
pub struct Tasks {
    host: Arc<dyn Host>,
    pub stopped: CancellationToken,
}

impl Tasks {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self { host, stopped: CancellationToken::new() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, since each future around it would hold another copy.
        let (stopped, task) = (self.stopped.clone(), Box::pin(task));
        self.host.spawn(Box::pin(async move {
            stopped.run_until_cancelled(task).await;
        }));
    }
}

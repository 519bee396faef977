//! Repeats calls to the store while it is out of reach. Every such call is safe to repeat.

use std::{mem::take, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use fermata_common::Result;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// Long enough for a failover or a quick restart.
const CALLERS_PATIENCE: Duration = Duration::from_secs(3);

/// For a caller who waits: gives up soon.
pub async fn briefly<T, F: Future<Output = Result<T>>>(call: impl FnMut() -> F) -> Result<T> {
    until(Some(Instant::now() + CALLERS_PATIENCE), call).await
}

/// For work that would be lost otherwise. It ends with an answer, or when its owner drops it.
pub async fn patiently<T, F: Future<Output = Result<T>>>(call: impl FnMut() -> F) -> Result<T> {
    until(None, call).await
}

async fn until<T, F: Future<Output = Result<T>>>(
    deadline: Option<Instant>,
    call: impl FnMut() -> F,
) -> Result<T> {
    let pauses =
        ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    // The first try may have hung on a frozen store for the whole time, so there is always a second.
    let mut is_first = true;
    let mut in_time =
        move || take(&mut is_first) || deadline.is_none_or(|end| Instant::now() < end);
    call.retry(pauses.without_max_times()).when(|error| error.is_transient() && in_time()).await
}

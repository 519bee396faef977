//! A driver's reads of its session's log.

use std::{ops::ControlFlow, sync::Arc};

use fermata_common::{Reason, Result};
use fermata_proto as pb;
use fermata_session::{Lease, Seq, Session, State};
use futures::future::try_join_all;

use crate::{
    agent::{
        history::{Search, Window},
        recall::Recall,
    },
    store::{LogPage, Reader, retry},
};

/// Its reads wait out any outage of the store, and fail once the lease is over.
#[derive(Clone)]
pub struct Log {
    pub store: Reader,
    pub lease: Lease,
    pub runner_id: String,
}

impl Log {
    /// With `max_events` of zero, it has as many as fit.
    pub async fn page(&self, after: Seq, max_events: u32) -> Result<LogPage> {
        let page =
            retry::patiently(|| self.store.page(&self.lease.session, after, max_events)).await?;
        if page.lease != self.lease || page.holder != self.runner_id {
            return Err(Reason::StaleEpoch.because("the lease is over"));
        }
        Ok(page)
    }

    pub async fn state(&self) -> Result<State> {
        Ok(self.page(Seq(u64::MAX), 1).await?.state)
    }

    /// The session as it was before the bookmark's event, unless the bookmark does not fit the log.
    pub async fn resume(
        &self,
        state: &State,
        bookmark: &Arc<pb::Bookmark>,
    ) -> Result<Option<(Session, Recall)>> {
        let reads = Recall::needs(bookmark).into_iter().map(|seq| self.page(Seq(seq - 1), 1));
        let earlier: Vec<_> =
            try_join_all(reads).await?.into_iter().flat_map(|it| it.events).collect();
        Ok(Recall::resume(bookmark, &earlier).filter(|_| bookmark.seq <= state.seq.0))
    }

    /// Reads the whole log up to `end`, for a window that no bookmark serves.
    pub async fn recall(&self, window: Window, end: Seq) -> Result<Recall> {
        let mut recall = Recall::new(window);
        self.read(Seq(0), end, |events| {
            recall.push(events).map(ControlFlow::Continue).map_err(Into::into)
        })
        .await?;
        Ok(recall)
    }

    /// Answers a call of `read_result` from the log up to `end`.
    pub async fn search(&self, mut search: Box<Search>, end: Seq) -> Result<String, String> {
        let read = self.read(search.after, end, |events| {
            for event in events {
                if search.push(event.try_into()?) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        });
        read.await.map_err(|error| format!("The stored results could not be read: {error}"))?;
        search.finish()
    }

    async fn read(
        &self,
        mut after: Seq,
        end: Seq,
        mut take: impl FnMut(&[pb::Event]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        while after < end {
            let events = self.page(after, (end.0 - after.0).try_into().unwrap_or(0)).await?.events;
            match events.last() {
                Some(last) if take(&events)?.is_continue() => after = Seq(last.seq),
                _ => break,
            }
        }
        Ok(())
    }
}

//! `fermata sessions show` and `events`: two views of the stored log.

use std::time::Duration;

use fermata_proto as pb;
use serde_json::json;

use super::Target;
use crate::display::{Narrator, Voice, event, json, session};
use crate::remote::{Reach, Store, StoreArgs};
use crate::terminal::Screen;

/// The store pushes nothing to ops tools, so following means asking again.
const POLL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Show {
    /// Include reasoning and imported history, and cut no tool result.
    #[arg(long, env = "FERMATA_FULL")]
    full: bool,

    #[command(flatten)]
    log: Log,
}

#[derive(clap::Args)]
pub struct Events {
    /// Start after this event.
    #[arg(long, env = "FERMATA_AFTER_SEQ", value_name = "SEQ", default_value_t = 0)]
    after_seq: u64,

    /// Stop after this many events. 0 lists all.
    #[arg(long, env = "FERMATA_EVENT_LIMIT", value_name = "N", default_value_t = 0)]
    limit: usize,

    #[command(flatten)]
    log: Log,
}

#[derive(clap::Args)]
struct Log {
    /// Go on showing what happens, until interrupted.
    #[arg(long, short, env = "FERMATA_FOLLOW")]
    follow: bool,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    store: StoreArgs,
}

impl Show {
    pub async fn run(self) -> anyhow::Result<()> {
        let (log, out, store) = (&self.log, Screen::Out, self.log.store.remote()?);
        let found = log.session(&store).await?;
        match (log.target.format.json, log.follow) {
            (false, _) => {
                out.show(&session::summary(out.look(), &found))?;
                let voice = if self.full { Voice::Full } else { Voice::Transcript };
                let mut narrator = Narrator::new(out.look(), voice);
                log.read(&store, &found.id, 0, 0, |event| out.show(&narrator.event(&event)))
                    .await?;
            }
            (true, true) => {
                out.show(&json::line(&json!({ "session": json::of(&found)? })))?;
                let print = |event| out.show(&json::line(&json!({ "event": json::of(&event)? })));
                log.read(&store, &found.id, 0, 0, print).await?;
            }
            (true, false) => {
                let mut events = Vec::new();
                log.read(&store, &found.id, 0, 0, |event| {
                    json::of(&event).map(|it| events.push(it))
                })
                .await?;
                let whole = json!({ "session": json::of(&found)?, "events": events });
                out.show(&json::document(&whole))?;
            }
        }
        Ok(())
    }
}

impl Events {
    pub async fn run(self) -> anyhow::Result<()> {
        let (log, out, store) = (&self.log, Screen::Out, self.log.store.remote()?);
        let (mut events, look) = (Vec::new(), out.look());
        let found = log.session(&store).await?;
        if !log.target.format.json {
            out.show(&event::headings(look))?;
        }
        let each = |event: pb::Event| match (log.target.format.json, log.follow) {
            (false, _) => out.show(&event::row(look, &event)),
            (true, true) => out.show(&json::line(&json::of(&event)?)),
            (true, false) => {
                events.push(event);
                Ok(())
            }
        };
        let last_seq = log.read(&store, &found.id, self.after_seq, self.limit, each).await?;
        if log.target.format.json && !log.follow {
            out.show(&json::document(&json::of(&pb::ListEventsResponse { events, last_seq })?))?;
        }
        Ok(())
    }
}

impl Log {
    async fn session(&self, store: &Store) -> anyhow::Result<pb::Session> {
        let find = async |id: &str| {
            let request = pb::GetSessionRequest { session_id: id.into() };
            let found = store.read(async |mut client| client.get_session(request.clone()).await);
            Ok(found.await?.session.unwrap_or_default())
        };
        // A program that asks for one name must not be handed another.
        let reach = if self.target.format.json { Reach::Minted(1) } else { Reach::Any };
        store.on_session(&self.target.id, reach, find).await
    }

    /// Hands over events up to `limit` (0: none), and gives the log's end.
    async fn read(
        &self,
        store: &Store,
        session_id: &str,
        after_seq: u64,
        limit: usize,
        mut each: impl FnMut(pb::Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut left = if limit == 0 { usize::MAX } else { limit };
        let session_id = session_id.to_owned();
        let mut request = pb::ListEventsRequest { session_id, after_seq, page_size: 0 };
        loop {
            request.page_size = left.min(1000) as i32;
            let page = store.read(async |mut client| client.list_events(request.clone()).await);
            let pb::ListEventsResponse { events, last_seq } = page.await?;
            let at_end = events.last().is_none_or(|event| event.seq >= last_seq);
            for event in events.into_iter().take(left) {
                (request.after_seq, left) = (event.seq, left - 1);
                each(event)?;
            }
            if left == 0 || (at_end && !self.follow) {
                return Ok(last_seq);
            }
            if at_end {
                tokio::time::sleep(POLL).await;
            }
        }
    }
}

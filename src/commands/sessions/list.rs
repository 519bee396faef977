//! `fermata sessions list` and `deleted`.

use fermata_common::{Host, SystemHost};
use fermata_proto::{self as pb, SessionState};

use crate::display::session;
use crate::input::{self, Format};
use crate::remote::{Age, Paging, StoreArgs};
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Sessions {
    /// Only those in this state.
    #[arg(long, env = "FERMATA_FILTER_SESSION_STATE", ignore_case = true)]
    state: Option<State>,

    /// Only those of this agent.
    #[arg(long, env = "FERMATA_FILTER_AGENT", value_name = "NAME")]
    agent: Option<String>,

    /// Only those with this label. May be repeated.
    #[arg(long, env = "FERMATA_FILTER_LABEL", value_name = "KEY=VALUE", value_parser = input::label)]
    label: Vec<(String, String)>,

    #[command(flatten)]
    age: Age,

    #[command(flatten)]
    paging: Paging,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    Idle,
    Running,
    Waiting,
}

#[derive(clap::Args)]
pub struct Deleted {
    #[command(flatten)]
    paging: Paging,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

impl Sessions {
    pub async fn run(self) -> anyhow::Result<()> {
        let (store, now) = (self.store.remote()?, SystemHost.now());
        let state = match self.state {
            None => SessionState::Unspecified,
            Some(State::Idle) => SessionState::Idle,
            Some(State::Running) => SessionState::Running,
            Some(State::Waiting) => SessionState::Waiting,
        };
        let filter = pb::ListSessionsRequest {
            state: state.into(),
            agent: self.agent.unwrap_or_default(),
            labels: self.label.into_iter().collect(),
            updated_before: self.age.before(now).map(Into::into),
            updated_after: self.age.after(now).map(Into::into),
            ..Default::default()
        };
        let page = async |page_size, page_token| {
            let request = pb::ListSessionsRequest { page_size, page_token, ..filter.clone() };
            let page = store.read(async |mut client| client.list_sessions(request.clone()).await);
            page.await.map(|page| (page.sessions, page.next_page_token))
        };
        let (sessions, next_page_token) = self.paging.gather(page).await?;
        let all = pb::ListSessionsResponse { sessions, next_page_token };
        report(self.format.json, &all, |look| session::table(look, &all.sessions, now))?;
        Paging::remark(self.format.json, "sessions", all.sessions.len(), &all.next_page_token)
    }
}

impl Deleted {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = self.store.remote()?;
        let page = async |page_size, page_token| {
            let request = pb::ListDeletionsRequest { page_size, page_token };
            let page = store.read(async |mut client| client.list_deletions(request.clone()).await);
            page.await.map(|page| (page.deletions, page.next_page_token))
        };
        let (deletions, next_page_token) = self.paging.gather(page).await?;
        let all = pb::ListDeletionsResponse { deletions, next_page_token };
        report(self.format.json, &all, |look| session::deletions(look, &all.deletions))?;
        Paging::remark(self.format.json, "deletions", all.deletions.len(), &all.next_page_token)
    }
}

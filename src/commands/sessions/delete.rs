//! `fermata sessions delete`.

use fermata_proto as pb;

use crate::{
    display::{Tone, words},
    exit::Exit,
    input::{self, Format},
    remote::{Reach, Store, StoreArgs, request_id},
    terminal::report,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id, or its start or end. Its sub-agents' sessions go with it.
    #[arg(required_unless_present = "label", conflicts_with_all = ["label", "dry_run"])]
    id: Option<String>,

    /// Delete every session that has this label, such as one customer's. May be repeated: all must match.
    #[arg(long, env = "FERMATA_DELETE_LABEL", value_name = "KEY=VALUE", value_parser = input::label)]
    label: Vec<(String, String)>,

    /// With --label: only list them.
    #[arg(long, env = "FERMATA_DELETE_DRY_RUN")]
    dry_run: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = self.store.remote()?;
        let Some(id) = &self.id else { return self.by_label(&store).await };
        let delete = async |id: &str| {
            let request =
                pb::DeleteSessionRequest { request_id: request_id(), session_id: id.into() };
            let done = store.write(async |mut client| client.delete_session(request.clone()).await);
            Ok((id.to_owned(), done.await?))
        };
        let (id, done) = store.on_session(id, Reach::DELETE, delete).await?;
        let said = format!("Deleted session {id}.");
        report(self.format.json, &done, |look| look.line(Tone::Plain, &said))
    }

    async fn by_label(self, store: &Store) -> anyhow::Result<()> {
        let Self { label, dry_run, format, .. } = self;
        let mut request = pb::DeleteSessionsRequest { dry_run, ..Default::default() };
        for (key, value) in label {
            if request.labels.insert(key.clone(), value.clone()).is_some_and(|other| other != value)
            {
                let why = format!("a session has one value for {key:?}: delete each in turn");
                return Err(Exit::BadInput.because(why).into());
            }
        }
        let mut all = pb::DeleteSessionsResponse::default();
        loop {
            let page =
                store.write(async |mut it| it.delete_sessions(request.clone()).await).await?;
            all.deleted_session_ids.extend(page.deleted_session_ids);
            all.busy_session_ids.extend(page.busy_session_ids);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        let sessions = |ids: &[String]| words::count(ids.len() as u64, "session");
        report(format.json, &all, |look| {
            let verb = if dry_run { "Would delete" } else { "Deleted" };
            let deleted = all.deleted_session_ids.iter().map(|id| look.field("session", id));
            let busy = all.busy_session_ids.iter().map(|id| look.field("busy", id));
            deleted.chain(busy).collect::<String>()
                + &look
                    .line(Tone::Plain, &format!("{verb} {}.", sessions(&all.deleted_session_ids)))
        })?;
        if dry_run || all.busy_session_ids.is_empty() {
            return Ok(());
        }
        let left = format!("{} could not be deleted while busy", sessions(&all.busy_session_ids));
        let hint = "stop each with `fermata sessions cancel ID --clear-queue`, and run this again";
        Err(Exit::Refused.because(left).hint(hint).into())
    }
}

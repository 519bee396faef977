//! `fermata approvals list`.

use fermata_common::{Host, SystemHost};
use fermata_proto::{self as pb, ApprovalState};
use futures::TryStreamExt;

use crate::display::{Tone, approval, json, words};
use crate::input::Format;
use crate::remote::{Age, Lookup, Paging, Runner, RunnerArgs, Update};
use crate::terminal::{Screen, report};

#[derive(clap::Args)]
pub struct Args {
    /// Only those in this state. Default: pending.
    #[arg(long, env = "FERMATA_FILTER_APPROVAL_STATE", ignore_case = true)]
    state: Option<State>,

    /// Only those of this session.
    #[arg(long, env = "FERMATA_FILTER_SESSION", value_name = "ID")]
    session: Option<String>,

    /// Only those of this agent.
    #[arg(long, env = "FERMATA_FILTER_AGENT", value_name = "NAME")]
    agent: Option<String>,

    #[command(flatten)]
    age: Age,

    #[command(flatten)]
    paging: Paging,

    /// Go on showing what happens, until interrupted.
    #[arg(long, short, env = "FERMATA_FOLLOW")]
    #[arg(conflicts_with_all = ["state", "older_than", "page_token"])]
    follow: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    lookup: Lookup,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    Pending,
    Approved,
    Denied,
    Responded,
    Expired,
    Withdrawn,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let runner = args.runner.remote()?;
    let (session_id, agent) = (args.session.unwrap_or_default(), args.agent.unwrap_or_default());
    let store = args.lookup.store(&args.runner);
    let session_id = runner.session_meant(store.as_ref(), &session_id).await?.unwrap_or(session_id);
    let now = SystemHost.now();
    let admits =
        |it: &pb::Approval| args.age.admits(it.requested_at.unwrap_or_default().into(), now);
    if args.follow {
        let filter = pb::WatchApprovalsRequest { session_id, agent };
        return follow(&runner, filter, admits, args.format.json).await;
    }

    let state = match args.state {
        Some(State::Pending) | None => ApprovalState::Pending,
        Some(State::Approved) => ApprovalState::Approved,
        Some(State::Denied) => ApprovalState::Denied,
        Some(State::Responded) => ApprovalState::Responded,
        Some(State::Expired) => ApprovalState::Expired,
        Some(State::Withdrawn) => ApprovalState::Withdrawn,
    };
    let filter =
        pb::ListApprovalsRequest { session_id, agent, state: state.into(), ..Default::default() };
    let page = async |page_size, page_token| {
        let request = pb::ListApprovalsRequest { page_size, page_token, ..filter.clone() };
        let page = runner.read(async |mut client| client.list_approvals(request.clone()).await);
        let page = page.await?;
        Ok((page.approvals.into_iter().filter(admits).collect(), page.next_page_token))
    };
    let (approvals, next_page_token) = args.paging.gather(page).await?;
    let all = pb::ListApprovalsResponse { approvals, next_page_token };
    report(args.format.json, &all, |look| approval::table(look, &all.approvals, now))?;
    let what = format!("{} approvals", words::name(state));
    Paging::remark(args.format.json, &what, all.approvals.len(), &all.next_page_token)
}

async fn follow(
    runner: &Runner,
    filter: pb::WatchApprovalsRequest,
    admits: impl Fn(&pb::Approval) -> bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let mut updates = runner.watch_approvals(filter);
    while let Some(update) = updates.try_next().await? {
        match update {
            Update::Lost => Screen::Err.line(Tone::Faint, "Lost the runner. Reconnecting.")?,
            Update::Item(item) if !admits(&item) => {}
            Update::Item(item) if as_json => Screen::Out.show(&json::line(&json::of(&item)?))?,
            Update::Item(item) => {
                Screen::Out.show(&(approval::record(Screen::Out.look(), &item) + "\n"))?;
            }
        }
    }
    Ok(())
}

//! `WatchApprovals`: those pending, then every change.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use fermata_common::{Reason, Result};
use fermata_proto::{
    self as pb, ApprovalState, find_approvals_request::Query, watch_approvals_response::Response,
};
use futures::Stream;
use tokio::time::{Instant, timeout_at};

use super::{Live, news::News};
use crate::store::{Reader, retry};

/// How many settled approvals a watcher remembers, to drop word of them that comes out of order.
const SETTLED_REMEMBERED: usize = 1024;
/// A hint may be lost with no sign of it, so a watcher also lists what is pending this often.
const LIST_EVERY: Duration = Duration::from_secs(30);

/// What one watcher has been told.
#[derive(Default)]
struct Told {
    /// Whether each may have run, and its number of decisions. A restore turns the first on, and
    /// can take decisions back.
    pending: BTreeMap<String, (bool, usize)>,
    /// Each with whether it may have run.
    settled: VecDeque<(String, bool)>,
}

impl Told {
    /// Whether this is later than what the watcher knows, which it then replaces.
    fn learn(&mut self, approval: &pb::Approval) -> bool {
        let known = self.pending.get(&approval.id).copied();
        let outdates =
            |(id, marked): &(String, bool)| *id == approval.id && *marked >= approval.may_have_run;
        if known.is_none() && self.settled.iter().any(outdates) {
            return false;
        }
        if approval.state() == ApprovalState::Pending {
            let stage = (approval.may_have_run, approval.decisions.len());
            let is_later = known < Some(stage);
            if is_later {
                self.pending.insert(approval.id.clone(), stage);
            }
            return is_later;
        }
        self.pending.remove(&approval.id);
        if self.settled.len() == SETTLED_REMEMBERED {
            self.settled.pop_front();
        }
        self.settled.push_back((approval.id.clone(), approval.may_have_run));
        true
    }
}

pub async fn watch(
    store: Reader,
    live: &Live,
    tenant: String,
    request: pb::WatchApprovalsRequest,
) -> Result<impl Stream<Item = Result<Response>> + use<>> {
    let mut news = live.approvals.subscribe();
    let pb::WatchApprovalsRequest { session_id, agent } = request;
    let filter =
        pb::ListApprovalsRequest { session_id, agent, page_size: 1000, ..Default::default() };
    let (backlog, listing) =
        (live.backlog.clone(), (store.clone(), tenant.clone(), filter.clone()));
    let fetch = move |page_token: &str| {
        let (backlog, listing, page_token) =
            (backlog.clone(), listing.clone(), page_token.to_owned());
        async move { backlog.fetch(move || pending_page(listing.clone(), page_token.clone())).await }
    };
    let (mut page, mut next_token) = retry::briefly(|| fetch("")).await?;
    Ok(async_stream::try_stream! {
        let (mut told, mut caught_up) = (Told::default(), false);
        loop {
            let mut unlisted: BTreeSet<_> = told.pending.keys().cloned().collect();
            let mut token = String::new();
            loop {
                while let Some(approval) = page.pop() {
                    unlisted.remove(&approval.id);
                    if told.learn(&approval) {
                        yield Response::Approval(approval);
                    }
                }
                if !page.was_cut_short() {
                    if next_token.is_empty() {
                        break;
                    }
                    token = next_token;
                }
                (page, next_token) = retry::patiently(|| fetch(&token)).await?;
            }
            for id in unlisted {
                match approval_if_any(&store, &tenant, &id).await? {
                    Some(approval) if told.learn(&approval) => yield Response::Approval(approval),
                    Some(_) => {}
                    None => drop(told.pending.remove(&id)),
                }
            }
            if !std::mem::replace(&mut caught_up, true) {
                yield Response::CaughtUp(pb::CaughtUp {});
            }

            let list_again = Instant::now() + LIST_EVERY;
            while let Ok(heard) = timeout_at(list_again, news.recv()).await {
                let approval = match heard {
                    Ok(News::Changed(approval)) if approval.tenant == tenant => Some(pb::Approval::clone(&approval)),
                    Ok(News::Large { tenant: theirs, id }) if theirs == tenant => approval_if_any(&store, &tenant, &id).await?,
                    Ok(News::Gap) | Err(_) => break,
                    Ok(_) => None,
                };
                if let Some(approval) = approval.filter(|approval| passes(approval, &filter) && told.learn(approval)) {
                    yield Response::Approval(approval);
                }
            }
            (page, next_token) = retry::patiently(|| fetch("")).await?;
        }
    })
}

/// A session that does not exist yet may be watched, and has none.
async fn pending_page(
    (store, tenant, filter): (Reader, String, pb::ListApprovalsRequest),
    page_token: String,
) -> Result<(Vec<pb::Approval>, String)> {
    let query = Query::List(pb::ListApprovalsRequest { page_token, ..filter });
    match store.approvals(&tenant, query).await {
        Err(error) if error.reason == Reason::SessionNotFound => Ok(Default::default()),
        page => page.map(|page| (page.approvals, page.next_page_token)),
    }
}

async fn approval_if_any(store: &Reader, tenant: &str, id: &str) -> Result<Option<pb::Approval>> {
    match retry::patiently(|| store.approval(tenant, id)).await {
        Err(error) if matches!(error.reason, Reason::ApprovalNotFound | Reason::DamagedRecord) => {
            Ok(None)
        }
        approval => approval.map(Some),
    }
}

fn passes(approval: &pb::Approval, filter: &pb::ListApprovalsRequest) -> bool {
    let mut sessions = approval.ancestor_session_ids.iter().chain([&approval.session_id]);
    (filter.session_id.is_empty() || sessions.any(|id| *id == filter.session_id))
        && (filter.agent.is_empty() || approval.agent == filter.agent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restores_mark_is_news_once_whatever_was_told_before() {
        let approval = |state: ApprovalState, may_have_run| pb::Approval {
            state: state.into(),
            may_have_run,
            ..Default::default()
        };
        for before in [ApprovalState::Pending, ApprovalState::Approved] {
            let mut told = Told::default();
            assert!(told.learn(&approval(before, false)));
            assert!(told.learn(&approval(ApprovalState::Pending, true)));
            assert!(!told.learn(&approval(ApprovalState::Pending, true)));
            assert!(!told.learn(&approval(ApprovalState::Pending, false)));
            assert!(told.learn(&approval(ApprovalState::Denied, true)));
            assert!(!told.learn(&approval(ApprovalState::Pending, true)));
        }
    }
}

//! Ids given by their start or their end. An exact id always wins.

use fermata_proto::{self as pb, ApprovalState};

use super::{Runner, Store};
use crate::display::Tone;
use crate::exit::Exit;
use crate::terminal::Screen;

const PAGE_SIZE: i32 = 1000;
/// Past this, a search gives up: it cannot know that a match is the only one.
const MOST_PAGES: usize = 100;
const CANDIDATES_SHOWN: usize = 10;
const MINTED_DIGITS: usize = 32;

/// Which ids a part may stand for.
#[derive(Clone, Copy)]
pub enum Reach {
    Any,
    /// Only one that Fermata minted, given by at least this many characters. Names that people choose
    /// resemble each other: `order-1` may be gone or yet to come, and never means `order-12`.
    Minted(usize),
}

impl Reach {
    pub const DECIDE: Self = Self::Minted(4);
    pub const CHANGE: Self = Self::Minted(6);
    pub const DELETE: Self = Self::Minted(8);
}

/// The hex digits of what could be part of a minted id.
fn digits(id: &str) -> Option<&str> {
    let digits = ["ses_", "apr_", "run_"].iter().find_map(|it| id.strip_prefix(it)).unwrap_or(id);
    digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(digits)
}

fn is_minted(id: &str) -> bool {
    id.contains('_') && digits(id).is_some_and(|digits| digits.len() == MINTED_DIGITS)
}

/// The ids that start or end with what was given.
struct Search<'a> {
    noun: &'static str,
    given: &'a str,
    found: Vec<String>,
}

impl<'a> Search<'a> {
    fn new(noun: &'static str, given: &'a str) -> Self {
        Self { noun, given, found: Vec::new() }
    }

    fn offer(&mut self, ids: impl IntoIterator<Item = String>) {
        let given = self.given;
        let fits = |id: &String| {
            let bare = digits(id).filter(|_| is_minted(id)).unwrap_or(id);
            id.starts_with(given) || bare.starts_with(given) || id.ends_with(given)
        };
        self.found.extend(ids.into_iter().filter(|id| !given.is_empty() && fits(id)));
    }

    /// `page` takes a token, and gives ids and the next token.
    async fn scan(
        &mut self,
        page: impl AsyncFn(String) -> anyhow::Result<(Vec<String>, String)>,
    ) -> anyhow::Result<()> {
        let mut token = String::new();
        for _ in 0..MOST_PAGES {
            let (ids, next) = page(token).await?;
            self.offer(ids);
            if next.is_empty() {
                return Ok(());
            }
            token = next;
        }
        anyhow::bail!("there are too many to search")
    }

    /// The id that was meant. `None` if none fits.
    fn pick(mut self, reach: Reach) -> anyhow::Result<Option<String>> {
        let (noun, given) = (self.noun, self.given);
        self.found.sort();
        self.found.dedup();
        if self.found.iter().any(|id| id == given) {
            return Ok(Some(given.to_owned()));
        }
        let missing = || Exit::NotFound.because(format!("there is no {noun} {given:?}"));
        let failure = match (&self.found[..], reach) {
            ([], _) => return Ok(None),
            ([only], Reach::Minted(_)) if !is_minted(only) => {
                missing().hint(format!("if you mean {only}, give that whole name"))
            }
            ([only], Reach::Minted(least)) if given.len() < least => {
                missing().hint(format!("if you mean {only}, give at least {least} characters"))
            }
            ([only], _) => return Ok(Some(only.clone())),
            (all, _) => {
                let shown = all[..all.len().min(CANDIDATES_SHOWN)].join(", ");
                let more = if all.len() > CANDIDATES_SHOWN { ", …" } else { "" };
                Exit::NotFound
                    .because(format!("{given:?} is ambiguous: it fits {} {noun}s", all.len()))
                    .hint(format!("give more of one of them: {shown}{more}"))
            }
        };
        Err(failure.into())
    }
}

/// Tries `act` with the id as given, and only if there is no such thing, with the one that it is part of.
async fn exact_or_part<T>(
    given: &str,
    reach: Reach,
    search: impl Future<Output = anyhow::Result<Search<'_>>>,
    act: impl AsyncFn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let missing = match act(given).await {
        Err(error) if Exit::of(&error) == Exit::NotFound && !is_minted(given) => error,
        result => return result,
    };
    let search = search.await.map_err(|error| {
        let hint = format!("give the whole id, since a part cannot be looked up: {error}");
        Exit::NotFound.because(missing.to_string()).hint(hint)
    })?;
    match search.pick(reach)? {
        Some(id) if id != given => act(announce(given, &id)?).await,
        _ => Err(missing),
    }
}

fn announce<'a>(given: &str, id: &'a str) -> anyhow::Result<&'a str> {
    Screen::Err.line(Tone::Faint, &format!("Taking {given} as {id}.")).map(|()| id)
}

async fn sessions(
    given: &str,
    list: impl AsyncFn(pb::ListSessionsRequest) -> anyhow::Result<pb::ListSessionsResponse>,
) -> anyhow::Result<Search<'_>> {
    let mut search = Search::new("session", given);
    let page = async |page_token| {
        let request =
            pb::ListSessionsRequest { page_size: PAGE_SIZE, page_token, ..Default::default() };
        let page = list(request).await?;
        Ok((page.sessions.into_iter().map(|it| it.id).collect(), page.next_page_token))
    };
    search.scan(page).await.map(|()| search)
}

impl Store {
    /// Does `act` to the session that `given` names.
    pub async fn on_session<T>(
        &self,
        given: &str,
        reach: Reach,
        act: impl AsyncFn(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        exact_or_part(given, reach, self.search_sessions(given), act).await
    }

    async fn search_sessions<'a>(&self, given: &'a str) -> anyhow::Result<Search<'a>> {
        let list = async |request: pb::ListSessionsRequest| {
            self.read(async |mut it| it.list_sessions(request.clone()).await).await
        };
        sessions(given, list).await
    }
}

impl Runner {
    /// Does `act` to the session that `given` names.
    pub async fn on_session<T>(
        &self,
        store: Option<&Store>,
        given: &str,
        reach: Reach,
        act: impl AsyncFn(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        exact_or_part(given, reach, self.search_sessions(store, given), act).await
    }

    /// A store lists sessions only for operators, and a runner of release 0.1 for nobody.
    async fn search_sessions<'a>(
        &self,
        store: Option<&Store>,
        given: &'a str,
    ) -> anyhow::Result<Search<'a>> {
        if let Some(store) = store
            && let Ok(search) = store.search_sessions(given).await
        {
            return Ok(search);
        }
        let list = async |request: pb::ListSessionsRequest| {
            self.read(async |mut it| it.list_sessions(request.clone()).await).await
        };
        sessions(given, list).await
    }

    /// Does `act` to the approval that `given` names. Settled ones count, so that a command that is
    /// repeated never moves on to another approval.
    pub async fn on_approval<T>(
        &self,
        given: &str,
        reach: Reach,
        act: impl AsyncFn(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let search = async {
            let mut search = Search::new("approval", given);
            for state in (1..).take_while(|state| ApprovalState::try_from(*state).is_ok()) {
                let filter =
                    pb::ListApprovalsRequest { state, page_size: PAGE_SIZE, ..Default::default() };
                let page = async |page_token| {
                    let request = pb::ListApprovalsRequest { page_token, ..filter.clone() };
                    let page = self.read(async |mut it| it.list_approvals(request.clone()).await);
                    let page = page.await?;
                    Ok((page.approvals.into_iter().map(|it| it.id).collect(), page.next_page_token))
                };
                search.scan(page).await?;
            }
            Ok(search)
        };
        exact_or_part(given, reach, search, act).await
    }

    /// The current or queued run that `given` names.
    pub async fn whole_run_id(&self, session_id: &str, given: &str) -> anyhow::Result<String> {
        if given.is_empty() || is_minted(given) {
            return Ok(given.to_owned());
        }
        let (session, mut search) = (self.session(session_id).await?, Search::new("run", given));
        search.offer(session.queue.into_iter().map(|it| it.run_id).chain([session.current_run_id]));
        match search.pick(Reach::CHANGE)? {
            Some(id) => announce(given, &id).map(str::to_owned),
            None => Ok(given.to_owned()),
        }
    }

    /// For a session that need not exist yet: the minted id that `given` is clearly a part of.
    pub async fn session_meant(
        &self,
        store: Option<&Store>,
        given: &str,
    ) -> anyhow::Result<Option<String>> {
        let is_part = !is_minted(given) && digits(given).is_some_and(|digits| digits.len() >= 6);
        if !is_part || !self.session(given).await.is_err_and(|it| Exit::of(&it) == Exit::NotFound) {
            return Ok(None);
        }
        let Ok(mut search) = self.search_sessions(store, given).await else { return Ok(None) };
        search.found.retain(|id| is_minted(id));
        search.pick(Reach::CHANGE)
    }
}

//! The tools that an agent's globs choose.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use globset::{Glob, GlobMatcher};
use parking_lot::Mutex;

use super::{
    Tool, ToolSource, Toolset, alias,
    companion::CompanionsByTool,
    mcp::{Listing, Server, Wait},
};
use crate::agent::prompt::READ_RESULT;

/// For each server, its tools or why they are missing.
type Listings = Vec<Result<Listing, String>>;

pub(super) struct Selection {
    globs: Vec<GlobMatcher>,
    configured: Arc<Toolset>,
    /// Only those that a glob can reach.
    servers: Vec<Arc<Server>>,
    companions: CompanionsByTool,
    /// The latest set, and what each server gave for it.
    cached: Mutex<(Arc<Toolset>, Listings)>,
}

impl Selection {
    pub fn new(
        patterns: &[String],
        tools: &[Tool],
        servers: &[Arc<Server>],
        companions: &CompanionsByTool,
    ) -> Result<Self, String> {
        let mut globs = Vec::new();
        for pattern in patterns {
            let glob = Glob::new(pattern).map_err(|error| error.to_string())?.compile_matcher();
            if pattern != READ_RESULT
                && !tools.iter().any(|tool| glob.is_match(&tool.name))
                && !servers.iter().any(|server| can_reach(pattern, &server.name))
            {
                return Err(matches_nothing(pattern, tools, servers));
            }
            globs.push(glob);
        }
        let chosen = tools.iter().filter(|tool| globs.iter().any(|glob| glob.is_match(&tool.name)));
        let chosen = chosen.map(|tool| accompanied(tool.clone(), companions));
        let configured = Arc::new(Toolset::new(chosen.collect()));
        let is_reached =
            |server: &&Arc<Server>| patterns.iter().any(|p| can_reach(p, &server.name));
        let servers = servers.iter().filter(is_reached).cloned().collect();
        Ok(Self {
            globs,
            cached: Mutex::new((configured.clone(), Vec::new())),
            configured,
            servers,
            companions: companions.clone(),
        })
    }

    pub fn after(self, mut first: Vec<Tool>) -> Self {
        first.extend(self.configured.iter().cloned());
        let configured = Arc::new(Toolset::new(first));
        Self { cached: Mutex::new((configured.clone(), Vec::new())), configured, ..self }
    }

    /// The tools, after waiting for the servers that are needed and for no others.
    async fn gather(&self, wait: Wait, is_needed: impl Fn(&Server) -> bool) -> Arc<Toolset> {
        let mut listings = Vec::new();
        for server in &self.servers {
            listings.push(server.listing(if is_needed(server) { wait } else { Wait::Never }));
        }
        self.of(join_all(listings).await)
    }

    /// Leaves out the servers that are down. If `shortfall` finds that nothing of use is left, the
    /// run can only wait anyway, so servers that failed earlier get another try first.
    async fn usable(
        &self,
        is_needed: impl Fn(&Server) -> bool,
        shortfall: impl Fn(&Toolset) -> Option<&str>,
    ) -> Result<Arc<Toolset>, String> {
        let had_failed = self.servers.iter().any(|server| is_needed(server) && server.has_failed());
        let mut tools = self.gather(Wait::FirstTry, &is_needed).await;
        if had_failed && shortfall(&tools).is_some() {
            tools = self.gather(Wait::NextTry, &is_needed).await;
        }
        shortfall(&tools).map(str::to_owned).map_or(Ok(tools), Err)
    }

    fn of(&self, listings: Listings) -> Arc<Toolset> {
        fn identity(listing: &Result<Listing, String>) -> Result<*const Vec<String>, &String> {
            listing.as_ref().map(Arc::as_ptr)
        }
        let mut cached = self.cached.lock();
        if !cached.1.iter().map(identity).eq(listings.iter().map(identity)) {
            *cached = (Arc::new(self.build(&listings)), listings);
        }
        cached.0.clone()
    }

    fn build(&self, listings: &[Result<Listing, String>]) -> Toolset {
        let mut tools: Vec<Tool> = self.configured.iter().cloned().collect();
        let mut outages = Vec::new();
        let is_chosen = |name: &str| self.globs.iter().any(|glob| glob.is_match(name));
        for (server, listing) in self.servers.iter().zip(listings) {
            match listing {
                Ok(listing) => {
                    let listed = server.tools(listing, is_chosen).into_iter();
                    tools.extend(listed.map(|tool| accompanied(tool, &self.companions)));
                }
                Err(why) => outages.push((server.name.clone(), why.clone())),
            }
        }
        for glob in self.globs.iter().filter(|_| outages.is_empty()) {
            let glob_text = glob.glob().glob();
            if glob_text != READ_RESULT && !tools.iter().any(|tool| glob.is_match(&tool.name)) {
                tracing::warn!(
                    glob = glob_text,
                    "one of an agent's `tools` matches no listed tool"
                );
            }
        }
        Toolset::new(tools).with_outages(outages)
    }
}

#[async_trait]
impl ToolSource for Selection {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        let listings: Vec<_> =
            self.servers.iter().map(|server| server.listing(Wait::NextTry)).collect();
        Ok(self.of(try_join_all(listings).await?.into_iter().map(Ok).collect()))
    }

    async fn available(&self) -> Result<Arc<Toolset>, String> {
        self.usable(|_| true, |tools| tools.any_outage().filter(|_| tools.iter().next().is_none()))
            .await
    }

    async fn for_calls(&self, names: &[String]) -> Result<Arc<Toolset>, String> {
        self.usable(
            |server| names.iter().any(|name| server.claims(name)),
            |tools| names.iter().map(|name| tools.outage(name)).reduce(Option::and).flatten(),
        )
        .await
    }

    fn reserves(&self, name: &str) -> bool {
        name == READ_RESULT
            || self.configured.resolve(&alias(name)).is_some()
            || self.servers.iter().any(|server| server.claims(name))
            || self.cached.lock().0.resolve(&alias(name)).is_some()
    }
}

fn accompanied(tool: Tool, companions: &CompanionsByTool) -> Tool {
    Tool { companions: companions.get(&tool.name).cloned().unwrap_or_default(), ..tool }
}

/// Whether the glob matches some name that begins with `SERVER.`.
fn can_reach(pattern: &str, server: &str) -> bool {
    if let Some((before, after)) = pattern.split_once('}')
        && let Some((before, choices)) = before.rsplit_once('{')
    {
        return choices
            .split(',')
            .any(|choice| can_reach(&format!("{before}{choice}{after}"), server));
    }
    let prefix = format!("{server}.");
    // Some start of it must match the prefix, and leave something to match the tool's own name.
    let ends = pattern.char_indices().map(|(end, _)| end);
    (ends.chain(pattern.ends_with('*').then_some(pattern.len())))
        .filter_map(|end| Glob::new(&pattern[..end]).ok())
        .any(|start| start.compile_matcher().is_match(&prefix))
}

fn matches_nothing(pattern: &str, tools: &[Tool], servers: &[Arc<Server>]) -> String {
    let known: Vec<String> = (tools.iter().map(|tool| tool.name.clone()))
        .chain(servers.iter().map(|server| format!("{}.*", server.name)))
        .collect();
    if known.is_empty() {
        return format!("{pattern:?} matches no tool; the config has none");
    }
    format!("{pattern:?} matches no tool; the config has {}", known.join(", "))
}

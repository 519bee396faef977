//! The tools that an agent's globs choose.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use globset::{Glob, GlobMatcher};
use parking_lot::Mutex;

use super::{
    Tool, ToolSource, Toolset, alias,
    mcp::{Listing, Server},
};
use crate::history::READ_RESULT;

pub(super) struct Selection {
    globs: Vec<GlobMatcher>,
    configured: Arc<Toolset>,
    /// Only those that a glob can reach.
    servers: Vec<Arc<Server>>,
    /// The latest set, and each server's listing that went into it.
    cached: Mutex<(Arc<Toolset>, Vec<Listing>)>,
}

impl Selection {
    pub fn new(
        patterns: &[String],
        tools: &[Tool],
        servers: &[Arc<Server>],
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
        let configured = Arc::new(Toolset::new(chosen.cloned().collect()));
        let is_reached =
            |server: &&Arc<Server>| patterns.iter().any(|p| can_reach(p, &server.name));
        let servers = servers.iter().filter(is_reached).cloned().collect();
        Ok(Self {
            globs,
            cached: Mutex::new((configured.clone(), Vec::new())),
            configured,
            servers,
        })
    }

    fn build(&self, listings: &[Listing]) -> Toolset {
        let mut tools: Vec<Tool> = self.configured.iter().cloned().collect();
        for (server, listing) in self.servers.iter().zip(listings) {
            tools.extend(
                server.tools(listing, |name| self.globs.iter().any(|glob| glob.is_match(name))),
            );
        }
        for glob in &self.globs {
            let glob_text = glob.glob().glob();
            if glob_text != READ_RESULT && !tools.iter().any(|tool| glob.is_match(&tool.name)) {
                tracing::warn!(
                    glob = glob_text,
                    "one of an agent's `tools` matches no listed tool"
                );
            }
        }
        Toolset::new(tools)
    }
}

#[async_trait]
impl ToolSource for Selection {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        if self.servers.is_empty() {
            return Ok(self.configured.clone());
        }
        let listings = try_join_all(self.servers.iter().map(Server::listing)).await?;
        let mut cached = self.cached.lock();
        if !cached.1.iter().map(Arc::as_ptr).eq(listings.iter().map(Arc::as_ptr)) {
            *cached = (Arc::new(self.build(&listings)), listings);
        }
        Ok(cached.0.clone())
    }

    fn reserves(&self, name: &str) -> bool {
        name == READ_RESULT
            || self.configured.resolve(&alias(name)).is_some()
            || self.servers.iter().any(|server| server.claims(name))
            || self.cached.lock().0.resolve(&alias(name)).is_some()
    }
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

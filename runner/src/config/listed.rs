//! Holds an agent's rules against the tools of its MCP servers, which are known only once listed.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use fermata_common::toml_file::nearest;
use parking_lot::Mutex;

use super::reach::{Reach, unmatched};
use crate::agent::{
    rules::{RuleConfig, Rules},
    tools::{ToolSource, Toolset},
};

/// An agent's tools. Logs a warning for each rule that does not fit a new listing.
pub(super) struct CheckedSource {
    source: Arc<dyn ToolSource>,
    agent: String,
    rules: Arc<Rules>,
    /// For each rule, its glob and the servers whose tools that may match.
    globs: Vec<(String, Vec<String>)>,
    /// The latest listing, and what it was warned of.
    latest: Mutex<(Weak<Toolset>, BTreeSet<String>)>,
}

impl CheckedSource {
    pub fn wrap(
        source: Arc<dyn ToolSource>,
        agent: &str,
        rules: &Arc<Rules>,
        configs: &[RuleConfig],
        reach: &Reach,
    ) -> Arc<dyn ToolSource> {
        let globs: Vec<_> =
            configs.iter().map(|rule| (rule.tool.clone(), reach.servers_of(&rule.tool))).collect();
        if globs.iter().all(|(_, servers)| servers.is_empty()) {
            return source;
        }
        let (agent, rules) = (agent.into(), rules.clone());
        Arc::new(Self { source, agent, rules, globs, latest: Mutex::default() })
    }

    fn check(&self, toolset: &Arc<Toolset>) {
        let mut latest = self.latest.lock();
        if latest.0.as_ptr() == Arc::as_ptr(toolset) {
            return;
        }
        let warnings = self.warnings(toolset);
        for warning in warnings.difference(&latest.1) {
            tracing::warn!(agent = self.agent, "{warning}");
        }
        *latest = (Arc::downgrade(toolset), warnings);
    }

    fn warnings(&self, toolset: &Toolset) -> BTreeSet<String> {
        let tools: Vec<_> = toolset.iter().map(|tool| (&*tool.rule_name, tool.schema())).collect();
        let names: Vec<_> = tools.iter().map(|&(name, _)| name).collect();
        let has_listed = |server: &String| {
            names.iter().any(|name| name.split_once('.').is_some_and(|(first, _)| first == server))
        };
        let mut warnings = BTreeSet::new();
        for (index, (glob, servers)) in self.globs.iter().enumerate() {
            if servers.is_empty() || !servers.iter().all(has_listed) {
                continue;
            }
            let idle = unmatched(glob, &names).into_iter().map(|idle| {
                let meant = nearest(&idle, names.iter().copied());
                let hint = meant.map(|meant| format!("; did you mean `{meant}`?"));
                format!("`{idle}` matches no tool that was listed{}", hint.unwrap_or_default())
            });
            let found = idle.chain(self.rules.lint(index, &tools));
            warnings.extend(found.map(|why| format!("the rule for `{glob}`: {why}")));
        }
        warnings
    }
}

// A provided method that is not passed on would hide the source's own.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl ToolSource for CheckedSource {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        self.source.toolset().await.inspect(|toolset| self.check(toolset))
    }

    async fn available(&self) -> Result<Arc<Toolset>, String> {
        self.source.available().await.inspect(|toolset| self.check(toolset))
    }

    async fn for_calls(&self, tools: &[String]) -> Result<Arc<Toolset>, String> {
        self.source.for_calls(tools).await
    }

    fn reserves(&self, name: &str) -> bool {
        self.source.reserves(name)
    }
}

//! The tool names that an agent may ever meet, to catch a rule that guards none of them.
//!
//! MCP servers and callers name their tools later. For those, a rule is refused only if it is
//! certain to match nothing.

use std::collections::BTreeSet;

use globset::{Glob, GlobMatcher};

use super::Tables;
use crate::agent::tools::CLIENT_PREFIX;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Clone)]
pub(super) struct Reach<'a> {
    tools: Vec<&'a str>,
    /// Each MCP server with each of the agent's globs that may pick tools from it.
    servers: Vec<(&'a str, Pattern)>,
}

#[derive(Clone)]
struct Pattern {
    text: String,
    glob: GlobMatcher,
}

impl<'a> Reach<'a> {
    pub fn new(globs: &[String], tables: &'a Tables) -> Self {
        let patterns: Vec<_> = globs.iter().flat_map(|glob| alternatives(glob)).collect();
        let tools = (tables.tools.keys().map(String::as_str))
            .filter(|tool| patterns.iter().any(|pattern| pattern.glob.is_match(tool)));
        let servers = tables.mcp.keys().flat_map(|server| {
            let picks = move |pattern: &&Pattern| pattern.may_start_with(&format!("{server}."));
            patterns.iter().filter(picks).map(move |pattern| (server.as_str(), pattern.clone()))
        });
        Self { tools: tools.collect(), servers: servers.collect() }
    }

    /// The agents that its sub-agents, and theirs, are.
    pub fn descendants(&self, tables: &'a Tables) -> BTreeSet<&'a str> {
        let (mut found, mut tools) = (BTreeSet::new(), self.tools.clone());
        while let Some(tool) = tools.pop() {
            let below = tables.tools[tool]
                .agent
                .as_ref()
                .and_then(|name| tables.agents.get_key_value(name));
            if let Some((_, agent)) = below.filter(|(name, _)| found.insert(name.as_str())) {
                tools.extend(Self::new(&agent.tools, tables).tools);
            }
        }
        found
    }

    /// With their tools, which its rules judge too.
    pub fn with_descendants(&self, tables: &'a Tables) -> Self {
        let mut all = self.clone();
        for name in self.descendants(tables) {
            let Self { tools, servers } = Self::new(&tables.agents[name].tools, tables);
            all.tools.extend(tools.into_iter().filter(|tool| !self.tools.contains(tool)));
            all.servers.extend(servers);
        }
        all
    }

    pub fn tools(&self) -> impl Iterator<Item = &'a str> {
        self.tools.iter().copied()
    }

    pub fn servers(&self) -> impl Iterator<Item = &'a str> {
        self.servers.iter().map(|&(server, _)| server)
    }

    /// The configured tools by name, then the globs over MCP servers.
    pub fn names(&self) -> Vec<&str> {
        let mut names = self.tools.clone();
        for (_, pattern) in &self.servers {
            if !names.contains(&pattern.text.as_str()) {
                names.push(&pattern.text);
            }
        }
        names
    }

    /// Each alternative of a `{a,b}` must match, since a slip in one leaves that tool unguarded.
    pub fn check(&self, rule_glob: &str) -> Result<(), String> {
        let Some(idle) = alternatives(rule_glob).into_iter().find(|rule| !self.meets(rule)) else {
            return Ok(());
        };
        let names = self.names();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        Err(format!(
            "{:?} can match no tool of this agent; a request's client tools are \
             {CLIENT_PREFIX}NAME, and its own are: {names}",
            idle.text
        ))
    }

    /// The MCP servers whose tools a rule may match.
    pub fn servers_of(&self, rule_glob: &str) -> Vec<String> {
        let rules = alternatives(rule_glob);
        let met = self.servers.iter().filter(|(server, chosen)| {
            rules.iter().any(|rule| rule.may_match_among(server, chosen))
        });
        met.map(|&(server, _)| server.to_owned()).collect()
    }

    fn meets(&self, rule: &Pattern) -> bool {
        self.tools.iter().any(|tool| rule.glob.is_match(tool))
            || rule.may_start_with(CLIENT_PREFIX)
            || self.servers.iter().any(|(server, chosen)| rule.may_match_among(server, chosen))
    }
}

impl Pattern {
    /// What stands before the first wildcard. `None` if there is no wildcard.
    fn stem(&self) -> Option<&str> {
        self.text.find(SPECIAL).map(|wildcard| &self.text[..wildcard])
    }

    /// Whether it may match a name that goes on after `prefix`.
    fn may_start_with(&self, prefix: &str) -> bool {
        match self.stem() {
            Some(stem) => stem.starts_with(prefix) || prefix.starts_with(stem),
            None => self.text.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty()),
        }
    }

    /// Whether it may match one of the tools that `chosen` picks from `server`.
    fn may_match_among(&self, server: &str, chosen: &Self) -> bool {
        self.may_start_with(&format!("{server}.")) && self.may_overlap(chosen)
    }

    fn may_overlap(&self, other: &Self) -> bool {
        match (self.stem(), other.stem()) {
            (None, _) => other.glob.is_match(&self.text),
            (_, None) => self.glob.is_match(&other.text),
            (_, Some(stem)) => self.may_start_with(stem),
        }
    }
}

/// The alternatives of a rule's glob that match none of `tools`, and can match no client tool.
pub(super) fn unmatched(rule_glob: &str, tools: &[&str]) -> Vec<String> {
    let idle = alternatives(rule_glob).into_iter().filter(|rule| {
        !rule.may_start_with(CLIENT_PREFIX) && !tools.iter().any(|tool| rule.glob.is_match(tool))
    });
    idle.map(|rule| rule.text).collect()
}

/// `a.{b,c}` as `a.b` and `a.c`. A glob with more elaborate braces stays whole. Invalid globs are
/// refused before this is asked.
fn alternatives(glob: &str) -> Vec<Pattern> {
    let simple = glob.matches('{').count() == 1 && !glob.contains(['[', '\\']);
    let parts = glob.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    let texts = match parts.filter(|_| simple) {
        Some((head, (choices, tail))) => {
            choices.split(',').map(|choice| format!("{head}{choice}{tail}")).collect()
        }
        None => vec![glob.to_owned()],
    };
    let compile =
        |text: String| Some(Pattern { glob: Glob::new(&text).ok()?.compile_matcher(), text });
    texts.into_iter().filter_map(compile).collect()
}

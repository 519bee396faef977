//! The tools of one agent or one run, by name and by alias.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fermata_common::limits;
use fermata_proto as pb;
use globset::{Glob, GlobSet};

use super::{
    IfUnknown, Runs, Special, Tool, answer, mcp,
    schema::{PATTERNS, Schema},
};
use crate::agent::alias::{self, NAME_BYTES, check_name};
use crate::agent::prompt::ToolSpec;
use crate::blocking;

/// Rules know a request's client tools by this prefix.
pub const CLIENT_PREFIX: &str = "client.";
/// The target of every tool that the caller runs.
pub(super) const CLIENT_TARGET: &str = "client";
/// About the most that a pattern takes for each that it counts as.
const PATTERN_BYTES: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct Toolset {
    tools: Vec<Tool>,
    by_name: HashMap<String, usize>,
    by_alias: HashMap<String, usize>,
    /// The MCP servers whose tools are missing, each with the reason.
    outages: Vec<(String, String)>,
    /// The compiled patterns of a request's own tools.
    client_patterns: usize,
}

impl Toolset {
    /// Keeps the order. Of two tools with one name, the first stays.
    pub fn new(tools: Vec<Tool>) -> Self {
        let names: HashSet<String> = tools.iter().map(|tool| tool.name.clone()).collect();
        let mut set = Self::default();
        for mut tool in tools {
            if set.by_name.contains_key(&tool.name) {
                continue;
            }
            // An alias may not be another tool's alias or name, or a call would reach the wrong one.
            let mut salted = tool.name.clone();
            while set.by_alias.contains_key(&tool.spec.alias)
                || (tool.spec.alias != tool.name && names.contains(&tool.spec.alias))
            {
                tool.spec = Arc::new(ToolSpec {
                    alias: alias::hashed(&salted),
                    description: tool.spec.description.clone(),
                    parameters: tool.spec.parameters.clone(),
                });
                salted.push('_');
            }
            set.push(tool);
        }
        set
    }

    pub(super) fn with_outages(self, outages: Vec<(String, String)>) -> Self {
        Self { outages, ..self }
    }

    /// Why a tool of this real name or alias may be missing: its server is down, or was not asked.
    pub fn outage(&self, tool_name: &str) -> Option<&str> {
        let outage = self.outages.iter().find(|(server, _)| mcp::claims(server, tool_name));
        outage.map(|(_, why)| why.as_str())
    }

    pub(super) fn any_outage(&self) -> Option<&str> {
        self.outages.first().map(|(_, why)| why.as_str())
    }

    /// Whether no server's tools are missing.
    pub fn is_whole(&self) -> bool {
        self.outages.is_empty()
    }

    /// Roughly the memory that one run's own tools take. The configured ones are shared.
    pub(crate) fn client_bytes(&self) -> usize {
        self.client_patterns * PATTERN_BYTES
    }

    /// By real name.
    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.by_name.get(name).map(|&index| &self.tools[index])
    }

    /// The tool that a model means: by alias, else by real name.
    pub fn resolve(&self, said: &str) -> Option<&Tool> {
        self.by_alias.get(said).map(|&index| &self.tools[index]).or_else(|| self.get(said))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    /// Always in the same order, which providers' prompt caches need.
    pub fn specs(&self) -> Vec<Arc<ToolSpec>> {
        self.iter().map(|tool| tool.spec.clone()).collect()
    }

    /// This set and a request's own tools. One whose name or alias is taken here is left out.
    pub fn with_client_tools(&self, offered: &[pb::ClientTool]) -> Result<Self, String> {
        // Compiling a caller's schemas can take long.
        blocking::run(!offered.is_empty(), || self.add_callers_tools("client", offered))
    }

    /// The tools of one run: those of this set that it is narrowed to, its client tools, and
    /// the one for its answer.
    pub(crate) fn of_run(self: Arc<Self>, start: &pb::RunStarted) -> Result<Arc<Self>, String> {
        let mut tools = self;
        if !start.tools.is_empty() {
            let wanted = matcher(&start.tools)?;
            let kept = tools.iter().filter(|tool| wanted.is_match(&tool.name)).cloned().collect();
            tools = Arc::new(Self::new(kept).with_outages(tools.outages.clone()));
        }
        if !start.client_tools.is_empty() {
            tools = Arc::new(tools.with_client_tools(&start.client_tools)?);
        }
        if !start.output_schema_json.is_empty() {
            let taken = |name: &str| tools.resolve(name).is_some();
            let output = blocking::run(true, || answer::beside(&start.output_schema_json, taken))?;
            let client_patterns = tools.client_patterns + output.schema.patterns();
            // First, so that it stays if a provider takes only so many tools.
            let all = Self::new([output].into_iter().chain(tools.iter().cloned()).collect());
            tools = Arc::new(Self { client_patterns, ..all.with_outages(tools.outages.clone()) });
        }
        Ok(tools)
    }

    /// The tool for the run's answer, if it has an output schema.
    pub(crate) fn output(&self) -> Option<&Tool> {
        self.tools.first().filter(|tool| matches!(tool.special, Some(Special::Output { .. })))
    }

    /// `kind` says whose they are, in an error.
    pub(super) fn add_callers_tools(
        &self,
        kind: &str,
        offered: &[pb::ClientTool],
    ) -> Result<Self, String> {
        if offered.len() > limits::CLIENT_TOOLS {
            let (count, limit) = (offered.len(), limits::CLIENT_TOOLS);
            return Err(format!("too many {kind} tools: {count}; the limit is {limit}"));
        }
        let too_many = || format!("the {kind} tools' schemas have more than {PATTERNS} patterns");
        let least = offered.iter().map(|tool| Schema::least_patterns(&tool.parameters_json));
        if least.sum::<usize>() > PATTERNS {
            return Err(too_many());
        }
        let mut set = self.clone();
        let mut seen = HashMap::new();
        for pb::ClientTool { name, description, parameters_json } in offered {
            let blame = |why| format!("{kind} tool {:?}: {why}", limits::clip(name, NAME_BYTES));
            check_name(name).map_err(blame)?;
            match seen.insert(alias::alias(name), name) {
                Some(other) if other == name => return Err(blame("it is listed twice".into())),
                Some(other) => return Err(blame(format!("a model cannot tell it from {other:?}"))),
                None => {}
            }
            let runs = Runs::AtClient { timeout: None };
            let mut tool = Tool::new(
                name,
                description,
                parameters_json,
                CLIENT_TARGET,
                IfUnknown::Report,
                runs,
            )
            .map_err(blame)?;
            set.client_patterns += tool.schema.patterns();
            if set.client_patterns > PATTERNS {
                return Err(too_many());
            }
            tool.rule_name = format!("{CLIENT_PREFIX}{name}");
            if self.resolve(name).is_none() && self.resolve(&tool.spec.alias).is_none() {
                set.push(tool);
            }
        }
        Ok(set)
    }

    fn push(&mut self, tool: Tool) {
        self.by_name.insert(tool.name.clone(), self.tools.len());
        self.by_alias.insert(tool.spec.alias.clone(), self.tools.len());
        self.tools.push(tool);
    }
}

/// Compiles globs that a request gave.
pub fn matcher(globs: &[String]) -> Result<GlobSet, String> {
    limits::check_count("globs", globs.len(), limits::TOOL_GLOBS).map_err(|error| error.message)?;
    let mut set = GlobSet::builder();
    for glob in globs {
        limits::check_id("a glob", glob).map_err(|error| error.message)?;
        set.add(Glob::new(glob).map_err(|error| error.to_string())?);
    }
    set.build().map_err(|error| error.to_string())
}

//! Every tool and MCP server in the config, and each agent's share of them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use async_trait::async_trait;
use globset::{Glob, GlobMatcher};

use super::{
    McpConfig, Runs, Tool, ToolConfig, ToolSource, Toolset, alias,
    command::CommandTool,
    config::{DEFAULT_TIMEOUT, Env, Mistake},
    endpoint::Endpoint,
    http::HttpTool,
    process::Program,
    toolset::{CLIENT_PREFIX, CLIENT_TARGET, check_name},
};

/// The built-in tool that pages through a long result.
const READ_RESULT: &str = "read_result";

#[derive(Clone, Default)]
pub struct Catalog {
    tools: Vec<Tool>,
    servers: Vec<String>,
}

impl Catalog {
    /// Starts nothing. The error is the path of the key at fault, and a message.
    pub fn new(
        tools: &BTreeMap<String, ToolConfig>,
        mcp: &BTreeMap<String, McpConfig>,
        base_dir: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, (Vec<String>, String)> {
        let mut catalog = Self::default();
        for (name, config) in mcp {
            config.target_keys().check().map_err(|mistake| mistake.within("mcp", name))?;
            catalog.servers.push(name.clone());
        }
        for (name, config) in tools {
            let tool = (catalog.check_free(name).map_err(|why| Mistake::at(&[], why)))
                .and_then(|()| configured_tool(name, config, base_dir, env));
            catalog.tools.push(tool.map_err(|mistake| mistake.within("tools", name))?);
        }
        Ok(catalog)
    }

    /// The tools that match any of an agent's globs.
    pub fn source(&self, patterns: &[String]) -> Result<Arc<dyn ToolSource>, String> {
        let mut globs: Vec<GlobMatcher> = Vec::new();
        for pattern in patterns {
            let glob = Glob::new(pattern).map_err(|error| error.to_string())?.compile_matcher();
            if !self.tools.iter().any(|tool| glob.is_match(&tool.name))
                && !self.servers.iter().any(|server| pattern.starts_with(&format!("{server}.")))
            {
                return Err(format!("{pattern:?} matches no tool"));
            }
            globs.push(glob);
        }
        let chosen = self.tools.iter().filter(|tool| globs.iter().any(|g| g.is_match(&tool.name)));
        Ok(Arc::new(Selection(Arc::new(Toolset::new(chosen.cloned().collect())))))
    }

    /// Stops the MCP servers that were started.
    pub async fn shutdown(&self) {}

    fn check_free(&self, name: &str) -> Result<(), String> {
        check_name(name)?;
        if name == READ_RESULT {
            return Err(format!("{READ_RESULT} is the name of a built-in tool"));
        }
        if name.starts_with(CLIENT_PREFIX) {
            return Err(format!("names that begin with `{CLIENT_PREFIX}` are for callers' tools"));
        }
        let alias = alias(name);
        match self.tools.iter().find(|tool| tool.spec.alias == alias) {
            Some(other) => Err(format!("a model could not tell this name from {}", other.name)),
            None => Ok(()),
        }
    }
}

struct Selection(Arc<Toolset>);

#[async_trait]
impl ToolSource for Selection {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        Ok(self.0.clone())
    }

    fn reserves(&self, name: &str) -> bool {
        name == READ_RESULT || self.0.resolve(&alias(name)).is_some()
    }
}

fn configured_tool(
    name: &str,
    config: &ToolConfig,
    base: &Path,
    env: Env,
) -> Result<Tool, Mistake> {
    let keys = config.target_keys();
    keys.check()?;
    let timeout = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let (digest, runs) = match (keys.url, keys.command, config.client) {
        (Some(url), None, false) => {
            let endpoint = Endpoint::new(url, &keys, timeout, env)?;
            (endpoint.digest.clone(), Runs::Here(Arc::new(HttpTool { endpoint, timeout })))
        }
        (None, Some(command), false) => {
            let program = Program::new(command, &keys, base, env)?;
            (program.digest.clone(), Runs::Here(Arc::new(CommandTool { program, timeout })))
        }
        (None, None, true) => (CLIENT_TARGET.into(), Runs::AtClient { timeout: config.timeout }),
        _ => return Err(Mistake::at(&[], "give one of `url`, `command` or `client = true`")),
    };
    Tool::new(name, &config.description, &config.parameters, digest, config.if_unknown, runs)
        .map_err(|why| Mistake::at(&["parameters"], why))
}

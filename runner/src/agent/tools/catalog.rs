//! Every tool and MCP server in the config, and each agent's share of them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures::future::join_all;
use indexmap::IndexMap;

use super::{
    Companion, CompanionConfig, Companions, IfUnknown, McpConfig, Runs, Tool, ToolConfig,
    ToolSource,
    command::CommandTool,
    companion::CompanionsByTool,
    config::{DEFAULT_TIMEOUT, Env, Mistake},
    endpoint::{Endpoint, Follow},
    http::HttpTool,
    mcp::Server,
    process::Program,
    selection::Selection,
    special,
    target::Fingerprint,
    toolset::{CLIENT_PREFIX, CLIENT_TARGET},
};
use crate::agent::alias::{self, alias};
use crate::agent::prompt::READ_RESULT;

#[derive(Clone, Default)]
pub struct Catalog {
    tools: Vec<Tool>,
    servers: Vec<Arc<Server>>,
    companions: CompanionsByTool,
}

impl Catalog {
    /// Starts nothing. The error is the path of the key at fault, and a message.
    pub fn new(
        tools: &BTreeMap<String, ToolConfig>,
        mcp: &BTreeMap<String, McpConfig>,
        base_dir: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, (Vec<String>, String)> {
        Self::default().followed_by(tools, mcp, base_dir, env)
    }

    /// As [`Self::new`], but an MCP server whose table is the same goes on as it is.
    pub(crate) fn followed_by(
        &self,
        tools: &BTreeMap<String, ToolConfig>,
        mcp: &BTreeMap<String, McpConfig>,
        base_dir: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, (Vec<String>, String)> {
        let mut catalog = Self::default();
        for (name, config) in mcp {
            if let Some(same) =
                self.servers.iter().find(|it| (&it.name, &it.config) == (name, config))
            {
                catalog.servers.push(same.clone());
                continue;
            }
            let server =
                check_server_name(name).and_then(|()| Server::new(name, config, base_dir, env));
            catalog.servers.push(Arc::new(server.map_err(|mistake| mistake.within("mcp", name))?));
        }
        for (name, config) in tools {
            let tool = (catalog.check_free(name).map_err(|why| Mistake::at(&[], why)))
                .and_then(|()| configured_tool(name, config, base_dir, env));
            catalog.tools.push(tool.map_err(|mistake| mistake.within("tools", name))?);
        }
        let mut companions = BTreeMap::new();
        for (name, config) in tools {
            let found = catalog.companions_of(name, &config.preview, &config.reconcile);
            companions.insert(name.clone(), found.map_err(|it| it.within("tools", name))?);
        }
        for (server, config) in mcp {
            for (own_name, config) in &config.tools {
                let name = format!("{server}.{own_name}");
                let found = catalog.companions_of(&name, &config.preview, &config.reconcile);
                let found = found.map_err(|it| it.under("tools", own_name).within("mcp", server));
                companions.insert(name, found?);
            }
        }
        Ok(Self { companions: companions.into(), ..catalog })
    }

    fn companions_of(
        &self,
        served: &str,
        preview: &Option<CompanionConfig>,
        reconcile: &Option<CompanionConfig>,
    ) -> Result<Companions, Mistake> {
        let build = |key, config: &Option<CompanionConfig>| {
            let built = config.as_ref().map(|config| self.companion(served, config)).transpose();
            built.map_err(|why| Mistake::at(&[key], why))
        };
        Ok(Companions {
            preview: build("preview", preview)?,
            reconcile: build("reconcile", reconcile)?,
        })
    }

    fn companion(&self, served: &str, config: &CompanionConfig) -> Result<Companion, String> {
        let CompanionConfig { tool: name, with } = config;
        let with: IndexMap<_, _> = serde_json::from_str(if with.is_empty() { "{}" } else { with })
            .map_err(|error| format!("`with` is no JSON object: {error}"))?;
        if name == served && with.is_empty() {
            let advice =
                "name a tool that only reads, or add `with = { dryRun = true }` or the like";
            return Err(format!("this would run the call itself; {advice}"));
        }
        let source = self.source(&[globset::escape(name)])?;
        let is_run_here = |tool: &Tool| tool.name == *name && matches!(tool.runs, Runs::Here(_));
        let is_of_server = name.contains('.') && self.servers.iter().any(|it| it.claims(name));
        if !is_of_server && !self.tools.iter().any(is_run_here) {
            return Err(format!(
                "{name:?} must have a `url` or a `command`, or be an MCP server's"
            ));
        }
        Ok(Companion { name: name.clone(), is_dry_run: name == served, with, source })
    }

    /// The tools that match any of an agent's globs.
    pub fn source(&self, patterns: &[String]) -> Result<Arc<dyn ToolSource>, String> {
        Ok(Arc::new(Selection::new(patterns, &self.tools, &self.servers, &self.companions)?))
    }

    /// As [`Self::source`], with an agent's own tools before those.
    pub(crate) fn source_with(
        &self,
        patterns: &[String],
        own: Vec<Tool>,
    ) -> Result<Arc<dyn ToolSource>, String> {
        let chosen = Selection::new(patterns, &self.tools, &self.servers, &self.companions)?;
        let shadows = |(index, tool): &(usize, &Tool)| {
            chosen.reserves(&tool.name)
                || tool.name.starts_with(CLIENT_PREFIX)
                || own[..*index].iter().any(|earlier| earlier.name == tool.name)
        };
        match own.iter().enumerate().find(shadows) {
            Some((_, Tool { name, special: Some(_), .. })) => {
                Err(format!("the agent has another tool named {name:?}"))
            }
            Some((_, Tool { name, .. })) => Err(format!(
                "the worker tool {name:?} would shadow a configured, built-in or client tool; give it another name"
            )),
            None => Ok(Arc::new(chosen.after(own))),
        }
    }

    /// Stops the MCP servers that were started. Later calls to them fail without being sent.
    pub async fn shutdown(&self) {
        join_all(self.servers.iter().map(|server| server.shutdown())).await;
    }

    fn check_free(&self, name: &str) -> Result<(), String> {
        crate::agent::alias::check_name(name)?;
        if name == READ_RESULT {
            return Err(format!("{READ_RESULT} is the name of a built-in tool"));
        }
        if name.starts_with(CLIENT_PREFIX) {
            return Err(format!("names that begin with `{CLIENT_PREFIX}` are for callers' tools"));
        }
        if let Some(server) = self.servers.iter().find(|server| server.claims(name)) {
            return Err(format!("names like this are for the tools of [mcp.{}]", server.name));
        }
        let alias = alias(name);
        match self.tools.iter().find(|tool| tool.spec.alias == alias) {
            Some(other) => Err(format!("a model could not tell this name from {}", other.name)),
            None => Ok(()),
        }
    }
}

fn check_server_name(name: &str) -> Result<(), Mistake> {
    if !alias::is_valid(name) {
        return Err(Mistake::at(
            &[],
            "a server's name is 1 to 64 ASCII letters, digits, `_` or `-`",
        ));
    }
    if CLIENT_PREFIX.strip_suffix('.') == Some(name) {
        return Err(Mistake::at(&[], format!("`{CLIENT_PREFIX}*` is for callers' tools")));
    }
    Ok(())
}

fn configured_tool(
    name: &str,
    config: &ToolConfig,
    base: &Path,
    env: Env,
) -> Result<Tool, Mistake> {
    let keys = config.target_keys();
    keys.check()?;
    let queue = (config.parallel == Some(false)).then(|| format!("tools.{name}"));
    if let Some(agent) = &config.agent {
        let others = [
            ("url", keys.url.is_some()),
            ("command", keys.command.is_some()),
            ("client", config.client),
            ("timeout", config.timeout.is_some()),
            ("if_unknown", config.if_unknown != IfUnknown::Report),
            ("preview", config.preview.is_some()),
            ("reconcile", config.reconcile.is_some()),
        ];
        if let Some((key, _)) = others.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Mistake::at(&[key], format!("`{key}` does not go with `agent`")));
        }
        let tool = special::sub_agent(name, &config.description, &config.parameters, agent, false);
        return Ok(Tool { queue, ..tool.map_err(|why| Mistake::at(&["parameters"], why))? });
    }
    let timeout = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let (Fingerprint { digest, coarse }, runs) = match (keys.url, keys.command, config.client) {
        (Some(url), None, false) => {
            let endpoint = Endpoint::new(url, &keys, timeout, Follow::TrailingSlash, base, env)?;
            (endpoint.fingerprint.clone(), Runs::Here(Arc::new(HttpTool { endpoint, timeout })))
        }
        (None, Some(command), false) => {
            let program = Program::new(command, &keys, base, env)?;
            (program.fingerprint.clone(), Runs::Here(Arc::new(CommandTool { program, timeout })))
        }
        (None, None, true) if config.if_unknown != IfUnknown::Report => {
            return Err(Mistake::at(
                &["if_unknown"],
                "a client call is never repeated, so this can only be \"report\"",
            ));
        }
        (None, None, true) if config.reconcile.is_some() => {
            return Err(Mistake::at(
                &["reconcile"],
                "a client call is never repeated or looked up",
            ));
        }
        (None, None, true) => (
            Fingerprint { digest: CLIENT_TARGET.into(), coarse: None },
            Runs::AtClient { timeout: config.timeout },
        ),
        _ => {
            return Err(Mistake::at(
                &[],
                "give one of `url`, `command`, `agent` or `client = true`",
            ));
        }
    };
    let tool =
        Tool::new(name, &config.description, &config.parameters, digest, config.if_unknown, runs)
            .map_err(|why| Mistake::at(&["parameters"], why))?;
    Ok(Tool { coarse_digest: coarse, queue, is_remote: keys.url.is_some(), ..tool })
}

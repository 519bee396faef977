//! The config file, read at start-up and at each reload.

mod agent;
mod api_agents;
mod gateway;
mod listed;
mod reach;
mod schedules;
mod summary;
mod tenants;
#[cfg(test)]
mod tests;
pub mod trial;
mod warnings;
mod webhook;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use fermata_common::toml_file::{FileError, TomlFile};
use serde::Deserialize;

use crate::agent::{
    Agents, ApiAgents,
    gateway::Gateways,
    model::ModelConfig,
    tools::{Catalog, McpConfig, ToolConfig},
};
pub use crate::{
    agent::values::Span,
    webhook::{WebhookConfig, WebhookEvents},
};
use crate::{api::LiveConfig, schedules::Schedule};

type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Config {
    pub agents: Agents,
    pub api_agents: ApiAgents,
    pub catalog: Catalog,
    pub webhook: Option<WebhookConfig>,
    pub webhook_events: WebhookEvents,
    /// For `Capacity::tenant_runs`.
    pub tenant_runs: BTreeMap<String, u32>,
    tenant_costs: BTreeMap<String, u64>,
    schedules: Vec<Schedule>,
    gateways: Gateways,
    summary: String,
    /// Points at the first rule that has to tell people apart.
    needs_auth: Option<FileError>,
    warnings: Vec<FileError>,
}

/// The file as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    models: BTreeMap<String, ModelConfig>,
    tools: BTreeMap<String, ToolConfig>,
    mcp: BTreeMap<String, McpConfig>,
    agents: BTreeMap<String, agent::AgentConfig>,
    api_agents: api_agents::Table,
    webhook: Option<webhook::Table>,
    tenants: BTreeMap<String, tenants::Table>,
    schedules: BTreeMap<String, schedules::Table>,
    gateways: BTreeMap<String, gateway::Table>,
}

/// What is wrong, and at which key.
struct Mistake {
    path: Vec<String>,
    message: String,
}

impl Mistake {
    fn at(path: &[&str], message: impl Into<String>) -> Self {
        Self { path: path.iter().map(|&key| key.into()).collect(), message: message.into() }
    }

    fn within(mut self, table: &[&str]) -> Self {
        self.path.splice(0..0, table.iter().map(|&key| key.into()));
        self
    }

    fn locate(self, file: &TomlFile) -> FileError {
        file.error_at(&self.path, self.message)
    }
}

impl From<(Vec<String>, String)> for Mistake {
    fn from((path, message): (Vec<String>, String)) -> Self {
        Self { path, message }
    }
}

impl Config {
    /// Starts nothing and connects to nothing.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::load_after(path, &Catalog::default())
    }

    /// For a reload: the MCP servers of `earlier` whose tables are the same go on as they are.
    pub fn load_after(path: &Path, earlier: &Catalog) -> Result<Self, FileError> {
        let (file, folder) = read(path)?;
        Self::build(&file, file.parse()?, &folder, &|name| std::env::var(name).ok(), earlier)
    }

    /// For its rules alone, on a machine that has none of its keys.
    pub fn load_without_secrets(path: &Path) -> Result<Self, FileError> {
        let (file, folder) = read(path)?;
        let mut tables: Tables = file.parse()?;
        for model in tables.models.values_mut() {
            (model.api_key_file, model.headers_file) = Default::default();
        }
        tables.tools.values_mut().for_each(|tool| tool.headers_file.clear());
        tables.mcp.values_mut().for_each(|server| server.headers_file.clear());
        let env = |name: &str| (name != agent::HISTORY_VARIABLE).then(|| "unset".to_owned());
        Self::build(&file, tables, &folder, &env, &Catalog::default())
    }

    /// Relative paths in the file start from `base_dir`.
    pub fn from_file(
        file: &TomlFile,
        base_dir: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, FileError> {
        Self::build(file, file.parse()?, base_dir, env, &Catalog::default())
    }

    fn build(
        file: &TomlFile,
        tables: Tables,
        base_dir: &Path,
        env: Env,
        earlier: &Catalog,
    ) -> Result<Self, FileError> {
        let mut config = (tables.build(&file.parse()?, base_dir, env, earlier))
            .map_err(|mistake| mistake.locate(file))?;
        let agents = tables.agents.iter().map(|(name, it)| (vec!["agents", name], &it.rules));
        let gateways = tables.gateways.iter().map(|(name, it)| (vec!["gateways", name], &it.rules));
        let from_code = (vec!["api_agents"], &tables.api_agents.rules);
        config.needs_auth =
            (agents.chain(gateways).chain([from_code])).find_map(|(table, rules)| {
                Some(agent::need_of_auth(rules)?.within(&table).locate(file))
            });
        let warnings = warnings::find(&tables, &config.agents, &config.gateways, base_dir, env);
        config.warnings = warnings.into_iter().map(|warning| warning.locate(file)).collect();
        Ok(config)
    }

    /// What a runner takes from it, at its start and at each reload.
    pub fn live(&self) -> LiveConfig {
        LiveConfig {
            agents: self.agents.clone(),
            api_agents: self.api_agents.clone(),
            tenant_runs: self.tenant_runs.clone(),
            tenant_costs: self.tenant_costs.clone(),
            schedules: self.schedules.clone(),
            gateways: self.gateways.clone(),
            webhook: self.webhook.clone(),
            webhook_events: self.webhook_events,
        }
    }

    /// What is valid, but probably a mistake.
    pub fn warnings(&self) -> &[FileError] {
        &self.warnings
    }

    /// Fails if a rule names approvers or sets a quorum, which a runner without `--auth` cannot honour.
    pub fn require_auth_free(&self) -> Result<(), FileError> {
        self.needs_auth.clone().map_or(Ok(()), Err)
    }

    /// The agents with their tools and rules, for a person to read.
    pub fn summary(&self) -> &str {
        &self.summary
    }
}

/// With the folder that its relative paths start from.
fn read(path: &Path) -> Result<(TomlFile, PathBuf), FileError> {
    let file = TomlFile::read(path).map_err(|mut error| {
        if matches!(path.try_exists(), Ok(false)) {
            error.message += "; `fermata init` writes a starter config";
        }
        error
    })?;
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    Ok((file, path.parent().unwrap_or(&path).to_owned()))
}

impl Tables {
    fn build(
        &self,
        raw: &toml::Table,
        base_dir: &Path,
        env: Env,
        earlier: &Catalog,
    ) -> Result<Config, Mistake> {
        if self.agents.is_empty() && self.models.is_empty() && self.gateways.is_empty() {
            let advice = "add [models.main], and a table such as [agents.assistant] unless your agents come from code";
            return Err(Mistake::at(&[], format!("no agents; {advice}")));
        }
        let mut models = BTreeMap::new();
        for (name, model) in &self.models {
            let built = (model.build(base_dir, env))
                .map_err(|(key, message)| Mistake::at(&["models", name, key], message))?;
            models.insert(name.as_str(), built);
        }
        let catalog = earlier.followed_by(&self.tools, &self.mcp, base_dir, env)?;
        let parts = agent::Parts { tables: self, raw, models: &models, catalog: &catalog, env };
        let mut agents = Agents::new();
        for (name, agent) in &self.agents {
            let agent = agent.build(name, &parts).map_err(|m| m.within(&["agents", name]))?;
            agents.insert(name.clone(), Arc::new(agent));
        }
        agent::check_sub_agents(self, &agents)?;
        let mut gateways = Gateways::new();
        for (name, table) in &self.gateways {
            let gateway = table.build(name, &parts).map_err(|m| m.within(&["gateways", name]))?;
            gateways.insert(name.clone(), gateway);
        }
        let schedules = self.schedules.iter().map(|(name, table)| {
            table.build(name, &agents).map_err(|it| it.within(&["schedules", name]))
        });
        let schedules = schedules.collect::<Result<Vec<_>, _>>()?;
        let webhook = self.webhook.as_ref().map(|webhook| webhook.build(env)).transpose();
        let webhook = webhook.map_err(|mistake| mistake.within(&["webhook"]))?;
        let webhook_events = self.webhook.as_ref().map(webhook::Table::events).unwrap_or_default();
        let api_agents = self.api_agents.build(&parts).map_err(|it| it.within(&["api_agents"]))?;
        let summary = summary::write(self, &agents, &api_agents, &schedules);
        let (tenant_runs, warnings) = (tenants::max_runs(&self.tenants)?, Vec::new());
        Ok(Config {
            tenant_costs: tenants::max_costs(&self.tenants, &agents, &api_agents)?,
            schedules,
            gateways,
            agents,
            api_agents,
            catalog,
            webhook,
            webhook_events,
            tenant_runs,
            summary,
            needs_auth: None,
            warnings,
        })
    }
}

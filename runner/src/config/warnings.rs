//! What is valid in a config, but probably not what its author meant.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Env, Mistake, Tables, reach::Reach};
use crate::agent::{Agents, gateway::Gateways};

pub(super) fn find(
    tables: &Tables,
    agents: &Agents,
    gateways: &Gateways,
    base_dir: &Path,
    env: Env,
) -> Vec<Mistake> {
    let tools = tables.tools.iter().map(|(name, t)| ("tools", name, &t.command, &t.cwd, &t.env));
    let servers = tables.mcp.iter().map(|(name, s)| ("mcp", name, &s.command, &s.cwd, &s.env));
    let mut warnings = Vec::new();
    for (section, name, command, cwd, variables) in tools.chain(servers) {
        let Some(program) = command.iter().flatten().next() else { continue };
        let cwd = base_dir.join(cwd.clone().unwrap_or_default());
        if !cwd.is_dir() {
            warnings.push(Mistake::at(&[section, name, "cwd"], "there is no such folder"));
        }
        let search_path = variables.get("PATH").cloned().or_else(|| env("PATH"));
        let missing = missing_program(program, base_dir, &cwd, search_path);
        warnings.extend(missing.map(|why| Mistake::at(&[section, name, "command"], why)));
    }

    let schemas: BTreeMap<&str, Value> = (tables.tools.iter())
        .map(|(name, tool)| (&**name, serde_json::from_str(&tool.parameters).unwrap_or_default()))
        .collect();
    let of_agents =
        tables.agents.iter().map(|(name, it)| ("agents", &agents[name], &it.tools, &it.rules));
    let of_gateways = (tables.gateways.iter())
        .filter_map(|(name, it)| Some(("gateways", gateways[name].own()?, &it.tools, &it.rules)));
    for (section, agent, globs, rules) in of_agents.chain(of_gateways) {
        let reach = Reach::new(globs, tables);
        let tools: Vec<_> = reach.tools().map(|tool| (tool, &schemas[tool])).collect();
        for (index, rule) in rules.iter().enumerate() {
            // The others wait until the servers have listed their tools.
            if reach.servers_of(&rule.tool).is_empty() {
                let key = [section, &agent.name, "rules", &index.to_string(), "when"];
                let found = agent.rules.lint(index, &tools);
                warnings.extend(found.into_iter().map(|message| Mistake::at(&key, message)));
            }
        }
    }
    warnings
}

fn missing_program(
    program: &str,
    base_dir: &Path,
    cwd: &Path,
    search_path: Option<String>,
) -> Option<String> {
    let runs = |path: PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if program.contains('/') {
        return (!runs(base_dir.join(program)))
            .then(|| format!("{program:?} is missing, or is not executable"));
    }
    // What the system searches when the variable is not set.
    let search_path = search_path.unwrap_or_else(|| "/bin:/usr/bin".into());
    let found = std::env::split_paths(&search_path).any(|dir| runs(cwd.join(dir).join(program)));
    (!found).then(|| format!("there is no program {program:?} on the PATH"))
}

//! The `[tools.*]` and `[mcp.*]` tables of the config file.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use super::IfUnknown;
use crate::agent::values::tool_timeout;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads one of the runner's environment variables.
pub(super) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolConfig {
    pub description: String,
    /// A JSON Schema, as JSON text. Empty: any object.
    #[serde(deserialize_with = "crate::agent::json_text::schema")]
    pub parameters: String,
    pub url: Option<String>,
    pub command: Option<Vec<String>>,
    pub client: bool,
    /// The agent that runs it, as a sub-agent.
    pub agent: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// From a header's name to a variable's name.
    pub headers_env: BTreeMap<String, String>,
    /// From a header's name to a file's path.
    pub headers_file: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub cwd: Option<PathBuf>,
    #[serde(deserialize_with = "tool_timeout")]
    pub timeout: Option<Duration>,
    pub if_unknown: IfUnknown,
    /// `false`: a session's calls go one at a time.
    pub parallel: Option<bool>,
    pub preview: Option<CompanionConfig>,
    pub reconcile: Option<CompanionConfig>,
}

/// A tool's `preview` or `reconcile`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompanionConfig {
    pub tool: String,
    /// A JSON object, or empty.
    #[serde(default, deserialize_with = "crate::agent::json_text::arguments")]
    pub with: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub url: Option<String>,
    pub command: Option<Vec<String>>,
    pub headers: BTreeMap<String, String>,
    /// From a header's name to a variable's name.
    pub headers_env: BTreeMap<String, String>,
    /// From a header's name to a file's path.
    pub headers_file: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub cwd: Option<PathBuf>,
    #[serde(deserialize_with = "tool_timeout")]
    pub timeout: Option<Duration>,
    /// For starting or reaching the server and listing its tools.
    #[serde(deserialize_with = "tool_timeout")]
    pub start_timeout: Option<Duration>,
    pub if_unknown: IfUnknown,
    /// Whether a session's calls may overlap. By default, only those that are safe to repeat.
    pub parallel: Option<bool>,
    /// By the server's own name for the tool.
    pub tools: BTreeMap<String, McpToolConfig>,
}

/// What differs for one of a server's tools.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpToolConfig {
    #[serde(deserialize_with = "tool_timeout")]
    pub timeout: Option<Duration>,
    pub if_unknown: Option<IfUnknown>,
    pub parallel: Option<bool>,
    pub preview: Option<CompanionConfig>,
    pub reconcile: Option<CompanionConfig>,
}

/// The keys that say where calls go, which both kinds of table have.
pub(super) struct TargetKeys<'a> {
    pub url: Option<&'a str>,
    pub command: Option<&'a [String]>,
    pub headers: &'a BTreeMap<String, String>,
    pub headers_env: &'a BTreeMap<String, String>,
    pub headers_file: &'a BTreeMap<String, String>,
    pub env: &'a BTreeMap<String, String>,
    pub pass_env: &'a [String],
    pub cwd: Option<&'a PathBuf>,
}

macro_rules! target_keys {
    ($($config:ty),*) => {$(
        impl $config {
            pub(super) fn target_keys(&self) -> TargetKeys<'_> {
                TargetKeys {
                    url: self.url.as_deref(),
                    command: self.command.as_deref(),
                    headers: &self.headers,
                    headers_env: &self.headers_env,
                    headers_file: &self.headers_file,
                    env: &self.env,
                    pass_env: &self.pass_env,
                    cwd: self.cwd.as_ref(),
                }
            }
        }
    )*};
}
target_keys!(ToolConfig, McpConfig);

impl TargetKeys<'_> {
    /// Refuses a key that would have no effect.
    pub fn check(&self) -> Result<(), Mistake> {
        let (has_url, has_command) = (self.url.is_some(), self.command.is_some());
        if has_url && has_command {
            return Err(Mistake::at(&["command"], "give `url` or `command`, not both"));
        }
        let needs = [
            ("headers", !self.headers.is_empty() && !has_url, "url"),
            ("headers_env", !self.headers_env.is_empty() && !has_url, "url"),
            ("headers_file", !self.headers_file.is_empty() && !has_url, "url"),
            ("env", !self.env.is_empty() && !has_command, "command"),
            ("pass_env", !self.pass_env.is_empty() && !has_command, "command"),
            ("cwd", self.cwd.is_some() && !has_command, "command"),
        ];
        match needs.into_iter().find(|&(_, misplaced, _)| misplaced) {
            Some((key, _, other)) => Err(Mistake::at(&[key], format!("`{key}` needs `{other}`"))),
            None => Ok(()),
        }
    }
}

/// What is wrong, and at which key within a table.
#[derive(Debug)]
pub(super) struct Mistake {
    keys: Vec<String>,
    message: String,
}

impl Mistake {
    pub fn at(keys: &[&str], message: impl Into<String>) -> Self {
        Self { keys: keys.iter().map(|&key| key.into()).collect(), message: message.into() }
    }

    pub fn unset(keys: &[&str], variable: &str) -> Self {
        Self::at(keys, format!("the environment variable {variable} is not set"))
    }

    pub fn under(mut self, section: &str, name: &str) -> Self {
        self.keys.splice(0..0, [section.into(), name.into()]);
        self
    }

    pub fn within(self, section: &str, name: &str) -> (Vec<String>, String) {
        let Self { keys, message } = self.under(section, name);
        (keys, message)
    }
}

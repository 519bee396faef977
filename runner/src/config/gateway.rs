//! One `[gateways.NAME]` table.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    Mistake, Span,
    agent::{Parts, RETRY_FOR, check_tenants},
    reach::Reach,
};
use crate::agent::{
    Agent, alias,
    gateway::{Gateway, NoModel, Source, WAIT_TOOL},
    rules::{Action, RuleConfig},
    tools::matcher,
    values::check_name,
};

/// Below the five seconds after which the least patient client gives up.
const HOLD: Duration = Duration::from_secs(3);
/// Below the minute after which most do.
const WAIT: Duration = Duration::from_secs(45);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    #[serde(default)]
    pub tools: Vec<String>,
    pub agent: Option<String>,
    pub tenants: Option<Vec<String>>,
    pub default_action: Option<Action>,
    #[serde(default)]
    pub rules: Vec<RuleConfig>,
    hold: Option<Span>,
    wait: Option<Span>,
    console_url: Option<String>,
}

impl Table {
    pub fn build(&self, name: &str, parts: &Parts) -> Result<Gateway, Mistake> {
        if !alias::is_valid(name) {
            let message = "a gateway's name is 1 to 64 ASCII letters, digits, `_` or `-`";
            return Err(Mistake::at(&[], message));
        }
        check_tenants(self.tenants.as_deref())?;
        let time = |key, given: Option<Span>, default| match given.map_or(default, |it| it.0) {
            time if time > LONGEST_WAIT => Err(Mistake::at(&[key], "it must be at most an hour")),
            time => Ok(time),
        };
        Ok(Gateway {
            source: match &self.agent {
                Some(agent) => self.borrowed(agent, parts)?,
                None => Source::Own(self.own(name, parts)?.into()),
            },
            tenants: self.tenants.clone(),
            hold: time("hold", self.hold, HOLD)?,
            wait: time("wait", self.wait, WAIT)?,
            console_url: self.console_url.as_deref().map(console_url).transpose()?,
        })
    }

    /// The agent may be one that is put later.
    fn borrowed(&self, agent: &str, parts: &Parts) -> Result<Source, Mistake> {
        check_name(agent).map_err(|why| Mistake::at(&["agent"], why))?;
        if !parts.tables.agents.contains_key(agent) && parts.tables.models.is_empty() {
            let message = format!(
                "there is no [agents.{agent}] table, and an agent from code needs a [models] table"
            );
            return Err(Mistake::at(&["agent"], message));
        }
        let own_keys =
            [("rules", !self.rules.is_empty()), ("default_action", self.default_action.is_some())];
        if let Some((key, _)) = own_keys.into_iter().find(|(_, is_given)| *is_given) {
            let message = format!("`{key}` does not go with `agent`, whose own rules apply");
            return Err(Mistake::at(&[key], message));
        }
        matcher(&self.tools).map_err(|why| Mistake::at(&["tools"], why))?;
        Ok(Source::Agent { name: agent.to_owned(), tools: self.tools.clone() })
    }

    fn own(&self, name: &str, parts: &Parts) -> Result<Agent, Mistake> {
        self.check_own(name, parts)?;
        let default_action = self.default_action.unwrap_or_default();
        let (tools, rules) =
            parts.ruled_tools(name, &self.tools, &[], &self.rules, default_action)?;
        Ok(Agent {
            config_digest: parts.digest(&[("gateways", name)], &self.tools, 0),
            tenants: self.tenants.clone(),
            tool_patterns: self.tools.clone(),
            ..Agent::plain(name, (Arc::new(NoModel), RETRY_FOR), tools, rules)
        })
    }

    fn check_own(&self, name: &str, parts: &Parts) -> Result<(), Mistake> {
        if parts.tables.agents.contains_key(name) {
            let message = format!(
                "[agents.{name}] has this name too; give the gateway another, or `agent = {name:?}` to serve that agent's tools"
            );
            return Err(Mistake::at(&[], message));
        }
        if self.tools.is_empty() {
            return Err(Mistake::at(&[], "give `tools`, or an `agent` whose tools it serves"));
        }
        if let Some(tool) = self
            .tools
            .iter()
            .find(|tool| parts.tables.tools.get(*tool).is_some_and(|configured| configured.client))
        {
            let message = format!("{tool} is a client tool, which no gateway can serve");
            return Err(Mistake::at(&["tools"], message));
        }
        if Reach::new(&self.tools, parts.tables).tools().any(|tool| tool == WAIT_TOOL) {
            let message = format!("a gateway has a {WAIT_TOOL} of its own; rename this tool");
            return Err(Mistake::at(&["tools"], message));
        }
        match self.rules.iter().position(|rule| rule.rememberable == Some(true)) {
            Some(index) => Err(Mistake::at(
                &["rules", &index.to_string(), "rememberable"],
                "a gateway's calls share no session, so no approval can be remembered",
            )),
            None => Ok(()),
        }
    }
}

fn console_url(text: &str) -> Result<String, Mistake> {
    let is_bare = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.password().is_none()
            && url.fragment().is_none()
    };
    text.parse().ok().filter(is_bare).map(String::from).ok_or_else(|| {
        let message = "give the address of the console, such as https://approvals.example.com";
        Mistake::at(&["console_url"], message)
    })
}

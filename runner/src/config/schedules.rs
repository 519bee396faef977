//! A `[schedules.NAME]` table.

use fermata_common::{DEFAULT_TENANT, limits};
use fermata_proto as pb;
use serde::Deserialize;

use super::Mistake;
use crate::{
    agent::{Agents, arguments, json_text, values::check_name},
    schedules::{Schedule, Timing},
};

/// It is part of each session's id.
const NAME_BYTES: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    cron: String,
    time_zone: Option<String>,
    agent: String,
    text: String,
    tenant: Option<String>,
    #[serde(default, deserialize_with = "json_text::context")]
    context: String,
}

impl Table {
    pub fn build(&self, name: &str, agents: &Agents) -> Result<Schedule, Mistake> {
        let at = |key: &'static str| move |why: String| Mistake::at(&[key], why);
        let size = |what, text: &str, limit| {
            limits::check_size(what, text.len(), limit).map_err(|it| it.message)
        };
        check_name(name)
            .and(size("its name", name, NAME_BYTES))
            .map_err(|why| Mistake::at(&[], why))?;
        let timing = Timing::new(&self.cron, self.time_zone.as_deref().unwrap_or("UTC"))
            .map_err(|(key, why)| at(key)(why))?;
        let agent = super::agent::named(agents, &self.agent).map_err(at("agent"))?;
        let tenant = self.tenant.as_deref().unwrap_or(DEFAULT_TENANT);
        check_name(tenant).map_err(at("tenant"))?;
        if !agent.serves(tenant) {
            return Err(at("tenant")(format!(
                "the agent {:?} does not serve the tenant {tenant:?}",
                self.agent
            )));
        }
        if self.text.trim().is_empty() {
            return Err(at("text")("give the message that each run starts with".into()));
        }
        size("the text", &self.text, limits::INSTRUCTIONS_BYTES).map_err(at("text"))?;
        if !self.context.is_empty() {
            size("the context", &self.context, limits::CONTEXT_BYTES)
                .and(arguments::check_object(&self.context))
                .map_err(at("context"))?;
        }
        let start = pb::RunStarted {
            text: self.text.clone(),
            context_json: self.context.clone(),
            ..agent.start("")
        };
        Ok(Schedule { name: name.to_owned(), tenant: tenant.to_owned(), timing, start })
    }
}

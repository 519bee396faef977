//! The keys that an agent's table and a definition for `PutAgent` have in common.

use std::{sync::Arc, time::Duration};

use fermata_common::limits;

use super::{Agent, Compaction, definition::MAX_DEPTH, model::Model, tools::output_tool};

const FALLBACKS: usize = 8;

/// As written. An empty text stands for the default.
pub struct Options<'a> {
    pub fallback: &'a [String],
    pub output_schema_json: &'a str,
    pub compaction: &'a str,
    pub compaction_model: &'a str,
    pub max_depth: Option<u32>,
}

/// The key at fault, and what is wrong with it.
type Fault = (&'static str, String);

impl Options<'_> {
    /// `model` finds a model, with its `retry_for`, by the name of its table.
    pub fn apply(
        self,
        agent: Agent,
        model: impl Fn(&str) -> Result<(Arc<dyn Model>, Duration), String>,
    ) -> Result<Agent, Fault> {
        limits::check_count("fallback models", self.fallback.len(), FALLBACKS)
            .map_err(|it| ("fallback", it.message))?;
        let fallback =
            self.fallback.iter().map(|name| model(name).map_err(|why| ("fallback", why)));
        let compaction = match (self.compaction, self.compaction_model) {
            ("" | "window", "") => Compaction::Window,
            ("" | "window", _) => {
                return Err(("compaction_model", r#"it needs compaction = "summary""#.into()));
            }
            ("summary", "") => Compaction::Summary(None),
            ("summary", name) => {
                Compaction::Summary(Some(model(name).map_err(|why| ("compaction_model", why))?.0))
            }
            _ => return Err(("compaction", r#"it must be "window" or "summary""#.into())),
        };
        let max_depth = self.max_depth.unwrap_or(MAX_DEPTH);
        if !(1..=limits::TREE_DEPTH).contains(&max_depth) {
            return Err(("max_depth", format!("must be between 1 and {}", limits::TREE_DEPTH)));
        }
        if !self.output_schema_json.is_empty() {
            output_tool(self.output_schema_json).map_err(|why| ("output_schema", why))?;
        }
        let (fallback, output_schema_json) =
            (fallback.collect::<Result<_, _>>()?, self.output_schema_json.to_owned());
        let agent = Agent { fallback, output_schema_json, compaction, max_depth, ..agent };
        if agent.budget.max_cost_micros > 0 {
            agent.require_prices().map_err(|why| ("max_cost", why))?;
        }
        Ok(agent)
    }
}

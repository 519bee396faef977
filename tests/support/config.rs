//! The runner's config file: a default, with a scenario's own TOML laid over it.

use toml::{Table, Value};

use super::promises::Policy;

pub const INSTRUCTIONS: &str = "You run the back office.";

const DEFAULT: &str = r#"
[models.main]
api = "openai"
base_url = "$MODEL/v1"
model = "fake"
# Or every runner would read the bundled list, which takes a debug build most of a second.
price = { input = 0, output = 0 }

[tools.refund]
description = "Pay an order back."
parameters = { type = "object", properties = { order = { type = "integer" } } }
url = "$TOOLS/refund"

[tools.deploy]
description = "Roll a version out."
parameters = { type = "object", properties = { env = { type = "string" } } }
url = "$TOOLS/deploy"

[tools.lookup]
description = "Read a record."
parameters = { type = "object" }
url = "$TOOLS/lookup"

[tools.script]
description = "Run the nightly script."
parameters = { type = "object" }
command = ["sh", "$DIR/commands/tool.sh", "script"]

[agents.ops]
model = "main"
"#;

#[derive(Clone)]
pub struct Config(Table);

impl Default for Config {
    fn default() -> Self {
        let mut config = Self(DEFAULT.parse().unwrap());
        config.merge(&format!("agents.ops.instructions = {INSTRUCTIONS:?}"));
        config
    }
}

impl Config {
    /// Tables merge, a table set to `false` is removed, and other values are replaced.
    pub fn merge(&mut self, text: &str) {
        merge(&mut self.0, text.parse().unwrap_or_else(|error| panic!("{error}")));
    }

    /// Unless `ops` lists its tools it gets them all, and its last rule allows `lookup`.
    pub fn complete(&self) -> Table {
        let mut config = self.0.clone();
        let tools = section(&config, "tools").map(|(name, _)| name.clone());
        let all: Vec<_> =
            tools.chain(section(&config, "mcp").map(|(name, _)| format!("{name}.*"))).collect();
        if let Some(ops) = config["agents"].get_mut("ops").and_then(Value::as_table_mut) {
            let tools = ops.entry("tools").or_insert(all.into());
            if tools.as_array().is_some_and(|tools| tools.contains(&"lookup".into())) {
                let rule: Table =
                    "name = 'reads'\ntool = 'lookup'\naction = 'allow'".parse().unwrap();
                let rules = ops.entry("rules").or_insert(Value::Array(Vec::new()));
                rules.as_array_mut().unwrap().push(rule.into());
            }
        }
        config
    }

    /// Adds what this config permits to what earlier ones did.
    pub fn widen(&self, policy: &mut Policy) {
        let is = |table: &Value, key, word| table.get(key).and_then(Value::as_str) == Some(word);
        let config = self.complete();
        for (_, agent) in section(&config, "agents").chain(section(&config, "gateways")) {
            if is(agent, "default_action", "allow") {
                policy.unasked.push("*".to_owned());
            }
            let rules = agent.get("rules").and_then(Value::as_array).into_iter().flatten();
            for rule in rules.filter(|rule| is(rule, "action", "allow")) {
                let tool = rule.get("tool").and_then(Value::as_str).unwrap_or("*");
                policy.unasked.push(tool.trim_start_matches("client.").to_owned());
            }
        }
        for (_, tool) in section(&config, "tools") {
            let named = |key| tool.get(key)?.get("tool")?.as_str().map(str::to_owned);
            policy.companions.extend(["preview", "reconcile"].into_iter().filter_map(named));
        }
        for (kind, suffix) in [("tools", ""), ("mcp", ".*")] {
            let safe = section(&config, kind).filter(|(_, tool)| is(tool, "if_unknown", "retry"));
            policy.repeatable.extend(safe.map(|(name, _)| format!("{name}{suffix}")));
        }
    }
}

fn section<'a>(config: &'a Table, name: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    config.get(name).and_then(Value::as_table).into_iter().flatten()
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overlay)) => merge(base, overlay),
            (Some(Value::Table(_)), Value::Boolean(false)) => drop(base.remove(&key)),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

use std::time::Duration;

use super::*;
use crate::agent::{HistoryMode, Resume};

/// Ends in the agent's table, on line 15.
const BASE: &str = r#"[models.main]
api = "openai"
base_url = "http://127.0.0.1:8080/v1"
model = "small"
api_key_env = "MODEL_KEY"
[tools.deploy]
client = true
[tools.unused]
client = true
[mcp.files]
command = ["sh"]

[agents.ops]
tools = ["deploy", "files.read_*"]
model = "main"
"#;

fn load_with(text: &str, variables: &[(&str, &str)]) -> Result<Config, FileError> {
    let env = |name: &str| match variables.iter().find(|(known, _)| *known == name) {
        Some((_, value)) => Some(value.to_string()),
        None if name == "PATH" => std::env::var(name).ok(),
        None => (name == "MODEL_KEY").then(|| "first-key".into()),
    };
    Config::from_file(&TomlFile::from_text("f.toml", text), Path::new("/"), &env)
}

fn load(more: &str) -> Result<Config, FileError> {
    load_with(&format!("{BASE}{more}"), &[])
}

/// Its header is on line 16, and `more` starts on line 19.
fn rule(tool: &str, action: &str, more: &str) -> String {
    format!("[[agents.ops.rules]]\ntool = '{tool}'\naction = '{action}'\n{more}\n")
}

#[track_caller]
fn assert_refused<T>(loaded: Result<T, FileError>, line: usize, key: &str, cause: &str) {
    let error = loaded.err().expect("a refusal");
    assert_eq!((error.line, error.key.as_deref()), (Some(line), Some(key)), "{error}");
    assert!(error.message.contains(cause), "{error}");
}

#[test]
fn an_agent_has_the_documented_defaults() {
    let config = load("").unwrap();
    let ops = &config.agents["ops"];
    assert_eq!((ops.budget.max_steps, ops.budget.max_total_tokens), (100, 0));
    assert_eq!((ops.history, ops.resume), (HistoryMode::Native, Resume::Execute));
    assert_eq!((ops.history_max_chars, ops.result_max_chars), (100_000, 4000));
    assert_eq!(ops.retry_for, Duration::from_secs(30 * 60));
    assert!(ops.serves("anyone") && config.webhook.is_none());
    assert!(matches!(
        ops.rules.judge("deploy", "{}", "", &[]),
        crate::agent::rules::Judgement::Ask(_)
    ));
}

#[test]
fn the_history_limit_falls_back_on_the_environment() {
    let limit = |more: &str, value| {
        load_with(&format!("{BASE}{more}"), &[("FERMATA_HISTORY_MAX_CHARS", value)])
            .map(|config| config.agents["ops"].history_max_chars)
    };
    assert_eq!(limit("", "5000"), Ok(5000));
    assert_eq!(limit("", ""), Ok(100_000));
    assert_eq!(limit("history_max_chars = 700", "5000"), Ok(700));
    for bad in ["0", "-1", "100k"] {
        assert_refused(limit("", bad), 13, "agents.ops.history_max_chars", "FERMATA_HISTORY_MAX");
    }
}

#[test]
fn a_mistake_in_an_agent_names_line_and_key() {
    let long = format!("'{}'", "x".repeat(600_000));
    for (key, value, cause) in [
        ("max_step", "1", "did you mean `max_steps`"),
        ("max_steps", "0", "between 1 and"),
        ("max_steps", "5_000_000_000", "between 1 and"),
        ("max_steps", "'5'", "whole number"),
        ("max_total_tokens", "-1", "not negative"),
        ("result_max_chars", "0", "between 1 and"),
        ("max_working_time", "'0s'", "between 1ms"),
        ("max_working_time", "'900years'", "10 years"),
        ("max_working_time", "60", "with its unit"),
        ("max_working_time", "'5M'", "minutes"),
        ("resume", "'reissue'", "history = \"text\""),
        ("tenants", "[]", "leave the key out"),
        ("tenants", "['acme ']", "space"),
        ("instructions", &long, "the limit is 524288"),
    ] {
        assert_refused(load(&format!("{key} = {value}")), 16, &format!("agents.ops.{key}"), cause);
    }
    let changed = |from, to| load_with(&BASE.replace(from, to), &[]);
    assert_refused(changed("\"main\"", "\"mian\""), 15, "agents.ops.model", "has: main");
    assert_refused(changed("\"deploy\"", "\"deplo\""), 14, "agents.ops.tools", "deplo");
    assert_refused(changed("MODEL_KEY", "OTHER_KEY"), 5, "models.main.api_key_env", "OTHER_KEY");
    assert!(load_with("", &[]).err().unwrap().message.contains("no agents"));
}

#[test]
fn a_mistake_in_a_rule_names_line_and_key() {
    for (action, more, key, cause) in [
        ("ask", "quorum = 3\napprovers = ['a', 'b']", "quorum", "lists 2"),
        ("ask", "quorum = 33", "quorum", "32"),
        ("ask", "quorum = 0", "quorum", "between 1"),
        ("ask", "approvers = ['a', 'a']", "approvers", "twice"),
        ("ask", "approvers = []", "approvers", "leave the key out"),
        ("ask", "expires_after = '0s'", "expires_after", "1ms"),
        ("ask", "when = 'env == 1'", "when", "unknown variable `env`"),
        ("ask", "name = 'default'", "name", "default action"),
        ("allow", "expires_after = '1h'", "expires_after", "only a rule"),
        ("deny", "rememberable = true", "rememberable", "only a rule"),
    ] {
        let key = format!("agents.ops.rules[0].{key}");
        assert_refused(load(&rule("deploy", action, more)), 19, &key, cause);
    }
    let twins = rule("deploy", "ask", "name = 'a'").repeat(2);
    assert_refused(load(&twins), 23, "agents.ops.rules[1].name", "also named");
    assert_refused(load(&rule("[", "ask", "")), 17, "agents.ops.rules[0].tool", "glob");
}

#[test]
fn a_rule_must_be_able_to_match_a_tool() {
    let fine = "* dep* files.* files.read_text *_text client.* client.pick {deploy,files.read_x}";
    for tool in fine.split(' ') {
        assert!(load(&rule(tool, "deny", "")).is_ok(), "{tool}");
    }
    let idle = "deplo Deploy unused git.* files.write files.write_* read_text client. {deploy,x}";
    for tool in idle.split(' ') {
        assert_refused(load(&rule(tool, "deny", "")), 17, "agents.ops.rules[0].tool", "no tool");
    }
}

#[test]
fn telling_people_apart_needs_auth() {
    let free = |more| load(&rule("deploy", "ask", more)).unwrap().require_auth_free();
    assert_eq!(free("quorum = 1"), Ok(()));
    assert_refused(free("quorum = 2"), 19, "agents.ops.rules[0].quorum", "--auth");
    assert_refused(free("approvers = ['a']"), 19, "agents.ops.rules[0].approvers", "--auth");
}

#[test]
fn a_webhook_needs_a_url_and_a_secret() {
    let webhook = |url: &str, secret_env: &str| {
        let text = format!("{BASE}[webhook]\nurl = '{url}'\nsecret_env = '{secret_env}'");
        load_with(&text, &[("HOOK", "hush")]).map(|config| config.webhook.unwrap())
    };
    let url = "http://127.0.0.1:9000/hook";
    let hook = webhook(url, "HOOK").unwrap();
    assert_eq!((&*hook.url, &*hook.secret, hook.timeout.as_secs()), (url, "hush", 10));
    assert_refused(webhook("localhost:9000", "HOOK"), 17, "webhook.url", "http://");
    assert_refused(webhook(url, "UNSET"), 18, "webhook.secret_env", "UNSET");
    assert!(!webhook(url, "hunter2").err().unwrap().to_string().contains("hunter2"));
}

#[test]
fn the_digest_follows_what_the_agent_uses() {
    let digest = |text: &str, key| {
        load_with(text, &[("MODEL_KEY", key)]).unwrap().agents["ops"].config_digest.clone()
    };
    let first = digest(BASE, "one");
    assert_eq!(digest(&format!("# A comment.\n{BASE}"), "two"), first);
    assert_eq!(digest(&BASE.replace("unused", "other"), "one"), first);
    assert_ne!(digest(&BASE.replace("small", "large"), "one"), first);
    assert_ne!(digest(&BASE.replace("deploy]", "deploy]\ntimeout = '1s'"), "one"), first);
    assert_ne!(digest(&format!("{BASE}{}", rule("*", "deny", "")), "one"), first);
}

#[test]
fn the_summary_points_out_a_rule_that_is_never_reached() {
    let summary = |first: &str| {
        let rules = rule("files.*", "allow", first) + &rule("files.read_secret", "deny", "");
        load(&rules).unwrap().summary().to_owned()
    };
    assert!(summary("").contains("deny  files.read_secret  (NEVER REACHED"));
    assert!(!summary("when = 'has(args.path)'").contains("NEVER"));
}

#[test]
fn a_gateway_is_checked_like_an_agent_and_needs_no_model() {
    let desk = |keys: &str| load(&format!("[gateways.desk]\n{keys}"));
    let rule = "tools = ['files.*']\nrules = [{ action = 'ask', tool = ";
    assert_refused(desk(""), 16, "gateways.desk", "give `tools`");
    assert_refused(desk("tools = ['deploy']"), 17, "gateways.desk.tools", "client tool");
    assert_refused(desk("tools = ['wipe']"), 17, "gateways.desk.tools", "matches no tool");
    assert_refused(
        desk("agent = 'ops'\ndefault_action = 'allow'"),
        18,
        "gateways.desk.default_action",
        "own rules",
    );
    assert_refused(desk("agent = 'ops'\nhold = '2h'"), 18, "gateways.desk.hold", "an hour");
    assert_refused(
        desk("agent = 'ops'\nconsole_url = 'x'"),
        18,
        "gateways.desk.console_url",
        "https://",
    );
    assert_refused(load("[gateways.ops]\ntools = ['*']"), 16, "gateways.ops", "has this name too");
    assert_refused(load("[gateways.'a/b']\nagent = 'ops'"), 16, "gateways.\"a/b\"", "letters");
    for (rest, words) in
        [("'wipe'", "can match no tool"), ("'*', rememberable = true", "remembered")]
    {
        assert!(desk(&format!("{rule}{rest} }}]")).err().unwrap().message.contains(words));
    }
    assert!(desk(&format!("{rule}'*', quorum = 2 }}]")).unwrap().require_auth_free().is_err());

    let alone = load_with("mcp.files.command = ['sh']\ngateways.desk.tools = ['files.*']", &[]);
    assert_eq!(
        alone.unwrap().summary(),
        "gateway desk, at /mcp/desk\n  tools   files.*\n  rules   ask   by default\n"
    );
}

//! Where a tool's calls go, in what order, and which of its settings are secret.

use fermata_runner::tools::Tool;

use crate::support::*;

async fn tool(keys: &str) -> Tool {
    Bench::new(&format!("[tools.t]\n{keys}")).tools("t").await.unwrap().get("t").unwrap().clone()
}

#[tokio::test]
async fn an_approval_for_staging_does_not_hold_for_prod() {
    for keys in [
        "url = 'http://localhost/a?key=STAGE'",
        "url = 'http://localhost/a?oauth=STAGE'",
        "url = 'http://localhost/a?token=STAGE'",
        "url = 'http://localhost/a?token=STAGE0001'",
        "url = 'http://localhost/a?api_key=sk_STAGE_4eC39HqLyjWD'",
        "url = 'http://STAGE@localhost/a'",
        "url = 'http://localhost/a'\nheaders.X-Auth = 'STAGE'",
        "url = 'http://localhost/a'\nheaders.Authorization = 'Bearer STAGE-4eC39HqLyjWD'",
        "command = ['./a', '--key=STAGE']",
        "command = ['./a']\nenv.KEY = 'STAGE'",
        "command = ['./a']\ncwd = 'STAGE'",
    ] {
        let staging = tool(&keys.replace("STAGE", "staging")).await;
        let prod = tool(&keys.replace("STAGE", "prod")).await;
        assert!(staging.is_target(&staging.target()), "{keys}");
        assert!(!prod.is_target(&staging.target()), "{keys}");
    }
}

#[tokio::test]
async fn a_key_that_is_added_or_names_something_else_is_another_target() {
    for (before, after) in
        [("a=1", "a=1&key=eu"), ("key=acme", "key=globex"), ("token=ETH", "token=BTC")]
    {
        let url = |query| format!("url = 'http://localhost/a?{query}'");
        let approved = tool(&url(before)).await.target();
        assert!(!tool(&url(after)).await.is_target(&approved), "{after}");
    }
}

#[tokio::test]
async fn a_rotated_credential_is_the_same_target() {
    for keys in [
        "url = 'http://me:SECRET@localhost/a?api_key=SECRET&token=SECRET'",
        "url = 'http://localhost/a'\nheaders.Authorization = 'Bearer SECRET'",
    ] {
        let approved = tool(&keys.replace("SECRET", "4eC39HqLyjWD")).await.target();
        assert!(tool(&keys.replace("SECRET", "7fB21KpMzaXE")).await.is_target(&approved), "{keys}");
    }
}

#[tokio::test]
async fn an_approval_from_an_older_store_still_holds() {
    let target = r#"["url","http://localhost","/a",["v=1"],[],{}]"#;
    let stored = fermata_common::digest(target.as_bytes());
    assert!(tool("url = 'http://localhost/a?v=1&key=staging'").await.is_target(&stored));
    assert!(!tool("url = 'http://localhost/a?v=2&key=staging'").await.is_target(&stored));
}

#[tokio::test]
async fn settings_stay_in_a_result_and_credentials_do_not() {
    const SETTINGS: &str = r#"{"ok":true,"env":"production","sort":"name","coin":"USDC"}"#;
    let mock = Mock::start(|_| respond(200, "", format!("{SETTINGS} {SECRET}")));
    for query in ["key", "token", "api_key", "sig", "auth"] {
        let settings = "oauth=true&use_password=true&env_key=production&sort_key=name&token=USDC";
        let url = format!("http://{}/?{settings}&{query}={SECRET}", mock.address);
        let text = ok(Bench::new(&format!("tools.t.url = '{url}'")).call("t", "{}").await);
        assert_eq!(text, format!("{SETTINGS} [redacted]"));
    }

    let bench = Bench::new(
        "[tools.t]
         command = ['sh', '-c', 'echo $AWS_REGION $USE_AUTH $DB_PASSWORD $TOKEN']
         env = { USE_AUTH = 'true', DB_PASSWORD = 'hunter2' }
         pass_env = ['AWS_REGION', 'TOKEN']",
    );
    assert_eq!(ok(bench.call("t", "{}").await), "eu-west-1 true [redacted] [redacted]\n");
}

#[tokio::test]
async fn a_variable_is_hidden_by_its_whole_name_and_its_value() {
    for (keys, shown) in [
        ("env.SORT_KEY = 'created_at'", "created_at"),
        ("env.JIRA_PROJECT_KEY = 'PLATFORM'", "PLATFORM"),
        ("env.MAIL_SIGNATURE = 'Best regards'", "Best regards"),
        ("env.FUNCTIONS_KEY = 'a81bc2f7'", "[redacted]"),
        ("env.PRIVATE_KEY = 'opensesame'", "[redacted]"),
        ("pass_env = ['DB_HOST']", "db7.internal"),
        ("pass_env = ['DB_PASSWORD_STAGE']", "[redacted]"),
        ("pass_env = ['API_TOKEN_ZONE']", "[redacted]"),
        ("pass_env = ['REDIS_HOST']", "[redacted]"),
    ] {
        let name = keys.trim_matches(|c: char| !c.is_uppercase()).split(' ').next().unwrap();
        let bench = Bench::new(&format!("[tools.t]\ncommand = ['printenv', '{name}']\n{keys}"));
        assert_eq!(ok(bench.call("t", "{}").await).trim(), shown, "{keys}");
    }
}

#[tokio::test]
async fn a_configured_tool_has_a_queue_only_if_it_asks_for_one() {
    let http = tool("url = 'http://localhost'").await;
    assert_eq!((http.queue(), http.is_remote()), (None, true));
    let command = tool("command = ['a']\nparallel = false").await;
    assert_eq!((command.queue(), command.is_remote()), (Some("tools.t"), false));
}

use std::path::Path;

use crate::support::*;

#[test]
fn a_mistake_names_its_key() {
    for (config, key, why) in [
        ("tools.t = {}", "tools.t", "give one of"),
        ("tools.t = { client = true, url = 'http://localhost' }", "tools.t", "give one of"),
        ("tools.t.url = 'localhost:80'", "tools.t.url", "http://"),
        ("tools.t.command = []", "tools.t.command", "name a program"),
        ("tools.t = { client = true, cwd = 'a' }", "tools.t.cwd", "needs `command`"),
        ("tools.t = { client = true, if_unknown = 'ask' }", "tools.t.if_unknown", "never repeated"),
        ("tools.t = { client = true, parameters = '{' }", "tools.t.parameters", "not JSON"),
        ("tools.t = { command = ['a'], pass_env = ['NO'] }", "tools.t.pass_env", "NO is not set"),
        ("mcp.s = { url = 'http://localhost', headers_env.K = 'NO' }", "mcp.s.headers_env.K", "NO"),
        (
            "mcp.s = { url = 'http://localhost', headers.K = \"a\\nb\" }",
            "mcp.s.headers.K",
            "control",
        ),
        ("mcp.s = {}", "mcp.s", "give `url` or `command`"),
        ("mcp.client.command = ['a']", "mcp.client", "callers' tools"),
        ("tools.'client.a'.client = true", "tools.client.a", "callers' tools"),
        ("tools.read_result.client = true", "tools.read_result", "built-in"),
        ("mcp.s.command = ['a']\ntools.s__t.client = true", "tools.s__t", "[mcp.s]"),
        ("tools.'a.b'.client = true\ntools.a__b.client = true", "tools.a__b", "could not tell"),
        ("tools.t.timeout = 5", "", "not a duration"),
        ("tools.t.timeout = '0s'", "", "above zero"),
        ("tools.t.ulr = ''", "", "unknown field `ulr`"),
    ] {
        let (keys, message) = catalog(config, Path::new("")).err().unwrap();
        assert_eq!(keys.join("."), key);
        assert_has(&message, why);
    }
}

#[tokio::test]
async fn a_glob_uses_only_the_servers_that_it_can_reach() {
    let bench = Bench::new("tools.find.client = true\nmcp.files.command = ['./missing']");
    for glob in ["find", "fin*", "{find,other}", "f???"] {
        assert!(bench.tools(glob).await.unwrap().get("find").is_some(), "{glob}");
    }
    for glob in ["*", "fi*", "files.read", "*.read_*", "{find,files.read}", "f[a-z]les.?"] {
        assert_has(&bench.tools(glob).await.err().unwrap(), "files is unavailable");
    }
    for glob in ["files", "files.", "file.*", "deploy"] {
        assert_has(&bench.tools(glob).await.err().unwrap(), "matches no tool");
    }
}

#[tokio::test]
async fn the_target_digest_follows_the_target_and_not_its_secrets() {
    let digest = async |keys: &str| {
        let tools = Bench::new(&format!("[tools.t]\n{keys}")).tools("t").await.unwrap();
        tools.get("t").unwrap().target_digest.clone()
    };
    let first = digest("url = 'http://me:old@localhost/a?api_key=old'").await;
    assert_eq!(
        first,
        digest("url = 'http://me:new@localhost/a?api_key=new'\ntimeout = '1s'").await
    );
    assert_ne!(first, digest("url = 'http://localhost/b'").await);
    assert_ne!(first, digest("url = 'http://localhost/a?env=prod'").await);
    for keys in [
        "url = 'http://localhost/a?projectKey=VALUE'",
        "url = 'http://localhost/a'\nheaders.X-Routing-Key = 'VALUE'",
        "url = 'http://VALUE:password@localhost/a'",
        "url = 'http://localhost/a?key=VALUE'",
    ] {
        assert_ne!(digest(keys).await, digest(&keys.replace("VALUE", "OTHER")).await, "{keys}");
    }
    for keys in [
        "url = 'http://localhost/a'\nheaders.X-Api-Key = 'VALUE'",
        "url = 'http://VALUE@localhost/a'",
    ] {
        assert_eq!(digest(keys).await, digest(&keys.replace("VALUE", "OTHER")).await, "{keys}");
    }
    assert_eq!(digest("command = ['./a']").await, digest("command = ['./a']").await);
    assert_ne!(
        digest("command = ['./a']").await,
        digest("command = ['./a']\nenv.E = 'prod'").await
    );
}

/// Pending approvals hold these, and would be asked again after an upgrade that changed them.
#[tokio::test]
async fn target_digests_stay_as_released() {
    for (keys, released) in [
        (
            "url = 'https://example.com:8443/a?env=prod&api_key=old'
             headers.x-team = 'ops'
             headers_env.authorization = 'BEARER'",
            "b1b282c68bce0964121343cd0cce0a92e8623a2edcf5707468c3781bb949b96e",
        ),
        (
            "command = ['./a', '-v']\ncwd = '.'\nenv.E = 'prod'\npass_env = ['TOKEN']",
            "2104e4bd16e9bce038dca929a6fe5ee9a92038867aecdc92e4aa496ba8073e56",
        ),
    ] {
        let tools = Bench::new(&format!("[tools.t]\n{keys}")).tools("t").await.unwrap();
        assert_eq!(tools.get("t").unwrap().target_digest, released, "{keys}");
    }
}

#[tokio::test]
async fn a_model_sees_properties_in_the_order_written() {
    let json = r#"{"type":"object","properties":{"why":{"enum":[1,1.5,true,"x"]},"amount":{}}}"#;
    let table = "{ type = 'object', properties = { why.enum = [1, 1.5, true, 'x'], amount = {} } }";
    for parameters in [&format!("'{json}'"), table] {
        let bench = Bench::new(&format!("[tools.t]\nclient = true\nparameters = {parameters}"));
        assert_eq!(bench.tools("t").await.unwrap().specs()[0].parameters.get(), json);
    }
}

//! Keys that come from files: rotated, and for each tenant.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn each_request_carries_its_tenants_key_of_the_moment_and_no_key_is_kept() {
    let config = "models.main.api_key_file = 'keys/{tenant}'\ntools.lookup.headers_file.x-key = 'keys/{tenant}.tool'";
    let setup = World::with([calls("lookup", "{}"), says("Done.")]).config(config);
    let world = setup.tenant("acme").tenant("globex").variable("RUST_LOG", "debug").start().await;
    fs::create_dir(world.path("keys")).unwrap();
    for (tenant, key) in
        [("acme", "sk-first-1"), ("globex", "sk-second-2"), ("acme", "sk-rotated-3")]
    {
        fs::write(world.path(&format!("keys/{tenant}")), format!("{key}\r\n")).unwrap();
        fs::write(world.path(&format!("keys/{tenant}.tool")), format!("tool-{key}\n")).unwrap();
        world.tools.reply("lookup", 401, &format!("bad key tool-{key}"));
        let run = world.start_run_as(Credentials::default().in_tenant(tenant), message("Go")).await;
        assert_contains(&run.result("lookup").await.text, "bad key [redacted]");
        run.answer().await;
        assert_eq!(world.provider.last_request().headers["authorization"], format!("Bearer {key}"));
        assert_eq!(world.tools.headers("lookup").pop().unwrap()["x-key"], format!("tool-{key}"));
    }
    world.provider.rescript([fails(401, "Incorrect key: sk-rotated-3")]);
    let run = world.start_run_as(Credentials::default().in_tenant("acme"), message("Go")).await;
    assert_contains(&run.finished().await.error.unwrap().message, "check the key in keys/{tenant}");
    assert!(!world.log().contains("sk-rotated-3"));
    assert!(!String::from_utf8_lossy(&world.stored_bytes()).contains("sk-rotated-3"));
}

#[tokio::test]
async fn a_tenant_with_no_key_of_its_own_gets_none() {
    let world = World::with([says("Hello.")])
        .config("models.main.api_key_file = 'keys/{tenant}'")
        .start()
        .await;
    fs::create_dir(world.path("keys")).unwrap();
    fs::write(world.path("secret"), "sk-the-operators").unwrap();
    for (tenant, why) in
        [("acme", "keys/acme cannot be read"), ("../secret", "may not begin with a dot")]
    {
        let run = world.start_run_as(Credentials::default().in_tenant(tenant), message("Hi")).await;
        let error = run.finished().await.error.unwrap();
        assert_eq!(error.reason, "MODEL_UNAUTHORIZED");
        assert_contains(&error.message, why);
    }
    assert!(world.provider.requests().is_empty());
}

#[tokio::test]
async fn an_mcp_servers_key_is_rotated_under_its_connection() {
    let config = "mcp.files = { url = '$TOOLS/mcp/files', headers_file = { x-key = 'key' } }\nagents.ops.default_action = 'allow'";
    let world =
        World::with([calls("files__read", "{}"), says("Done.")]).config(config).prepare().await;
    fs::write(world.path("key"), "mcp-key-1").unwrap();
    world.start_store().await;
    world.start_runner().await;
    for key in ["mcp-key-1", "mcp-key-2"] {
        fs::write(world.path("key"), key).unwrap();
        world.tools.reply("files.read", 200, &format!("you sent {key}"));
        assert_eq!(world.send("Go").await.result("files.read").await.text, "you sent [redacted]");
        assert_eq!(world.tools.headers("files.read").pop().unwrap()["x-key"], key);
    }
}

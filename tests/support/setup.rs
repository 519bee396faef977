//! How a world differs from the default one.

pub use super::config::INSTRUCTIONS;
use super::{Api, Script, World, config::Config, secret_of};

/// With auth on, the token that the harness itself uses. It has every role but `delegate`.
pub const ROOT: &str = "root";

pub struct Setup {
    pub(super) script: Script,
    pub(super) config: Config,
    pub(super) runner_flags: Vec<String>,
    pub(super) store_flags: Vec<String>,
    pub(super) variables: Vec<(String, String)>,
    /// Empty: no auth.
    pub(super) auth_file: String,
    pub(super) tenants: Vec<String>,
    pub(super) database_url: Option<String>,
}

impl Setup {
    pub(super) fn new(script: Script) -> Self {
        Self {
            script,
            config: Config::default(),
            runner_flags: Vec::new(),
            store_flags: Vec::new(),
            variables: Vec::new(),
            auth_file: String::new(),
            tenants: vec!["default".to_owned()],
            database_url: None,
        }
    }

    /// Lays TOML over the config: tables merge, a table set to `false` is removed, and other values
    /// are replaced. `$MODEL`, `$TOOLS` and `$DIR` stand for the provider's URL, the HTTP tools' URL
    /// and the world's folder. Any `$TOOLS/NAME` is a tool that keeps the ledger.
    pub fn config(mut self, toml: &str) -> Self {
        self.config.merge(toml);
        self
    }

    /// Sets keys of the agent `ops`.
    pub fn agent(self, toml: &str) -> Self {
        self.config(&format!("[agents.ops]\n{toml}"))
    }

    pub fn api(self, api: Api) -> Self {
        self.config(api.config())
    }

    pub fn runner_flags<'a>(mut self, flags: impl IntoIterator<Item = &'a str>) -> Self {
        self.runner_flags.extend(flags.into_iter().map(str::to_owned));
        self
    }

    pub fn store_flags<'a>(mut self, flags: impl IntoIterator<Item = &'a str>) -> Self {
        self.store_flags.extend(flags.into_iter().map(str::to_owned));
        self
    }

    /// Sets a variable for every server.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Turns auth on and adds a token, whose secret is `secret_of(name)`.
    pub fn token(mut self, name: &str, tenant: &str, roles: &[&str]) -> Self {
        if self.auth_file.is_empty() {
            let roles = ["caller", "approver", "operator", "admin", "runner", "deployer", "worker"];
            self.auth_file =
                token_entry(ROOT, "*", &roles) + &token_entry("runner", "*", &["runner"]);
        }
        self.auth_file += &token_entry(name, tenant, roles);
        if tenant == "*" { self } else { self.tenant(tenant) }
    }

    /// Turns auth on, with this `[oidc]` table. Add tokens first.
    pub fn sign_on(self, table: &str) -> Self {
        let mut setup = self.token("spare", "default", &["viewer"]);
        setup.auth_file += table;
        setup
    }

    /// Has `check_history` look at this tenant too.
    pub fn tenant(mut self, tenant: &str) -> Self {
        if !self.tenants.iter().any(|known| known == tenant) {
            self.tenants.push(tenant.to_owned());
        }
        self
    }

    /// Uses PostgreSQL instead of sled.
    pub fn database_url(mut self, url: &str) -> Self {
        self.database_url = Some(url.to_owned());
        self
    }

    /// Starts the provider and the tools, but neither service.
    pub async fn prepare(self) -> World {
        World::prepare(self).await
    }

    /// Starts one store and one runner.
    pub async fn start(self) -> World {
        let world = self.prepare().await;
        world.start_store().await;
        world.start_runner().await;
        world
    }
}

pub fn token_entry(name: &str, tenant: &str, roles: &[&str]) -> String {
    let digest =
        hex::encode(ring::digest::digest(&ring::digest::SHA256, secret_of(name).as_bytes()));
    format!(
        "[[tokens]]\nname = {name:?}\nsha256 = {digest:?}\ntenant = {tenant:?}\nroles = {roles:?}\n"
    )
}

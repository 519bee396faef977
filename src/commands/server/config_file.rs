//! A runner's config file: loaded at the start, and again while the runner serves.

use std::path::{Path, PathBuf};

use fermata_common::reload;
use fermata_runner::{Runner, config::Config, tools::Catalog};
use futures::{StreamExt, stream::BoxStream};

pub struct ConfigFile {
    pub current: Config,
    path: PathBuf,
    has_auth: bool,
    changes: BoxStream<'static, ()>,
}

impl ConfigFile {
    /// With `watch`, a change to the file counts as a SIGHUP.
    pub fn load(path: &Path, watch: bool, has_auth: bool) -> anyhow::Result<Self> {
        let changes = reload::changes(watch.then(|| path.to_owned()).into_iter().collect()).boxed();
        Ok(Self {
            current: read(path, has_auth, &Catalog::default())?,
            path: path.to_owned(),
            has_auth,
            changes,
        })
    }

    pub async fn keep_reloading(&mut self, runner: &Runner) {
        while self.changes.next().await.is_some() {
            let (path, has_auth, earlier) =
                (self.path.clone(), self.has_auth, self.current.catalog.clone());
            match tokio::task::spawn_blocking(move || read(&path, has_auth, &earlier))
                .await
                .map_err(Into::into)
                .flatten()
            {
                Ok(config) => {
                    runner.reload(config.live());
                    tracing::info!(agents = config.agents.len(), "reloaded the config");
                    self.current = config;
                }
                Err(error) => {
                    tracing::error!(%error, "the config is broken; the earlier one stays")
                }
            }
        }
    }
}

fn read(path: &Path, has_auth: bool, earlier: &Catalog) -> anyhow::Result<Config> {
    let config = Config::load_after(path, earlier)?;
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    if !has_auth {
        config.require_auth_free()?;
    }
    Ok(config)
}

//! The console in headless Chromium. Each scenario sets the scene, and a story of `tests/page` acts
//! in it. With `PAGE_SCREENSHOTS=DIR`, they leave pictures there.

mod approvals;
mod sessions;
mod views;

use std::{process::Command, sync::Arc};

use crate::support::*;

struct Browser(Arc<Process>);

impl Browser {
    async fn plays(story: &str, world: &World) -> Self {
        let url = format!("http://{}/", world.runner().address("runner-http").await);
        Self::plays_with(&[story, &url], world)
    }

    fn plays_with(arguments: &[&str], world: &World) -> Self {
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/page/stories.js")).args(arguments);
        Self(world.spawn("browser", node))
    }

    async fn reaches(&self, cue: &str) {
        self.0.logged(&format!("cue: {cue}")).await;
    }

    async fn ends(self) {
        self.reaches("the end").await;
        assert!(self.0.exited().await.success());
    }
}

fn with_page(script: impl Into<Script>) -> Setup {
    World::with(script).runner_flags(["--http", "127.0.0.1:0"])
}

async fn start<'w>(world: &'w World, session_id: &str, text: &str) -> Run<'w> {
    let request = pb::StartRunRequest { session_id: session_id.into(), ..message(text) };
    let run = world.start_run(request).await;
    run.paused().await;
    run
}

//! A disk that fills under a running store.

use std::{fs, io, os::unix::fs::symlink, path::PathBuf, process::Command};

use tonic::Code;

use crate::support::*;

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let options = ["-t", "tmpfs", "-o", "size=96m", "tmpfs"];
        let mounted = Command::new("mount").args(options).arg(&path).status().unwrap();
        assert!(mounted.success(), "cannot mount a tmpfs");
        Self(path)
    }

    fn fill(&self) {
        let mut ballast = fs::File::create(self.0.join("ballast")).unwrap();
        let full = io::copy(&mut io::repeat(1), &mut ballast).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn needs_root_a_full_disk_refuses_clearly_and_runs_go_on_once_there_is_room() {
    let turns = script(|request| match (request.user_texts()[0], request.turns()) {
        ("Look it up", 0) => calls("lookup", "{}"),
        _ => says("Done."),
    });
    let world = World::with(turns).prepare().await;
    let disk = SmallDisk::mount(world.path("disk"));
    fs::create_dir(world.path("disk/data")).unwrap();
    symlink(world.path("disk/data"), world.path("data")).unwrap();
    world.start_store().await;
    world.start_runner().await;
    let looking_up = world.tools.hold("lookup");
    let in_flight = world.send("Look it up").await;
    looking_up.reached(1).await;

    disk.fill();
    // The journal has its room already, so a few writes still succeed.
    let mut acknowledged = Vec::new();
    let (turned_away, refusal) = loop {
        assert!(acknowledged.len() < 100, "the store takes writes that it has no room for");
        let request_id = format!("request-{}", acknowledged.len());
        let request = pb::StartRunRequest { request_id, ..message(&"x".repeat(200_000)) };
        match world.client().start_run(request.clone()).await {
            Ok(started) => acknowledged.push(started.into_inner()),
            refusal => break (request, refusal),
        }
    };
    let why = refused(refusal, Code::Unavailable, "STORE_UNAVAILABLE");
    assert_contains(&why, "No space left on device");
    looking_up.open();
    world.runner().logged("the store cannot write").await;

    disk.free();
    let repeat = persist("room", async || world.client().start_run(turned_away.clone()).await);
    acknowledged.push(repeat.await.into_inner());
    for started in &acknowledged {
        assert_eq!(world.run(&started.session_id, &started.run_id).answer().await, "Done.");
    }
    assert_eq!(in_flight.answer().await, "Done.");
    assert_eq!(in_flight.result("lookup").await.outcome(), pb::Outcome::Ok);
    world.restart_store().await;
    assert_eq!(world.stored_logs().await.len(), acknowledged.len() + 1);
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn needs_root_a_store_on_a_full_disk_starts_is_backed_up_and_deleting_makes_room() {
    let world = World::with([says("Done.")]).prepare().await;
    let disk = SmallDisk::mount(world.path("disk"));
    fs::create_dir(world.path("disk/data")).unwrap();
    symlink(world.path("disk/data"), world.path("data")).unwrap();
    world.start_store().await;
    world.start_runner().await;
    let mut ids = Vec::new();
    for _ in 0..60 {
        let run = world.send(&"x".repeat(400_000)).await;
        run.wait().await.finished.unwrap();
        ids.push(run.session_id.clone());
    }
    disk.fill();
    world.store().logged("the disk is full").await;
    let store = world.restart_store().await;
    store.logged("the disk is full").await;

    assert_eq!(world.stored_logs().await.len(), ids.len());
    let backup = world.store_client().backup(pb::BackupRequest {}).await.unwrap().into_inner();
    assert_eq!(rest(backup).await.pop().unwrap().sessions_done, ids.len() as u64);
    for session_id in ids.drain(5..) {
        let request = pb::DeleteSessionRequest { session_id, ..Default::default() };
        world.store_client().delete_session(request).await.unwrap();
    }
    store.logged("the disk has room again").await;
    assert_eq!(world.send("Go on").await.answer().await, "Done.");
    assert_eq!(world.stored_logs().await.len(), ids.len() + 1);
}

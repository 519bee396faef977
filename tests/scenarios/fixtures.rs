//! Data that stored format 1 wrote. Each fixture holds a finished, a paused and an interrupted run.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{back_office::*, support::*};

const BLOCK_BYTES: usize = 64;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

#[tokio::test]
async fn a_sled_folder_of_format_1_opens_and_its_runs_complete() {
    let world = office().prepare().await;
    unpack(&fs::read_to_string(fixture("sled.txt")).unwrap(), &world.path("data"));
    world.start_store().await;
    world.start_runner().await;
    complete_all(&world, false).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_dump_of_format_1_opens_and_its_runs_complete() {
    let cluster = Cluster::start();
    let mut psql = Command::new("psql");
    output_of(
        psql.args(["-X", "-v", "ON_ERROR_STOP=1", "-d", &cluster.url(), "-f"])
            .arg(fixture("postgres.sql")),
    );
    complete_all(&office().database_url(&cluster.url()).start().await, false).await;
}

#[tokio::test]
async fn a_backup_of_format_1_restores_and_its_runs_complete() {
    let world = office().start().await;
    restore(&world, &fs::read(fixture("backup.bin")).unwrap()).await.unwrap();
    complete_all(&world, true).await;
}

/// Writes into `FERMATA_FIXTURES`, or else into a folder that is thrown away.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn write_fixtures_for_sled_and_postgres() {
    let world = office().start().await;
    let folder =
        std::env::var_os("FERMATA_FIXTURES").map_or_else(|| world.path("fixtures"), PathBuf::from);
    fs::create_dir(&folder).expect("name a new folder: released fixtures never change");
    fs::write(folder.join("backup.bin"), fill_and_kill(&world).await).unwrap();
    let mut listing = String::new();
    pack(&world.path("data"), Path::new(""), &mut listing);
    assert!(listing.len() < 200_000, "the folder takes {} bytes", listing.len());
    fs::write(folder.join("sled.txt"), listing).unwrap();

    let cluster = Cluster::start();
    fill_and_kill(&office().database_url(&cluster.url()).start().await).await;
    let dump = output_of(Command::new("pg_dump").args([
        "--no-owner",
        "--no-privileges",
        "-d",
        &cluster.url(),
    ]));
    // These lines tie a dump to the version of PostgreSQL that made it.
    let portable = |line: &&str| {
        !["--", "\\restrict", "\\unrestrict", "SET transaction_timeout"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines: Vec<_> = dump.lines().filter(|line| !line.is_empty()).filter(portable).collect();
    fs::write(folder.join("postgres.sql"), lines.join("\n") + "\n").unwrap();
}

/// Gives a backup from just before the kill, which leaves a lease held.
async fn fill_and_kill(world: &World) -> Vec<u8> {
    finish_one(world, "finished").await;
    // So that sled has records both in its tree and in its journal.
    world.runner().stop().await;
    world.store().stop().await;
    world.start_store().await;
    // A short lease, which those who open the fixture must wait out.
    let mut runner = world.runner_command(&world.store_port().url());
    runner.args(["--lease-ttl", "3s"]);
    world.launch("runner", runner).await;
    leave_two_open(world).await;
    let backup = back_up(world).await.unwrap();
    world.kill_store().await;
    backup
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Lists a folder's files as the blocks that are not all zeros, since most of their size is.
fn pack(root: &Path, within: &Path, listing: &mut String) {
    let mut names: Vec<_> =
        fs::read_dir(root.join(within)).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    for path in names.iter().map(|name| within.join(name)) {
        if root.join(&path).is_dir() {
            writeln!(listing, "folder {}", path.display()).unwrap();
            pack(root, &path, listing);
            continue;
        }
        let bytes = fs::read(root.join(&path)).unwrap();
        writeln!(listing, "file {} {}", path.display(), bytes.len()).unwrap();
        for (index, block) in bytes.chunks(BLOCK_BYTES).enumerate() {
            if block.iter().any(|byte| *byte != 0) {
                writeln!(listing, "{} {}", index * BLOCK_BYTES, hex::encode(block)).unwrap();
            }
        }
    }
}

pub fn unpack(listing: &str, root: &Path) {
    use std::os::unix::fs::FileExt;

    fs::create_dir(root).unwrap();
    let mut file = None;
    for line in listing.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["folder", path] => fs::create_dir(root.join(path)).unwrap(),
            ["file", path, size] => {
                let created = file.insert(fs::File::create(root.join(path)).unwrap());
                created.set_len(size.parse().unwrap()).unwrap();
            }
            [offset, block] => {
                let block = hex::decode(block).unwrap();
                file.as_ref().unwrap().write_all_at(&block, offset.parse().unwrap()).unwrap();
            }
            _ => panic!("a line of the listing cannot be read: {line}"),
        }
    }
}

//! Kills, full disks and power cuts. `FERMATA_TEST_ROUNDS` sets how many kills and cuts there are.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fermata_state_store::engine::{EngineError, SledEngine};

use crate::ledger::{self, Progress};
use crate::*;

/// Set for a victim: this test program again, writing to the folder named here until it is killed.
const VICTIM_FOLDER: &str = "FERMATA_TEST_VICTIM_FOLDER";
const VICTIM_TEST: &str = "sled_faults::a_kill_at_any_moment_loses_nothing_acknowledged";

#[tokio::test]
async fn a_kill_at_any_moment_loses_nothing_acknowledged() {
    if let Some(folder) = std::env::var_os(VICTIM_FOLDER) {
        return write_until_killed(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let (mut acknowledged, mut cut_compactions) = (Progress::default(), 0);
    for round in 0..rounds() {
        let path = folder.path().join((round / 12).to_string());
        if !path.exists() {
            acknowledged = Progress::default();
        }
        kill_a_writer(&path, round, &mut acknowledged);
        cut_compactions +=
            usize::from(["sled.new", "sled.old"].iter().any(|it| path.join(it).exists()));
        // In the other rounds, recovery is left to the next victim, who may die of it.
        if round % 3 == 2 {
            ledger::audit(&SledEngine::open(&path).unwrap(), acknowledged).await;
        }
    }
    println!("{cut_compactions} of {} kills cut a compaction short", rounds());
    assert!(cut_compactions > 0);
}

/// What is in the image when the writer dies is what a disk would hold; the page cache of the file
/// system on it is not.
#[tokio::test]
#[ignore = "needs root, mkfs.ext4 and loop devices"]
async fn a_power_cut_loses_nothing_acknowledged_needs_root() {
    let scratch = tempfile::tempdir().unwrap();
    let (image, copy) = (scratch.path().join("image"), scratch.path().join("copy"));
    let mut acknowledged = Progress::default();
    for round in 0..rounds() {
        if round % 12 == 0 {
            make_ext4(&image, 256);
            acknowledged = Progress::default();
        }
        let disk = Mount::new(scratch.path(), &[&"-o", &"loop,commit=600", &image]);
        if round % 3 == 0 && round % 12 > 0 {
            ledger::audit(&SledEngine::open(&disk.0.join("data")).unwrap(), acknowledged).await;
        }
        kill_a_writer(&disk.0.join("data"), round, &mut acknowledged);
        run("cp", &[&"--sparse=always", &image, &copy]);
        drop(disk);
        fs::rename(&copy, &image).unwrap();
        if round % 12 == 11 || round + 1 == rounds() {
            let disk = Mount::new(scratch.path(), &[&"-o", &"loop", &image]);
            ledger::audit(&SledEngine::open(&disk.0.join("data")).unwrap(), acknowledged).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs root, mkfs.ext4 and loop devices"]
async fn a_full_disk_refuses_writes_until_there_is_room_needs_root() {
    for (round, room) in [0, 5000, 300_000, 600_000, 1_500_000, 3_000_000].into_iter().enumerate() {
        let scratch = tempfile::tempdir().unwrap();
        let disk = if round % 2 == 0 {
            Mount::new(scratch.path(), &[&"-t", &"tmpfs", &"-o", &"size=48m", &"tmpfs"])
        } else {
            let image = scratch.path().join("image");
            make_ext4(&image, 48);
            Mount::new(scratch.path(), &[&"-o", &"loop", &image])
        };
        let (path, ballast) = (disk.0.join("data"), disk.0.join("ballast"));
        let engine = SledEngine::open(&path).unwrap();
        let mut acknowledged = ledger::fill(&engine, 5).await;
        fs::write(&ballast, vec![1; 48 << 20]).unwrap_err();
        let file = fs::OpenOptions::new().write(true).open(&ballast).unwrap();
        file.set_len(file.metadata().unwrap().len() - room).unwrap();
        drop(file);

        let error = loop {
            match ledger::append(&engine, 0).await {
                Ok(number) => acknowledged[0] = number,
                Err(error) => break error,
            }
        };
        let EngineError::Unavailable(message) = error else { panic!("{error}") };
        assert!(message.contains("No space left") && message.contains("/data"), "{message}");

        fs::remove_file(&ballast).unwrap();
        eventually("writes go on", async || ledger::append(&engine, 1).await.is_ok()).await;
        ledger::audit(&engine, acknowledged).await;
        let acknowledged = ledger::fill(&engine, 5).await;
        drop(engine);
        ledger::audit(&SledEngine::open(&path).unwrap(), acknowledged).await;
    }
}

#[tokio::test]
#[ignore = "needs root, mkfs.ext4 and loop devices"]
async fn a_full_disk_is_read_opened_and_emptied_needs_root() {
    let scratch = tempfile::tempdir().unwrap();
    let image = scratch.path().join("image");
    make_ext4(&image, 96);
    let disk = Mount::new(scratch.path(), &[&"-o", &"loop", &image]);
    let path = disk.0.join("data");
    let engine = SledEngine::open(&path).unwrap();
    let (progress, mut count) = (ledger::fill(&engine, 3).await, 0);
    while engine.write(put(&format!("k{count:05}"), 1, noise(count, 20_000))).await.is_ok() {
        count += 1;
    }
    assert!(count > 1000, "it was full after {count} records");
    // Something else takes what is left.
    fs::write(disk.0.join("ballast"), vec![1; 48 << 20]).unwrap_err();
    ledger::audit(&engine, progress).await;
    drop(engine);

    let engine = SledEngine::open(&path).unwrap();
    assert_eq!(engine.scan(under("k")).await.unwrap().len() as u64, count);
    assert!(ledger::append(&engine, 0).await.unwrap_err().to_string().contains("No space left"));
    for number in 0..count {
        store(&engine, sled_space::delete(&format!("k{number:05}"))).await;
    }
    eventually("writes go on", async || ledger::append(&engine, 0).await.is_ok()).await;
    ledger::audit(&engine, progress).await;
}

#[test]
#[ignore = "needs root, to mount"]
fn an_unwritable_folder_is_refused_needs_root() {
    let scratch = tempfile::tempdir().unwrap();
    let disk = Mount::new(scratch.path(), &[&"-t", &"tmpfs", &"-o", &"ro", &"tmpfs"]);
    let error = SledEngine::open(&disk.0).err().unwrap().to_string();
    let expected = format!("cannot write to the data folder {}", disk.0.display());
    assert!(error.starts_with(&expected), "{error}");
}

fn rounds() -> u64 {
    std::env::var("FERMATA_TEST_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap())
}

async fn write_until_killed(path: &Path) {
    println!("\nopening");
    let engine = &SledEngine::open(path).unwrap();
    let writers = (0..ledger::WRITERS).map(async |writer| {
        loop {
            let number = ledger::append(engine, writer).await.unwrap();
            println!("acknowledged {writer} {number}");
            sled_space::erase_soon(engine, path);
        }
    });
    futures::future::join_all(writers).await;
}

/// Kills one victim in four while it opens the folder, and the rest among commits, folds and
/// compactions.
fn kill_a_writer(path: &Path, seed: u64, acknowledged: &mut Progress) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args([VICTIM_TEST, "--exact", "--nocapture"])
        .env(VICTIM_FOLDER, path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
    let lines = lines.skip_while(|line| line != "opening");
    let (fatal_line, delay) = match seed % 4 {
        0 => (0, random.u64(..60_000)),
        _ => (random.usize(1..250), random.u64(..3000)),
    };
    let mut was_killed = false;
    for (index, line) in lines.enumerate() {
        if let ["acknowledged", writer, number] = line.split(' ').collect::<Vec<_>>()[..] {
            let (writer, number): (usize, u64) = (writer.parse().unwrap(), number.parse().unwrap());
            assert!(number > acknowledged[writer], "write {number} was acknowledged, then lost");
            acknowledged[writer] = number;
        }
        if index == fatal_line {
            std::thread::sleep(Duration::from_micros(delay));
            victim.kill().unwrap();
            was_killed = true;
        }
    }
    let status = victim.wait().unwrap();
    assert!(was_killed && status.code().is_none(), "victim {seed} ended by itself: {status}");
}

type Arguments<'a> = [&'a dyn AsRef<OsStr>];

pub fn run(program: &str, arguments: &Arguments) {
    let output = Command::new(program).args(arguments).output().expect(program);
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

fn make_ext4(image: &Path, mebibytes: u64) {
    fs::File::create(image).unwrap().set_len(mebibytes << 20).unwrap();
    let eager = "lazy_itable_init=0,lazy_journal_init=0";
    run("mkfs.ext4", &[&"-qF", &"-b", &"4096", &"-m", &"0", &"-N", &"256", &"-E", &eager, &image]);
}

struct Mount(PathBuf);

impl Mount {
    fn new(parent: &Path, arguments: &Arguments) -> Self {
        let path = parent.join("disk");
        fs::create_dir_all(&path).unwrap();
        run("mount", &[arguments, &[&path]].concat());
        Self(path)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

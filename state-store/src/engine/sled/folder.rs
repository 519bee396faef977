//! The data folder: who holds it, whether it is ours, and what lies where.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{EngineError, OrCannot, Result, damaged};

const LAYOUT_VERSION: u32 = 1;
const LAYOUT: &str = "layout";
const LAYOUT_DRAFT: &str = "layout.new";
const LAYOUT_PREFIX: &str = "fermata sled layout ";
const TREE: &str = "sled";
const TREE_COPY: &str = "sled.new";
const TREE_REPLACED: &str = "sled.old";
const PROBE: &str = "probe";

/// A store that was just killed keeps its lock until the kernel has cleaned up after it.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    pub(super) fn create_or_hold(path: &Path) -> Result<Self> {
        if !path.exists() {
            create(path).or_cannot("create the data folder", path)?;
        }
        let folder = Self::lock(path)?;
        if folder.is_blank().or_cannot("read the data folder", path)? {
            folder.claim().or_cannot("write to the data folder", path)?;
        }
        folder.checked()
    }

    /// Holds a folder that must exist already.
    pub(super) fn hold(path: &Path) -> Result<Self> {
        Self::lock(path)?.checked()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn tree(&self) -> PathBuf {
        self.path.join(TREE)
    }

    /// Where compaction builds the next tree.
    pub(super) fn tree_copy(&self) -> PathBuf {
        self.path.join(TREE_COPY)
    }

    pub(super) fn adopt_tree_copy(&self) -> Result<()> {
        let swap = || {
            fs::rename(self.tree(), self.path.join(TREE_REPLACED))?;
            sync(&self.path)?;
            fs::rename(self.tree_copy(), self.tree())?;
            sync(&self.path)
        };
        swap().or_cannot("put the compacted copy in place in", &self.path)?;
        self.tidy()
    }

    /// Undoes a compaction that did not finish, and removes what a crash left behind.
    pub(super) fn tidy(&self) -> Result<()> {
        let tidy = || {
            let replaced = self.path.join(TREE_REPLACED);
            if replaced.exists() && !self.tree().exists() {
                fs::rename(&replaced, self.tree())?;
            }
            // Whichever tree is in place must stay there before the other one goes.
            sync(&self.path)?;
            unless_missing(fs::remove_dir_all(replaced))?;
            unless_missing(fs::remove_dir_all(self.tree_copy()))?;
            unless_missing(fs::remove_file(self.path.join(PROBE)))
        };
        tidy().or_cannot("tidy the data folder", &self.path)
    }

    /// Finds out whether the disk takes this much, by writing it.
    pub(super) fn probe(&self, bytes: usize) -> Result<()> {
        let path = self.path.join(PROBE);
        let written = write_synced(&path, &vec![0xff; bytes]);
        let _ = fs::remove_file(path);
        written.or_cannot("write to the data folder", &self.path)
    }

    pub(super) fn bytes(&self) -> Result<u64> {
        bytes_under(&self.path).or_cannot("measure", &self.path)
    }

    fn lock(path: &Path) -> Result<Self> {
        if !fs::metadata(path).or_cannot("open the data folder", path)?.is_dir() {
            return Err(refused(path, "is a file, not a folder"));
        }
        let lock = File::open(path).or_cannot("open the data folder", path)?;
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), lock }),
                Err(TryLockError::Error(error)) => return Err(error).or_cannot("lock", path),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(refused(
                        path,
                        "is in use by another store; stop that one, or choose another folder",
                    ));
                }
            }
        }
    }

    /// A fresh volume is blank too, with its `lost+found` or hidden files.
    fn is_blank(&self) -> io::Result<bool> {
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            if !["lost+found", ".DS_Store", ".gitkeep", LAYOUT_DRAFT].iter().any(|n| name == *n) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn claim(&self) -> io::Result<()> {
        let draft = self.path.join(LAYOUT_DRAFT);
        write_synced(&draft, format!("{LAYOUT_PREFIX}{LAYOUT_VERSION}\n").as_bytes())?;
        // A mounted volume may belong to someone else. What we put in it is private either way.
        let _ = fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700));
        fs::rename(draft, self.path.join(LAYOUT))?;
        sync(&self.path)
    }

    fn checked(self) -> Result<Self> {
        let path = self.path.join(LAYOUT);
        if !path.exists() {
            return Err(refused(
                &self.path,
                "is not a Fermata data folder; a new store needs a new or empty folder",
            ));
        }
        let layout = fs::read(&path).or_cannot("read", &path)?;
        let layout = String::from_utf8_lossy(&layout);
        match layout.trim_end().strip_prefix(LAYOUT_PREFIX).and_then(|n| n.parse::<u32>().ok()) {
            Some(LAYOUT_VERSION) => self.tidy().map(|()| self),
            Some(version) if version > LAYOUT_VERSION => Err(refused(
                &self.path,
                &format!(
                    "has layout version {version}, which is newer than this Fermata's \
                     ({LAYOUT_VERSION}); upgrade Fermata"
                ),
            )),
            _ => Err(damaged(&path, "it names no layout version")),
        }
    }
}

impl Drop for Folder {
    // Closing is not enough while a forked child still shares the descriptor.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn refused(path: &Path, why: &str) -> EngineError {
    EngineError::Unavailable(format!("{} {why}", path.display()))
}

/// Creates a private folder, with its parents, so that it outlasts a power cut.
pub(super) fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync)
}

/// Syncs a file or a folder.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes the next read of a file come from the disk. After a failed sync, Linux keeps serving
/// pages that it never wrote, and no later sync writes them.
pub(super) fn forget_cached(_file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

pub(super) fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}

fn bytes_under(path: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        bytes += unless_missing(entry.metadata().and_then(|metadata| match metadata.is_dir() {
            true if entry.file_name() == "lost+found" => Ok(0),
            true => bytes_under(&entry.path()),
            false => Ok(metadata.len()),
        }))?;
    }
    Ok(bytes)
}

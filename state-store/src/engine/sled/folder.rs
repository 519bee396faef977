//! The data folder: who holds it, whether it is ours, and what lies where.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};

use super::space::Disk;
use super::{EngineError, OrCannot, Result, damaged};

const LAYOUT_VERSION: u32 = 1;
const LAYOUT: &str = "layout";
const LAYOUT_DRAFT: &str = "layout.new";
const LAYOUT_PREFIX: &str = "fermata sled layout ";
const TREE: &str = "sled";
const TREE_COPY: &str = "sled.new";
const TREE_REPLACED: &str = "sled.old";
const PROBE: &str = "probe";
const RESERVE: &str = "reserve";
/// sled goes on using the path that it was opened at. So a copy is opened through one of these
/// links, which follows it when it is renamed.
const LINKS: [&str; 2] = ["link.0", "link.1"];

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

    /// Makes room for the next tree, and gives the path to open it at.
    pub(super) fn begin_tree_copy(&self) -> Result<PathBuf> {
        let in_use =
            |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target == Path::new(TREE));
        let [first, second] = LINKS.map(|link| self.path.join(link));
        let link = if in_use(&first) { second } else { first };
        let begin = || {
            unless_missing(fs::remove_dir_all(self.path.join(TREE_COPY)))?;
            create(&self.path.join(TREE_COPY))?;
            point(&link, TREE_COPY)
        };
        begin().or_cannot("begin a compacted copy in", &self.path).map(|()| link)
    }

    pub(super) fn discard_tree_copy(&self) {
        // The next copy, or the next opening, tries again.
        let _ = fs::remove_dir_all(self.path.join(TREE_COPY));
    }

    /// The old tree must be closed. `exclusively` keeps the copy from being read while it moves.
    pub(super) fn adopt_tree_copy<G>(
        &self,
        link: &Path,
        exclusively: impl FnOnce() -> G,
    ) -> Result<()> {
        let swap = || {
            for link in LINKS.map(|link| self.path.join(link)).iter().filter(|it| *it != link) {
                unless_missing(fs::remove_file(link))?;
            }
            fs::rename(self.tree(), self.path.join(TREE_REPLACED))?;
            sync(&self.path)?;
            let alone = exclusively();
            fs::rename(self.path.join(TREE_COPY), self.tree())?;
            point(link, TREE)?;
            drop(alone);
            sync(&self.path)
        };
        swap().or_cannot("put the compacted copy in place in", &self.path)
    }

    pub(super) fn remove_replaced_tree(&self) -> Result<()> {
        let replaced = self.path.join(TREE_REPLACED);
        unless_missing(fs::remove_dir_all(&replaced)).or_cannot("remove", &replaced)
    }

    pub(super) fn disk(&self) -> Result<Disk> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from);
        let disk = disk.or_cannot("measure the disk of", &self.path)?;
        let reserved = fs::metadata(self.path.join(RESERVE)).map_or(0, |file| file.len());
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize).min(u64::MAX >> 2);
        Ok(Disk { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail), reserved })
    }

    /// Sets the size of the file that keeps room for an emergency. Where the file system cannot set
    /// blocks aside, there is none.
    pub(super) fn reserve(&self, bytes: u64) {
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(false).open(self.path.join(RESERVE));
        let Ok(file) = file else { return };
        let is_held = bytes > 0 && fallocate(&file, FallocateFlags::empty(), 0, bytes).is_ok();
        let _ = file.set_len(if is_held { bytes } else { 0 });
    }

    fn remove_links(&self) -> io::Result<()> {
        // This does not follow a link. A copy of the folder may have a directory in its place.
        LINKS.iter().try_for_each(|link| unless_missing(fs::remove_dir_all(self.path.join(link))))
    }

    /// Undoes a compaction that did not finish, and removes what a crash left behind. No tree
    /// may be open.
    pub(super) fn tidy(&self) -> Result<()> {
        let tidy = || {
            let replaced = self.path.join(TREE_REPLACED);
            if replaced.exists() && !self.tree().exists() {
                fs::rename(&replaced, self.tree())?;
            }
            // Whichever tree is in place must stay there before the other one goes.
            sync(&self.path)?;
            unless_missing(fs::remove_dir_all(replaced))?;
            unless_missing(fs::remove_dir_all(self.path.join(TREE_COPY)))?;
            self.remove_links()?;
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

    /// Without the reserve.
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
            Some(LAYOUT_VERSION) => Ok(self),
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

fn point(link: &Path, target: &str) -> io::Result<()> {
    unless_missing(fs::remove_file(link))?;
    std::os::unix::fs::symlink(target, link)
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
        // A compaction may remove any of it meanwhile.
        bytes += unless_missing(entry.metadata().and_then(|metadata| match metadata.is_dir() {
            true if entry.file_name() == "lost+found" => Ok(0),
            true => bytes_under(&entry.path()),
            false if entry.file_name() == RESERVE => Ok(0),
            false => Ok(metadata.len()),
        }))?;
    }
    Ok(bytes)
}

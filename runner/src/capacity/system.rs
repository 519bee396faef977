//! The limits that the operating system sets for this process.

use std::{fs, path::Path};

use rustix::process::{Resource, getrlimit};

pub fn descriptors() -> Option<usize> {
    resource_limit(Resource::Nofile)
}

pub fn processes() -> Option<usize> {
    cgroup_limit("pids", &["pids.max"]).into_iter().chain(resource_limit(Resource::Nproc)).min()
}

pub fn memory() -> Option<usize> {
    let cgroup = cgroup_limit("memory", &["memory.max", "memory.high", "memory.limit_in_bytes"]);
    #[cfg(target_os = "linux")]
    let cgroup = {
        let machine = rustix::system::sysinfo();
        let installed = (machine.totalram as usize).saturating_mul(machine.mem_unit as usize);
        cgroup.into_iter().chain([installed]).min()
    };
    cgroup
}

fn resource_limit(resource: Resource) -> Option<usize> {
    getrlimit(resource).current?.try_into().ok()
}

fn cgroup_limit(controller: &str, files: &[&str]) -> Option<usize> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(Path::new("/sys/fs/cgroup"), &membership, controller, files)
}

/// Of the process's own group and those above it, in either version of cgroups. In a container only
/// the topmost folder may exist.
fn lowest_limit(root: &Path, membership: &str, controller: &str, files: &[&str]) -> Option<usize> {
    let groups = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let applies = controllers.is_empty() || controllers.split(',').any(|it| it == controller);
        applies.then(|| (root.join(controllers), Path::new(group.trim_start_matches('/'))))
    });
    let folders = groups.flat_map(|(mount, group)| group.ancestors().map(move |it| mount.join(it)));
    let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
    // "max", for no limit, is no number.
    paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_counts_in_either_version_and_in_a_container() {
        let root = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("slice/unit/memory.max", "max"),
            ("slice/memory.max", "300"),
            ("memory/memory.limit_in_bytes", "500"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        let files = ["memory.max", "memory.limit_in_bytes"];
        let limit = |membership| lowest_limit(root.path(), membership, "memory", &files);
        assert_eq!(limit("0::/slice/unit"), Some(300));
        assert_eq!(limit("5:pids:/slice\n4:memory:/docker/1f2e\n0::/"), Some(500));
        assert_eq!(limit("0::/elsewhere"), None);
    }
}

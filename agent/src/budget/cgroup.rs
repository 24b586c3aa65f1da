//! How much memory this process may have.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;

/// The host's memory, or the tightest limit of our cgroup and those above it.
pub fn memory_limit() -> usize {
    let host = rustix::system::sysinfo();
    let host = (host.totalram as usize).saturating_mul(host.mem_unit as usize);
    let limits = cgroups().into_iter().flatten().filter_map(|(mount, own)| limit(&mount, &own));
    limits.fold(host, usize::min)
}

/// The mount points of the hierarchies that can limit memory, each with our folder in it.
fn cgroups() -> Option<Vec<(PathBuf, PathBuf)>> {
    let process = Process::myself().ok()?;
    let own = process.cgroups().ok()?.0;
    let folders = process.mountinfo().ok()?.into_iter().filter_map(|mount| {
        let own = own.iter().find(|own| match mount.fs_type.as_str() {
            "cgroup2" => own.hierarchy == 0,
            "cgroup" if mount.super_options.contains_key("memory") => {
                own.controllers.iter().any(|controller| controller == "memory")
            }
            _ => false,
        })?;
        let folder =
            mount.mount_point.join(Path::new(&own.pathname).strip_prefix(mount.root).ok()?);
        Some((mount.mount_point, folder))
    });
    Some(folders.collect())
}

fn limit(mount: &Path, own: &Path) -> Option<usize> {
    let folders = own.ancestors().take_while(|folder| folder.starts_with(mount));
    let files = folders.flat_map(|folder| {
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| folder.join(name))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_us_holds() {
        let outside = tempfile::tempdir().unwrap();
        let mount = outside.path().join("cgroup");
        let own = mount.join("system.slice/rootward.service");
        fs::create_dir_all(&own).unwrap();
        fs::write(outside.path().join("memory.max"), "1\n").unwrap();
        fs::write(own.join("memory.max"), "max\n").unwrap();
        assert_eq!(limit(&mount, &own), None);
        fs::write(own.join("memory.high"), "9000\n").unwrap();
        fs::write(mount.join("system.slice/memory.max"), "5000\n").unwrap();
        assert_eq!(limit(&mount, &own), Some(5000));
    }
}

//! Noticing that the target has ended, or has been replaced.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::pipeline::Target;

/// How often the target is looked at, if anything can happen to it.
pub fn poll_period(target: &Target) -> Option<Duration> {
    match target {
        Target::Command(_) | Target::Processes(_) => Some(Duration::from_millis(250)),
        Target::Cgroup(_) => Some(Duration::from_secs(1)),
        Target::Host => None,
    }
}

/// The target's cgroups that exist, each with its inode. That tells apart those that have had one
/// path: systemd makes a service a new one at each restart.
#[derive(PartialEq)]
pub struct Cgroups(Vec<(PathBuf, u64)>);

impl Cgroups {
    pub fn of(target: &Target) -> Self {
        let Target::Cgroup(paths) = target else { return Self(Vec::new()) };
        let with_inode = |path: &PathBuf| Some((path.clone(), path.metadata().ok()?.ino()));
        Self(paths.iter().filter_map(with_inode).collect())
    }

    pub fn are_all_among(&self, others: &Self) -> bool {
        self.0.iter().all(|cgroup| others.0.contains(cgroup))
    }

    pub fn target(&self) -> Target {
        Target::Cgroup(self.0.iter().map(|(path, _)| path.clone()).collect())
    }
}

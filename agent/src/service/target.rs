//! Noticing that the target has ended, or has been replaced.

use std::os::unix::fs::MetadataExt;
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

/// Tells apart the cgroups that have had one path: systemd makes a service a new one at each restart.
#[derive(Clone, Copy, PartialEq)]
pub struct CgroupId(u64);

impl CgroupId {
    pub fn of(target: &Target) -> Option<Self> {
        let Target::Cgroup(path) = target else { return None };
        path.metadata().ok().map(|folder| Self(folder.ino()))
    }
}

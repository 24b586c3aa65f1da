//! Whether a file that we find at a profile's path is the one that the profile means.

use std::fs::Metadata;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use crate::binary::{FileId, Root, RootLocation, version_of};
use crate::profile::{Profile, label};

pub struct Provenance<'a> {
    /// The roots of a recording that has just ended.
    held: &'a [Arc<Root>],
    end: Option<SystemTime>,
    has_containers: bool,
}

impl<'a> Provenance<'a> {
    pub fn new(profile: &Profile, held: &'a [Arc<Root>]) -> Self {
        let start = u64::try_from(profile.time_nanos).ok().filter(|&nanos| nanos > 0);
        let end = start.map(|start| start + profile.duration_nanos.max(0) as u64);
        let mut labels = profile.samples.iter().map(|sample| sample.labels);
        Self {
            held,
            end: end.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)),
            has_containers: labels.any(|id| profile.label(id, label::CONTAINER_ID).is_some()),
        }
    }

    /// Where a profile of containers has no id for a file, the path may be a container's.
    pub fn id(&self, text: &str) -> FileId {
        let root = self.has_containers.then(RootLocation::default);
        FileId::parse(text).unwrap_or(FileId { root, ..FileId::default() })
    }

    pub fn roots(&self, id: &FileId) -> Vec<Arc<Root>> {
        id.roots(self.held)
    }

    pub fn is_newer(&self, file: &Metadata) -> bool {
        file.modified().ok().zip(self.end).is_some_and(|(written, end)| written > end)
    }

    /// For a file that has neither a checksum nor a build id.
    pub fn check(&self, id: &FileId, file: &Metadata) -> Result<()> {
        if id.root.is_some() || id.version.is_some() {
            let is_same = id.version == Some(version_of(file));
            ensure!(is_same, "not the file that the program had at this path");
        } else {
            ensure!(!self.is_newer(file), "written after the profile was taken");
        }
        Ok(())
    }
}

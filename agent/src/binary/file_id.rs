//! What tells a file from others of the same path. A profile keeps this for each binary and source
//! file, so that a later reader shows the file that was meant or none.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::root::{Root, RootLocation};

/// Stored as JSON, so the keys must stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    /// Of the text that was compiled, from DWARF 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub md5: Option<String>,
    /// Its [`version_of`] when it was profiled, where neither a checksum nor a build id tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// None for the host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RootLocation>,
}

impl FileId {
    /// None if the profile does not say.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Where to look, the process's own root first. What is found there must still be checked.
    /// `held` are the roots of a recording that has just ended.
    pub fn roots(&self, held: &[Arc<Root>]) -> Vec<Arc<Root>> {
        let held = held.iter().filter(|root| root.is_open_to_recipient());
        let held = held.filter(|root| self.root.is_some() && root.location() == self.root.as_ref());
        let others = self.root.iter().flat_map(Root::find_again).chain(Root::host());
        held.cloned().chain(others.map(Arc::new)).collect()
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

/// Differs for another file, and after a write. It leaves out the device, whose number changes
/// from one mount to the next.
pub fn version_of(file: &Metadata) -> String {
    let facts = [file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64];
    hex::encode(&md5::compute(bytemuck::bytes_of(&facts))[..8])
}

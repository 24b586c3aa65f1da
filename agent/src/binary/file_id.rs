//! What tells a file from others of the same path. A profile keeps this for each binary and source
//! file, so that a later reader shows the file that was meant or none.

use std::fmt;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};
use rootward_ebpf::PAGE_BYTES;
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

/// A hash of its build id, GNU's or Go's. It costs one read, since linkers put that on the first page.
pub fn build_id_hash(file: &File) -> Option<[u8; 16]> {
    let mut page = [0; PAGE_BYTES as usize];
    let count = file.read_at(&mut page, 0).ok()?;
    let page = &page[..count];
    let segments = elf::FileHeader64::<LE>::parse(page).ok()?.program_headers(LE, page).ok()?;
    let notes = segments.iter().filter_map(|segment| segment.notes(LE, page).ok()?);
    let id = notes.flat_map(|notes| notes.map_while(Result::ok)).find(|note| match note.name() {
        elf::ELF_NOTE_GNU => note.n_type(LE) == elf::NT_GNU_BUILD_ID,
        elf::ELF_NOTE_GO => note.n_type(LE) == elf::NT_GO_BUILD_ID,
        _ => false,
    });
    Some(md5::compute(id?.desc()).0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::Fixture;

    #[test]
    fn only_a_build_id_gives_a_hash_and_each_its_own() {
        let hash = |fixture: Fixture| build_id_hash(&File::open(fixture.path("app")).unwrap());
        let of_c = |id| hash(Fixture::from_c("int main() {}", &format!("-Wl,--build-id={id}")));
        let of_go = |id| {
            let note = format!(".long 4, 4, 4; .ascii \"Go\\0\\0{id}\"");
            let script = "gcc -nostdlib -static -Wl,--build-id=none,-e0 -xassembler source -o app";
            hash(Fixture::new(&format!(".section .note.go.buildid, \"a\"\n{note}\n"), script))
        };
        assert_eq!(of_c("none"), None);
        assert_eq!(hash(Fixture::new("no ELF file", "mv source app")), None);
        assert_eq!(of_c("0x1234"), of_c("0x1234"));
        assert_ne!(of_c("0x1234").unwrap(), of_c("0x1235").unwrap());
        assert_ne!(of_go("abcd").unwrap(), of_go("abce").unwrap());
    }
}

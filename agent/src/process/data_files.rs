//! Files that a process has mapped as data. A page that it has never touched, or that the kernel
//! has taken back, is not in its memory, and holds what the file does.

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use super::change::MappedFile;
use super::memory::Page;
use super::state::Process;
use super::{locate, proc};
use crate::binary::{Root, reopen_regular};
use crate::limits::runtimes::MAX_DATA_MAPPINGS;

/// It keeps none of them open, since they are seldom needed.
pub struct DataFiles {
    pid: u32,
    root: Arc<Root>,
    mappings: Vec<MappedFile>,
}

impl DataFiles {
    pub fn of(process: &Process, is_wanted: impl FnMut(&MappedFile) -> bool) -> Self {
        let mappings = proc::data_mappings(process.pid).filter(is_wanted);
        let mappings = mappings.take(MAX_DATA_MAPPINGS).collect();
        Self { pid: process.pid, root: process.root().clone(), mappings }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    fn find(&self, address: u64) -> Option<&MappedFile> {
        self.mappings.iter().find(|it| (it.start..it.end).contains(&address))
    }

    pub fn page(&self, start: u64) -> Option<Page> {
        let mapped = self.find(start)?;
        let (located, _) = locate::mapped_file(mapped, self.pid, &self.root)?;
        let (mut file, mut page) = (reopen_regular(&located).ok()?, [0; _]);
        file.seek(SeekFrom::Start(mapped.offset.checked_add(start - mapped.start)?)).ok()?;
        // A file may end within its last page.
        file.read(&mut page).is_ok_and(|count| count > 0).then_some(page)
    }
}

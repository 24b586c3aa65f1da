//! The frame descriptions of every binary that a stack has passed through.

use std::io;
use std::path::PathBuf;

use foldhash::HashMap;

use crate::binary::{DebugFiles, ElfAddress};
use crate::process::{Mapping, Module};
use crate::unwind_info::{UnwindInfo, UnwindPlan};

const MAX_REMEMBERED: usize = 7 << 10;
/// So many binaries keep the parts of their tables that were read.
const MAX_LOADED: usize = 8;

pub struct UnwindInfoCache {
    debug_files: DebugFiles,
    by_module: HashMap<u64, UnwindInfo>,
    /// The most recently used last.
    loaded: Vec<u64>,
    remembered: HashMap<(u64, u64, bool), UnwindPlan>,
}

impl UnwindInfoCache {
    pub fn new(debug_dirs: &[PathBuf]) -> io::Result<Self> {
        let (by_module, loaded, remembered) = Default::default();
        Ok(Self { debug_files: DebugFiles::new(debug_dirs)?, by_module, loaded, remembered })
    }

    pub fn of(&mut self, module: &Module) -> Option<&mut UnwindInfo> {
        load(&mut self.by_module, &mut self.loaded, &self.debug_files, module)
    }

    pub fn revision(&self, module: &Module) -> u32 {
        self.by_module.get(&module.id).map_or(0, UnwindInfo::revision)
    }

    pub fn describe(&mut self, mapping: &Mapping, address: u64, is_exact: bool) -> &UnwindPlan {
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        let key = (mapping.module.id, mapping.file_offset(address).0, is_exact);
        self.remembered.entry(key).or_insert_with(|| {
            let index =
                load(&mut self.by_module, &mut self.loaded, &self.debug_files, &mapping.module);
            let found = index.zip(elf_address(mapping, address));
            found.map_or(UnwindPlan::Unknown, |(index, address)| index.describe(address, is_exact))
        })
    }

    /// Whether a call could have left `address` as its return address.
    pub fn may_return_to(&mut self, mapping: &Mapping, address: u64) -> bool {
        if *self.describe(mapping, address - 1, false) == UnwindPlan::Signal {
            return true;
        }
        match self.of(&mapping.module) {
            Some(index) => elf_address(mapping, address).is_some_and(|at| index.follows_call(at)),
            None => true,
        }
    }

    pub fn forget(&mut self, module: u64) {
        self.by_module.remove(&module);
    }
}

fn load<'a>(
    by_module: &'a mut HashMap<u64, UnwindInfo>,
    loaded: &mut Vec<u64>,
    debug_files: &DebugFiles,
    module: &Module,
) -> Option<&'a mut UnwindInfo> {
    let binary = module.binary()?;
    loaded.retain(|&id| id != module.id);
    loaded.push(module.id);
    if loaded.len() > MAX_LOADED
        && let Some(index) = by_module.get_mut(&loaded.remove(0))
    {
        index.release();
    }
    Some(by_module.entry(module.id).or_insert_with(|| UnwindInfo::new(binary.clone(), debug_files)))
}

fn elf_address(mapping: &Mapping, address: u64) -> Option<ElfAddress> {
    mapping.module.binary()?.address_of(mapping.file_offset(address))
}

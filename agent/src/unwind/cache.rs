//! The unwind information of every binary that a stack has passed through.

use std::collections::hash_map::Entry;
use std::io;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use super::generated::GeneratedCode;
use crate::arch::signatures::{self, Signature};
use crate::arch::{Call, CodeSource};
use crate::binary::{DebugFiles, ElfAddress};
use crate::process::{Mapping, Module};
use crate::unwind_info::{Row, UnwindInfo, UnwindPlan};

const MAX_REMEMBERED: usize = 7 << 10;
/// So many binaries keep the parts of their tables that were read.
const MAX_LOADED: usize = 8;

pub struct UnwindInfoCache {
    infos: Infos,
    remembered: HashMap<(u64, u64, bool), UnwindPlan>,
    calls: HashMap<(u64, u64), Option<Call>>,
    scans: HashMap<(u64, u64, bool), Option<Row>>,
    pub(super) generated: GeneratedCode,
}

struct Infos {
    debug_files: DebugFiles,
    by_module: HashMap<u64, UnwindInfo>,
    /// The most recently used last.
    loaded: Vec<u64>,
    /// Those that were refused memory, of which some has been freed since.
    to_reload: HashSet<u64>,
}

impl UnwindInfoCache {
    pub fn new(debug_dirs: &[PathBuf]) -> io::Result<Self> {
        let (by_module, loaded, to_reload, remembered, calls, scans) = Default::default();
        let debug_files = DebugFiles::new(debug_dirs)?;
        let infos = Infos { debug_files, by_module, loaded, to_reload };
        Ok(Self { infos, remembered, calls, scans, generated: GeneratedCode::new() })
    }

    pub fn of(&mut self, module: &Module) -> Option<&mut UnwindInfo> {
        self.infos.load(module)
    }

    pub fn revision(&self, module: &Module) -> u32 {
        self.infos.by_module.get(&module.id).map_or(0, UnwindInfo::revision)
    }

    pub fn plan(&mut self, mapping: &Mapping, address: u64, is_exact: bool) -> &UnwindPlan {
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        let key = (mapping.module.id, mapping.file_offset(address).0, is_exact);
        let vacant = match self.remembered.entry(key) {
            Entry::Occupied(known) => return known.into_mut(),
            Entry::Vacant(vacant) => vacant,
        };
        let index = self.infos.load(&mapping.module);
        let plan = match index.zip(elf_address(mapping, address)) {
            Some((index, address)) => index.describe(address, is_exact),
            None => Some(UnwindPlan::Unknown),
        };
        // An exhausted time budget passes, so it is not remembered.
        plan.map_or(&UnwindPlan::Unknown, |plan| vacant.insert(plan))
    }

    /// For an address whose plan was unknown, until a stack showed it.
    pub(super) fn remember(&mut self, mapping: &Mapping, address: u64, is_exact: bool, row: Row) {
        let key = (mapping.module.id, mapping.file_offset(address).0, is_exact);
        self.remembered.entry(key).and_modify(|plan| *plan = UnwindPlan::Guess(row));
    }

    /// The call that has `address` for its return address.
    pub(super) fn call_before(&mut self, mapping: &Mapping, address: u64) -> Option<Call> {
        if self.calls.len() >= MAX_REMEMBERED {
            self.calls.clear();
        }
        *self.calls.entry((mapping.module.id, mapping.file_offset(address).0)).or_insert_with(
            || {
                let (mut code, ip) =
                    (&**mapping.module.binary()?, elf_address(mapping, address - 1)?.0 + 1);
                code.call_before(ip).or_else(|| {
                    (signatures::recognize(&mut code, ip)? == Signature::Root)
                        .then_some(Call::Pushed)
                })
            },
        )
    }

    /// For an address whose stated plan led nowhere.
    pub(super) fn scan(&mut self, mapping: &Mapping, ip: u64, is_exact: bool) -> Option<Row> {
        if self.scans.len() >= MAX_REMEMBERED {
            self.scans.clear();
        }
        match self.scans.entry((mapping.module.id, mapping.file_offset(ip).0, is_exact)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(vacant) => {
                let info = self.infos.load(&mapping.module)?;
                vacant.insert(info.scan(elf_address(mapping, ip)?, is_exact)?).clone()
            }
        }
    }

    /// Both addresses lie in `mapping`.
    pub(super) fn reaches(&mut self, mapping: &Mapping, start: u64, goal: u64) -> bool {
        let addresses = elf_address(mapping, start).zip(elf_address(mapping, goal));
        self.of(&mapping.module)
            .zip(addresses)
            .is_some_and(|(info, (start, goal))| info.reaches(start, goal))
    }

    pub fn forget(&mut self, module: u64) {
        let Infos { by_module, to_reload, .. } = &mut self.infos;
        to_reload.remove(&module);
        if by_module.remove(&module).is_some_and(|info| info.memory.used() > 0) {
            let refused = by_module.iter().filter(|(_, info)| info.memory.is_exceeded());
            to_reload.extend(refused.map(|(id, _)| id));
            self.remembered.retain(|(id, ..), _| !to_reload.contains(id));
        }
    }
}

impl Infos {
    fn load(&mut self, module: &Module) -> Option<&mut UnwindInfo> {
        let Self { debug_files, by_module, loaded, to_reload } = self;
        let binary = module.binary()?;
        loaded.retain(|&id| id != module.id);
        loaded.push(module.id);
        if loaded.len() > MAX_LOADED
            && let Some(info) = by_module.get_mut(&loaded.remove(0))
        {
            info.release();
        }
        let new = || UnwindInfo::new(binary.clone(), debug_files);
        let info = by_module.entry(module.id).or_insert_with(new);
        if to_reload.remove(&module.id) {
            info.reload(debug_files);
        }
        Some(info)
    }
}

fn elf_address(mapping: &Mapping, address: u64) -> Option<ElfAddress> {
    mapping.module.binary()?.address_of(mapping.file_offset(address))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::binary::Fixture;
    use crate::budget::TimeBudget;
    use crate::process::Code;

    /// A program whose unwind information has no search table, and an address that it describes.
    fn mapped(id: u64) -> (Mapping, u64) {
        let fixture = Fixture::from_assembly("f: .cfi_startproc; nop; hlt; .cfi_endproc");
        let binary = fixture.open();
        let code = binary.code().next().unwrap();
        let (start, end, offset) = (code.address, code.address + code.size, code.offset);
        let module = Arc::new(Module { id, path: PathBuf::new(), code: Code::Elf(binary) });
        (
            Mapping { start, end, offset, module, serial: 0, replaced_at: 0, is_shared: false },
            fixture.address_of("f"),
        )
    }

    #[test]
    fn an_exhausted_time_budget_is_not_remembered() {
        let (mut cache, (mapping, f)) = (UnwindInfoCache::new(&[]).unwrap(), mapped(1));
        cache.of(&mapping.module).unwrap().time.charge(Duration::from_secs(3600), Instant::now());
        assert_eq!(*cache.plan(&mapping, f, true), UnwindPlan::Unknown);
        cache.of(&mapping.module).unwrap().time = TimeBudget::new(Duration::MAX);
        assert!(matches!(cache.plan(&mapping, f, true), UnwindPlan::Row(_)));
    }

    #[test]
    fn a_binary_that_was_refused_memory_is_read_again_once_another_has_gone() {
        let (mut cache, (one, _), (other, f)) =
            (UnwindInfoCache::new(&[]).unwrap(), mapped(1), mapped(2));
        cache.of(&one.module);
        assert_eq!(cache.of(&other.module).unwrap().memory.take(usize::MAX), None);
        cache.plan(&other, f, true);
        cache.forget(1);
        cache.plan(&other, f, true);
        assert_eq!(cache.revision(&other.module), 1);
        assert!(!cache.of(&other.module).unwrap().memory.is_exceeded());
    }
}

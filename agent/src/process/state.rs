//! What is known of one process.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rootward_ebpf::record::Image;

use super::change::MappedFile;
use super::container::Placement;
use super::jit_dump::JitDump;
use super::mappings::{Mapping, Mappings};
use super::modules::Module;
use super::otel_context::ContextWatch;
use super::perf_map::{MapVersion, PerfMapWatch, PerfMaps};
use super::system::System;
use crate::binary::Root;

/// One program in one process: an exec makes a new one.
pub struct Process {
    pub pid: u32,
    /// Changes whenever an address may have changed its meaning, and is never used again.
    pub generation: u64,
    pub mappings: Mappings,
    /// When code last took the place of other code, or 0.
    pub remapped_at: u64,
    /// As the kernel told it with the first sample.
    pub image: Option<Image>,
    /// Whether the pid has since gone on to another program.
    pub is_superseded: bool,
    pub(super) perf_map: PerfMapWatch,
    pub(super) otel_context: ContextWatch,
    pub(super) root: Arc<Root>,
    pub(super) name: String,
    /// Zero until it is known.
    pub(super) parent: u32,
    pub(super) command: String,
    pub(super) executable: Option<Arc<Module>>,
    /// Its file name. The module's may be that of another hard link.
    pub(super) exe: String,
    pub(super) info: Option<Arc<ProcessInfo>>,
    /// What had this pid before, and until when. Samples of it may yet come.
    pub(super) previous: Option<(Box<Process>, u64)>,
    /// The mappings of a process that may be none of ours, which are opened only if it proves to be.
    pub(super) unopened: Option<Vec<MappedFile>>,
    pub(super) exiting_since: Option<u64>,
    pub(super) unchecked_mappings: usize,
    /// Code of files that anonymous memory took the place of, and may yet get a copy of.
    pub(super) covered: Vec<Mapping>,
    /// Since its start, or since `covered` last grew.
    pub(super) samples: u32,
    /// The stacks that ended in no mapping, since one was last found that way.
    pub(super) unmapped_stacks: u32,
}

/// What a process's addresses meant at one time.
#[derive(Clone, Default)]
pub struct AddressSpace {
    pub generation: u64,
    pub mappings: Mappings,
    /// If it has generated code.
    pub perf_maps: Option<(Arc<PerfMaps>, MapVersion)>,
}

/// What samples are labelled with.
#[derive(Debug, Default)]
pub struct ProcessInfo {
    pub pid: u32,
    pub name: String,
    pub parent: u32,
    pub command: String,
    pub exe: String,
    pub executable: Option<Arc<Module>>,
    /// That of the executable, or empty.
    pub build_id: String,
    /// As the process has published it. It may be found after the sample.
    pub service: Arc<OnceLock<String>>,
    pub cgroup_id: u64,
    pub placement: Placement,
}

impl Process {
    pub fn executable(&self) -> Option<&Arc<Module>> {
        self.executable.as_ref()
    }

    pub fn root(&self) -> &Arc<Root> {
        &self.root
    }

    pub fn has_otel_context(&self) -> bool {
        self.otel_context.is_published
    }

    /// As [`PerfMaps::dumps`].
    pub fn jit_dumps(&self) -> &[(Arc<JitDump>, u64)] {
        &self.perf_map.dumps
    }

    /// The kernel maps a program before its loader, unless the loader is what was run.
    pub(super) fn consider_as_executable(&mut self, module: &Arc<Module>, path: &Path) {
        let is_loaded_by = |known: &Arc<Module>| {
            known.binary().zip(module.binary()).is_some_and(|(known, new)| known.loads(new))
        };
        if self.executable.as_ref().is_none_or(is_loaded_by) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            self.exe = name.trim_end_matches(" (deleted)").to_owned();
            (self.executable, self.info) = (Some(module.clone()), None);
        }
    }

    /// Asks for what no report tells. The pid may have gone on to another program by now.
    pub(super) fn complete_from(&mut self, system: &dyn System) {
        let command = system.command_line(self.pid);
        if (self.parent == 0 || command.is_some())
            && let Some(status) = system.status(self.pid).filter(|now| now.name == self.name)
        {
            self.parent = if self.parent == 0 { status.parent } else { self.parent };
            self.command = command.unwrap_or_default();
        }
    }

    pub(super) fn describe(&self, cgroup_id: u64, placement: Placement) -> ProcessInfo {
        let executable = self.executable.clone();
        // The kernel keeps only 15 bytes of a name.
        let full_name =
            Some(&self.exe).filter(|file| self.name.len() == 15 && file.starts_with(&self.name));
        let build_id = executable.as_ref().and_then(|module| module.build_id());
        ProcessInfo {
            pid: self.pid,
            name: full_name.unwrap_or(&self.name).to_owned(),
            build_id: build_id.map(ToString::to_string).unwrap_or_default(),
            parent: self.parent,
            command: self.command.clone(),
            exe: self.exe.clone(),
            executable,
            service: self.otel_context.service.clone(),
            cgroup_id,
            placement,
        }
    }
}

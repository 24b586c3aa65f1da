//! The kernel programs that are loaded only once a process needs them.

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::ProgramArray;
use aya::programs::Program;
use rootward_ebpf::runtime::tables::{JIT_WALKER, SPAN_READER};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OnDemand {
    /// The names of its programs start with this.
    pub name: &'static str,
    pub slot: u32,
}

impl OnDemand {
    pub const SPAN_READER: Self = Self { name: "spans", slot: SPAN_READER };
    pub const JIT_WALKER: Self = Self { name: "jit", slot: JIT_WALKER };
}

/// A hook can hand over only to a program of its own type. For each: how the name of such a
/// program ends, and the map that holds it.
const TYPES: [(&str, &str); 3] = [
    ("perf_event", "PERF_EVENT_WALKERS"),
    ("raw_tp", "RAW_TP_WALKERS"),
    ("kprobe", "KPROBE_WALKERS"),
];

/// Loads one for each map of walkers that a loaded program uses.
pub fn load(ebpf: &mut Ebpf, OnDemand { name, slot }: OnDemand) -> Result<()> {
    for (suffix, map) in TYPES {
        if !is_used(ebpf, map)? {
            continue;
        }
        let program =
            ebpf.program_mut(&format!("{name}_{suffix}")).context("a program is missing")?;
        match program {
            Program::PerfEvent(program) => program.load()?,
            Program::RawTracePoint(program) => program.load()?,
            Program::KProbe(program) => program.load()?,
            _ => bail!("a program is of the wrong type"),
        }
        let program = program.fd()?.try_clone()?;
        let map = ebpf.map_mut(map).context("a map is missing")?;
        ProgramArray::try_from(map)?.set(slot, &program, 0)?;
    }
    Ok(())
}

fn is_used(ebpf: &Ebpf, map: &str) -> Result<bool> {
    let Some(aya::maps::Map::ProgramArray(map)) = ebpf.map(map) else { bail!("a map is missing") };
    let id = map.info()?.id();
    let mut used =
        ebpf.programs().filter_map(|(_, program)| program.info().ok()?.map_ids().ok()?);
    Ok(used.any(|ids| ids.contains(&id)))
}

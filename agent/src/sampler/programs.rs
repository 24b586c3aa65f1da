//! Loading and attaching the kernel programs. Nothing is pinned, so they end with our process.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow};
use aya::maps::{CgroupArray, Map, MapData, RingBuf};
use aya::programs::{Iter, KProbe, PerfEvent, Program, ProgramError, TestRun};
use aya::{Btf, Ebpf, EbpfLoader};
use rootward_ebpf::settings::{PIDS_PER_VALUE, Settings, scope};
use rootward_ebpf::span::SpanSource;

use super::btf::KernelTypes;
use super::counters::Counters;
use super::kernel_names::KernelNames;
use super::object::{load_tracepoint, program};
use super::on_demand::{self, OnDemand};
use super::pid_map::PidMap;
use super::preflight::{UnsupportedHost, require_features};
use super::probe_programs::{self, ProbePlan, ProbePrograms};
use super::runtime_tables::RuntimeTables;
use super::shared::Shared;
use super::sizes::HostSize;
use super::unwind_tables::{TABLE_MAPS, TableMaps, UnwindTables};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/rootward.bpf.o");

/// The most that `kernel.pid_max` can be, for when it cannot be read.
const PID_LIMIT: u32 = 1 << 22;

pub enum Scope {
    TargetPids,
    Cgroup { paths: Vec<PathBuf>, folders: Vec<File> },
    Host,
}

pub struct Plan {
    pub scope: Scope,
    /// CPU samples are wanted, every so many nanoseconds.
    pub period: Option<u32>,
    /// Times off the CPU are wanted, and those shorter than this many nanoseconds are sampled.
    pub long_off_cpu: Option<u32>,
    pub wants_delays: bool,
    pub wants_wakers: bool,
    pub walks: bool,
    pub reads_runtimes: bool,
    pub max_depth: u32,
    pub check_one_in: u32,
    pub ring_bytes: u32,
    pub rule_blocks: Option<u32>,
    pub probes: ProbePlan,
}

pub struct Loaded {
    pub programs: Programs,
    pub records: RingBuf<MapData>,
    pub timer: Option<OwnedFd>,
    pub counters: Counters,
    pub probes: ProbePrograms,
    pub target_pids: TargetPids,
    /// Only if the kernel walks stacks.
    pub tables: Option<UnwindTables>,
    pub runtime_tables: Option<RuntimeTables>,
    pub dropped: Option<PidMap<u64>>,
    pub span_sources: Option<PidMap<SpanSource>>,
}

pub struct Programs {
    ebpf: Ebpf,
    demanded: Vec<OnDemand>,
    pub kernel_names: KernelNames,
    /// Kernel memory of the maps that are not mapped into us.
    pub unmapped_bytes: u64,
}

/// The processes that are sampled. The kernel adds their children.
#[derive(Clone)]
pub struct TargetPids(Arc<Shared>);

impl TargetPids {
    pub fn contains(&self, pid: u32) -> bool {
        self.0.bytes().get(pid as usize).is_some_and(|flag| flag.load(Relaxed) != 0)
    }

    /// Safe to call between `fork` and `exec`.
    pub fn set(&self, pid: u32, is_target: bool) {
        if let Some(flag) = self.0.bytes().get(pid as usize) {
            flag.store(is_target.into(), Relaxed);
        }
    }
}

impl Programs {
    pub fn load(plan: &Plan) -> Result<Loaded> {
        Self::try_load(plan).map_err(explain)
    }

    fn try_load(plan: &Plan) -> Result<Loaded> {
        let types = KernelTypes::read()?;
        require_features(|name| types.has_function(name))?;
        let (settings, has_resume_tracepoint) =
            (settings(plan, &types)?, types.has_tracepoint("sched_exit_tp"));
        drop(types);
        let mut ebpf = create_maps(plan, &settings)?;
        if let Scope::Cgroup { folders, .. } = &plan.scope {
            let map = ebpf.map_mut("CGROUP").context("a map is missing")?;
            let mut cgroups = CgroupArray::try_from(map)?;
            (0..).zip(folders).try_for_each(|(index, it)| cgroups.set(index, it.as_fd(), 0))?;
        }
        let unmapped =
            ["SCRATCH", "THREADS", "SNAPSHOT", "LOST_BY_THREAD", "ACCOUNTS", "NOTES"].into_iter();
        let unmapped = unmapped.chain(["DROPPED", "SPAN_SOURCES"]);
        let unmapped_bytes = unmapped.map(|name| map_bytes(&ebpf, name)).sum::<Result<u64>>()?;

        load_tracepoint(&mut ebpf, "note_pid_namespace")?.test_run(Default::default())?;
        load_tracepoint(&mut ebpf, "name_address")?;
        let kernel_names = KernelNames::new(share(&ebpf, "SYMBOL_TEXT")?);
        if matches!(plan.scope, Scope::TargetPids) {
            load_tracepoint(&mut ebpf, "on_fork")?.attach("sched_process_fork")?;
        }
        if plan.long_off_cpu.is_some() {
            attach_to_scheduler(&mut ebpf, has_resume_tracepoint)?;
        }
        if plan.wants_wakers {
            load_tracepoint(&mut ebpf, "on_waking")?.attach("sched_waking")?;
        }
        let probes = probe_programs::load(&mut ebpf, &plan.probes, &settings.probes)?;
        let timer = plan.period.map(|_| load_timer(&mut ebpf)).transpose()?;
        let runtime_tables =
            (settings.reads_runtimes != 0).then(|| share_runtime_tables(&ebpf)).transpose()?;
        let tables =
            (settings.walks != 0).then(|| share_tables(&ebpf, plan, &settings)).transpose()?;
        let target_pids = TargetPids(Arc::new(share(&ebpf, "TARGET_PIDS")?));
        let records = ebpf.take_map("RECORDS").context("a map is missing")?.try_into()?;
        let counters = Counters::new(&mut ebpf)?;
        let can_drop = settings.scope != scope::TARGET_PIDS;
        let dropped = can_drop.then(|| PidMap::take(&mut ebpf, "DROPPED")).transpose()?;
        let span_sources = (settings.has_bpf_loop != 0)
            .then(|| PidMap::take(&mut ebpf, "SPAN_SOURCES"))
            .transpose()?;
        let programs = Self { ebpf, demanded: Vec::new(), kernel_names, unmapped_bytes };
        Ok(Loaded {
            programs,
            records,
            timer,
            counters,
            probes,
            target_pids,
            tables,
            runtime_tables,
            dropped,
            span_sources,
        })
    }

    pub fn kernel_name(&self, address: u64) -> Option<String> {
        self.kernel_names.name(self.ebpf.program("name_address")?.try_into().ok()?, address)
    }

    pub fn load_on_demand(&mut self, program: OnDemand) -> Result<()> {
        if self.demanded.contains(&program) {
            return Ok(());
        }
        self.demanded.push(program);
        on_demand::load(&mut self.ebpf, program).map_err(explain)
    }

    pub fn list_off_cpu(&mut self) -> Result<Vec<u64>> {
        let iterator: &mut Iter = program(&mut self.ebpf, "list_off_cpu")?.try_into()?;
        let (link, mut bytes) = (iterator.attach()?, Vec::new());
        let mut file = iterator.take_link(link)?.into_file()?;
        file.read_to_end(&mut bytes).context("cannot list the threads that are off the CPU")?;
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }

    pub fn verified_instructions(&self) -> Vec<(String, u32)> {
        let count = |program: &Program| program.info().ok()?.verified_instruction_count();
        self.ebpf.programs().filter_map(|(name, it)| Some((name.to_owned(), count(it)?))).collect()
    }
}

fn settings(plan: &Plan, types: &KernelTypes) -> Result<Settings> {
    let has_bpf_loop = types.has_function("bpf_loop");
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
    let first_probe_scratch = cpus * if plan.long_off_cpu.is_some() { 2 } else { 1 };
    Ok(Settings {
        scope: match plan.scope {
            Scope::TargetPids => scope::TARGET_PIDS,
            Scope::Cgroup { .. } => scope::CGROUP,
            Scope::Host => scope::HOST,
        },
        has_bpf_loop: has_bpf_loop.into(),
        walks: (plan.walks && has_bpf_loop).into(),
        reads_runtimes: (plan.reads_runtimes && has_bpf_loop).into(),
        period: plan.period.unwrap_or(0),
        max_depth: plan.max_depth,
        check_one_in: plan.check_one_in,
        cpus,
        ring_bytes: plan.ring_bytes,
        long_off_cpu: plan.long_off_cpu.unwrap_or(0),
        wants_delays: plan.wants_delays.into(),
        seed: fastrand::u32(..),
        sizes: HostSize::for_scope(&plan.scope).tables(),
        offsets: types.offsets()?,
        probes: plan.probes.settings(types, first_probe_scratch)?,
    })
}

fn create_maps(plan: &Plan, settings: &Settings) -> Result<Ebpf> {
    let has_waits = plan.long_off_cpu.is_some();
    let pids = match plan.scope {
        Scope::Host => 1,
        Scope::Cgroup { .. } if !has_waits => 1,
        _ => procfs::sys::kernel::pid_max().map_or(PID_LIMIT, |pids| pids as u32),
    };
    let (sizes, threads) = (settings.sizes, HostSize::for_scope(&plan.scope).waiting_threads());
    let size_if = |is_used, size| if is_used { size } else { 1 };
    let (walks, can_drop) = (settings.walks != 0, settings.scope != scope::TARGET_PIDS);
    Ok(EbpfLoader::new()
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(settings), true)
        .map_max_entries("RECORDS", plan.ring_bytes)
        .map_max_entries(
            "SCRATCH",
            settings.probes.first_scratch + settings.cpus * plan.probes.scratch_per_cpu(),
        )
        .map_max_entries("NOTES", plan.probes.note_slots())
        .map_max_entries("TARGET_PIDS", pids.div_ceil(PIDS_PER_VALUE))
        .map_max_entries("DROPPED", size_if(can_drop, sizes.process_slots))
        .map_max_entries("SPAN_SOURCES", sizes.process_slots)
        .map_max_entries("PROCESSES", size_if(walks, sizes.process_slots))
        .map_max_entries("RANGES", size_if(walks, sizes.ranges))
        .map_max_entries("JVMS", size_if(walks, sizes.jvms()))
        .map_max_entries("BLOCKS", size_if(walks, sizes.block_slots))
        .map_max_entries("ROWS", size_if(walks, sizes.rows))
        .map_max_entries("THREADS", size_if(has_waits, threads))
        .load(OBJECT)?)
}

fn load_timer(ebpf: &mut Ebpf) -> Result<OwnedFd> {
    let timer: &mut PerfEvent = program(ebpf, "on_timer")?.try_into()?;
    timer.load()?;
    Ok(timer.fd()?.as_fd().try_clone_to_owned()?)
}

/// Last the hooks that start timing a thread, so that none is started whose end we would miss.
fn attach_to_scheduler(ebpf: &mut Ebpf, has_resume_tracepoint: bool) -> Result<()> {
    let iterator: &mut Iter = program(ebpf, "list_off_cpu")?.try_into()?;
    iterator.load("task", &Btf::from_sys_fs()?)?;
    if has_resume_tracepoint {
        load_tracepoint(ebpf, "on_resume")?.attach("sched_exit_tp")?;
    } else {
        let probe: &mut KProbe = program(ebpf, "on_resume_kprobe")?.try_into()?;
        probe.load()?;
        // Compilers add a suffix to a function whose arguments they have changed.
        let names = ["finish_task_switch.isra.0", "finish_task_switch"];
        probe.attach(names[0], 0).or_else(|_| probe.attach(names[1], 0)).map_err(|error| {
            UnsupportedHost {
                cause: format!("cannot watch the scheduler: {:#}", anyhow!(error)),
                remedy: "Waits need a kernel with the tracepoint sched_exit_tp, or with kprobes",
            }
        })?;
    }
    load_tracepoint(ebpf, "on_wakeup")?.attach("sched_wakeup")?;
    load_tracepoint(ebpf, "on_new_thread")?.attach("sched_wakeup_new")?;
    load_tracepoint(ebpf, "on_switch")?.attach("sched_switch")?;
    Ok(())
}

fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match ebpf.map(name) {
        Some(Map::Array(data) | Map::HashMap(data)) => Ok(data),
        _ => Err(anyhow!("the map {name} is missing")),
    }
}

fn map_bytes(ebpf: &Ebpf, name: &str) -> Result<u64> {
    /// A hash map's links and buckets.
    const BYTES_PER_KEY: u64 = 64;
    let info = map_data(ebpf, name)?.info()?;
    let entry = u64::from(info.value_size() + info.key_size()) + BYTES_PER_KEY;
    Ok(entry * u64::from(info.max_entries()))
}

fn share(ebpf: &Ebpf, name: &str) -> Result<Shared> {
    let data = map_data(ebpf, name)?;
    let info = data.info()?;
    Ok(Shared::map(data.fd(), info.value_size() as usize * info.max_entries() as usize)?)
}

fn share_tables(ebpf: &Ebpf, plan: &Plan, settings: &Settings) -> Result<UnwindTables> {
    let maps: Vec<_> = TABLE_MAPS.iter().map(|name| share(ebpf, name)).collect::<Result<_>>()?;
    let maps = TableMaps::try_from(maps).ok().context("a map is missing")?;
    let max_blocks = plan.rule_blocks.unwrap_or(settings.sizes.block_slots).max(1) as usize;
    Ok(UnwindTables::new(maps, max_blocks, settings.seed.into()))
}

fn share_runtime_tables(ebpf: &Ebpf) -> Result<RuntimeTables> {
    let [descriptions, executables, instances, cache] =
        ["DESCRIPTIONS", "EXECUTABLES", "INSTANCES", "RUNTIME_CACHE"].map(|name| share(ebpf, name));
    Ok(RuntimeTables::new([descriptions?, executables?, instances?, cache?]))
}

/// Turns the failures that will happen again into one message with a remedy.
fn explain(error: anyhow::Error) -> anyhow::Error {
    if error.is::<UnsupportedHost>() {
        return error;
    }
    if let Some(ProgramError::LoadError { io_error, verifier_log }) = error.downcast_ref() {
        let log = verifier_log.to_string();
        let statistics = ["processed ", "verification time", "stack depth", "subprog "];
        let mut lines =
            log.lines().rev().filter(|line| !statistics.iter().any(|s| line.starts_with(s)));
        if let Some(reason) = lines.find(|line| !line.is_empty()) {
            let cause =
                format!("the kernel's verifier rejected our program: {reason} ({io_error})");
            let remedy = "Please report this, with the output of `uname -a`";
            return UnsupportedHost { cause, remedy }.into();
        }
    }
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    if causes.any(|cause| matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOSYS))) {
        let remedy = "Allow the bpf system call in the container's seccomp profile, run outside \
                      any user namespace, and keep kernel lockdown below \"confidentiality\"";
        return UnsupportedHost { cause: format!("the kernel refused eBPF: {error:#}"), remedy }
            .into();
    }
    error.context("cannot load the kernel programs")
}

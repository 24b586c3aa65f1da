//! Handing a sample to the program of the process's runtime. Each runtime is a program of its own,
//! which the agent loads once a process needs it. Until then the verifier spends no time on it.

/// A program can call only programs of its own type, so each comes in three.
macro_rules! programs {
    ($body:expr => $($name:ident in $section:literal),*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = $section)]
        extern "C" fn $name(_: *mut c_void) -> u32 {
            $body();
            0
        }
    )*};
}

mod discover;
pub mod jit;
mod output;
mod span;
mod walk;

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::{Array, PerCpuArray, ProgramArray};
use aya_ebpf::helpers::generated::bpf_tail_call;
use aya_ebpf::macros::btf_map;
use rootward_ebpf::record::Ending;
use rootward_ebpf::runtime::tables::{
    CACHE_BUCKETS, DESCRIPTION_SLOTS, Description, EXECUTABLE_SLOTS, INSTANCE_SLOTS, Instance,
    PROGRAM_SLOTS, process_key,
};

pub use self::output::read_user;
use crate::maps::{self, fresh, setting};
use crate::sample::Scratch;
use crate::task::Task;

programs!(walk::run::<rootward_ebpf::runtime::python::Walker> =>
    python_perf_event in "perf_event", python_raw_tp in "raw_tp/python", python_kprobe in "kprobe");
programs!(walk::run::<rootward_ebpf::runtime::node::Walker> =>
    node_perf_event in "perf_event", node_raw_tp in "raw_tp/node", node_kprobe in "kprobe");
programs!(walk::run::<rootward_ebpf::runtime::ruby::Walker> =>
    ruby_perf_event in "perf_event", ruby_raw_tp in "raw_tp/ruby", ruby_kprobe in "kprobe");
programs!(walk::run::<rootward_ebpf::runtime::php::Walker> =>
    php_perf_event in "perf_event", php_raw_tp in "raw_tp/php", php_kprobe in "kprobe");
programs!(walk::run::<rootward_ebpf::runtime::perl::Walker> =>
    perl_perf_event in "perf_event", perl_raw_tp in "raw_tp/perl", perl_kprobe in "kprobe");

const SHARED: usize = BPF_F_MMAPABLE as usize;

type Walkers = ProgramArray<PROGRAM_SLOTS>;

#[btf_map]
static PERF_EVENT_WALKERS: Walkers = ProgramArray::new();
#[btf_map]
static RAW_TP_WALKERS: Walkers = ProgramArray::new();
#[btf_map]
static KPROBE_WALKERS: Walkers = ProgramArray::new();
#[btf_map]
static DESCRIPTIONS: Array<Description, { DESCRIPTION_SLOTS as usize }, SHARED> = Array::new();
#[btf_map]
static EXECUTABLES: Array<u64, { EXECUTABLE_SLOTS as usize }, SHARED> = Array::new();
#[btf_map]
static INSTANCES: Array<u64, { INSTANCE_SLOTS as usize }, SHARED> = Array::new();
#[btf_map]
static RUNTIME_CACHE: Array<[u64; 4], { CACHE_BUCKETS as usize }, SHARED> = Array::new();
/// A walker's arguments. A hook that interrupts another puts them back.
#[btf_map]
static WALK_REQUEST: PerCpuArray<Request, 1> = PerCpuArray::new();

#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    /// A uprobe can be preempted, and then find the request of another task.
    task: u64,
    scratch: u32,
    description: u32,
}

const NO_DESCRIPTION: u32 = u32::MAX;

/// The program that takes a sample: its argument, and the walkers of its type.
#[derive(Clone, Copy)]
pub struct Hook {
    pub context: *mut c_void,
    walkers: &'static Walkers,
}

impl Hook {
    #[inline(always)]
    pub fn perf_event(context: *mut c_void) -> Self {
        Self { context, walkers: &PERF_EVENT_WALKERS }
    }

    #[inline(always)]
    pub fn raw_tracepoint(context: *mut c_void) -> Self {
        Self { context, walkers: &RAW_TP_WALKERS }
    }

    /// A uprobe is of this type too.
    #[inline(always)]
    pub fn kprobe(context: *mut c_void) -> Self {
        Self { context, walkers: &KPROBE_WALKERS }
    }

    /// Runs the program in this slot, if one has been loaded.
    #[inline(always)]
    fn call(self, program: u32, task: Task, scratch: u32, description: u32) {
        let Some(request) = WALK_REQUEST.get_ptr_mut(0) else { return };
        // SAFETY: the value belongs to this CPU.
        unsafe {
            let before = request.read_volatile();
            request.write_volatile(Request { task: task.address(), scratch, description });
            fresh(&tail_call(self.context, maps::raw(self.walkers), program));
            request.write_volatile(before);
        }
    }
}

impl Scratch {
    /// Sends the thread's chain, if it has one. This uses the room for frames, and so comes first.
    #[inline(always)]
    pub fn send_runtime_frames(&mut self, task: Task, hook: Hook) {
        // Descriptions are given out in order, so a host without any runtime stops at the first.
        let is_any_known =
            || maps::value(&DESCRIPTIONS, 0).is_some_and(|it| it.signature.address != 0);
        if setting!(reads_runtimes) == 0
            || fresh(&self.header.stack.ending) != Ending::HandedOver
            || !is_any_known()
        {
            return;
        }
        let key = process_key(self.header.pid, &self.header.image);
        let description = find_description(key);
        let Some(found) = maps::value(&DESCRIPTIONS, description) else { return };
        hook.call(found.runtime as u32, task, self.slot, description);
    }
}

/// Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_description(process_key: u64) -> u32 {
    if let Some(instance) = known_instance(process_key) {
        return instance.description;
    }
    let key = Task::current().executable();
    let in_slot = |slot| key.description_in(fresh(maps::value(&EXECUTABLES, slot)?));
    in_slot(key.first_slot()).or_else(|| in_slot(key.first_slot() + 1)).unwrap_or(NO_DESCRIPTION)
}

#[inline(always)]
fn known_instance(process_key: u64) -> Option<Instance> {
    Instance::in_entry(fresh(maps::value(&INSTANCES, Instance::slot(process_key))?), process_key)
}

/// A tail call replaces only the function that makes it, so the walker returns to our caller. Older
/// verifiers want that function to return a number.
#[inline(never)]
fn tail_call(context: *mut c_void, walkers: *mut c_void, program: u32) -> i32 {
    // SAFETY: the context is the program's own, and the map is one of programs.
    unsafe { bpf_tail_call(context, walkers, program) };
    fresh(&0)
}

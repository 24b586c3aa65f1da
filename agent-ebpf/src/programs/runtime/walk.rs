//! The body of every runtime's program.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated::bpf_loop;
use rootward_ebpf::record::MAX_WALKED_FRAMES;
use rootward_ebpf::runtime::message::ChainEnd;
use rootward_ebpf::runtime::tables::{LayoutWords, process_key};
use rootward_ebpf::runtime::{ChainWalker, MAX_STEPS, Thread};

use super::discover::Search;
use super::output::Output;
use super::{DESCRIPTIONS, WALK_REQUEST};
use crate::maps::{self, SCRATCH, fresh, setting};
use crate::sample::Scratch;
use crate::task::Task;
use crate::walker::{GO_ON, STOP};

/// It lies where the sample's native frames will be, and so takes no memory of its own.
#[repr(C)]
struct Workspace<W> {
    search: Search,
    thread: Thread,
    end: ChainEnd,
    walker: W,
    output: Output,
}

struct Walk<'a, W: ChainWalker> {
    workspace: &'a mut Workspace<W>,
    layout: &'a W::Layout,
}

#[inline(always)]
pub fn run<W: ChainWalker>() -> Option<()> {
    let request = fresh(WALK_REQUEST.get(0)?);
    if request.task != Task::current().address() {
        return None;
    }
    let description = maps::value(&DESCRIPTIONS, request.description)?;
    let Scratch { header, frames, .. } = maps::value(&SCRATCH, request.scratch)?;
    let workspace: &mut Workspace<W> = overlay(frames);
    let process_key = process_key(header.pid, &header.image);
    workspace.thread.bias = workspace.search.find(request.description, description, process_key)?;
    workspace.thread.pointer = header.thread_pointer;
    workspace.thread.process_key = process_key;
    workspace.thread.function_seed = header.cgroup_id;
    workspace.thread.registers = header.stack.registers;
    workspace.output.start(description.runtime as u32, header);
    let layout: &W::Layout = overlay::<LayoutWords, _>(&mut description.layout);
    match workspace.walker.start(layout, &workspace.thread, &mut workspace.output) {
        Ok(()) => {
            workspace.end = ChainEnd::MaxDepth;
            let mut walk = Walk { workspace: &mut *workspace, layout };
            // SAFETY: `step` takes a pointer to a `Walk`.
            unsafe { bpf_loop(MAX_STEPS, step::<W> as *mut c_void, (&raw mut walk).cast(), 0) };
        }
        Err(end) => workspace.end = end,
    }
    workspace.output.flush(fresh(&workspace.end)).then_some(())
}

extern "C" fn step<W: ChainWalker>(_index: u32, walk: &mut Walk<W>) -> u64 {
    let Workspace { thread, end, walker, output, .. } = &mut *walk.workspace;
    if fresh(&output.frames) > setting!(max_depth).min(MAX_WALKED_FRAMES as u32).into() {
        return STOP;
    }
    match output.make_room().and_then(|()| walker.step(walk.layout, thread, output)) {
        Ok(()) => GO_ON,
        Err(why) => {
            *end = why;
            STOP
        }
    }
}

#[inline(always)]
fn overlay<Words, T>(words: &mut Words) -> &mut T {
    const { assert!(size_of::<T>() <= size_of::<Words>() && align_of::<T>() <= align_of::<Words>()) };
    // SAFETY: it fits, and each field is either a plain number or written before it is read.
    unsafe { &mut *ptr::from_mut(words).cast() }
}

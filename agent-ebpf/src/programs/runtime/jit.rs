//! The walk of the user stack with the steps for the code of a JVM and of V8. They are most of the
//! verifier's work, so this is a program of its own, which is loaded once a process needs it.

use core::ffi::c_void;

use rootward_ebpf::guess::GuessKey;
use rootward_ebpf::record::IpSource;
use rootward_ebpf::rule::Rule;
use rootward_ebpf::runtime::node;
use rootward_ebpf::runtime::tables::JIT_WALKER;

use super::{Hook, NO_DESCRIPTION, WALK_REQUEST};
use crate::jvm::visit_jvm_frame;
use crate::maps::{fresh, setting};
use crate::sample::Scratch;
use crate::task::Task;
use crate::walker::{Maps, STOP, UserCode, count_frame, walk_user_stack};

/// The frame is left like any other in generated code.
pub const UNDESCRIBED: u64 = 2;

impl Scratch {
    /// With this program if it is loaded, and else without those steps.
    #[inline(always)]
    pub fn walk(&mut self, task: Task, hook: Hook) {
        self.is_walked = 0;
        hook.call(JIT_WALKER, task, self.slot, NO_DESCRIPTION);
        if fresh(&self.is_walked) == 0 {
            walk_user_stack(self.slot);
        }
    }
}

/// Gives what a callback of `bpf_loop` does, or [`UNDESCRIBED`].
#[inline(always)]
pub fn visit_jit_frame(slot: u32, jvm: u32) -> u64 {
    if jvm == 0 { visit_v8_frame(slot) } else { visit_jvm_frame(slot) }
}

/// Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn visit_v8_frame(slot: u32) -> u64 {
    let Some(Scratch { header, walk, .. }) = Scratch::at(slot) else { return STOP };
    let key = GuessKey::runs_v8(setting!(seed).into(), header.pid, &header.image);
    if key.look_up(&Maps) == Rule::MISS {
        return UNDESCRIBED;
    }
    let rule = fresh(&node::unwind::rule(&walk.cursor, &mut (&mut walk.page, &mut UserCode)));
    if walk.cursor.leave_frame(rule, &mut walk.page).is_err() {
        return UNDESCRIBED;
    }
    walk.cursor.ip_source = IpSource::Heuristic;
    count_frame(header, Ok(()))
}

#[inline(always)]
fn walk_requested_stack() -> Option<()> {
    let request = fresh(WALK_REQUEST.get(0)?);
    (request.task == Task::current().address()).then_some(())?;
    let scratch = Scratch::at(request.scratch)?;
    scratch.is_walked = 1;
    scratch.walk_stack::<true>();
    Some(())
}

programs!(walk_requested_stack =>
    jit_perf_event in "perf_event", jit_raw_tp in "raw_tp/jit", jit_kprobe in "kprobe");

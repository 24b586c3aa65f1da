//! The walk's step for a frame in a JVM's code cache.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use rootward_ebpf::record::PackedFrame;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::runtime::jvm::note::Note;
use rootward_ebpf::runtime::jvm::{Step, Vm, start_of_blob};
use rootward_ebpf::runtime::mix;

use crate::maps::{self, JVMS, fresh};
use crate::runtime::jit::UNDESCRIBED;
use crate::runtime::read_user;
use crate::sample::{MIN_NANOS_BETWEEN_WAKES, Scratch};
use crate::walker::{STOP, UserCode, count_frame};

/// The agent reads names from the process, which may soon free them, or exit.
const MAX_NANOS_UNNAMED: u64 = 8 * MIN_NANOS_BETWEEN_WAKES;

const NOTE_SLOTS: u32 = 1 << 15;

#[btf_map]
static SEEN_NOTES: Array<u32, { NOTE_SLOTS as usize }> = Array::new();

/// With the slot of the process.
struct Process(u32);

impl rootward_ebpf::guess::Code for Process {
    #[inline(always)]
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        UserCode.words(address)
    }

    #[inline(always)]
    fn follows_call(&mut self, address: u64) -> bool {
        UserCode.follows_call(address)
    }
}

impl Vm for Process {
    #[inline(always)]
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool {
        read_user(address, into, bytes)
    }

    #[inline(always)]
    fn blob_start(&mut self, _: &Layout, address: u64) -> u64 {
        search_code_heap(self.0, address)
    }
}

// These are exported, so that the verifier checks each once.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_code_heap(process: u32, address: u64) -> u64 {
    let layout = maps::value(&JVMS, process);
    layout.map_or(0, |layout| start_of_blob(layout, address, &mut UserCode))
}

/// Gives what a callback of `bpf_loop` does, or [`UNDESCRIBED`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_jvm_frame(slot: u32) -> u64 {
    let Some(scratch) = Scratch::at(slot) else { return STOP };
    let Scratch { header, frames, walk, is_urgent, last_wake, has_new_notes, .. } = scratch;
    let Some(layout) = maps::value(&JVMS, walk.ranges.jvm) else { return STOP };
    if !layout.holds(walk.cursor.ip) {
        return UNDESCRIBED;
    }
    let position = usize::from(fresh(&header.sections.kernel_frames))
        + usize::from(fresh(&header.sections.user_frames));
    let Some([head, body, frame]) = frames.get_mut(position..position + 3) else { return STOP };
    walk.callee.sp = walk.cursor.sp;
    let process = &mut Process(walk.ranges.jvm);
    let step = walk.jvm.step(layout, &mut walk.cursor, &mut walk.page, process);
    Note([*head, *body]) = walk.jvm.note;
    *frame = bytemuck::cast(PackedFrame::new(walk.jvm.address, walk.callee.sp));
    header.sections.user_frames = fresh(&header.sections.user_frames).wrapping_add(Note::WORDS);
    walk.note_words = walk.note_words.wrapping_add(Note::WORDS);
    *has_new_notes |= u64::from(is_new(header.pid, *body));
    if fresh(has_new_notes) != 0 && header.time.wrapping_sub(*last_wake) > MAX_NANOS_UNNAMED {
        (*is_urgent, *has_new_notes) = (1, 0);
    }
    match step {
        Step::Left => count_frame(header, Ok(())),
        Step::Undescribed => UNDESCRIBED,
        Step::Stuck | Step::Frozen => STOP,
    }
}

/// Whether the agent may have yet to read the names for a note with this second word.
#[inline(always)]
fn is_new(pid: u32, subject: u64) -> bool {
    let hash = mix(mix(1, pid.into()), subject);
    let (tag, slot) = ((hash >> 32) as u32, maps::value(&SEEN_NOTES, hash as u32 % NOTE_SLOTS));
    slot.is_some_and(|seen| core::mem::replace(seen, tag) != tag)
}

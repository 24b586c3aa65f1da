//! Walking the user stack for as long as the agent has supplied rules.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated::{bpf_get_prandom_u32, bpf_loop, bpf_probe_read_user};
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::record::{Frame, MAX_WALKED_FRAMES, ending, register};
use rootward_ebpf::rule::Rule;
use rootward_ebpf::tables::{self, Pool, ProcessSlot, RANGES_PER_PROCESS, Range, WAYS};
use rootward_ebpf::walk::{Cursor, KNOWS_BP, KNOWS_BX, Stack, Stop};

use crate::maps::{self, BLOCKS, PROCESSES, RANGES, ROWS, fresh, setting};
use crate::sample::Scratch;

/// After a miss this close to the leaf the agent gets the whole stack, and so all the registers:
/// assembly code may count its frame from any of them.
const RESTART_WITHIN_BYTES: u64 = 16 << 10;

/// Interrupts are off while we walk, so a stack of more pages goes on as a copy, within its budget.
const MAX_PAGE_LOADS: u64 = 1024;

/// What a callback of `bpf_loop` returns.
pub const GO_ON: u64 = 0;
pub const STOP: u64 = 1;

#[repr(C)]
pub struct Walk {
    cursor: Cursor,
    first_range: u32,
    ranges: u32,
    /// The last range and rule found: neighbouring frames mostly share one, recursion both.
    range: Range,
    rule_address: u64,
    rule: Rule,
    window: Window,
}

/// One page of the stack. A helper call for each word would cost far more.
#[repr(C)]
struct Window {
    start: u64,
    loads: u64,
    words: [u64; PAGE_BYTES as usize / 8],
}

impl Window {
    const EMPTY: u64 = 1;

    #[inline(never)]
    fn load(&mut self, start: u64) {
        self.loads = self.loads.wrapping_add(1);
        let words = self.words.as_mut_ptr().cast();
        // SAFETY: the helper checks the source, and the size is the buffer's.
        let error = unsafe { bpf_probe_read_user(words, PAGE_BYTES as u32, start as _) };
        self.start = if error == 0 { start } else { Self::EMPTY };
    }
}

impl Stack for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        // An unaligned address keeps its low bits here, and so never matches.
        let page = address & !(PAGE_BYTES - 8);
        if fresh(&self.start) != page {
            self.load(address & !(PAGE_BYTES - 1));
            if fresh(&self.start) != page {
                return None;
            }
        }
        Some(self.words[(address % PAGE_BYTES / 8) as usize])
    }
}

struct SharedPool;

impl Pool for SharedPool {
    #[inline(always)]
    fn block_slot(&self, index: u32) -> [u64; 2] {
        maps::value(&BLOCKS, index).map_or([0; 2], |slot| [fresh(&slot[0]), fresh(&slot[1])])
    }

    #[inline(always)]
    fn row(&self, index: u32) -> u64 {
        maps::value(&ROWS, index).map_or(0, |row| fresh(row))
    }
}

// The two searches are exported, so that the verifier checks each once and not at every call.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ranges(first: u32, count: u32, address: u64) -> u32 {
    let starts_below = |index| maps::value(&RANGES, index).is_some_and(|r| r.start <= address);
    tables::last_where::<{ RANGES_PER_PROCESS.ilog2() }>(first, count, starts_below)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_rules(start: u64, first_page: u32, binary: u32, address: u64) -> u32 {
    tables::find_rule(&SharedPool, &Range { start, end: 0, first_page, binary }, address).0
}

impl Walk {
    #[inline(never)]
    fn find_rule(&mut self, address: u64) {
        if !self.range.contains(address)
            && let Some(range) =
                maps::value(&RANGES, search_ranges(self.first_range, self.ranges, address))
        {
            self.range = *range;
        }
        self.rule_address = address;
        let range = fresh(&self.range);
        self.rule = if range.contains(address) {
            Rule(search_rules(range.start, range.first_page, range.binary, address))
        } else {
            Rule::MISS
        };
    }
}

impl Scratch {
    /// Leaves the header as it is if nothing is gained.
    #[inline(never)]
    pub fn walk_stack(&mut self) {
        let Some((slot, sequence)) = self.find_process() else {
            self.is_urgent = 1;
            return;
        };
        if self.header.is_unstarted_thread() {
            return;
        }
        let (header, walk) = (&mut self.header, &mut self.walk);
        header.as_of = fresh(&slot.as_of);
        walk.ranges = fresh(&slot.ranges);
        walk.range.end = walk.range.start;
        (walk.rule_address, walk.rule) = (0, Rule::MISS);
        (walk.window.start, walk.window.loads) = (Window::EMPTY, 0);
        walk.cursor = Cursor {
            ip: header.registers[register::IP],
            sp: header.registers[register::SP],
            bp: header.registers[register::BP],
            bx: header.registers[register::BX],
            known: KNOWS_BP | KNOWS_BX,
            is_exact: 1,
        };
        let limit = depth_limit();
        let mut context = ptr::from_mut(self);
        // SAFETY: `visit_frame` takes a pointer to a pointer to the scratch space.
        unsafe { bpf_loop(limit, visit_frame as *mut c_void, (&raw mut context).cast(), 0) };
        if fresh(&slot.sequence) != sequence {
            (self.header.user_frames, self.header.ending) = (0, ending::HANDED_OVER);
        } else if fresh(&self.header.ending) == ending::HANDED_OVER {
            self.stop_early(limit);
        }
    }

    #[inline(always)]
    fn find_process(&mut self) -> Option<(&'static ProcessSlot, u32)> {
        let first = tables::first_process_slot(self.header.pid);
        for index in first..first + WAYS {
            let slot = maps::value(&PROCESSES, index)?;
            let sequence = fresh(&slot.sequence);
            if fresh(&slot.pid) == self.header.pid {
                self.walk.first_range = index * RANGES_PER_PROCESS;
                let is_valid =
                    sequence.is_multiple_of(2) && fresh(&slot.image) == self.header.image;
                return is_valid.then_some((slot, sequence));
            }
        }
        None
    }

    #[inline(always)]
    fn stop_early(&mut self, limit: u32) {
        let (header, cursor) = (&mut self.header, &self.walk.cursor);
        if u32::from(header.user_frames) >= limit.max(setting!(max_depth)) {
            header.ending = ending::MAX_DEPTH;
        } else if cursor.sp.wrapping_sub(header.registers[register::SP]) < RESTART_WITHIN_BYTES {
            header.user_frames = 0;
        } else {
            header.registers[register::IP] = cursor.ip;
            header.registers[register::SP] = cursor.sp;
            header.registers[register::BP] = cursor.bp;
            header.registers[register::BX] = cursor.bx;
            header.known_registers = cursor.known | 1 << register::IP | 1 << register::SP;
            header.is_exact = cursor.is_exact as u8;
        }
    }
}

#[inline(always)]
fn depth_limit() -> u32 {
    let one_in = setting!(check_one_in);
    // SAFETY: the helper has no arguments.
    if one_in != 0 && unsafe { bpf_get_prandom_u32() }.is_multiple_of(one_in) {
        return MAX_WALKED_FRAMES as u32;
    }
    setting!(max_depth).min(MAX_WALKED_FRAMES as u32)
}

extern "C" fn visit_frame(_index: u32, scratch: &mut &mut Scratch) -> u64 {
    let Scratch { header, frames, walk, .. } = &mut **scratch;
    if fresh(&walk.window.loads) >= MAX_PAGE_LOADS {
        return STOP;
    }
    let address = walk.cursor.code_address();
    if address != walk.rule_address {
        walk.find_rule(address);
    }
    let position =
        usize::from(fresh(&header.kernel_frames)) + usize::from(fresh(&header.user_frames));
    let Some(place) = frames.get_mut(position) else { return STOP };
    *place = bytemuck::cast(Frame::new(address, walk.cursor.sp));
    header.ending = match walk.cursor.step(fresh(&walk.rule), &mut walk.window) {
        Ok(()) => {
            header.user_frames = fresh(&header.user_frames).wrapping_add(1);
            return GO_ON;
        }
        Err(Stop::Miss) => return STOP,
        Err(Stop::Root) => ending::ROOT,
        Err(Stop::Unreadable) => ending::NOT_RESIDENT,
    };
    header.user_frames = fresh(&header.user_frames).wrapping_add(1);
    STOP
}

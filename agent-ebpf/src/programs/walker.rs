//! Walking the user stack for as long as the agent has supplied rules.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::helpers::generated::{bpf_get_prandom_u32, bpf_loop, bpf_probe_read_user};
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::register;
use rootward_ebpf::guess::Code;
use rootward_ebpf::record::{Ending, Header, MAX_WALKED_FRAMES, PackedFrame};
use rootward_ebpf::rule::Rule;
use rootward_ebpf::runtime::jvm::{self, note::Note};
use rootward_ebpf::tables::{self, ProcessRanges, ProcessSlot, Range, RuleCache, Tables, WAYS};
use rootward_ebpf::walk::{Cursor, Operands, Stack, Stop};

use crate::maps::{self, BLOCKS, GUESSES, LONG_RULES, PROCESSES, RANGES, ROWS, fresh, setting};
use crate::runtime::jit::{UNDESCRIBED, visit_jit_frame};
use crate::sample::Scratch;
use crate::task::Task;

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
    pub cursor: Cursor,
    pub ranges: ProcessRanges,
    /// The last range and rule found: neighbouring frames mostly share one, recursion both.
    range: Range,
    rule_address: u64,
    rule: Rule,
    /// Where `rule` is a miss, a guess may stand in for it.
    guess: Rule,
    guess_address: u64,
    pub callee: Cursor,
    operands: Operands,
    /// So many of the words among the user frames are notes.
    pub note_words: u16,
    pub jvm: jvm::Walker,
    pub page: StackPage,
    recent_rules: RuleCache,
}

/// One page of the stack. A helper call for each word would cost far more.
#[repr(C)]
pub struct StackPage {
    start: u64,
    loads: u64,
    words: [u64; PAGE_BYTES as usize / 8],
}

impl StackPage {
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

impl Stack for StackPage {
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

pub struct UserCode;

impl Code for UserCode {
    #[inline(always)]
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let mut words = MaybeUninit::<[u64; N]>::uninit();
        // SAFETY: the helper checks the source and always fills the words, whose size it is given.
        unsafe {
            let error = bpf_probe_read_user(words.as_mut_ptr().cast(), 8 * N as u32, address as _);
            (error == 0).then(|| words.assume_init())
        }
    }

    #[inline(always)]
    fn follows_call(&mut self, address: u64) -> bool {
        follows_call(address) != 0
    }
}

pub struct Maps;

impl Tables for Maps {
    #[inline(always)]
    fn process_slots(&self) -> u32 {
        setting!(sizes.process_slots)
    }

    #[inline(always)]
    fn block_slots(&self) -> u32 {
        setting!(sizes.block_slots)
    }

    #[inline(always)]
    fn process_sequence(&self, slot: u32) -> u32 {
        maps::value(&PROCESSES, slot).map_or(0, |slot| fresh(&slot.sequence))
    }

    #[inline(always)]
    fn process(&self, slot: u32) -> ProcessSlot {
        maps::value(&PROCESSES, slot).map_or_else(ProcessSlot::default, |slot| fresh(slot))
    }

    #[inline(always)]
    fn range(&self, index: u32) -> Range {
        maps::value(&RANGES, index).map_or_else(Range::default, |range| *range)
    }

    #[inline(always)]
    fn block_slot(&self, index: u32) -> [u64; 2] {
        maps::value(&BLOCKS, index).map_or([0; 2], |slot| [fresh(&slot[0]), fresh(&slot[1])])
    }

    #[inline(always)]
    fn row(&self, index: u32) -> u64 {
        maps::value(&ROWS, index).map_or(0, |row| fresh(row))
    }

    #[inline(always)]
    fn guesses(&self, slot: u32) -> [u64; WAYS as usize] {
        maps::value(&GUESSES, slot).map_or_else(Default::default, |it| it.each_ref().map(fresh))
    }
}

// These are exported, so that the verifier checks each once and not at every call.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ranges(first: u32, count: u32, address: u64) -> u32 {
    tables::find_range(&Maps, first, count, address)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_rules(start: u64, first_page: u32, binary: u32, address: u64) -> u32 {
    tables::find_rule(&Maps, &Range { start, end: 0, first_page, binary }, address).0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_stack_start() -> u64 {
    Task::current().stack_start()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn follows_call(address: u64) -> u32 {
    UserCode.call_before(address).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_user_stack(slot: u32) -> u32 {
    Scratch::at(slot).map(Scratch::walk_stack::<false>).is_some().into()
}

/// Gives [`GO_ON`] or [`STOP`].
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn visit_unusual_frame(slot: u32) -> u64 {
    let Some(Scratch { header, walk, .. }) = Scratch::at(slot) else { return STOP };
    let outcome = walk.leave_unusual_frame(header);
    count_frame(header, outcome)
}

impl Walk {
    #[inline(never)]
    fn find_rule(&mut self, address: u64) {
        self.rule_address = address;
        self.rule = self.recent_rules.get(&self.ranges, address);
        if fresh(&self.rule) != Rule::MISS {
            return;
        }
        if !self.range.contains(address) {
            self.range = Maps.range(search_ranges(self.ranges.first, self.ranges.count, address));
        }
        let range = fresh(&self.range);
        if range.contains(address) {
            self.rule = Rule(search_rules(range.start, range.first_page, range.binary, address));
            self.recent_rules.insert(&self.ranges, address, self.rule);
        }
    }

    #[inline(never)]
    fn find_guess(&mut self, pid: u32) {
        self.guess_address = self.rule_address;
        let key = (self.range.contains(self.rule_address)).then(|| {
            self.cursor.guess_key((setting!(seed).into(), pid), &self.range, &mut UserCode)
        });
        self.guess =
            key.flatten().map_or(Rule::MISS, |key| key.find(self.cursor.ip, &Maps, &mut UserCode));
    }

    /// For all but an ordinary frame with unwind information.
    #[inline(always)]
    fn leave_unusual_frame(&mut self, header: &Header) -> Result<(), Stop> {
        if fresh(&self.rule) == Rule::MISS && self.guess_address != self.rule_address {
            self.find_guess(header.pid);
        }
        self.callee = self.cursor;
        let rule = if fresh(&self.rule) == Rule::MISS { fresh(&self.guess) } else { self.rule };
        if let Some(index) = rule.long_index() {
            let rule = maps::value(&LONG_RULES, index).ok_or(Stop::Miss)?;
            let is_first = fresh(&header.sections.user_frames) == self.note_words;
            self.operands.set(&self.cursor, is_first.then_some(&header.stack.registers));
            self.operands.step(rule, &mut self.cursor, &mut self.page)?;
        } else {
            let outcome = self.cursor.step(rule, &mut self.page);
            // What a guess cannot read may not be part of the stack at all.
            outcome
                .map_err(|stop| if fresh(&self.rule) == Rule::MISS { Stop::Miss } else { stop })?;
        }
        match fresh(&self.rule) {
            Rule::MISS => self.cursor.check_guess(&self.callee, &mut UserCode),
            _ => Ok(()),
        }
    }
}

impl Scratch {
    /// Leaves the header as it is if nothing is gained.
    #[inline(always)]
    pub fn walk_stack<const KNOWS_JITS: bool>(&mut self) {
        let Header { pid, image, .. } = &self.header;
        let Some(ranges) = ProcessRanges::find(&Maps, *pid, image, || read_stack_start()) else {
            self.is_urgent = 1;
            return;
        };
        if self.header.is_unstarted_thread() {
            return;
        }
        let (header, walk) = (&mut self.header, &mut self.walk);
        header.stack.as_of = ranges.as_of;
        walk.ranges = ranges;
        walk.range.end = walk.range.start;
        (walk.rule_address, walk.rule) = (0, Rule::MISS);
        (walk.guess_address, walk.guess) = (0, Rule::MISS);
        (walk.page.start, walk.page.loads) = (StackPage::EMPTY, 0);
        walk.cursor = Cursor::at_leaf(&header.stack);
        walk.note_words = 0;
        if KNOWS_JITS {
            walk.jvm.start(&header.stack.registers);
        }
        let limit = depth_limit();
        let (visit, mut context) = (visit_frame::<KNOWS_JITS> as *mut c_void, ptr::from_mut(self));
        // SAFETY: `visit_frame` takes a pointer to a pointer to the scratch space.
        unsafe { bpf_loop(limit, visit, (&raw mut context).cast(), 0) };
        if !self.walk.ranges.is_unchanged(&Maps) {
            (self.header.sections.user_frames, self.header.stack.ending) = (0, Ending::HandedOver);
        } else if fresh(&self.header.stack.ending) == Ending::HandedOver {
            self.stop_early(limit);
        }
    }

    #[inline(always)]
    fn stop_early(&mut self, limit: u32) {
        let (header, Walk { cursor, range, note_words, .. }) = (&mut self.header, &self.walk);
        // The agent reads generated code from the process, which may soon change it, or exit.
        self.is_urgent |= u64::from(range.binary == Range::GENERATED);
        // A JVM's frames keep their notes, which are of the time of the sample.
        let has_notes = *note_words > Note::WORDS;
        let frames = header.sections.user_frames.wrapping_sub(*note_words);
        if u32::from(frames) >= limit.max(setting!(max_depth)) {
            header.stack.ending = Ending::MaxDepth;
        } else if !has_notes
            && cursor.sp.wrapping_sub(header.stack.registers[register::SP]) < RESTART_WITHIN_BYTES
        {
            header.sections.user_frames = 0;
        } else {
            cursor.hand_over(&mut header.stack);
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

extern "C" fn visit_frame<const KNOWS_JITS: bool>(_index: u32, scratch: &mut &mut Scratch) -> u64 {
    let Scratch { header, frames, walk, slot, .. } = &mut **scratch;
    if fresh(&walk.page.loads) >= MAX_PAGE_LOADS {
        return STOP;
    }
    let address = walk.cursor.code_address();
    if address != walk.rule_address {
        walk.find_rule(address);
    }
    let position = usize::from(fresh(&header.sections.kernel_frames))
        + usize::from(fresh(&header.sections.user_frames));
    let Some(place) = frames.get_mut(position) else { return STOP };
    *place = bytemuck::cast(PackedFrame::new(address, walk.cursor.sp));
    let rule = fresh(&walk.rule);
    match rule.base() {
        Some(_) => count_frame(header, walk.cursor.leave_frame(rule, &mut walk.page)),
        None => {
            let is_generated = fresh(&walk.range.binary) == Range::GENERATED;
            let outcome = match (is_generated, fresh(&walk.ranges.jvm)) {
                (false, _) => UNDESCRIBED,
                (true, _) if KNOWS_JITS => visit_jit_frame(*slot, walk.ranges.jvm),
                (true, 0) => UNDESCRIBED,
                (true, _) => return STOP,
            };
            let outcome = match outcome {
                UNDESCRIBED => visit_unusual_frame(*slot),
                outcome => outcome,
            };
            // The verifier wants to see that a callback returns 0 or 1.
            fresh(&outcome) & STOP
        }
    }
}

#[inline(always)]
pub fn count_frame(header: &mut Header, outcome: Result<(), Stop>) -> u64 {
    header.stack.ending = match outcome {
        Ok(()) => {
            header.sections.user_frames = fresh(&header.sections.user_frames).wrapping_add(1);
            return GO_ON;
        }
        Err(Stop::Miss) => return STOP,
        Err(Stop::Root) => Ending::Root,
        Err(Stop::Unreadable) => Ending::NotResident,
    };
    header.sections.user_frames = fresh(&header.sections.user_frames).wrapping_add(1);
    STOP
}

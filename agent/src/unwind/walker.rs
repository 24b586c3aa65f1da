//! From a sample's registers to its root.

mod entry;
mod guess;
mod jvm;
mod v8;

use rootward_ebpf::record::{Header, IpSource};

pub use self::entry::JitEntry;
use self::jvm::JvmWalk;
use super::registers::Registers;
use super::{End, Frame, Guess, JvmStack, Memory, Truncation, UnwindInfoCache};
use crate::process::{Code, Mapping, Process};
use crate::unwind_info::{Row, UnwindPlan};

pub struct Unwound {
    pub end: End,
    /// The guesses that held, for the kernel to repeat.
    pub guesses: Vec<Guess>,
    /// Whether it passed a frame that the kernel can have no rule for.
    pub needs_agent: bool,
    /// Whether it met generated code in a process that has V8.
    pub runs_v8: bool,
}

pub struct Walker<'a, M> {
    stack: &'a mut M,
    /// The process's memory as it is now, for generated code.
    live: &'a mut dyn Memory,
    process: &'a Process,
    cache: &'a mut UnwindInfoCache,
    jvm: Option<JvmWalk<'a>>,
    jit: Option<&'a dyn JitEntry>,
    time: u64,
    guesses: Vec<Guess>,
    needs_agent: bool,
    /// None until generated code is met.
    runs_v8: Option<bool>,
    /// The stack pointers to which a frame led down, by which a cycle is seen.
    lower_stacks: foldhash::HashSet<u64>,
}

impl<'a, M: Memory> Walker<'a, M> {
    pub fn new(
        stack: &'a mut M,
        live: &'a mut dyn Memory,
        process: &'a Process,
        cache: &'a mut UnwindInfoCache,
        jvm: Option<&'a mut JvmStack>,
    ) -> Self {
        let jvm = jvm.map(JvmWalk::new);
        let (jit, time, guesses, needs_agent, runs_v8, lower_stacks) = Default::default();
        Self {
            stack,
            live,
            process,
            cache,
            jvm,
            jit,
            time,
            guesses,
            needs_agent,
            runs_v8,
            lower_stacks,
        }
    }

    pub fn with_jit(self, jit: Option<&'a dyn JitEntry>) -> Self {
        Self { jit, ..self }
    }

    /// Adds frames to `frames`, from the one in the header's registers on, until there are `limit`.
    pub fn unwind(mut self, header: &Header, limit: usize, frames: &mut Vec<Frame>) -> Unwound {
        let registers = Registers::of(&header.stack);
        self.time = header.time;
        self.jvm.iter_mut().for_each(|jvm| jvm.start(&registers));
        let end = if header.is_unstarted_thread() {
            frames.push(registers.frame());
            End::Root
        } else {
            self.walk(registers, limit, frames).map_or_else(End::Truncated, |()| End::Root)
        };
        let runs_v8 = self.runs_v8 == Some(true);
        Unwound { end, guesses: self.guesses, needs_agent: self.needs_agent, runs_v8 }
    }

    fn walk(
        &mut self,
        mut registers: Registers,
        limit: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<(), Truncation> {
        let mut last: Option<&Mapping> = None;
        loop {
            let frame = registers.frame();
            if registers.ip() == 0 && self.may_be_bottom(&registers) {
                return Ok(());
            }
            if frames.len() >= limit {
                return Err(Truncation::MaxDepth);
            }
            let same = last.filter(|last| (last.start..last.end).contains(&frame.address));
            last = same.or_else(|| self.process.mappings.find(frame.address));
            let Some(mapping) = last else {
                frames.extend(registers.is_exact().then_some(frame));
                return Err(Truncation::UnknownCode);
            };
            frames.push(frame);
            if matches!(mapping.module.code, Code::Generated) {
                registers = match self.leave_jvm_frame(&registers, mapping, frames) {
                    Some(caller) => caller?,
                    None => self.leave_generated(&registers, mapping)?,
                };
                continue;
            }
            if !registers.is_exact()
                && self.resumes_in_v8(&registers)
                && !self.may_return_to(registers.ip())
            {
                self.needs_agent = true;
                registers = registers.follow_row(&Row::by_frame_pointer(), self.stack)?;
                continue;
            }
            registers = match self.cache.plan(mapping, frame.address, registers.is_exact()) {
                UnwindPlan::Root => return Ok(()),
                UnwindPlan::Planted => {
                    frames.pop();
                    if !self.may_be_bottom(&registers) {
                        return Err(Truncation::BadUnwindInfo);
                    }
                    frames.push(Frame { address: registers.ip(), ..frame });
                    return Ok(());
                }
                UnwindPlan::Signal => registers.leave_signal_frame(self.stack)?,
                UnwindPlan::StackSwitch => registers.follow_frame_pointer(self.stack)?,
                UnwindPlan::Row(row) => {
                    self.needs_agent |= !row.is_for_kernel();
                    let caller = registers.follow_row(row, self.stack)?;
                    let caller = self.overrule(&registers, caller, mapping);
                    self.check_progress(&registers, caller)?
                }
                UnwindPlan::Interruption(row) => {
                    let row = row.clone();
                    self.leave_interruption(&registers, &row)?
                }
                UnwindPlan::Guess(row) => {
                    let row = row.clone();
                    self.leave_undescribed(&registers, mapping, Some(&row))?
                }
                UnwindPlan::Unknown => self.leave_undescribed(&registers, mapping, None)?,
            };
        }
    }

    /// Code that switches stacks marks its frame as a signal's, so that debuggers accept the jump.
    fn leave_interruption(
        &mut self,
        callee: &Registers,
        row: &Row,
    ) -> Result<Registers, Truncation> {
        self.needs_agent |= !row.is_for_kernel();
        let mut caller = callee.follow_row(row, self.stack)?;
        if !self.may_return_to(caller.ip()) {
            caller.ip_source = IpSource::Interrupted;
        }
        self.check_progress(callee, caller)
    }

    /// A caller may lie on a lower stack, but no stack leads back to itself.
    fn check_progress(
        &mut self,
        callee: &Registers,
        caller: Registers,
    ) -> Result<Registers, Truncation> {
        // `vfork` has popped its return address.
        let is_stuck = caller.sp() == callee.sp() && !callee.is_exact();
        let is_cycle = caller.sp() <= callee.sp() && !self.lower_stacks.insert(caller.sp());
        if is_stuck || is_cycle { Err(Truncation::BadUnwindInfo) } else { Ok(caller) }
    }
}

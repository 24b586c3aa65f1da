//! From a sample's registers to its root.

use crate::arch::register;
use rootward_ebpf::record::{Header, IpSource};
use rootward_ebpf::walk::is_plausible_frame_pointer;

use super::registers::Registers;
use super::{End, Frame, Memory, Truncation, UnwindInfoCache};
use crate::process::{Code, Mapping, Mappings};
use crate::unwind_info::UnwindPlan;

/// musl's start-up code lies this close above a frame that never returns, and so cannot be scanned.
const WORDS_SEARCHED_FOR_A_ROOT: u64 = 8;

/// Adds frames to `frames`, from the one in the header's registers on, until there are `limit`.
pub fn unwind(
    header: &Header,
    memory: &mut impl Memory,
    mappings: &Mappings,
    cache: &mut UnwindInfoCache,
    limit: usize,
    frames: &mut Vec<Frame>,
) -> End {
    let registers = Registers::of(&header.stack);
    if header.is_unstarted_thread() {
        frames.push(registers.frame());
        return End::Root;
    }
    let mut walker = Walker { memory, mappings, cache };
    walker.walk(registers, limit, frames).map_or_else(End::Truncated, |()| End::Root)
}

struct Walker<'a, M> {
    memory: &'a mut M,
    mappings: &'a Mappings,
    cache: &'a mut UnwindInfoCache,
}

impl<M: Memory> Walker<'_, M> {
    fn walk(
        &mut self,
        mut frame: Registers,
        limit: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<(), Truncation> {
        let mut last: Option<&Mapping> = None;
        loop {
            let step = frame.frame();
            // Only then can an odd end be believed.
            let is_certain = frame.ip_source == IpSource::UnwindInfo;
            if frame.ip() == 0 && is_certain {
                return Ok(());
            }
            if frames.len() >= limit {
                return Err(Truncation::MaxDepth);
            }
            let same = last.filter(|last| (last.start..last.end).contains(&step.address));
            last = same.or_else(|| self.mappings.find(step.address));
            let Some(mapping) = last else {
                frames.extend(frame.is_exact().then_some(step));
                return Err(Truncation::UnknownCode);
            };
            frames.push(step);
            let description = self.cache.describe(mapping, step.address, frame.is_exact());
            frame = match description {
                UnwindPlan::Root => return Ok(()),
                UnwindPlan::Planted if is_certain => {
                    frames.pop();
                    frames.push(Frame { address: frame.ip(), ..step });
                    return Ok(());
                }
                UnwindPlan::Signal => frame.leave_signal_frame(self.memory)?,
                UnwindPlan::StackSwitch => frame.follow_frame_pointer(self.memory)?,
                UnwindPlan::Row(row) => {
                    let caller = frame.follow_row(row, self.memory)?;
                    // `vfork` has popped its return address, and `longjmp` goes where it likes.
                    let is_stuck = caller.sp() <= frame.sp() && !frame.is_exact();
                    if is_stuck { Err(Truncation::BadUnwindInfo) } else { Ok(caller) }?
                }
                UnwindPlan::Guess(row) => match frame.follow_row(row, self.memory) {
                    Ok(caller) if caller.sp() > frame.sp() && self.is_caller(&caller) => {
                        Registers { ip_source: IpSource::Heuristic, ..caller }
                    }
                    Err(cut) if cut.is_repairable() && self.is_at_edge(&frame) => return Err(cut),
                    _ => self.leave_undescribed(&frame, mapping)?,
                },
                UnwindPlan::Planted | UnwindPlan::Unknown => {
                    self.leave_undescribed(&frame, mapping)?
                }
            };
        }
    }

    fn is_caller(&mut self, frame: &Registers) -> bool {
        let mapping = self.mappings.find(frame.frame().address);
        mapping.is_some_and(|mapping| self.cache.may_return_to(mapping, frame.ip()))
    }

    fn is_at_edge(&mut self, frame: &Registers) -> bool {
        self.memory.word(frame.sp()).is_err()
    }

    fn leave_undescribed(
        &mut self,
        frame: &Registers,
        mapping: &Mapping,
    ) -> Result<Registers, Truncation> {
        let mut cut = match mapping.module.code {
            Code::Unreadable => Truncation::UnreadableBinary,
            _ => Truncation::NoUnwindInfo,
        };
        if frame.get(register::BP).is_ok_and(|bp| is_plausible_frame_pointer(bp, frame.sp())) {
            match frame.follow_frame_pointer(self.memory) {
                Ok(caller) if self.is_caller(&caller) => return Ok(caller),
                Err(Truncation::CopyBudget) => cut = Truncation::CopyBudget,
                _ => {}
            }
        }
        self.root_just_above(frame).ok_or(cut)
    }

    fn root_just_above(&mut self, frame: &Registers) -> Option<Registers> {
        (0..WORDS_SEARCHED_FOR_A_ROOT).find_map(|word| {
            let caller =
                Registers::returning(frame.sp().wrapping_add(8 * word), self.memory).ok()?;
            let address = caller.frame().address;
            let description = self.cache.describe(self.mappings.find(address)?, address, false);
            (*description == UnwindPlan::Root && self.is_caller(&caller)).then_some(caller)
        })
    }
}

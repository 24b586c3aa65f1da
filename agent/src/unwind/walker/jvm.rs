//! Leaving a frame in a JVM's code cache, by the step that the kernel takes.

use rootward_ebpf::runtime::jvm::{self, Step};
use rootward_ebpf::walk::{Cursor, KNOWS_BP, Stack};

use super::Walker;
use crate::arch::register;
use crate::process::Mapping;
use crate::unwind::registers::Registers;
use crate::unwind::{Frame, JvmStack, LiveJvm, Memory, Truncation};

pub(super) struct JvmWalk<'a> {
    stack: &'a mut JvmStack,
    walker: Box<jvm::Walker>,
}

impl<'a> JvmWalk<'a> {
    pub fn new(stack: &'a mut JvmStack) -> Self {
        Self { stack, walker: bytemuck::zeroed_box() }
    }

    pub fn start(&mut self, first: &Registers) {
        self.walker.start(&std::array::from_fn(|number| first.get(number).unwrap_or(0)));
    }
}

/// Keeps the reason why a word could not be read.
struct Words<'a, M>(&'a mut M, Option<Truncation>);

impl<M: Memory> Stack for Words<'_, M> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.0.word(address).inspect_err(|&why| self.1 = Some(why)).ok()
    }
}

impl<M: Memory> Walker<'_, M> {
    /// `callee` is the last of `frames`. None if it is not in a code cache.
    pub(super) fn leave_jvm_frame(
        &mut self,
        callee: &Registers,
        mapping: &Mapping,
        frames: &mut [Frame],
    ) -> Option<Result<Registers, Truncation>> {
        let JvmWalk { stack: JvmStack { layout, notes, has_late_notes, .. }, walker } =
            self.jvm.as_mut()?;
        layout.holds(callee.ip()).then_some(())?;
        let mut cursor = Cursor {
            ip: callee.ip(),
            sp: callee.sp(),
            bp: callee.values[register::BP],
            bx: callee.values[register::BX],
            known: callee.known & KNOWS_BP,
            ip_source: callee.ip_source,
        };
        let mut words = Words(self.stack, None);
        let step = walker.step(layout, &mut cursor, &mut words, &mut LiveJvm(self.live));
        *has_late_notes = true;
        notes.push((frames.len() - 1, walker.note));
        frames.last_mut()?.address = walker.address;
        Some(match (step, words.1) {
            (Step::Left, _) => Ok(Registers::at(&cursor)),
            (Step::Frozen, _) => Err(Truncation::FramesOnHeap),
            (_, Some(Truncation::CopyBudget)) => Err(Truncation::CopyBudget),
            (Step::Undescribed, _) if callee.is_exact() || self.may_return_to(callee.ip()) => {
                self.leave_generated(callee, mapping)
            }
            (Step::Stuck, _) => Err(Truncation::BadRuntimeFrames),
            (Step::Undescribed, _) => Err(Truncation::NoUnwindInfo),
        })
    }
}

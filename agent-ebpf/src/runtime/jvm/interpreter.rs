//! The frames of HotSpot's template interpreter.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use super::note::{Note, STAMP_BITS};
use super::{Caller, Vm, Walker};
use crate::record::IpSource;
use crate::runtime::{Fields, mix};
use crate::walk::{Cursor, KNOWS_BP, Stack};

/// Slots of a frame, in bytes below `rbp`.
const SENDER_SP: u64 = 8;
/// The stack pointer while the frame calls a Java method, and else 0.
const LAST_SP: u64 = 16;
const METHOD: u64 = 24;
/// `push %rax; push %rbp; mov %rsp, %rbp`
const FRAMING_BYTES: u64 = 5;
/// The code that pushes the rest of the slots is no longer.
const FILLING_BYTES: u64 = 160;

/// What the walk needs of a `Method`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MethodIdentity {
    address: u64,
    pub stamp: u64,
    hash: u64,
    /// The address of its bytecode.
    pub code: u64,
    pub code_bytes: u64,
    pub constants: u64,
    pub class: u64,
    pub class_name: u64,
    pub const_method: Fields<8>,
}

impl MethodIdentity {
    #[inline(always)]
    pub(super) fn forget(&mut self) {
        self.address = 0;
    }

    /// The stamp rests on the random hash that HotSpot gives a class's name, so a method that takes
    /// an unloaded one's place has another.
    #[inline(always)]
    pub fn read(&mut self, layout: &Layout, method: u64, vm: &mut impl Vm) -> Option<()> {
        (method != 0 && method.is_multiple_of(8)).then_some(())?;
        if method == self.address {
            return Some(());
        }
        self.forget();
        let [start] = vm.words(method.wrapping_add(layout.const_method.into()))?;
        vm.read(start, &mut self.const_method.0, layout.const_method_bytes.into()).then_some(())?;
        self.code = start.wrapping_add(layout.const_method_bytes.into());
        self.code_bytes = (self.const_method.int(layout.code_size.into()) as u16).into();
        self.constants = self.const_method.word(layout.constants.into());
        [self.class] = vm.words(self.constants.wrapping_add(layout.pool_holder.into()))?;
        [self.class_name] = vm.words(self.class.wrapping_add(layout.class_name.into()))?;
        // The JVM may never touch a name in its class archive, and never frees one either.
        let [symbol] = vm.words(self.class_name).unwrap_or([0]);
        self.hash = symbol >> (layout.symbol_hash % 8 * 8) & 0xffff;
        let name = u64::from(self.const_method.int(layout.name_index.into()) as u16);
        let stamp = mix(mix(self.class_name, self.code), name << 16 | self.code_bytes);
        (self.address, self.stamp) = (method, stamp >> (64 - STAMP_BITS) ^ self.hash);
        Some(())
    }

    /// Whether a walker may have given it this one, with the hash or without.
    pub fn has_stamp(&self, stamp: u64) -> bool {
        stamp == self.stamp || stamp == self.stamp ^ self.hash
    }

    #[inline(always)]
    fn bci(&self, bcp: u64) -> u64 {
        let bci = bcp.wrapping_sub(self.code);
        if bci < self.code_bytes { bci } else { Note::NO_BCI }
    }
}

impl Walker {
    #[inline(always)]
    pub(super) fn find_interpreters_caller(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Option<()> {
        (at.known & KNOWS_BP != 0).then_some(())?;
        let is_resuming = layout.return_entries.contains(at.ip);
        let (mut method, mut bcp) = (0, self.r13);
        if at.ip_source == IpSource::Interrupted && !is_resuming {
            if self.find_caller_on_exit(layout, at, stack, vm).is_some() {
                self.note = Note::TRANSITION;
                return Some(());
            }
            method = self.find_caller_on_entry(layout, at, stack)?;
        } else if !is_resuming {
            // The frames that deoptimization has yet to fill return to where there is no call.
            vm.follows_call(at.ip).then_some(())?;
        }
        let is_complete = method == 0;
        if is_complete {
            (is_resuming || is_innermost(at, stack.word(at.bp.wrapping_sub(LAST_SP))?))
                .then_some(())?;
            (at.bp.wrapping_sub(layout.saved_bcp.into()) >= at.sp).then_some(())?;
            method = stack.word(at.bp.wrapping_sub(METHOD))?;
            self.find_caller_by_frame_pointer(at, stack)?;
            self.caller.sp = stack.word(at.bp.wrapping_sub(SENDER_SP))?;
        }
        self.method.read(layout, method, vm)?;
        if !is_complete {
            bcp = self.method.code;
        } else if is_resuming || self.method.bci(bcp) == Note::NO_BCI {
            bcp = stack.word(at.bp.wrapping_sub(layout.saved_bcp.into()))?;
        }
        self.note = Note::interpreted(method, self.method.stamp, self.method.bci(bcp));
        Some(())
    }

    /// Gives the method whose frame is being built, or 0 if none is. Until then the method is in
    /// `rbx`, and the caller's stack pointer in `r13`.
    #[inline(always)]
    fn find_caller_on_entry(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        stack: &mut impl Stack,
    ) -> Option<u64> {
        let offset = at.ip.wrapping_sub(layout.interpreter.start);
        let Some(entry) = layout.method_entries.iter().find(|entry| {
            let end = u64::from(entry.pushes) + FILLING_BYTES;
            entry.start != 0 && (entry.start.into()..end).contains(&offset)
        }) else {
            return Some(0);
        };
        let (popped, pushes) = (u64::from(entry.popped), u64::from(entry.pushes));
        self.caller = Caller { ip: self.ax, sp: self.r13, bp: at.bp };
        if offset >= pushes + FRAMING_BYTES {
            if at.bp.wrapping_sub(at.sp) > layout.saved_bcp.into() {
                return Some(0);
            }
            self.find_caller_by_frame_pointer(at, stack)?;
            self.caller.sp = match at.bp == at.sp {
                true => self.r13,
                false => stack.word(at.bp.wrapping_sub(SENDER_SP))?,
            };
        } else if offset < popped {
            self.caller.ip = stack.word(at.sp)?;
        }
        Some(at.bx).filter(|&method| method != 0)
    }

    /// A method ends with `leave; pop %r13; mov %rbx, %rsp`, and jumps to `r13` soon after.
    #[inline(always)]
    fn find_caller_on_exit(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Option<()> {
        const POP_R13: u64 = 0x5d41;
        const MOV_SP_BX: u64 = 0xe3_8b48;
        let [code] = vm.words(at.ip)?;
        self.caller = Caller { ip: self.r13, sp: at.bx, bp: at.bp };
        if code & 0xff_ffff_ffff == MOV_SP_BX << 16 | POP_R13 {
            self.caller.ip = stack.word(at.sp)?;
        } else if code & 0xff_ffff != MOV_SP_BX {
            self.caller.sp = at.sp;
        }
        (layout.holds(self.caller.ip) && self.caller.sp == at.bx).then_some(())
    }
}

/// Compiled code may leave `rbp` alone, so while the interpreter has no frame of its own, `rbp` may
/// be that of a frame far out. Such a frame is at a call, with a stack pointer that is not ours.
#[inline(always)]
fn is_innermost(at: &Cursor, last_sp: u64) -> bool {
    // Since JDK 21 it counts words from `rbp`.
    let is_relative = (last_sp as i64) < 0;
    let address = if is_relative { at.bp.wrapping_add(last_sp.wrapping_mul(8)) } else { last_sp };
    last_sp == 0 || address.wrapping_sub(at.sp) <= 8
}

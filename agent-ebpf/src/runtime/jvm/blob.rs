//! Compiled methods and stubs, which HotSpot calls code blobs.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use super::note::{Note, Place};
use super::{Caller, Vm, Walker};
use crate::guess::Code;
use crate::record::IpSource;
use crate::runtime::Fields;
use crate::walk::{Cursor, Stack};

/// Each goes back by up to 254 segments, which serves a blob of 1 MiB.
const MAX_HOPS: u32 = 64;
const FREE_SEGMENT: u8 = 0xff;
/// An adapter makes room for at most 255 arguments.
const MAX_ARGUMENT_BYTES: u64 = 8 * 260;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Blob {
    start: u64,
    bytes: u64,
    is_nmethod: u64,
    header: Fields<64>,
}

impl Blob {
    #[inline(always)]
    pub fn forget(&mut self) {
        (self.bytes, self.is_nmethod) = (0, 0);
    }

    #[inline(always)]
    pub fn is_nmethod(&self) -> bool {
        self.is_nmethod != 0
    }

    /// Makes this the blob that holds `address`, if one does.
    #[inline(always)]
    pub fn find(&mut self, layout: &Layout, address: u64, vm: &mut impl Vm) -> bool {
        if address.wrapping_sub(self.start) < self.bytes {
            return true;
        }
        self.forget();
        self.start = vm.blob_start(layout, address);
        if self.start == 0 || !vm.read(self.start, &mut self.header.0, layout.nmethod_bytes.into())
        {
            return false;
        }
        self.bytes = self.field(layout.blob_size).into();
        self.is_nmethod =
            (self.field(layout.blob_header_size) as u16 == layout.nmethod_bytes).into();
        address.wrapping_sub(self.start) < self.bytes
    }

    #[inline(always)]
    fn field(&self, offset: u16) -> u32 {
        self.header.int(offset.into()) as u32
    }

    #[inline(always)]
    pub fn is_deopt_handler(&self, layout: &Layout, ip: u64) -> bool {
        let base = self.start.wrapping_mul(layout.handlers_are_offsets.into());
        let is_at = |&field: &u16| self.field(field) == ip.wrapping_sub(base) as u32;
        self.is_nmethod() && layout.deopt_handlers.iter().any(is_at)
    }
}

/// Gives 0 if `address` lies in no block that is in use.
#[inline(always)]
pub fn start_of_blob(layout: &Layout, address: u64, vm: &mut impl Code) -> u64 {
    let Some(heap) = layout.heaps.iter().find(|it| it.reserved.contains(address)) else { return 0 };
    let shift = layout.log2_segment_bytes % 64;
    let mut segment = address.wrapping_sub(heap.reserved.start) >> shift;
    for _ in 0..MAX_HOPS {
        // An aligned word never reaches into a page that is yet to be committed.
        let place = heap.segment_map.wrapping_add(segment);
        let Some([word]) = vm.words(place & !7) else { break };
        match (word >> (place % 8 * 8)) as u8 {
            0 => {
                let block = heap.reserved.start.wrapping_add(segment << shift);
                return block.wrapping_add(layout.heap_block_bytes.into());
            }
            FREE_SEGMENT => break,
            back => segment = segment.wrapping_sub(back.into()),
        }
    }
    0
}

impl Walker {
    #[inline(always)]
    pub(super) fn find_blobs_caller(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Option<()> {
        self.blob.find(layout, self.address, vm).then_some(())?;
        let is_interrupted = at.ip_source == IpSource::Interrupted;
        let frame_bytes =
            8 * i64::from(self.blob.field(layout.blob_frame_size) as i32).max(0) as u64;
        if !self.blob.is_nmethod() {
            self.note = Note::stub(self.address.wrapping_sub(self.blob.start));
            if is_interrupted {
                return self.find_frameless_stubs_caller(layout, at, stack, vm);
            }
            // Stubs that call the JVM know their frame's size, and intrinsics do not.
            (frame_bytes >= 16).then_some(())?;
            return self.find_caller_below(at.sp.wrapping_add(frame_bytes), stack);
        }
        if is_interrupted {
            return self.find_running_methods_caller(layout, at, frame_bytes, stack, vm);
        }
        if self.blob.is_deopt_handler(layout, at.ip) {
            let place = at.sp.wrapping_add(self.blob.field(layout.orig_pc_offset).into());
            self.address = stack.word(place)?.wrapping_sub(1);
            (self.address.wrapping_sub(self.blob.start) < self.blob.bytes).then_some(())?;
        }
        self.note_compiled(layout, Place::Call);
        (frame_bytes >= 16).then_some(())?;
        self.find_caller_below(at.sp.wrapping_add(frame_bytes), stack)
    }

    #[inline(always)]
    fn note_compiled(&mut self, layout: &Layout, place: Place) {
        let offset = self.address.wrapping_sub(self.blob.start);
        self.note = Note::compiled(self.blob.field(layout.compile_id), offset, place);
    }

    /// A complete frame keeps the stack aligned to 16 bytes, and a call upsets that.
    #[inline(always)]
    fn find_running_methods_caller(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        frame_bytes: u64,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Option<()> {
        self.note_compiled(layout, Place::Body);
        if !at.sp.is_multiple_of(16) {
            self.caller = Caller { ip: stack.word(at.sp)?, sp: at.sp.wrapping_add(8), bp: at.bp };
            // Otherwise the method has pushed something.
            layout.holds(self.caller.ip).then_some(())?;
            self.note_compiled(layout, Place::Edge);
            return Some(());
        }
        let [before, next] = vm.words(at.ip.wrapping_sub(8))?;
        if has_only_bp(before, next) {
            self.note_compiled(layout, Place::Edge);
            return self.find_caller_below(at.sp.wrapping_add(16), stack);
        }
        (frame_bytes >= 16).then_some(())?;
        self.find_caller_below(at.sp.wrapping_add(frame_bytes), stack)?;
        if bp_is_stored_at(next) == frame_bytes - 16 {
            self.note_compiled(layout, Place::Edge);
            self.caller.bp = at.bp;
        }
        Some(())
    }

    /// For the stubs that end with a jump to the callee.
    #[inline(always)]
    fn find_frameless_stubs_caller(
        &mut self,
        layout: &Layout,
        at: &Cursor,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Option<()> {
        let [name] = vm.words(self.blob.header.word(layout.blob_name.into()))?;
        let is = |start: &[u8; 8]| name == u64::from_le_bytes(*start);
        let on_top = stack.word(at.sp)?;
        self.caller = Caller { ip: on_top, sp: at.sp.wrapping_add(8), bp: at.bp };
        if is(b"vtable c") || is(b"InlineCa") {
            return Some(());
        }
        (is(b"I2C/C2I ") || is(b"MethodHa")).then_some(())?;
        self.note = Note::TRANSITION;
        // While an adapter moves the arguments, the return address is in `rax`, and the caller's
        // stack pointer in `r13`.
        if layout.holds(self.ax) {
            // Either may be left over from an earlier call.
            (on_top == self.ax || !layout.holds(on_top)).then_some(())?;
            let is_saved = self.r13.wrapping_sub(at.sp) < MAX_ARGUMENT_BYTES;
            (self.caller.ip, self.caller.sp) = (self.ax, if is_saved { self.r13 } else { at.sp });
        }
        Some(())
    }
}

/// From the bytes around an instruction: whether `rbp` is all that the frame holds.
#[inline(always)]
fn has_only_bp(before: u64, next: u64) -> bool {
    const PUSH_BP: u64 = 0x55;
    const POP_BP: u64 = 0x5d;
    const MOV_BP_SP: u64 = 0xec_8b48;
    /// With a constant of one byte or of four.
    const SUB_SP: u64 = 0xec_8348;
    let (is_mov, is_sub) = (next & 0xff_ffff == MOV_BP_SP, next & 0xff_ffff | 0x200 == SUB_SP);
    next & 0xff == POP_BP
        || before >> 56 == PUSH_BP && (is_mov || is_sub)
        || before >> 32 == MOV_BP_SP << 8 | PUSH_BP && is_sub
}

/// The offset in `mov %rbp, OFFSET(%rsp)`, with which C2 ends a short prologue.
#[inline(always)]
fn bp_is_stored_at(code: u64) -> u64 {
    match code as u32 {
        0x242c_8948 => 0,
        0x246c_8948 => code >> 32 & 0xff,
        0x24ac_8948 => code >> 32,
        _ => u64::MAX,
    }
}

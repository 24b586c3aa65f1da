//! HotSpot. Its frames lie on the native stack, so this is a step of the native walk. It keeps no
//! rule for any address: it reads the JVM's own description of the code at the moment of the sample.

mod blob;
mod interpreter;
pub mod layout;
pub mod note;

use bytemuck::{Pod, Zeroable};

use self::blob::Blob;
pub use self::blob::start_of_blob;
pub use self::interpreter::MethodIdentity;
use self::layout::Layout;
use self::note::Note;
use crate::arch::{Registers, register};
use crate::guess::Code;
use crate::record::IpSource;
use crate::walk::{Cursor, KNOWS_BP, Stack};

/// The JVM's memory.
pub trait Vm: Code {
    /// Fills the first `bytes` of `into`, or fails.
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool;

    /// [`start_of_blob`], which the kernel makes a function of its own.
    fn blob_start(&mut self, layout: &Layout, address: u64) -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor is at the caller.
    Left,
    /// Only the machine code can tell the way out.
    Undescribed,
    /// The frame is half built or half gone, or a part of it could not be read.
    Stuck,
    /// The callers are on the heap.
    Frozen,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walker {
    /// Of the frame of the last step.
    pub note: Note,
    /// That frame's code address. For one that was deoptimized, it is the address that it had before.
    pub address: u64,
    /// The first frame's stack pointer, and two of its registers that a cursor does not follow.
    leaf_sp: u64,
    ax: u64,
    r13: u64,
    /// The stack pointer of a frame whose callee was itself at a call. Such a frame is complete, so
    /// its size holds.
    settled_sp: u64,
    caller: Caller,
    method: MethodIdentity,
    blob: Blob,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Caller {
    ip: u64,
    sp: u64,
    bp: u64,
}

impl Walker {
    #[inline(always)]
    pub fn start(&mut self, leaf: &Registers) {
        (self.leaf_sp, self.ax, self.r13) = (leaf[register::SP], leaf[register::AX], leaf[13]);
        self.settled_sp = 0;
        self.method.forget();
        self.blob.forget();
    }

    /// For a frame in the code cache. The cursor stays where it is unless the frame is left.
    #[inline(always)]
    pub fn step(
        &mut self,
        layout: &Layout,
        cursor: &mut Cursor,
        stack: &mut impl Stack,
        vm: &mut impl Vm,
    ) -> Step {
        let is_interrupted = cursor.ip_source == IpSource::Interrupted;
        (self.note, self.address) = (Note::UNKNOWN, cursor.code_address());
        if cursor.sp != self.leaf_sp {
            (self.ax, self.r13) = (0, 0);
        }
        if cursor.ip == layout.return_barrier && !is_interrupted {
            self.note = Note::TRANSITION;
            return Step::Frozen;
        }
        let is_interpreted = layout.interpreter.contains(cursor.ip);
        let is_found = if is_interpreted {
            self.find_interpreters_caller(layout, cursor, stack, vm)
        } else if cursor.ip == layout.call_stub_return {
            self.note = Note::TRANSITION;
            self.find_caller_by_frame_pointer(cursor, stack)
        } else {
            self.find_blobs_caller(layout, cursor, stack, vm)
        };
        let is_left = is_found.is_some()
            && self.caller.sp >= cursor.sp
            && (cursor.ip == layout.call_stub_return || self.may_return(layout, cursor, vm));
        if !is_left {
            // Such code ends with a jump, and so shows no way out.
            let is_stuck = is_interpreted || self.note.0[0] == Note::TRANSITION.0[0];
            return if is_stuck { Step::Stuck } else { Step::Undescribed };
        }
        let Caller { ip, sp, bp } = self.caller;
        self.settled_sp = if is_interrupted { 0 } else { sp };
        *cursor = Cursor { ip, sp, bp, bx: 0, known: KNOWS_BP, ip_source: IpSource::UnwindInfo };
        Step::Left
    }

    #[inline(always)]
    fn find_caller_by_frame_pointer(&mut self, at: &Cursor, stack: &mut impl Stack) -> Option<()> {
        (at.known & KNOWS_BP != 0 && at.bp >= at.sp).then_some(())?;
        self.find_caller_below(at.bp.wrapping_add(16), stack)
    }

    /// For a frame that ends with `rbp` and the return address.
    #[inline(always)]
    fn find_caller_below(&mut self, end: u64, stack: &mut impl Stack) -> Option<()> {
        self.caller.sp = end;
        self.caller.bp = stack.word(end.wrapping_sub(16))?;
        self.caller.ip = stack.word(end.wrapping_sub(8))?;
        Some(())
    }

    /// Whether the caller that was found is to be believed.
    #[inline(always)]
    fn may_return(&mut self, layout: &Layout, callee: &Cursor, vm: &mut impl Vm) -> bool {
        let ip = self.caller.ip;
        if !layout.holds(ip) {
            return false;
        }
        // The stub for safepoints makes up a return address, which follows no call.
        let is_stub_at_call = callee.ip_source != IpSource::Interrupted && !self.blob.is_nmethod();
        callee.sp == self.settled_sp
            || is_stub_at_call && !layout.interpreter.contains(callee.ip)
            || layout.return_entries.contains(ip)
            || ip == layout.return_barrier
            || vm.follows_call(ip)
            || self.blob.find(layout, ip, vm) && self.blob.is_deopt_handler(layout, ip)
    }
}

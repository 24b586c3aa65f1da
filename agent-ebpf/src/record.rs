//! What the kernel sends for one sample: a [`Header`], the kernel's frames, the user [`Frame`]s
//! that it walked and, if the agent must go on from there, [`PageCopy`]s of the stack.

use bytemuck::{Pod, Zeroable};

use crate::PAGE_BYTES;

pub const MAX_KERNEL_FRAMES: usize = 127;
/// The most user frames that the kernel walks. The agent takes deeper stacks from there.
pub const MAX_WALKED_FRAMES: usize = 5120;
pub const MAX_COPIED_PAGES: u64 = 256;
pub const USER_ADDRESS_LIMIT: u64 = 1 << 47;

/// DWARF's numbers for the x86-64 registers.
pub mod register {
    pub const AX: usize = 0;
    pub const BX: usize = 3;
    pub const SI: usize = 4;
    pub const DI: usize = 5;
    pub const BP: usize = 6;
    pub const SP: usize = 7;
    pub const IP: usize = 16;
    pub const COUNT: usize = 17;
    pub const ALL: u32 = (1 << COUNT) - 1;
}

/// How far the kernel got.
pub mod ending {
    pub const ROOT: u8 = 0;
    /// The agent goes on from [`super::Header::registers`], a frame that is not among those sent.
    pub const HANDED_OVER: u8 = 1;
    pub const MAX_DEPTH: u8 = 2;
    pub const NOT_RESIDENT: u8 = 3;
    pub const KERNEL_THREAD: u8 = 4;
    pub const EXITING: u8 = 5;
    pub const IN_EXEC: u8 = 6;
    pub const COMPAT_32_BIT: u8 = 7;
}

/// Tells one program image from another that has, or had, the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Image {
    pub start_time: u64,
    pub exec_count: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// On `CLOCK_MONOTONIC`, like every time here.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub image: Image,
    pub thread_name: [u8; 16],
    /// All zero in a CPU sample.
    pub absence: Absence,
    /// The system call that the thread is in, or a negative number.
    pub syscall: i64,
    pub syscall_argument: u64,
    /// The stack pointer of the first frame.
    pub leaf_sp: u64,
    pub registers: [u64; register::COUNT],
    pub known_registers: u32,
    /// The `as_of` of the ranges with which the frames were walked.
    pub as_of: u32,
    /// The address of the first copied page.
    pub copy_start: u64,
    pub copied_pages: u16,
    pub kernel_frames: u16,
    pub user_frames: u16,
    pub ending: u8,
    /// Whether `registers` are those of an interrupted instruction, and not of a caller.
    pub is_exact: u8,
}

/// A time off the CPU: blocked from `out_at` to `woken_at`, then runnable until the record's time.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Absence {
    pub out_at: u64,
    /// Zero while the thread is still blocked.
    pub woken_at: u64,
    /// If not zero, this is a sample of the short absences, and stands for this many nanoseconds.
    pub stands_for: u64,
    /// The `st_mode` of the descriptor in the system call's first argument, if it is one.
    pub file_mode: u16,
    pub in_io_wait: u16,
    /// The scheduler's state bits.
    pub state: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PageCopy {
    /// Not zero for a page that could not be read.
    pub error: i64,
    pub bytes: [u8; PAGE_BYTES as usize],
}

/// A code address, with the low bits of the frame's stack pointer, by which repair tells
/// look-alike frames apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    pub fn new(code_address: u64, sp: u64) -> Self {
        Self((code_address % USER_ADDRESS_LIMIT) | ((sp >> 3) << 47))
    }

    pub fn code_address(self) -> u64 {
        self.0 % USER_ADDRESS_LIMIT
    }

    /// The stack pointer, if it is less than 1 MiB above that of the frame before.
    pub fn sp_above(self, callee_sp: u64) -> u64 {
        callee_sp.wrapping_add((self.0 >> 47 << 3).wrapping_sub(callee_sp & !7) % (1 << 20))
    }
}

/// Indexes into the map of counters.
pub mod counter {
    pub const RING_FULL: u32 = 0;
    pub const TOO_MANY_THREADS: u32 = 1;
    pub const COUNT: u32 = 2;
}

impl Header {
    /// Whether this is a new thread that has yet to return from `clone`. It has the instruction
    /// pointer of its creator, but a stack of its own with no frame on it.
    #[inline(always)]
    pub fn is_unstarted_thread(&self) -> bool {
        const CLONE: i64 = 56;
        const CLONE3: i64 = 435;
        self.user_frames == 0
            && self.registers[register::AX] == 0
            && (self.syscall == CLONE3
                || self.syscall == CLONE && self.registers[register::SI] != 0)
    }
}

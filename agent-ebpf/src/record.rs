//! What the kernel sends. A record is a [`Header`], and then the sections that it announces.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::PAGE_BYTES;
use crate::arch::{self, Registers, USER_ADDRESS_LIMIT};
use crate::runtime::mix;
use crate::span::SpanIds;

pub const MAX_KERNEL_FRAMES: usize = 127;
/// The most user frames that the kernel walks. The agent takes deeper stacks from there.
pub const MAX_WALKED_FRAMES: usize = 5120;
pub const MAX_COPIED_PAGES: u64 = 256;

/// The record's tag: which hook sent it, and so what its payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u32)]
pub enum Kind {
    /// A [`CpuSample`].
    Cpu = 0,
    /// An [`OffCpu`].
    OffCpu = 1,
    /// A [`Wakeup`].
    Wakeup = 2,
    /// A [`crate::probe::Touch`].
    Touch,
    /// A [`crate::probe::Release`], with no stack.
    Release,
    /// A [`crate::probe::Block`].
    Alloc,
    /// A [`crate::probe::Block`], with no stack.
    Free,
    /// A [`crate::probe::Exit`], with no stack.
    Exit,
    /// A [`crate::probe::Count`].
    Count,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Cpu,
        Self::OffCpu,
        Self::Wakeup,
        Self::Touch,
        Self::Release,
        Self::Alloc,
        Self::Free,
        Self::Exit,
        Self::Count,
    ];
}

#[derive(Clone, Copy, Debug, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: Kind,
    pub cpu: u32,
    /// On `CLOCK_MONOTONIC`, like every time here.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// The inode number of the thread's cgroup v2 folder, or 0 if it is not known.
    pub cgroup_id: u64,
    /// The part that depends on `kind`.
    payload: [u64; 4],
    pub image: Image,
    pub thread_name: [u8; 16],
    /// The `fs` base, by which a runtime knows the thread.
    pub thread_pointer: u64,
    /// The system call that the thread is in, or a negative number.
    pub syscall: i64,
    pub syscall_argument: u64,
    pub span: SpanIds,
    pub stack: UserStack,
    pub sections: Sections,
}

/// Tells one program image from another that has, or had, the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Image {
    pub start_time: u64,
    pub exec_count: u64,
}

impl Image {
    /// What the map of dropped processes holds. A rule may depend on the program and on its cgroup.
    #[inline(always)]
    pub fn in_cgroup(self, cgroup_id: u64) -> u64 {
        mix(mix(mix(1, self.start_time), self.exec_count), cgroup_id)
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CpuSample {
    /// The sampling periods that it stands for: more than one if the timer was late or throttled.
    pub periods: u64,
}

/// A time off the CPU: blocked from `out_at` to `woken_at`, then runnable until the record's time.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct OffCpu {
    pub out_at: u64,
    /// Zero while the thread is still blocked.
    pub woken_at: u64,
    /// If not zero, this is a sample of the short times, and stands for this many nanoseconds.
    pub stands_for: u64,
    /// The `st_mode` of the descriptor in the system call's first argument, if it is one.
    pub file_mode: u16,
    pub in_io_wait: u8,
    /// Not zero if a [`Wakeup`] was due for it, whether or not the ring had room.
    pub has_waker: u8,
    /// The scheduler's state bits.
    pub state: u32,
}

/// The record's thread ends the wait of another. That one's [`OffCpu`] follows.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Wakeup {
    /// That of the wait.
    pub out_at: u64,
    pub tid: u32,
    pub padding: u32,
}

/// How far the kernel got with the user stack, and what the agent needs to go on.
#[derive(Clone, Copy, Debug, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(C)]
pub struct UserStack {
    /// The stack pointer of the first frame.
    pub leaf_sp: u64,
    pub registers: Registers,
    /// The address of the first copied page.
    pub copy_start: u64,
    /// So many of the pages, the last ones, are of the thread's other stack, from this address on.
    pub other_pages: u64,
    pub other_start: u64,
    /// A bit for each of `registers`.
    pub known_registers: u32,
    /// The `as_of` of the ranges with which the frames were walked.
    pub as_of: u32,
    pub ending: Ending,
    /// That of the instruction pointer in `registers`.
    pub ip_source: IpSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u32)]
pub enum Ending {
    Root = 0,
    /// The agent goes on from [`UserStack::registers`], a frame that is not among those sent.
    HandedOver,
    MaxDepth,
    NotResident,
    KernelThread,
    Exiting,
    InExec,
    Compat32Bit,
    /// An interrupt on a CPU that was idle.
    Interrupt,
}

/// How a frame's instruction pointer came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u32)]
pub enum IpSource {
    /// It is the instruction that a timer, a signal or a system call interrupted.
    Interrupted = 0,
    /// It is a return address, found by unwind information.
    UnwindInfo,
    /// It is a return address, found by a frame pointer or by reading machine code. A call
    /// instruction precedes it.
    Heuristic,
}

/// How many items each section has. They follow the header in this order.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sections {
    /// Addresses.
    pub kernel_frames: u16,
    /// [`PackedFrame`]s.
    pub user_frames: u16,
    /// [`PageCopy`]s.
    pub pages: u16,
    padding: u16,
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
pub struct PackedFrame(u64);

impl PackedFrame {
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

impl Header {
    #[inline(always)]
    pub fn payload<T: Pod>(&self) -> &T {
        bytemuck::from_bytes(&bytemuck::bytes_of(&self.payload)[..size_of::<T>()])
    }

    #[inline(always)]
    pub fn payload_mut<T: Pod>(&mut self) -> &mut T {
        const { assert!(size_of::<T>() <= size_of::<[u64; 4]>() && align_of::<T>() <= 8) };
        // SAFETY: it fits, and any bits are valid. The verifier would refuse a cast that can panic.
        unsafe { &mut *self.payload.as_mut_ptr().cast() }
    }

    #[inline(always)]
    pub fn is_unstarted_thread(&self) -> bool {
        self.sections.user_frames == 0
            && arch::is_unstarted_thread(self.syscall, &self.stack.registers)
    }
}

/// Whose records did not fit in the ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LostKey {
    /// A [`Kind`].
    pub kind: u32,
    pub tid: u32,
}

/// What those records stood for.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Lost {
    pub samples: u64,
    pub amounts: Amounts,
    pub pid: u64,
    pub cgroup_id: u64,
    pub thread_name: [u8; 16],
}

/// For [`Kind::Cpu`], periods. For [`Kind::OffCpu`], nanoseconds blocked, waits, and nanoseconds
/// runnable. For the others, the values of their events that add up over time.
pub type Amounts = [u64; 4];

/// Indexes into the map of counters.
pub mod counter {
    pub const TOO_MANY_THREADS: u32 = 0;
    pub const UPROBE_HITS: u32 = 1;
    /// Ticks of the timer in processes that a rule drops.
    pub const DROPPED_SAMPLES: u32 = 2;
    pub const COUNT: u32 = 3;
}

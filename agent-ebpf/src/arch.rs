//! What is particular to x86-64: registers, calls, the signal frame and system call numbers.

pub const USER_ADDRESS_LIMIT: u64 = 1 << 47;
/// Functions may keep data, saved registers too, this far below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
pub const USER_32_BIT_CODE_SEGMENT: u16 = 0x23;

/// DWARF's numbers for the registers.
pub mod register {
    pub const AX: usize = 0;
    pub const BX: usize = 3;
    pub const SI: usize = 4;
    pub const BP: usize = 6;
    pub const SP: usize = 7;
    pub const IP: usize = 16;
    pub const COUNT: usize = 17;
    pub const ALL: u32 = (1 << COUNT) - 1;
}

/// By DWARF number.
pub type Registers = [u64; register::COUNT];

/// The start of the kernel's `pt_regs`.
#[repr(C)]
pub struct SavedRegisters {
    r15: u64,
    r14: u64,
    r13: u64,
    r12: u64,
    bp: u64,
    bx: u64,
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    ax: u64,
    cx: u64,
    dx: u64,
    si: u64,
    di: u64,
    pub syscall: i64,
    ip: u64,
    cs: u64,
    flags: u64,
    pub sp: u64,
}

impl SavedRegisters {
    #[inline(always)]
    pub fn by_dwarf_number(&self) -> Registers {
        [
            self.ax, self.dx, self.cx, self.bx, self.si, self.di, self.bp, self.sp, self.r8,
            self.r9, self.r10, self.r11, self.r12, self.r13, self.r14, self.r15, self.ip,
        ]
    }

    #[inline(always)]
    pub fn first_argument(&self) -> u64 {
        self.di
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        self.cs as u16 == USER_32_BIT_CODE_SEGMENT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// With the distance from its return address to its target.
    Direct(i32),
    Indirect,
    /// A push and a jump, as HotSpot's interpreter calls, and as a fiber is started.
    Pushed,
}

impl Call {
    /// From the eight bytes at a return address: HotSpot's restore `rsp` from `[rbp - 16]`, by way
    /// of `rcx` since JDK 21.
    #[inline(always)]
    pub fn resuming(bytes: u64) -> Option<Self> {
        let is = |code: &[u8; 8]| bytes == u64::from_le_bytes(*code);
        (is(b"\x48\x8b\x65\xf0\x48\xc7\x45\xf0") || is(b"\x48\x8b\x4d\xf0\x48\x8d\x64\xcd"))
            .then_some(Self::Pushed)
    }

    /// The call instruction in which these eight bytes end, if they do.
    #[inline(always)]
    pub fn ending(bytes: u64) -> Option<Self> {
        let last = |length: u32| bytes >> (64 - 8 * length);
        // `FF /2`, whose length follows from its ModRM and SIB bytes.
        let is_indirect = |length: u32| {
            let [opcode, modrm, sib, ..] = last(length).to_le_bytes();
            let (mode, has_sib) = (modrm >> 6, modrm & 7 == 4);
            let base = if has_sib { sib } else { modrm } & 7;
            let operand = match mode {
                0 => u32::from(has_sib) + if base == 5 { 4 } else { 0 },
                1 => u32::from(has_sib) + 1,
                2 => u32::from(has_sib) + 4,
                _ => 0,
            };
            opcode == 0xff && modrm & 0x38 == 0x10 && 2 + operand == length
        };
        if last(5) as u8 == 0xe8 {
            Some(Self::Direct(last(4) as i32))
        } else {
            [2, 3, 4, 6, 7].into_iter().any(is_indirect).then_some(Self::Indirect)
        }
    }
}

/// Where the kernel's `ucontext_t` holds a register, by its DWARF number.
pub const fn offset_in_signal_frame(register: usize) -> u64 {
    const POSITIONS: Registers = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    40 + 8 * POSITIONS[register]
}

/// Whether this is a new thread that has yet to return from `clone`. It has the instruction pointer
/// of its creator, but a stack of its own with no frame on it.
#[inline(always)]
pub fn is_unstarted_thread(syscall: i64, registers: &Registers) -> bool {
    const CLONE: i64 = 56;
    const CLONE3: i64 = 435;
    registers[register::AX] == 0
        && (syscall == CLONE3 || syscall == CLONE && registers[register::SI] != 0)
}

/// Positions of words in the kernel's `pt_regs`.
pub mod saved {
    pub const AX: usize = 10;
    pub const SYSCALL: usize = 15;
    pub const CS: usize = 17;
    pub const SP: usize = 19;
    /// The first three are also those of a function.
    pub const SYSCALL_ARGUMENTS: [usize; 4] = [14, 13, 12, 7];
    /// Without the letters that give a register's width.
    pub const NAMES: [&str; 20] = [
        "15", "14", "13", "12", "bp", "bx", "11", "10", "9", "8", "ax", "cx", "dx", "si", "di", "",
        "", "", "", "sp",
    ];
}

/// The system calls that change what is resident.
pub mod syscall {
    pub const MMAP: u64 = 9;
    pub const MUNMAP: u64 = 11;
    pub const BRK: u64 = 12;
    pub const MREMAP: u64 = 25;
    pub const MADVISE: u64 = 28;
    pub const MLOCK: u64 = 149;
    pub const MLOCK2: u64 = 325;
}

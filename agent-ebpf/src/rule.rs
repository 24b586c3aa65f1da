//! How to get from a frame to its caller: in 32 bits, or else as a [`LongRule`].

use bytemuck::{Pod, Zeroable};

/// Bits 0-2 hold the kind, 3-7 and 8-12 where `rbp` and `rbx` are saved, and the rest the distance
/// in words from the base register to the canonical frame address (CFA). The return address lies
/// just below the CFA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule(pub u32);

/// The register from which the CFA is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Sp = 1,
    Bp = 2,
    Bx = 3,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved(u32);

impl Saved {
    pub const UNCHANGED: Self = Self(0);
    /// The word just below the CFA is the return address, so its number is free to mean this.
    pub const LOST: Self = Self(1);

    pub fn at_cfa_offset(bytes: i64) -> Option<Self> {
        (bytes % 8 == 0 && (-31 * 8..=-2 * 8).contains(&bytes)).then(|| Self((-bytes / 8) as u32))
    }

    pub fn bytes_below_cfa(self) -> u64 {
        u64::from(self.0) * 8
    }
}

impl Rule {
    /// Only the agent can unwind this frame.
    pub const MISS: Self = Self(0);
    /// The frame is the kernel's signal frame, and holds the interrupted registers.
    pub const SIGNAL: Self = Self(4);
    pub const ROOT: Self = Self(5);
    /// The function moved to another stack, and only `rbp` leads back.
    pub const STACK_SWITCH: Self = Self(7);
    pub const FRAME_POINTER: Self =
        Self(Base::Bp as u32 | 2 << 3 | Saved::LOST.0 << 8 | 2 << Self::OFFSET_SHIFT);
    /// The return address is on top of the stack.
    pub const FRAMELESS: Self = Self(Base::Sp as u32 | 1 << Self::OFFSET_SHIFT);

    const LONG: u32 = 6;
    const OFFSET_SHIFT: u32 = 13;

    pub fn frame(base: Base, cfa_offset: i64, bp: Saved, bx: Saved) -> Option<Self> {
        let words = u32::try_from(cfa_offset / 8).ok()?;
        (cfa_offset % 8 == 0 && words < 1 << (32 - Self::OFFSET_SHIFT))
            .then_some(Self(base as u32 | bp.0 << 3 | bx.0 << 8 | words << Self::OFFSET_SHIFT))
    }

    /// Stands for the [`LongRule`] at this position of their table.
    pub fn long(index: u32) -> Self {
        Self(Self::LONG | index << 3)
    }

    /// For a guess that also rests on the code at this distance, which ends the function. The rule
    /// itself is found by those bytes.
    pub fn check_exit(distance: i64) -> Option<Self> {
        (distance != 0 && distance.unsigned_abs() < 1 << 28).then_some(Self((distance as u32) << 3))
    }

    pub fn exit_distance(self) -> Option<i64> {
        (self.0 & 7 == 0 && self != Self::MISS).then_some((self.0 as i32 >> 3).into())
    }

    pub fn long_index(self) -> Option<u32> {
        (self.0 & 7 == Self::LONG).then_some(self.0 >> 3)
    }

    pub fn base(self) -> Option<Base> {
        match self.0 & 7 {
            1 => Some(Base::Sp),
            2 => Some(Base::Bp),
            3 => Some(Base::Bx),
            _ => None,
        }
    }

    pub fn cfa_offset(self) -> u64 {
        u64::from(self.0 >> Self::OFFSET_SHIFT) * 8
    }

    pub fn saved_bp(self) -> Saved {
        Saved(self.0 >> 3 & 31)
    }

    pub fn saved_bx(self) -> Saved {
        Saved(self.0 >> 8 & 31)
    }
}

/// For a frame that is realigned, or that leads to another stack: a formula for each value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct LongRule {
    pub cfa: Formula,
    pub ip: Formula,
    pub sp: Formula,
    pub bp: Formula,
    pub bx: Formula,
}

/// `base + offsets[0]`, and then `loads` times over: the word at that address, plus the next offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Formula {
    /// A register's DWARF number, or one of the constants below.
    pub base: u16,
    pub loads: u16,
    pub offsets: [i32; 3],
}

impl Formula {
    pub const CFA: u16 = 17;
    pub const UNKNOWN: u16 = 18;

    pub fn of(base: u16) -> Self {
        Self { base, ..Self::default() }
    }

    pub fn plus(mut self, offset: i64) -> Option<Self> {
        let last = &mut self.offsets[usize::from(self.loads)];
        *last = i32::try_from(offset.checked_add((*last).into())?).ok()?;
        Some(self)
    }

    pub fn load(self) -> Option<Self> {
        let loads = self.loads + 1;
        (usize::from(loads) < self.offsets.len()).then_some(Self { loads, ..self })
    }
}

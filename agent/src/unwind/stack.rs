//! What unwinding gives: frames, and how they ended.

use rootward_ebpf::guess::Fingerprint;
use rootward_ebpf::record::PackedFrame;

use crate::unwind_info::Row;

/// One frame. The stack pointer tells apart two visits to the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The interrupted instruction, or a byte inside a call.
    pub address: u64,
    pub sp: u64,
}

impl Frame {
    /// Gives the frames the stack pointers that they have when the kernel walks them, which are
    /// right only in their low bits past a huge frame or a switch of stacks.
    pub fn pack_like_the_kernel(frames: &mut [Self]) {
        let mut sp = frames.first().map_or(0, |leaf| leaf.sp);
        for frame in frames {
            sp = PackedFrame::new(frame.address, frame.sp).sp_above(sp);
            frame.sp = sp;
        }
    }
}

/// A row that held at one address.
pub struct Guess {
    pub ip: u64,
    pub is_exact: bool,
    /// Of generated code.
    pub fingerprint: Option<Fingerprint>,
    /// Of its way out, with the distance to that.
    pub exit: Option<(i64, Fingerprint)>,
    pub row: Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Root,
    Truncated(Truncation),
}

/// Why a stack ends before its root. `docs/troubleshooting.md` gives the cure for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Truncation {
    MaxDepth,
    CopyBudget,
    NotResident,
    NoUnwindInfo,
    BadUnwindInfo,
    UnknownCode,
    UnreadableBinary,
    Remapped,
    Compat32Bit,
    RuntimeNotReady,
    BadRuntimeFrames,
    RuntimeFramesLost,
    RuntimeNotMerged,
    FramesOnHeap,
}

impl Truncation {
    pub fn reason(self) -> &'static str {
        match self {
            Self::MaxDepth => "max depth",
            Self::CopyBudget => "copy budget",
            Self::NotResident => "page not resident",
            Self::NoUnwindInfo => "no unwind info",
            Self::BadUnwindInfo => "bad unwind info",
            Self::UnknownCode => "unknown code",
            Self::UnreadableBinary => "unreadable binary",
            Self::Remapped => "remapped",
            Self::Compat32Bit => "32-bit process",
            Self::RuntimeNotReady => "runtime not ready",
            Self::BadRuntimeFrames => "bad runtime frames",
            Self::RuntimeFramesLost => "runtime frames lost",
            Self::RuntimeNotMerged => "runtime frames not merged",
            Self::FramesOnHeap => "virtual thread",
        }
    }

    /// Whether the frames so far are sound, and other samples may have got further.
    pub fn is_repairable(self) -> bool {
        matches!(self, Self::MaxDepth | Self::CopyBudget | Self::NotResident)
    }
}

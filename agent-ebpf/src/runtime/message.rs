//! What a runtime's walker sends. Its messages go through the ring just before their sample's
//! record, and start with a tag that no record has.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

pub const CHAIN_TAG: u32 = 0x100;
pub const DEFINITION_TAG: u32 = 0x101;

pub const ENTRIES_PER_STEP: usize = 2;
/// A longer name or path is not read.
pub const MAX_TEXT_BYTES: u64 = 512;
/// Past this much of its line table, a function has no lines.
pub const MAX_PART_BYTES: u64 = 24 << 10;

/// Some of a thread's chain. [`Entry`]s follow to the end of the message.
#[derive(Clone, Copy, Debug, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(C)]
pub struct ChainPart {
    pub tag: u32,
    pub runtime: u32,
    /// With the next, which sample it belongs to.
    pub time: u64,
    pub tid: u32,
    pub end: ChainEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CheckedBitPattern, NoUninit, Zeroable)]
#[repr(u32)]
pub enum ChainEnd {
    /// Another part follows.
    Continued = 0,
    Complete,
    MaxDepth,
    NotResident,
    /// It holds what the runtime never leaves there for longer than a few instructions.
    Broken,
    /// A function's definition did not arrive.
    Lost,
}

/// A frame, or the end of the frames that one native call of the interpreter runs. Leaf first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// A function's id, or an anchor.
    pub value: u64,
    /// In the function, as its line table counts.
    pub position: u32,
    pub flags: u32,
}

impl Entry {
    pub const IS_FRAME: u32 = 1;
    pub const ENDS_CALL: u32 = 2;
    /// A thread has a chain in each interpreter that it has entered.
    pub const STARTS_CHAIN: u32 = 4;
    /// It passes an exception on to the frames before it, and no call of the interpreter runs it.
    pub const IS_SUSPENDED: u32 = 8;
    /// Its position is its line.
    pub const IS_AT_LINE: u32 = 1 << 8;
    /// It is linked before the native call that runs it starts, or stays so after its end.
    pub const OUTLASTS_CALL: u32 = 1 << 9;
    /// The position in a function that has yet to run its first instruction.
    pub const NOT_STARTED: u32 = u32::MAX;

    #[inline(always)]
    pub const fn frame(function: u64, position: u32, flags: u32) -> Self {
        Self { value: function, position, flags: flags | Self::IS_FRAME }
    }

    /// For an interpreter whose caller links the first frame of each native call.
    #[inline(always)]
    pub const fn at_line(function: u64, line: u32, ends_call: bool) -> Self {
        let ending = if ends_call { Self::ENDS_CALL | Self::OUTLASTS_CALL } else { 0 };
        Self::frame(function, line, Self::IS_AT_LINE | ending)
    }

    /// `anchor` is an address in that call's native frame. A runtime that knows none sets
    /// [`Self::ENDS_CALL`] on a frame instead, and its calls are matched by counting.
    #[inline(always)]
    pub const fn anchor(anchor: u64) -> Self {
        Self { value: anchor, position: 0, flags: Self::ENDS_CALL }
    }
}

/// A function. In a message, the bytes of its parts follow, one after the other.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Definition {
    /// A hash of the content, since addresses are soon used again.
    pub id: u64,
    pub first_line: u64,
    /// Such as its name, file and line table. The runtime decides.
    pub parts: [Part; 4],
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    pub address: u64,
    /// At most [`MAX_TEXT_BYTES`], or [`MAX_PART_BYTES`] for the last part.
    pub bytes: u32,
    /// The runtime's own number for how the bytes are to be read, or 0 if there are none.
    pub format: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DefinitionHeader {
    pub tag: u32,
    pub runtime: u32,
    pub definition: Definition,
}

//! What names a frame in the code cache. It is taken with the sample, since both code and metadata
//! are freed and used again.

use bytemuck::{Pod, Zeroable};

use crate::PAGE_BYTES;
use crate::arch::USER_ADDRESS_LIMIT;

/// No process can map this page, so no frame's word is taken for a note's first.
const MARK: u64 = USER_ADDRESS_LIMIT - PAGE_BYTES;
pub const STAMP_BITS: u32 = 20;

/// In a record, it takes the place of two frames, before the one that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Note(pub [u64; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// `stamp` tells the method from others that have had its address.
    Interpreted {
        method: u64,
        stamp: u32,
        bci: Option<u16>,
    },
    /// `offset` is that of the frame's address in the nmethod.
    Compiled {
        compile_id: u32,
        offset: u32,
        place: Place,
    },
    Stub {
        offset: u32,
    },
    /// Code that only passes a call or a return on.
    Transition,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The address is the last byte of a call.
    Call = 0,
    Body,
    /// In the prologue or an epilogue, where no inlined method runs.
    Edge,
}

impl Note {
    pub const WORDS: u16 = 2;
    pub const NO_BCI: u64 = 1 << 16;
    pub const UNKNOWN: Self = Self::new(0, 0, 0);
    pub const TRANSITION: Self = Self::new(1, 0, 0);

    #[inline(always)]
    const fn new(kind: u64, position: u64, body: u64) -> Self {
        Self([position << 47 | MARK | kind, body])
    }

    #[inline(always)]
    pub fn interpreted(method: u64, stamp: u64, bci: u64) -> Self {
        Self::new(2, bci, method >> 3 << STAMP_BITS | stamp)
    }

    #[inline(always)]
    pub fn compiled(compile_id: u32, offset: u64, place: Place) -> Self {
        Self::new(3, place as u64, u64::from(compile_id) << 32 | u64::from(offset as u32))
    }

    #[inline(always)]
    pub fn stub(offset: u64) -> Self {
        Self::new(4, 0, offset)
    }

    pub fn starts_with(word: u64) -> bool {
        word % USER_ADDRESS_LIMIT >= MARK
    }

    pub fn subject(self) -> Subject {
        let Self([head, body]) = self;
        let (position, offset) = (head >> 47, body as u32);
        match head % PAGE_BYTES {
            1 => Subject::Transition,
            2 => Subject::Interpreted {
                method: body >> STAMP_BITS << 3,
                stamp: offset % (1 << STAMP_BITS),
                bci: position.try_into().ok(),
            },
            3 => {
                let place = [Place::Call, Place::Body, Place::Edge][position.min(2) as usize];
                Subject::Compiled { compile_id: (body >> 32) as u32, offset, place }
            }
            4 => Subject::Stub { offset },
            _ => Subject::Unknown,
        }
    }
}

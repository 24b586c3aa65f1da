//! Reading a thread's own copy of a variable, from its thread pointer.

use bytemuck::{Pod, Zeroable};

use super::{Target, Thread};

/// In the thread's control block, for glibc and musl alike: the table of each module's storage.
const MODULE_TABLE: u64 = 8;
/// In glibc's `struct pthread`: the value of the first key. Each key takes 16 bytes.
const FIRST_KEY_VALUE: u64 = 0x318;
const KEYS_IN_THREAD: u64 = 32;

/// How one binary reaches one variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadLocal {
    pub model: u64,
    /// An address in the binary, whose content the model explains.
    pub slot: u64,
    /// Is added last.
    pub offset: u64,
}

impl ThreadLocal {
    /// In an executable, the variable lies at a fixed distance from the thread pointer.
    pub const FIXED: u64 = 1;
    /// The loader has put that distance, which is negative, in the slot.
    pub const DISTANCE: u64 = 2;
    /// The slot holds the module's number.
    pub const GLIBC_MODULE: u64 = 3;
    pub const MUSL_MODULE: u64 = 4;
    /// The slot holds a key for `pthread_getspecific`.
    pub const GLIBC_KEY: u64 = 5;

    /// The variable's first word. None if the thread has no copy yet.
    #[inline(always)]
    pub fn read(&self, thread: &Thread, target: &mut impl Target) -> Option<u64> {
        let slot = match self.model {
            Self::FIXED => 0,
            _ => target.word(thread.bias.wrapping_add(self.slot))?,
        };
        let start = match self.model {
            Self::FIXED => thread.pointer,
            Self::DISTANCE if (slot as i64) < 0 => thread.pointer.wrapping_add(slot),
            Self::GLIBC_MODULE | Self::MUSL_MODULE => {
                let table = target.word(thread.pointer.wrapping_add(MODULE_TABLE))?;
                let (length, shift) = match self.model {
                    Self::GLIBC_MODULE => (table.wrapping_sub(16), 4),
                    _ => (table, 3),
                };
                // A thread extends its table only when it first uses a library that came later.
                target.word(length).filter(|&length| slot <= length)?;
                let block = target.word(table.wrapping_add(slot << shift));
                block.filter(|&block| block as i64 > 0)?
            }
            Self::GLIBC_KEY if u64::from(slot as u32) < KEYS_IN_THREAD => {
                thread.pointer.wrapping_add(FIRST_KEY_VALUE + 16 * u64::from(slot as u32))
            }
            _ => return None,
        };
        target.word(start.wrapping_add(self.offset))
    }
}

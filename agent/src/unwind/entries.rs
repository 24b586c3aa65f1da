//! How generated code returns to the interpreter that has entered it.
//!
//! The code of some compilers, such as Ruby's and PHP's, all runs in the one frame that its entry
//! made. Where a jump through a pointer hides the way out, that frame's is known from elsewhere.

use foldhash::HashMap;

use crate::arch::register;
use crate::unwind_info::{Cfa, Row};

const MAX_PROCESSES: usize = 1792;
const MAX_RETURNS: usize = 8;
/// A smaller frame is one in the making.
const MIN_FRAME_BYTES: i64 = 32;

/// By pid.
#[derive(Default)]
pub struct Entries(HashMap<u32, Entry>);

#[derive(Default)]
pub struct Entry {
    /// An address in the interpreter, whose frame the code takes over.
    pub shared_frame: Option<u64>,
    /// Return addresses, each with the row that has led to it.
    pub returns: Vec<(u64, Row)>,
}

impl Entries {
    pub fn of(&self, pid: u32) -> Option<&Entry> {
        self.0.get(&pid)
    }

    pub fn set_shared_frame(&mut self, pid: u32, address: u64) {
        self.entry(pid).shared_frame = Some(address);
    }

    pub fn note_return(&mut self, pid: u32, address: u64, row: &Row) {
        let is_fixed = matches!(row.cfa, Cfa::Register { number, offset }
            if usize::from(number) == register::SP && offset >= MIN_FRAME_BYTES);
        if !is_fixed {
            return;
        }
        let returns = &mut self.entry(pid).returns;
        if !returns.iter().any(|(known, it)| *known == address && it.cfa == row.cfa) {
            returns.truncate(MAX_RETURNS - 1);
            returns.insert(0, (address, row.clone()));
        }
    }

    fn entry(&mut self, pid: u32) -> &mut Entry {
        if self.0.len() >= MAX_PROCESSES && !self.0.contains_key(&pid) {
            self.0.clear();
        }
        self.0.entry(pid).or_default()
    }
}

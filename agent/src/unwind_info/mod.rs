//! What a binary says of its frames: for any instruction, how to find the caller.

mod bounds;
mod cfi;
mod go;
mod index;
mod row;
mod rules;
#[cfg(test)]
mod tests;
mod v8;

pub use bounds::FunctionBounds;
pub use cfi::row_in_eh_frame;
pub use index::UnwindInfo;
pub use row::{Cfa, Expression, Recovery, Row, UnwindPlan};
pub use rules::LongRules;

/// That of the expressions in unwind information.
pub const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

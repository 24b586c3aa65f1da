//! What a binary says of its frames: for any instruction, how to find the caller.

mod bounds;
mod cfi;
mod go;
mod index;
mod row;
mod rules;
mod scan;

pub use bounds::FunctionBounds;
pub use index::FrameIndex;
pub use row::{Cfa, Description, Expression, Recovery, Row};

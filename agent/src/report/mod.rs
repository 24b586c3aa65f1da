//! Tables, flame graphs, and source and assembly views.

pub mod page;
mod source;
pub mod svg;
mod text;
mod top;

pub use source::SourceMap;
pub use text::printable;
pub use top::top_functions;

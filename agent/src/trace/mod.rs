//! Which trace and span a sample belongs to, for processes that publish that.

mod go;
mod span;
mod thread_context;
mod tracker;

pub use span::Span;
pub use tracker::Traces;

//! Which trace and span a sample belongs to, for processes that publish that.

mod go;
mod span;
mod thread_context;
mod tracker;

pub use span::Span;
pub use tracker::Traces;

/// Says whether the binary publishes spans.
#[cfg(any(test, fuzzing))]
pub fn fuzz(binary: &crate::binary::Binary) -> bool {
    let contexts = [false, true].map(|is_executable| thread_context::source(binary, is_executable));
    go::source(binary).is_some() | (thread_context::is_exported(binary) & contexts[0].is_some())
}

//! A window of time: its samples while it is open, and its profile once it has closed.

mod builder;
mod checkpoint;
mod finish;
mod locations;
mod profile_writer;
mod repair;
mod thread_state;

pub use builder::{Context, WindowBuilder};
pub use finish::{RawWindow, Window};
pub use repair::StackRepairer;
pub use thread_state::ThreadState;

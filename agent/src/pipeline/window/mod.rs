//! A window of time: its samples while it is open, and its profile once it has closed.

mod builder;
mod checkpoint;
mod finish;
mod locations;
mod profile_writer;
mod recent;
mod repair;
mod runtime_frames;
mod thread_state;
mod time_log;
mod times;

pub use builder::{Context, Waker, WindowBuilder};
pub use finish::{RawWindow, Window};
pub use repair::StackRepairer;
pub use thread_state::ThreadState;

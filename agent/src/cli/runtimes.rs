//! `--runtimes` and `--interpreter-frames`, for the subcommands that sample once.

use crate::runtime::{RuntimeOptions, Selection};

#[derive(clap::Args)]
pub struct RuntimeArgs {
    /// Whose frames to show among the native ones: all, none, or a list such as `python`
    #[arg(long, value_name = "LIST", default_value = "all")]
    runtimes: Selection,
    /// Keep the interpreter's own dispatch and call frames too
    #[arg(long)]
    interpreter_frames: bool,
}

impl RuntimeArgs {
    pub fn options(&self) -> RuntimeOptions {
        RuntimeOptions {
            selection: self.runtimes,
            keeps_interpreter_frames: self.interpreter_frames,
        }
    }
}

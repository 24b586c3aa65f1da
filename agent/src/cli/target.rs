//! `-p`, `--cgroup` and `-a`, for the subcommands that sample.

use std::path::PathBuf;

use crate::pipeline::Target;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "target", multiple = false)]
pub struct TargetArgs {
    /// Profile these running processes, and their children
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Profile every process in this cgroup v2 folder and below it
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::DirPath)]
    cgroup: Option<PathBuf>,
    /// Profile the whole host
    #[arg(short = 'a', long)]
    all: bool,
}

impl TargetArgs {
    pub fn target(&self) -> Option<Target> {
        match &self.cgroup {
            Some(path) => Some(Target::Cgroup(path.clone())),
            None if self.all => Some(Target::Host),
            None => (!self.pids.is_empty()).then(|| Target::Processes(self.pids.clone())),
        }
    }
}

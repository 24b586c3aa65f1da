//! Real XRay logs, from programs that clang instrumented.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{CommandExt as _, Workload};

/// A workload with every function instrumented.
pub fn instrumented(source: &str) -> Workload {
    let flags = ["-fxray-instrument", "-fxray-instruction-threshold=1"];
    Workload::new(source).compiler("clang-22").flags(flags)
}

/// Logs every call of `calls.c` in basic mode.
pub fn basic_log(program: &Path, rounds: u64, threads: u64, folder: &Path) -> PathBuf {
    let mut command = Command::new(program);
    command.args([rounds, threads].map(|number| number.to_string()));
    command.env("XRAY_BASIC_OPTIONS", "func_duration_threshold_us=0");
    log(command, "patch_premain=true xray_mode=xray-basic", folder)
}

/// Runs an instrumented program, and gives the log that it left in the empty `folder`.
pub fn log(mut command: Command, options: &str, folder: &Path) -> PathBuf {
    let options = format!("{options} xray_logfile_base={}/log.", folder.display());
    command.env("XRAY_OPTIONS", options).succeeds();
    let mut files = fs::read_dir(folder).expect("cannot list the logs").flatten();
    files.next().expect("the program left no log").path()
}

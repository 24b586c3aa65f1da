//! What a program costs, and tables of it.

use std::io::{self, Read as _, Seek as _};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::setup;

/// The cost of a process and of the children that it waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

/// Runs a command that must succeed, and discards its output.
pub fn measure(command: &Command) -> Result<Cost> {
    let (mut errors, peak) = (tempfile::tempfile()?, tempfile::NamedTempFile::new()?);
    let mut command = under_time(command, peak.path())?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
    let start = Instant::now();
    let pid = command.spawn().with_context(|| format!("cannot start {command:?}"))?.id();
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, for which zeroes are valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals, and the child is ours and not yet waited for.
    let waited = unsafe { libc::wait4(pid as i32, &mut status, 0, &mut usage) };
    let wall_seconds = start.elapsed().as_secs_f64();
    ensure!(waited > 0, "cannot wait for {command:?}: {}", io::Error::last_os_error());

    let mut printed = Vec::new();
    errors.rewind()?;
    errors.read_to_end(&mut printed)?;
    ensure!(status == 0, "{command:?} failed: {}", String::from_utf8_lossy(&printed));
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_seconds = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    let peak_mib = std::fs::read_to_string(peak)?.trim().parse::<f64>()? / 1024.0;
    Ok(Cost { wall_seconds, cpu_seconds, peak_mib })
}

/// The kernel starts a child's peak memory at its parent's, so a small parent must take it.
fn under_time(command: &Command, peak: &Path) -> Result<Command> {
    const TIME: &str = "/usr/bin/time";
    setup::program_or_package(TIME, "time")?;
    let mut timed = Command::new(TIME);
    timed.args(["--format=%M", "--output"]).arg(peak).env_remove("DEBUGINFOD_URLS");
    timed.arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    timed.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    Ok(timed)
}

/// The middle value. There must be one.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A Markdown table.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let body: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n|{}\n{body}", header.join(" | "), "---|".repeat(header.len()))
}

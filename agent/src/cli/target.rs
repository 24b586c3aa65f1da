//! `-p`, `--cgroup` and `-a`, for the subcommands that sample.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use crate::pipeline::Target;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "target", multiple = false)]
pub struct TargetArgs {
    /// Profile these running processes, by pid or by name, and their children
    #[arg(short = 'p', long = "pid", value_name = "PID|NAME", value_delimiter = ',')]
    processes: Vec<String>,
    /// Profile every process in this cgroup v2 folder and below it (repeatable)
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::DirPath)]
    cgroup: Vec<PathBuf>,
    /// Profile the whole host
    #[arg(short = 'a', long)]
    all: bool,
}

impl TargetArgs {
    pub fn target(&self) -> Result<Option<Target>> {
        Ok(match self {
            Self { cgroup, .. } if !cgroup.is_empty() => Some(Target::Cgroup(cgroup.clone())),
            Self { all: true, .. } => Some(Target::Host),
            Self { processes, .. } if processes.is_empty() => None,
            Self { processes, .. } => {
                Some(Target::Processes(pids_of(processes, Children::Implied)?))
            }
        })
    }
}

/// The processes that these threads belong to.
pub fn processes_of_threads(tids: &[u32]) -> Result<Target> {
    let process_of = |&tid: &u32| {
        let status = Process::new(tid as i32).and_then(|thread| thread.status()).ok();
        Ok(status.with_context(|| format!("there is no thread with tid {tid}"))?.tgid as u32)
    };
    let pids: BTreeSet<_> = tids.iter().map(process_of).collect::<Result<_>>()?;
    Ok(Target::Processes(pids.into_iter().collect()))
}

/// What becomes of a process that has the name, and whose parent has it too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Children {
    Listed,
    /// It is sampled with its parent. Listed, a server's worker that exits as we start would fail us.
    Implied,
}

/// Each word is a pid, or stands for all the processes of that name.
pub fn pids_of(words: &[String], children: Children) -> Result<Vec<u32>> {
    let mut pids = Vec::new();
    for word in words.iter().map(|word| word.trim()) {
        ensure!(!word.is_empty(), "-p needs a pid or a name");
        if let Ok(pid) = word.parse() {
            pids.push(pid);
            continue;
        }
        let parents = parents_of_those_named(word)?;
        ensure!(!parents.is_empty(), "there is no process named {word:?}");
        let is_listed = |parent| children == Children::Listed || !parents.contains_key(parent);
        pids.extend(parents.iter().filter(|(_, parent)| is_listed(parent)).map(|(&pid, _)| pid));
    }
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

/// A process may have megabytes of arguments.
fn first_word(process: &Process) -> Option<OsString> {
    let start = process.open_relative("cmdline").ok()?.take(libc::PATH_MAX as u64);
    Some(OsString::from_vec(BufReader::new(start).split(0).next()?.ok()?))
}

/// The kernel's name for a process is cut to 15 bytes, and some runtimes change it. So the name of
/// the executable counts too, as it lies on disk or as it was typed.
fn parents_of_those_named(name: &str) -> Result<BTreeMap<u32, u32>> {
    let is_file = |path: &Path| path == name || path.file_name().is_some_and(|it| it == name);
    let named = |process: Process| {
        let status = process.stat().ok()?;
        let has_exited = status.state == 'Z' && status.num_threads == 1;
        let has_name = status.comm == name
            || process.exe().is_ok_and(|path| is_file(&path))
            || first_word(&process).is_some_and(|word| is_file(word.as_ref()));
        (has_name && !has_exited && status.pid as u32 != std::process::id())
            .then_some((status.pid as u32, status.ppid as u32))
    };
    let all = procfs::process::all_processes().context("cannot list the processes")?;
    Ok(all.flatten().filter_map(named).collect())
}

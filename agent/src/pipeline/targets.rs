//! Finding, starting and watching the processes that are sampled.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, ensure};
use rootward_ebpf::settings::MAX_CGROUPS;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};

use super::options::Target;
use super::probes::Probes;
use crate::binary::Binary;
use crate::process::{ProcessTable, descendants, members_of_cgroup};
use crate::sampler::{Scope, TargetPids};
use crate::sudo_user::SudoUser;
use crate::{inherited, preload};

/// What became of the target once sampling began.
#[derive(Default)]
pub struct Started {
    pub child: Option<Child>,
    /// Each becomes readable when its process exits. Empty for a target that never ends.
    pub exits: Vec<OwnedFd>,
    /// Only for a command.
    offspring: Option<TargetPids>,
}

impl Started {
    /// The command and its descendants, those too whose parent has exited.
    pub fn processes_of_command(&self) -> Vec<u32> {
        let Some(offspring) = &self.offspring else { return Vec::new() };
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        all.map(|process| process.pid as u32).filter(|&pid| offspring.contains(pid)).collect()
    }
}

/// Fails if there is no such target.
pub fn scope_of(target: &Target) -> Result<Scope> {
    match target {
        Target::Command(_) => Ok(Scope::TargetPids),
        Target::Processes(pids) => {
            pids.iter().try_for_each(|&pid| watch(pid).map(drop))?;
            Ok(Scope::TargetPids)
        }
        Target::Cgroup(paths) => {
            Ok(Scope::Cgroup { paths: paths.clone(), folders: open_cgroups(paths)? })
        }
        Target::Host => Ok(Scope::Host),
    }
}

pub fn start(
    target: &Target,
    target_pids: &TargetPids,
    processes: &mut ProcessTable,
    files: Rlimit,
    probes: Option<&mut Probes>,
) -> Result<Started> {
    match target {
        Target::Command(words) => {
            let child = spawn(words, target_pids.clone(), files, probes)?;
            processes.await_exec(child.id());
            Ok(Started {
                exits: vec![watch(child.id())?],
                child: Some(child),
                offspring: Some(target_pids.clone()),
            })
        }
        Target::Processes(pids) => {
            // The kernel adds the children that are born from here on.
            pids.iter().for_each(|&pid| target_pids.set(pid, true));
            for pid in descendants(pids) {
                target_pids.set(pid, true);
                processes.add_target(pid);
            }
            Ok(Started {
                child: None,
                offspring: None,
                exits: pids.iter().map(|&pid| watch(pid)).collect::<Result<_>>()?,
            })
        }
        Target::Cgroup(paths) => {
            for pid in members_of_cgroup(paths) {
                processes.add_target(pid);
            }
            Ok(Started::default())
        }
        Target::Host => Ok(Started::default()),
    }
}

/// Every binary that is in use stays open. Returns the limit as it was.
pub fn raise_file_limit() -> Rlimit {
    let before = rustix::process::getrlimit(Resource::Nofile);
    let _ =
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before
}

fn watch(pid: u32) -> Result<OwnedFd> {
    let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH);
    id.and_then(|id| rustix::process::pidfd_open(id, PidfdFlags::empty())).map_err(|error| {
        match procfs::process::Process::new(pid as i32).and_then(|thread| thread.status()) {
            Ok(status) if status.tgid as u32 != pid => {
                anyhow!(
                    "{pid} is a thread of process {0}: use -p {0}, or `record -t {pid}`",
                    status.tgid
                )
            }
            Ok(_) => anyhow!(error).context(format!("cannot watch process {pid}")),
            Err(_) => anyhow!("there is no process with pid {pid}"),
        }
    })
}

pub fn open_cgroups(paths: &[PathBuf]) -> Result<Vec<File>> {
    ensure!(paths.len() <= MAX_CGROUPS, "at most {MAX_CGROUPS} cgroups can be profiled at once");
    paths.iter().map(|path| open_cgroup(path)).collect()
}

fn open_cgroup(path: &Path) -> Result<File> {
    const CGROUP2_SUPER_MAGIC: u64 = 0x6367_7270;
    let shown = path.display();
    let folder = File::open(path).with_context(|| format!("cannot open the cgroup {shown}"))?;
    ensure!(
        rustix::fs::fstatfs(&folder)?.f_type as u64 == CGROUP2_SUPER_MAGIC && path.is_dir(),
        "{shown} is not a folder of the cgroup v2 file system, which `findmnt -t cgroup2` shows"
    );
    Ok(folder)
}

fn spawn(
    words: &[OsString],
    target_pids: TargetPids,
    files: Rlimit,
    probes: Option<&mut Probes>,
) -> Result<Child> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments);
    inherited::pass_on_to(&mut command);
    // SAFETY: this stores one byte and makes bare system calls.
    unsafe {
        command.pre_exec(move || {
            target_pids.set(std::process::id(), true);
            Ok(rustix::process::setrlimit(Resource::Nofile, files)?)
        });
    }
    if let Some(caller) = SudoUser::find() {
        caller.run_as(&mut command);
    }
    let child = match probes {
        Some(probes) => spawn_with_probes(command, probes)?,
        None => command.spawn(),
    };
    child.with_context(|| format!("cannot run {}", program.display()))
}

/// The child tells its pid, and waits with its exec until it has its probes.
fn spawn_with_probes(mut command: Command, probes: &mut Probes) -> Result<io::Result<Child>> {
    let program =
        locate(command.get_program().as_ref()).and_then(|it| Binary::open_on_host(&it).ok());
    let library = probes.expect_command(program.as_ref())?;
    command.envs(library.map(|library| ("LD_PRELOAD", preload::variable(library))));
    let (mut ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
    let our_end = ours.as_raw_fd();
    // SAFETY: these are bare system calls, and the child does not use `our_end` otherwise.
    unsafe {
        command.pre_exec(move || {
            libc::close(our_end);
            theirs.write_all(&std::process::id().to_ne_bytes())?;
            theirs.read_exact(&mut [0])
        });
    }
    let prepare = move || {
        let mut pid = [0; 4];
        if ours.read_exact(&mut pid).is_ok() {
            probes.attach_to_command(u32::from_ne_bytes(pid), program.as_ref())?;
            ours.write_all(&[0])?;
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let prepared = scope.spawn(prepare);
        let child = command.spawn();
        drop(command);
        prepared.join().map_err(|_| anyhow!("attaching the probes has failed"))?.map(|()| child)
    })
}

fn locate(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.into());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

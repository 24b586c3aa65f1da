//! What `/proc` says of processes that are older than our knowledge of them.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use memchr::memmem;
use procfs::process::{Process, StatFlags};
use rustix::time::{ClockId, clock_gettime};

use super::cgroups::CgroupPaths;
use super::change::MappedFile;
use super::container::Placement;
use super::memory::{LiveMemory, Page};
use super::otel_context::is_context;
use super::system::{Identity, Status, System};
use crate::binary::Root;
use crate::limits::sampling::MAX_COMMAND_BYTES;

pub struct ProcFs {
    cgroups: CgroupPaths,
    reads_command_lines: bool,
}

impl ProcFs {
    pub fn new(reads_command_lines: bool) -> Self {
        Self { cgroups: CgroupPaths::default(), reads_command_lines }
    }
}

impl System for ProcFs {
    fn executable_mappings(&self, pid: u32) -> Option<(u32, Vec<MappedFile>)> {
        let threads = || numbered(format!("/proc/{pid}/task").as_ref());
        std::iter::once(pid).chain(std::iter::once_with(threads).flatten().take(8)).find_map(
            |tid| {
                Some((tid, Vec::from_iter(mappings(tid, true))))
                    .filter(|(_, mapped)| !mapped.is_empty())
            },
        )
    }

    fn data_mappings(&self, tid: u32) -> Vec<MappedFile> {
        data_mappings(tid).collect()
    }

    fn otel_context(&self, pid: u32) -> Option<u64> {
        let lines = BufReader::new(fs::File::open(format!("/proc/{pid}/maps")).ok()?).split(b'\n');
        let named =
            lines.map_while(Result::ok).filter(|it| memmem::find(it, b"OTEL_CTX").is_some());
        named.filter_map(|line| parse(&line, false)).find(is_context).map(|mapped| mapped.start)
    }

    fn page(&self, tid: u32, start: u64) -> Option<Page> {
        LiveMemory::of_thread(tid).ok()?.resident_page(start).copied()
    }

    fn status(&self, pid: u32) -> Option<Status> {
        let stat = Process::new(pid as i32).ok()?.stat().ok()?;
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let start = Duration::from_secs(stat.starttime) / procfs::ticks_per_second() as u32;
        Some(Status {
            parent: stat.ppid as u32,
            started: SystemTime::now() - uptime.saturating_sub(start),
            is_fork: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
            has_exited: stat.state == 'Z' && stat.num_threads <= 1,
            name: stat.comm,
        })
    }

    fn stack_start(&self, pid: u32) -> Option<u64> {
        Some(Process::new(pid as i32).ok()?.stat().ok()?.startstack).filter(|&start| start != 0)
    }

    fn executable(&self, tid: u32) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{tid}/exe")).ok()
    }

    fn command_line(&self, pid: u32) -> Option<String> {
        let path = self.reads_command_lines.then(|| format!("/proc/{pid}/cmdline"))?;
        let mut bytes = Vec::new();
        fs::File::open(path).ok()?.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
        let line = String::from_utf8_lossy(&bytes).replace('\0', " ");
        Some(line.trim_end().to_owned()).filter(|line| !line.is_empty())
    }

    fn root(&self, tid: u32) -> Option<Root> {
        Root::of_thread(tid).ok()
    }

    fn identity(&self, pid: u32) -> Option<Identity> {
        // The procfs crate parses every line, and refuses a name that is not UTF-8.
        let status = read_text(pid, "status")?;
        let last_number = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().next_back()?.parse().ok()
        };
        Some(Identity { pid: last_number("NSpid:")?, user: last_number("Uid:")? })
    }

    fn placement(&self, pid: u32) -> Option<Placement> {
        Some(Placement::of_cgroup_file(&read_text(pid, "cgroup")?))
    }

    fn placement_of_cgroup(&mut self, cgroup_id: u64) -> Option<Placement> {
        let path = self.cgroups.find(Some(cgroup_id).filter(|&id| id != 0)?)?;
        Some(Placement::of_cgroup_file(&format!("0::{}", path.display())))
    }
}

fn read_text(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

pub(super) fn data_mappings(tid: u32) -> impl Iterator<Item = MappedFile> {
    mappings(tid, false).filter(|mapped| mapped.inode != 0)
}

/// The procfs crate refuses paths that are not UTF-8.
fn mappings(tid: u32, is_executable: bool) -> impl Iterator<Item = MappedFile> {
    let file = fs::File::open(format!("/proc/{tid}/maps")).into_iter();
    let lines = file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(move |line| parse(&line, is_executable))
}

fn parse(line: &[u8], is_executable: bool) -> Option<MappedFile> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x') == is_executable)?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (offset, _device, inode) = (hex(text()?)?, text()?, text()?.parse().ok()?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(MappedFile { start: hex(start)?, end: hex(end)?, offset, inode, path })
}

/// A main thread that has exited stays listed, and is left out here.
pub fn live_threads(pid: u32) -> Vec<u32> {
    let threads = Process::new(pid as i32).and_then(|process| process.tasks());
    let statuses = threads.into_iter().flatten().filter_map(|thread| thread.ok()?.stat().ok());
    statuses.filter(|status| status.state != 'Z').map(|status| status.pid as u32).collect()
}

fn numbered(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `ancestors`, and every process below them.
pub fn descendants(ancestors: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::default();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        if let Ok(status) = process.stat() {
            children.entry(status.ppid as u32).or_default().push(status.pid as u32);
        }
    }
    let (mut found, mut next) = (ancestors.to_vec(), 0);
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

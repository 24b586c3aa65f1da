//! What `/proc` and the cgroup tree say of processes that are older than our knowledge of them.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::{MappedFile, Placement};

/// A process's executable mappings, with a thread through which they can be reached: the main
/// thread has none once it has exited.
pub fn executable_mappings(pid: u32) -> Option<(u32, Vec<MappedFile>)> {
    let threads = || numbered(format!("/proc/{pid}/task").as_ref());
    std::iter::once(pid).chain(std::iter::once_with(threads).flatten().take(8)).find_map(|tid| {
        // The procfs crate refuses paths that are not UTF-8.
        let lines = BufReader::new(fs::File::open(format!("/proc/{tid}/maps")).ok()?).split(b'\n');
        let mapped: Vec<_> = lines.map_while(Result::ok).filter_map(|line| parse(&line)).collect();
        (!mapped.is_empty()).then_some((tid, mapped))
    })
}

fn parse(line: &[u8]) -> Option<MappedFile> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (offset, _device, inode) = (hex(text()?)?, text()?, text()?.parse().ok()?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(MappedFile { start: hex(start)?, end: hex(end)?, offset, inode, path })
}

pub fn name(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

pub fn executable(tid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{tid}/exe")).ok()
}

pub fn placement(pid: u32) -> Option<Placement> {
    let text = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    Some(Placement::of_cgroup_file(&String::from_utf8_lossy(&text)))
}

/// The pid by which the process knows itself.
pub fn innermost_pid_and_user(pid: u32) -> Option<(u32, u32)> {
    let status = procfs::process::Process::new(pid as i32).ok()?.status().ok()?;
    Some((*status.nspid?.last()? as u32, status.fuid))
}

pub fn has_exited(pid: u32) -> bool {
    let status = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    !status.is_ok_and(|status| status.state != 'Z' || status.num_threads > 1)
}

/// A main thread that has exited stays listed, and is left out here.
pub fn live_threads(pid: u32) -> Vec<u32> {
    let threads = procfs::process::Process::new(pid as i32).and_then(|process| process.tasks());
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

/// The processes in a cgroup and in those below it.
pub fn members_of_cgroup(folder: &Path) -> Vec<u32> {
    let (mut folders, mut members) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        members.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(below.map(|entry| entry.path()));
    }
    members
}

//! What `/proc` says of a process's resident memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use procfs::process::Process;
use rootward_ebpf::PAGE_BYTES;

use super::live_threads;

/// A main thread that has exited has no address space to tell of.
fn reachable_thread(pid: u32) -> Option<(u32, procfs::process::StatM)> {
    let read = |tid: u32| {
        let pages = Process::new(tid as i32).ok()?.statm().ok()?;
        (pages.size > 0).then_some((tid, pages))
    };
    read(pid).or_else(|| live_threads(pid).into_iter().find_map(read))
}

/// `RssAnon`. None for a kernel thread, and once the process has gone.
pub fn anonymous_bytes(pid: u32) -> Option<u64> {
    let (_, pages) = reachable_thread(pid)?;
    Some(pages.resident.saturating_sub(pages.shared) * PAGE_BYTES)
}

/// Those of the ascending `addresses` whose pages are not resident.
pub fn absent_pages(pid: u32, addresses: impl Iterator<Item = u64>) -> io::Result<Vec<u64>> {
    const PAGES_PER_READ: u64 = 512;
    let (tid, _) = reachable_thread(pid).ok_or(io::ErrorKind::NotFound)?;
    let map = File::open(format!("/proc/{tid}/pagemap"))?;
    let (mut entries, mut loaded, mut absent) = ([0u64; PAGES_PER_READ as usize], None, Vec::new());
    for address in addresses {
        let (run, page) = (address / PAGE_BYTES / PAGES_PER_READ, address / PAGE_BYTES);
        if loaded.replace(run) != Some(run) {
            map.read_exact_at(bytemuck::bytes_of_mut(&mut entries), run * PAGES_PER_READ * 8)?;
        }
        if entries[(page % PAGES_PER_READ) as usize] >> 63 == 0 {
            absent.push(address);
        }
    }
    // The pages of a process that is exiting go one by one.
    reachable_thread(pid).map(|_| absent).ok_or(io::ErrorKind::NotFound.into())
}

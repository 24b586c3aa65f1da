//! Decoding the kernel's reports of forks, execs, mappings and exits.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as perf;

use crate::process::{Change, MappedFile};

/// `words` is one whole record. It begins with a `perf_event_header`, and ends with its time.
pub fn decode(words: &[u64]) -> Option<(u64, Change)> {
    let halves = |word: &u64| (*word as u32, (word >> 32) as u32);
    let text = |from: usize| {
        Some(CStr::from_bytes_until_nul(bytemuck::cast_slice(words.get(from..)?)).ok()?.to_bytes())
    };
    let (kind, misc) = halves(words.first()?);
    let change = match kind {
        perf::PERF_RECORD_LOST => Change::Lost,
        perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
            let ((pid, parent), (tid, _)) = (halves(words.get(1)?), halves(words.get(2)?));
            match kind {
                _ if pid != tid => return None,
                perf::PERF_RECORD_FORK => Change::Fork { parent, child: pid },
                _ => Change::MainThreadExit { pid },
            }
        }
        perf::PERF_RECORD_COMM => {
            let (pid, tid) = halves(words.get(1)?);
            let name = String::from_utf8_lossy(text(2)?).into_owned();
            match misc & perf::PERF_RECORD_MISC_COMM_EXEC {
                0 if pid != tid => return None,
                0 => Change::Rename { pid, name },
                _ => Change::Exec { pid, name },
            }
        }
        perf::PERF_RECORD_MMAP2 => {
            let &[_, ids, start, len, offset, _device, inode] = words.first_chunk()?;
            let ((pid, tid), path) = (halves(&ids), OsStr::from_bytes(text(9)?).into());
            Change::Map {
                pid,
                tid,
                file: MappedFile { start, end: start + len, offset, inode, path },
            }
        }
        _ => return None,
    };
    Some((*words.last()?, change))
}

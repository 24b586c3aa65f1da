//! Accounting for records that the ring has no room for, so that their cost is not lost with them.

use rootward_ebpf::record::{Amounts, Header, Kind, Lost, LostKey};

use crate::maps::{LOST_BY_KIND, LOST_BY_THREAD, ONLY_IF_NEW};

#[inline(never)]
pub fn count(header: &Header, samples: u64, amounts: &Amounts) {
    let key = LostKey { kind: header.kind as u32, tid: header.tid };
    // Every idle CPU has the thread 0.
    if key.tid != 0 {
        let Header { pid, cgroup_id, thread_name, .. } = *header;
        let none = Lost { pid: pid.into(), cgroup_id, thread_name, ..Lost::default() };
        let _ = LOST_BY_THREAD.insert(key, none, ONLY_IF_NEW);
    }
    if let Some(lost) = LOST_BY_THREAD.get_ptr_mut(key).or(LOST_BY_KIND.get_ptr_mut(key.kind)) {
        // SAFETY: the value belongs to this thread or this CPU, and a hook never interrupts itself.
        add(unsafe { &mut *lost }, samples, amounts);
    }
}

/// For a record that there was no room even to describe.
#[inline(never)]
pub fn count_unowned(kind: Kind, amounts: &Amounts) {
    if let Some(lost) = LOST_BY_KIND.get_ptr_mut(kind as u32) {
        // SAFETY: the value belongs to this CPU.
        add(unsafe { &mut *lost }, 1, amounts);
    }
}

#[inline(always)]
fn add(lost: &mut Lost, samples: u64, amounts: &Amounts) {
    lost.samples += samples;
    lost.amounts.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
}

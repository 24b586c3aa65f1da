//! Memory that the kernel reads or writes while we do.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags};

pub struct Shared {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory is reached only through atomics.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn map(fd: impl AsFd, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, fd, 0) }?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap never gives null"), len })
    }

    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: any bits are a valid atomic.
        unsafe { self.view() }
    }

    pub fn halves(&self) -> &[AtomicU32] {
        // SAFETY: as above.
        unsafe { self.view() }
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: as above.
        unsafe { self.view() }
    }

    /// # Safety
    /// `T` must be an atomic integer.
    unsafe fn view<T>(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / size_of::<T>()) }
    }

    #[cfg(test)]
    pub fn anonymous(len: usize) -> Self {
        let file = tempfile::tempfile().unwrap();
        file.set_len(len as u64).unwrap();
        Self::map(file, len).unwrap()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no view of it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

//! A view of one record from the kernel.

use rootward_ebpf::record::{Frame, Header, PageCopy};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub header: &'a Header,
    pub kernel_frames: &'a [u64],
    pub user_frames: &'a [Frame],
    pub pages: &'a [PageCopy],
}

impl<'a> Record<'a> {
    /// Takes a record off the front of `bytes`, which are aligned to a word.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let header: &Header = &take(bytes, 1)?[0];
        Some(Self {
            header,
            kernel_frames: take(bytes, header.kernel_frames)?,
            user_frames: take(bytes, header.user_frames)?,
            pages: take(bytes, header.copied_pages)?,
        })
    }

    /// Whether this tells of time off the CPU.
    pub fn is_absence(&self) -> bool {
        self.header.absence.out_at != 0
    }
}

fn take<'a, T: bytemuck::Pod>(bytes: &mut &'a [u8], count: u16) -> Option<&'a [T]> {
    bytemuck::try_cast_slice(bytes.split_off(..usize::from(count) * size_of::<T>())?).ok()
}

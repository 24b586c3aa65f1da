//! One record from the kernel, parsed.

use rootward_ebpf::probe::{Block, Count, Exit, Release, Touch};
use rootward_ebpf::record::{CpuSample, Header, Kind, OffCpu, PackedFrame, PageCopy, Wakeup};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub header: &'a Header,
    pub payload: Payload,
    pub kernel_frames: &'a [u64],
    pub user_frames: &'a [PackedFrame],
    pub pages: &'a [PageCopy],
}

#[derive(Clone, Copy, Debug)]
pub enum Payload {
    Cpu(CpuSample),
    OffCpu(OffCpu),
    Wakeup(Wakeup),
    Touch(Touch),
    Release(Release),
    Alloc(Block),
    Free(Block),
    Exit(Exit),
    Count(Count),
}

impl<'a> Record<'a> {
    pub fn without_sections(header: &'a Header, payload: Payload) -> Self {
        Self { header, payload, kernel_frames: &[], user_frames: &[], pages: &[] }
    }

    /// Takes a record off the front of `bytes`, which are aligned to a word. None if it is malformed.
    pub fn parse(bytes: &mut &'a [u8]) -> Option<Self> {
        let header = bytes.split_off(..size_of::<Header>())?;
        let header: &Header = bytemuck::checked::try_from_bytes(header).ok()?;
        Some(Self {
            header,
            payload: match header.kind {
                Kind::Cpu => Payload::Cpu(*header.payload()),
                Kind::OffCpu => Payload::OffCpu(*header.payload()),
                Kind::Wakeup => Payload::Wakeup(*header.payload()),
                Kind::Touch => Payload::Touch(*header.payload()),
                Kind::Release => Payload::Release(*header.payload()),
                Kind::Alloc => Payload::Alloc(*header.payload()),
                Kind::Free => Payload::Free(*header.payload()),
                Kind::Exit => Payload::Exit(*header.payload()),
                Kind::Count => Payload::Count(*header.payload()),
            },
            kernel_frames: section(bytes, header.sections.kernel_frames)?,
            user_frames: section(bytes, header.sections.user_frames)?,
            pages: section(bytes, header.sections.pages)?,
        })
    }
}

fn section<'a, T: bytemuck::Pod>(bytes: &mut &'a [u8], count: u16) -> Option<&'a [T]> {
    bytemuck::try_cast_slice(bytes.split_off(..usize::from(count) * size_of::<T>())?).ok()
}

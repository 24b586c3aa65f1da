//! A section's bytes, read or inflated a page at a time as they are needed.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use super::{Bytes, ElfAddress};

pub(super) const PAGE_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Section {
    pub address: ElfAddress,
    len: usize,
    pages: Vec<OnceCell<Box<[u8]>>>,
    loaded_pages: Cell<usize>,
    origin: Option<Origin>,
}

enum Origin {
    Plain(FilePart),
    Compressed(RefCell<Box<dyn Read + Send>>),
}

/// Reads part of a file without moving the file's shared position.
pub(super) struct FilePart {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl Read for FilePart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.range.end - self.range.start) as usize);
        let count = self.file.read_at(&mut buffer[..wanted], self.range.start)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

impl Section {
    pub(super) fn plain(part: FilePart, address: ElfAddress) -> Self {
        Self::new((part.range.end - part.range.start) as usize, address, Origin::Plain(part))
    }

    pub(super) fn compressed(part: FilePart, method: u32, len: usize) -> Option<Self> {
        let input = BufReader::with_capacity(32 << 10, part);
        let stream: Box<dyn Read + Send> = if method == ELFCOMPRESS_ZLIB.0 {
            Box::new(flate2::bufread::ZlibDecoder::new(input))
        } else if method == ELFCOMPRESS_ZSTD.0 {
            Box::new(ZstdFrames { input, decoder: ruzstd::decoding::FrameDecoder::new() })
        } else {
            return None;
        };
        // Inflating is far faster into a large buffer.
        let stream = Box::new(BufReader::with_capacity(len.min(128 << 10), stream));
        Some(Self::new(len, ElfAddress(0), Origin::Compressed(RefCell::new(stream))))
    }

    fn new(len: usize, address: ElfAddress, origin: Origin) -> Self {
        let pages = vec![OnceCell::new(); len.div_ceil(PAGE_BYTES)];
        Self { address, len, pages, loaded_pages: Cell::new(0), origin: Some(origin) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> Bytes<'_> {
        Bytes::new(self)
    }

    /// The memory that [`Self::release`] would free.
    pub fn releasable_bytes(&self) -> usize {
        if self.is_compressed() { 0 } else { self.loaded_pages.get() * PAGE_BYTES }
    }

    /// A compressed section keeps what it has inflated, since it cannot go back.
    pub fn is_compressed(&self) -> bool {
        matches!(self.origin, Some(Origin::Compressed(_)))
    }

    pub fn release(&mut self) {
        if self.releasable_bytes() > 0 {
            self.pages.fill(OnceCell::new());
            self.loaded_pages.set(0);
        }
    }

    /// None past the end, or if the file is damaged or has shrunk.
    pub(super) fn page(&self, index: usize) -> Option<&[u8]> {
        let page = self.pages.get(index)?;
        if page.get().is_none() {
            match self.origin.as_ref()? {
                Origin::Plain(FilePart { file, range }) => {
                    let offset = range.start + (index * PAGE_BYTES) as u64;
                    self.fill(index, |buffer| file.read_exact_at(buffer, offset))?;
                }
                Origin::Compressed(stream) => {
                    for next in self.loaded_pages.get()..=index {
                        let filled =
                            self.fill(next, |buffer| stream.borrow_mut().read_exact(buffer));
                        if filled.is_none() {
                            *stream.borrow_mut() = Box::new(io::empty());
                            return None;
                        }
                    }
                }
            }
        }
        page.get().map(|page| &**page)
    }

    fn fill(&self, index: usize, read: impl FnOnce(&mut [u8]) -> io::Result<()>) -> Option<()> {
        let mut page = vec![0; PAGE_BYTES.min(self.len - index * PAGE_BYTES)];
        read(&mut page).ok()?;
        self.loaded_pages.set(self.loaded_pages.get() + 1);
        self.pages[index].set(page.into()).ok()
    }
}

/// lld and mold compress a section in parts, each a zstd frame of its own.
struct ZstdFrames {
    input: BufReader<FilePart>,
    decoder: ruzstd::decoding::FrameDecoder,
}

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let strategy = || ruzstd::decoding::BlockDecodingStrategy::UptoBlocks(1);
        while self.decoder.can_collect() == 0 {
            if self.decoder.is_finished() {
                self.decoder.init(&mut self.input).map_err(io::Error::other)?;
            }
            self.decoder.decode_blocks(&mut self.input, strategy()).map_err(io::Error::other)?;
        }
        self.decoder.read(buffer)
    }
}

//! A compressed section, read at any offset. Going back means starting again.

use std::io::{self, BufReader, Read};

use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::file_part::FilePart;
use crate::limits::binaries::{MAX_INFLATIONS, MAX_ZSTD_WINDOW_BYTES};

/// Inflating is far faster into a large buffer.
const BUFFER_BYTES: usize = 128 << 10;
/// Even the smallest section may cost this much, so that it can be read in any order.
const MIN_OUTPUT_LIMIT: usize = 256 << 20;

pub(super) struct Inflater {
    input: FilePart,
    is_zstd: bool,
    stream: Option<BufReader<Box<dyn Read + Send>>>,
    position: usize,
    /// Bytes that may still be inflated.
    output_left: usize,
}

impl Inflater {
    pub fn new(input: FilePart, method: u32, len: usize) -> Option<Self> {
        let is_zstd = method == ELFCOMPRESS_ZSTD.0;
        let output_left = MIN_OUTPUT_LIMIT.max(len * MAX_INFLATIONS);
        // Empty blocks take time and give nothing. Even what cannot be compressed grows by less.
        let is_padded = input.len() as usize > len + len / 8 + 1024;
        (!is_padded && (is_zstd || method == ELFCOMPRESS_ZLIB.0)).then_some(Self {
            input,
            is_zstd,
            stream: None,
            position: 0,
            output_left,
        })
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// After one error, all later calls fail at once.
    pub fn read_exact_at(&mut self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        self.try_read(buffer, offset).inspect_err(|_| self.output_left = 0)
    }

    fn try_read(&mut self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        use io::BufRead;
        if offset < self.position {
            (self.stream, self.position) = (None, 0);
            // All of the input may lie before the first byte of output.
            self.output_left = self.output_left.saturating_sub(self.input.len() as usize);
        }
        let mut skipped = offset - self.position;
        let left = self.output_left.checked_sub(skipped + buffer.len());
        self.output_left = left.ok_or(io::ErrorKind::QuotaExceeded)?;
        let stream = self.stream.get_or_insert_with(|| {
            let input = BufReader::with_capacity(32 << 10, self.input.clone());
            let stream: Box<dyn Read + Send> = match self.is_zstd {
                true => Box::new(ZstdFrames::new(input)),
                false => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            };
            BufReader::with_capacity(BUFFER_BYTES, stream)
        });
        while skipped > 0 {
            let count = stream.fill_buf()?.len().min(skipped);
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            stream.consume(count);
            skipped -= count;
        }
        self.position = offset + buffer.len();
        stream.read_exact(buffer)
    }
}

/// lld and mold compress a section in parts, each a zstd frame of its own.
struct ZstdFrames {
    input: BufReader<FilePart>,
    decoder: FrameDecoder,
}

impl ZstdFrames {
    fn new(input: BufReader<FilePart>) -> Self {
        let mut decoder = FrameDecoder::new();
        decoder.set_max_window_size(MAX_ZSTD_WINDOW_BYTES);
        Self { input, decoder }
    }
}

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if self.decoder.is_finished() {
                self.decoder.init(&mut self.input).map_err(io::Error::other)?;
            }
            let one = BlockDecodingStrategy::UptoBlocks(1);
            self.decoder.decode_blocks(&mut self.input, one).map_err(io::Error::other)?;
        }
        self.decoder.read(buffer)
    }
}

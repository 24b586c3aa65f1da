//! The records of `perf record -z`: one zstd frame that never ends, in pieces that split its blocks
//! and the records in them.

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// An empty block, marked as the last. It has the decoder give up what it keeps for back references.
const END: [u8; 3] = [1, 0, 0];
const MAX_FRAME_HEADER_BYTES: usize = 18;

#[derive(Default)]
pub struct Unzstd {
    decoder: Option<FrameDecoder>,
    packed: Vec<u8>,
    plain: Vec<u8>,
    /// How much of `plain` has been given out.
    taken: usize,
}

pub struct Damaged;

impl Unzstd {
    pub fn is_used(&self) -> bool {
        self.decoder.is_some() || !self.packed.is_empty()
    }

    pub fn push(&mut self, packed: &[u8]) {
        self.packed.extend_from_slice(packed);
    }

    /// A block that was cut is dropped.
    pub fn end(&mut self) {
        self.packed = if self.decoder.is_some() { END.to_vec() } else { Vec::new() };
    }

    /// The next record, if it has come whole.
    pub fn pop(&mut self) -> Result<Option<Vec<u8>>, Damaged> {
        loop {
            let rest = &self.plain[self.taken..];
            let size = rest.get(6..8).map(bytemuck::pod_read_unaligned::<u16>).map(usize::from);
            if let Some(record) = size.and_then(|size| rest.get(..size)) {
                self.taken += record.len();
                return if record.len() < 8 { Err(Damaged) } else { Ok(Some(record.to_vec())) };
            }
            if !self.decode_block()? {
                return Ok(None);
            }
        }
    }

    /// One at a time, since a few bytes can hold many. Says whether there was a whole one.
    fn decode_block(&mut self) -> Result<bool, Damaged> {
        let mut rest = &self.packed[..];
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            None if rest.len() < MAX_FRAME_HEADER_BYTES => return Ok(false),
            None => {
                let decoder = self.decoder.insert(FrameDecoder::new());
                decoder.init(&mut rest).map_err(|_| Damaged)?;
                decoder
            }
        };
        let length = rest.first_chunk().map(|&[low, middle, high]| {
            let is_one_repeated_byte = low >> 1 & 3 == 1;
            if is_one_repeated_byte { 1 } else { u32::from_le_bytes([low, middle, high, 0]) >> 3 }
        });
        let is_whole = length.is_some_and(|length| rest.len() >= END.len() + length as usize);
        if is_whole {
            let one = BlockDecodingStrategy::UptoBlocks(1);
            let is_last = decoder.decode_blocks(&mut rest, one).map_err(|_| Damaged)?;
            self.plain.drain(..std::mem::take(&mut self.taken));
            self.plain.extend(decoder.collect().unwrap_or_default());
            self.decoder.take_if(|_| is_last);
        }
        let used = self.packed.len() - rest.len();
        self.packed.drain(..used);
        Ok(is_whole)
    }
}

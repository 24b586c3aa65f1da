//! Lets gimli read a [`Section`] that is in memory only in part.

use std::borrow::Cow;
use std::fmt;

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId, Result};

use super::section::{PAGE_BYTES, Section};
use crate::limits::binaries::{MAX_FDE_BYTES, MAX_NAME_BYTES};

#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    section: &'a Section,
    /// The next bytes, as far as they are known to be in memory.
    ready: &'a [u8],
    position: usize,
    end: usize,
}

impl fmt::Debug for Bytes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Bytes({:#x}..{:#x})", self.position, self.end)
    }
}

impl<'a> Bytes<'a> {
    pub(super) fn new(section: &'a Section) -> Self {
        Self { section, ready: &[], position: 0, end: section.len() }
    }

    /// What lies from `offset` on.
    pub fn from(mut self, offset: usize) -> Result<Self> {
        self.skip(offset)?;
        Ok(self)
    }

    /// The string at `offset`, cut at the limit for names.
    pub fn text_at(self, offset: usize) -> Result<String> {
        let mut text = self.from(offset)?;
        text.truncate(text.len().min(MAX_NAME_BYTES))?;
        text.truncate(text.find(0).unwrap_or(text.len()))?;
        Ok(text.to_string_lossy()?.into_owned())
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    /// At least one byte.
    fn next_chunk(&self) -> Result<&'a [u8]> {
        if !self.ready.is_empty() {
            return Ok(self.ready);
        }
        let page =
            (self.position < self.end).then(|| self.section.page(self.position / PAGE_BYTES));
        let rest = &page.flatten().ok_or_else(|| self.ended())?[self.position % PAGE_BYTES..];
        Ok(&rest[..rest.len().min(self.len())])
    }

    #[cold]
    fn read_across_pages(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let chunk = self.next_chunk()?;
            let (taken, left) = chunk.split_at(chunk.len().min(buffer.len()));
            let (filled, rest) = buffer.split_at_mut(taken.len());
            filled.copy_from_slice(taken);
            (buffer, self.ready) = (rest, left);
            self.position += taken.len();
        }
        Ok(())
    }
}

impl Reader for Bytes<'_> {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.position
    }

    fn empty(&mut self) {
        (self.ready, self.end) = (&[], self.position);
    }

    #[inline]
    fn truncate(&mut self, len: usize) -> Result<()> {
        if len > self.len() {
            return Err(self.ended());
        }
        self.end = self.position + len;
        self.ready = &self.ready[..len.min(self.ready.len())];
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.position.wrapping_sub(base.position)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.position).filter(|&offset| offset <= self.len())
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut rest = *self;
        // gimli only ever looks for the end of a string, and a damaged one may have none.
        while rest.offset_from(self) < MAX_FDE_BYTES {
            let chunk = rest.next_chunk()?;
            if let Some(index) = memchr::memchr(byte, chunk) {
                return Ok(rest.offset_from(self) + index);
            }
            rest.skip(chunk.len())?;
        }
        Err(self.ended())
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        if len > self.len() {
            return Err(self.ended());
        }
        self.position += len;
        self.ready = self.ready.get(len..).unwrap_or_default();
        Ok(())
    }

    #[inline]
    fn split(&mut self, len: usize) -> Result<Self> {
        let mut head = *self;
        head.truncate(len)?;
        self.skip(len)?;
        Ok(head)
    }

    /// Names and expressions are all that is ever asked for whole, so the limit for names holds.
    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let len = self.len().min(MAX_NAME_BYTES);
        if let Some(ready) = self.ready.get(..len) {
            return Ok(Cow::Borrowed(ready));
        }
        let mut bytes = vec![0; len];
        self.clone().read_across_pages(&mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(Cow::Owned(String::from_utf8_lossy(&self.to_slice()?).into_owned()))
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        let Some((taken, left)) = self.ready.split_at_checked(buffer.len()) else {
            return self.read_across_pages(buffer);
        };
        buffer.copy_from_slice(taken);
        self.ready = left;
        self.position += taken.len();
        Ok(())
    }
}

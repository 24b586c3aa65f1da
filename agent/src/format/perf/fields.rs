//! Takes little-endian fields off the front of a record. Each is None past its end.

#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.bytes(2).map(bytemuck::pod_read_unaligned)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4).map(bytemuck::pod_read_unaligned)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes(8).map(bytemuck::pod_read_unaligned)
    }

    /// Zero if the field is not there.
    pub fn u64_if(&mut self, is_there: bool) -> Option<u64> {
        if is_there { self.u64() } else { Some(0) }
    }

    pub fn words(&mut self, count: u64) -> Option<Self> {
        self.bytes(count.checked_mul(8)?).map(Self)
    }

    /// The rest, as words.
    pub fn iter(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || self.u64())
    }

    /// The rest, up to a zero byte.
    pub fn text(self) -> &'a [u8] {
        &self.0[..memchr::memchr(0, self.0).unwrap_or(self.0.len())]
    }

    /// A length, and so many bytes of padded text.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(Self(self.bytes(length.into())?).text()).into_owned())
    }
}

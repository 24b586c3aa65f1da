//! Protobuf output in two passes over one description: a [`Counter`] sizes it, a [`Writer`] fills it.

use super::field::wire_type;

#[inline]
fn tag(field: usize, wire_type: u64) -> u64 {
    (field as u64) << 3 | wire_type
}

pub trait Sink: Sized {
    fn varint(&mut self, value: u64);

    fn bytes(&mut self, field: usize, bytes: &[u8]);

    /// A message or a packed field.
    fn nested(&mut self, field: usize, body: impl FnOnce(&mut Self));

    /// A packed field whose `size` in bytes is known.
    fn packed(&mut self, field: usize, size: usize, values: impl Iterator<Item = ShortVarint>);

    /// Zero is every field's default, and is left out.
    #[inline]
    fn number(&mut self, field: usize, value: u64) {
        if value != 0 {
            self.varint(tag(field, wire_type::VARINT));
            self.varint(value);
        }
    }
}

#[inline]
fn varint_size(value: u64) -> usize {
    ((value | 1).ilog2() as usize * 9 + 73) / 64
}

/// A 32-bit number, encoded ahead so that writing it takes one store and no branch. The top byte
/// holds the size.
#[derive(Clone, Copy)]
pub struct ShortVarint(u64);

impl ShortVarint {
    pub fn new(value: u32) -> Self {
        let mut bytes = [0; 8];
        bytes[7] = write_varint(&mut bytes, value.into()) as u8;
        Self(u64::from_le_bytes(bytes))
    }

    pub fn size(self) -> usize {
        (self.0 >> 56) as usize
    }
}

#[inline]
fn write_varint(out: &mut [u8], mut value: u64) -> usize {
    let mut size = 0;
    while value >= 0x80 {
        out[size] = value as u8 | 0x80;
        value >>= 7;
        size += 1;
    }
    out[size] = value as u8;
    size + 1
}

#[derive(Default)]
pub struct Counter {
    pub size: usize,
}

impl Counter {
    fn delimited(&mut self, field: usize, size: usize) {
        self.size += varint_size(tag(field, wire_type::BYTES)) + varint_size(size as u64) + size;
    }
}

impl Sink for Counter {
    #[inline]
    fn varint(&mut self, value: u64) {
        self.size += varint_size(value);
    }

    fn bytes(&mut self, field: usize, bytes: &[u8]) {
        self.delimited(field, bytes.len());
    }

    #[inline]
    fn nested(&mut self, field: usize, body: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        body(&mut inner);
        self.delimited(field, inner.size);
    }

    fn packed(&mut self, field: usize, size: usize, _values: impl Iterator<Item = ShortVarint>) {
        self.delimited(field, size);
    }
}

pub struct Writer {
    buffer: Vec<u8>,
    at: usize,
}

impl Writer {
    /// Storing a [`ShortVarint`] touches this many bytes, whatever its size.
    const SLACK: usize = size_of::<ShortVarint>();

    pub fn new(counted: Counter) -> Self {
        Self { buffer: vec![0; counted.size + Self::SLACK], at: 0 }
    }

    pub fn finish(mut self) -> Vec<u8> {
        debug_assert_eq!(
            self.at + Self::SLACK,
            self.buffer.len(),
            "both passes see the same fields"
        );
        self.buffer.truncate(self.at);
        self.buffer
    }
}

impl Sink for Writer {
    #[inline]
    fn varint(&mut self, value: u64) {
        self.at += write_varint(&mut self.buffer[self.at..], value);
    }

    fn bytes(&mut self, field: usize, bytes: &[u8]) {
        self.varint(tag(field, wire_type::BYTES));
        self.varint(bytes.len() as u64);
        self.buffer[self.at..][..bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    /// Most lengths take one byte. Moving the other bodies up is cheaper than sizing all of them again.
    #[inline]
    fn nested(&mut self, field: usize, body: impl FnOnce(&mut Self)) {
        self.varint(tag(field, wire_type::BYTES));
        let length_at = self.at;
        self.at += 1;
        body(self);
        let written = length_at + 1..self.at;
        let length = written.len() as u64;
        if length >= 0x80 {
            self.buffer.copy_within(written, length_at + varint_size(length));
            self.at += varint_size(length) - 1;
        }
        write_varint(&mut self.buffer[length_at..], length);
    }

    #[inline]
    fn packed(&mut self, field: usize, size: usize, values: impl Iterator<Item = ShortVarint>) {
        self.varint(tag(field, wire_type::BYTES));
        self.varint(size as u64);
        let out = &mut self.buffer[self.at..][..size + Self::SLACK];
        let mut at = 0;
        for value in values {
            out[at..at + Self::SLACK].copy_from_slice(&value.0.to_le_bytes());
            at += value.size();
        }
        self.at += size;
    }
}

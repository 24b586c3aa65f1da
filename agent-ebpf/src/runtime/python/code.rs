//! Identifying a code object by its name, file, first line and line table.

use bytemuck::{Pod, Zeroable};

use super::Layout;
use crate::PAGE_BYTES;
use crate::runtime::message::{ChainEnd, Definition, MAX_PART_BYTES, MAX_TEXT_BYTES, Part};
use crate::runtime::{Fields, Target, Thread, mix};

/// Positions in a definition. A text's format is the bytes in one character, and that of the line
/// table is the minor version.
pub const NAME: usize = 0;
pub const FILE: usize = 1;
pub const LINES: usize = 3;

/// Most names, paths and line tables end within this many bytes, and so take one read.
const FIRST_READ_BYTES: u64 = 160;
/// With its length and the number of instructions, this much tells a line table from others.
const HASHED_LINE_BYTES: u64 = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CodeReader {
    /// The last code object, which a recursion repeats.
    address: u64,
    fields: Fields<32>,
    definition: Definition,
    /// The last file name, which neighbouring frames often share.
    file: u64,
    file_hash: u64,
    object: Fields<128>,
    object_bytes: u64,
}

impl CodeReader {
    #[inline(always)]
    pub fn reset(&mut self) {
        (self.address, self.file) = (1, 1);
        self.definition.parts[2] = Part::default();
    }

    #[inline(always)]
    pub fn instruction_bytes(&self, layout: &Layout) -> u64 {
        self.fields.word(layout.object_size).wrapping_mul(2)
    }

    /// The function's id. None for the interpreter's own code that follows an `__init__`.
    #[inline(always)]
    pub fn identify(
        &mut self,
        code: u64,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<Option<u64>, ChainEnd> {
        if code == self.address {
            return Ok(Some(self.definition.id));
        }
        self.address = 1;
        if !target.read(code, &mut self.fields.0, layout.code_bytes) {
            return Err(ChainEnd::NotResident);
        }
        if !is_type(self.fields.word(layout.object_type), layout.code_type, layout, thread, target)
        {
            return Err(ChainEnd::Broken);
        }
        let (name, file) = (self.fields.word(layout.code_name), self.fields.word(layout.code_file));
        if name == file && self.fields.int(layout.code_first_line) == 0 {
            return Ok(None);
        }
        // From 3.12 each code object has a number, so that its content need be read only once.
        let version = if layout.minor >= 12 { self.fields.int(layout.code_version) } else { 0 };
        let key = mix(mix(mix(thread.process_key, code), version as u64), name);
        self.definition.id = if version != 0 { target.recall(key) } else { 0 };
        if self.definition.id == 0 {
            self.describe(layout, thread, target)?;
            if target.define(&self.definition) && version != 0 {
                target.remember(key, self.definition.id);
            }
        }
        self.address = code;
        Ok(Some(self.definition.id))
    }

    #[inline(always)]
    fn describe(
        &mut self,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let file = self.fields.word(layout.code_file);
        if file != self.file {
            // It may be of a subclass of `str`. The function is then without a file.
            let is_read = self.read_text::<FILE>(file, layout, thread, target).is_ok();
            (self.file, self.file_hash) =
                (file, if is_read { self.hash_text::<FILE>(file, 1) } else { 0 });
        }
        let name = self.fields.word(layout.code_name);
        self.read_text::<NAME>(name, layout, thread, target)?;
        self.definition.first_line = (self.fields.int(layout.code_first_line) as u32).into();
        let hash = mix(mix(thread.function_seed, self.file_hash), self.definition.first_line);
        self.definition.id = self.hash_text::<NAME>(name, mix(hash, layout.minor));
        self.read_lines(layout, thread, target);
        self.definition.id |= 1;
        Ok(())
    }

    /// Leaves the part empty unless it succeeds, and also if the text is too long.
    #[inline(always)]
    fn read_text<const PART: usize>(
        &mut self,
        text: u64,
        layout: &Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        const IS_COMPACT: u32 = 8;
        const IS_ASCII: u32 = 16;
        self.definition.parts[PART] = Part { address: text, bytes: 0, format: 0 };
        self.read_object(text, layout.text_ascii_data, target)?;
        let state = self.object.int(layout.text_state) as u32 >> (layout.text_kind_bit % 32);
        if state & IS_COMPACT == 0
            || !is_type(
                self.object.word(layout.object_type),
                layout.text_type,
                layout,
                thread,
                target,
            )
        {
            return Err(ChainEnd::Broken);
        }
        let data =
            if state & IS_ASCII != 0 { layout.text_ascii_data } else { layout.text_compact_data };
        let (format, length) = (state % 8, self.object.word(layout.object_size));
        let bytes = length.min(MAX_TEXT_BYTES + 1) * u64::from(format);
        if bytes <= MAX_TEXT_BYTES {
            self.read_more(text, data.wrapping_add(bytes), target)?;
            self.definition.parts[PART] =
                Part { address: text.wrapping_add(data), bytes: bytes as u32, format };
        }
        Ok(())
    }

    #[inline(always)]
    fn hash_text<const PART: usize>(&self, text: u64, hash: u64) -> u64 {
        let Part { address, bytes, format } = self.definition.parts[PART];
        let hash = mix(hash, format.into());
        self.object.hash::<MAX_TEXT_BYTES>(hash, address.wrapping_sub(text), bytes.into())
    }

    /// A function whose table cannot be read still has its name.
    #[inline(always)]
    fn read_lines(&mut self, layout: &Layout, thread: &Thread, target: &mut impl Target) {
        let (table, data) = (self.fields.word(layout.code_lines), layout.bytes_data);
        self.definition.parts[LINES] = Part::default();
        if self.read_object(table, data, target).is_err()
            || !is_type(
                self.object.word(layout.object_type),
                layout.bytes_type,
                layout,
                thread,
                target,
            )
        {
            return;
        }
        let length = self.object.word(layout.object_size);
        let hashed = length.min(HASHED_LINE_BYTES);
        if self.read_more(table, data.wrapping_add(hashed), target).is_ok() {
            let hash = mix(mix(self.definition.id, length), self.fields.word(layout.object_size));
            self.definition.id = self.object.hash::<HASHED_LINE_BYTES>(hash, data, hashed);
            let (bytes, format) = (length.min(MAX_PART_BYTES) as u32, layout.minor as u32);
            self.definition.parts[LINES] =
                Part { address: table.wrapping_add(data), bytes, format };
        }
    }

    /// Reads the header, and what follows it in the same page, which is then sure to be there.
    #[inline(always)]
    fn read_object(
        &mut self,
        object: u64,
        header: u64,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        self.object_bytes = (PAGE_BYTES - object % PAGE_BYTES).min(FIRST_READ_BYTES).max(header);
        let is_read = target.read(object, &mut self.object.0, self.object_bytes);
        if is_read { Ok(()) } else { Err(ChainEnd::NotResident) }
    }

    #[inline(always)]
    fn read_more(
        &mut self,
        object: u64,
        bytes: u64,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd> {
        let is_read = bytes <= self.object_bytes || target.read(object, &mut self.object.0, bytes);
        if is_read { Ok(()) } else { Err(ChainEnd::NotResident) }
    }
}

/// A program that embeds the library may have its own copy of a type, which objects then point to.
/// Both have the same name, at the same address.
#[inline(always)]
fn is_type(
    found: u64,
    wanted: u64,
    layout: &Layout,
    thread: &Thread,
    target: &mut impl Target,
) -> bool {
    let wanted = thread.bias.wrapping_add(wanted);
    found == wanted || {
        let name = target.word(found.wrapping_add(layout.type_name));
        name.is_some() && name == target.word(wanted.wrapping_add(layout.type_name))
    }
}

//! A build's version, and from that its layout.

use std::fmt;

use rootward_ebpf::runtime::python::Layout;

use crate::binary::Binary;
use crate::binary::lookup::{Symbols, word_at};
use crate::runtime::build::Unsupported;
use crate::runtime::table::{Row, Value};

const TABLE: &str = include_str!("offsets.txt");

/// Starts `_Py_DebugOffsets`, which the version and the flag `free_threaded` follow.
const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
/// Offsets may still move in an alpha or a beta.
const RELEASE_CANDIDATE: u64 = 0xc;

/// Before `Py_Version`, each release is told by a function that it added. Newest first.
const ADDED: [(&str, u64, u64); 7] = [
    ("Py_NewRef", 3, 10),
    ("PyFrame_GetBack", 3, 9),
    ("Py_BytesMain", 3, 8),
    ("PyContext_New", 3, 7),
    ("_PyEval_EvalFrameDefault", 3, 6),
    ("PyCoro_New", 3, 5),
    ("PyString_FromString", 2, 7),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    major: u64,
    minor: u64,
    is_early: bool,
    pub is_free_threaded: bool,
}

impl Version {
    pub fn of(binary: &Binary, symbols: &Symbols) -> Result<Self, Unsupported> {
        let runtime_word =
            |index: u64| word_at(binary, symbols.address("_PyRuntime")?.wrapping_add(8 * index));
        let is_free_threaded = runtime_word(0) == Some(COOKIE) && runtime_word(2) != Some(0);
        if let Some(number) = symbols.address("Py_Version").and_then(|at| word_at(binary, at)) {
            let (major, minor) = (number >> 24 & 0xff, number >> 16 & 0xff);
            let is_early = number >> 4 & 0xf < RELEASE_CANDIDATE;
            return Ok(Self { major, minor, is_early, is_free_threaded });
        }
        let found = ADDED.iter().find(|(name, ..)| symbols.find(name).is_some());
        let &(_, major, minor) =
            found.ok_or_else(|| Unsupported("of an unknown version".into()))?;
        Ok(Self { major, minor, is_early: false, is_free_threaded })
    }

    /// With the offset of a type's `tp_richcompare`.
    pub fn layout(self, binary: &Binary, symbols: &Symbols) -> Option<(Layout, u64)> {
        let runtime = symbols.address("_PyRuntime")?;
        let mut layout = self.offsets(|place| word_at(binary, runtime.wrapping_add(place)))?;
        layout.interpreters = runtime.checked_add(layout.interpreters)?;
        layout.code_type = symbols.address("PyCode_Type")?;
        layout.text_type = symbols.address("PyUnicode_Type")?;
        layout.bytes_type = symbols.address("PyBytes_Type")?;
        match self.row()?.get("type_rich_compare")? {
            Value::Fixed(offset) => Some((layout, offset)),
            Value::PublishedAt(_) => None,
        }
    }

    fn row(self) -> Option<Row> {
        Row::find(TABLE, &self.to_string())
    }

    /// `published` reads a word of `_Py_DebugOffsets`. None if the offsets make no sense.
    fn offsets(self, published: impl Fn(u64) -> Option<u64>) -> Option<Layout> {
        let row = self.row()?;
        let get = |field| match row.get(field) {
            Some(Value::Fixed(value)) => Some(value),
            Some(Value::PublishedAt(place)) => published(place),
            None => Some(Layout::ABSENT),
        };
        macro_rules! from_table {
            ($($field:ident)*) => {
                Layout { $($field: get(stringify!($field))?,)* minor: self.minor, ..Layout::default() }
            };
        }
        let mut it = from_table!(
            interpreters interpreter_next interpreter_threads thread_next thread_id thread_frame
            cframe_frame cframe_previous frame_previous frame_code frame_position frame_is_entry
            frame_owner frame_copy code_name code_file code_lines code_first_line code_version
            code_instructions code_copies object_type object_size type_name bytes_data text_state
            text_kind_bit text_ascii_data yield_opcode
        );
        it.text_compact_data = it.text_ascii_data.checked_add(get("text_compact_extra")?)?;
        it.thread_bytes = extent(&[it.thread_next, it.thread_id, it.thread_frame])?;
        it.frame_bytes = extent(&[
            it.frame_previous,
            it.frame_code,
            it.frame_position,
            it.frame_is_entry,
            it.frame_owner,
            it.frame_copy,
        ])?;
        it.code_bytes = extent(&[
            it.code_name,
            it.code_file,
            it.code_lines,
            it.code_first_line,
            it.code_version,
        ])?;
        extent(&[it.text_compact_data, it.bytes_data]).map(|_| it)
    }
}

/// The whole words that hold these fields.
fn extent(offsets: &[u64]) -> Option<u64> {
    let last = offsets.iter().filter(|&&offset| offset != Layout::ABSENT).max()?;
    (*last < Layout::MAX_STRUCTURE_BYTES).then(|| last / 8 * 8 + 8)
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let flavour = if self.is_free_threaded { "t" } else { "" };
        let stage = if self.is_early { " before its release" } else { "" };
        write!(formatter, "{}.{}{flavour}{stage}", self.major, self.minor)
    }
}

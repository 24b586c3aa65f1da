//! CPython.

mod layout;
mod lines;
mod roles;

use rootward_ebpf::runtime::python::{FILE, LINES, NAME, Walker};
use rootward_ebpf::runtime::tables::Signature;

use self::layout::Version;
use super::build::{Build, Roles, Unsupported, layout_words};
use super::function::{Function, RawFunction, RawPart};
use super::{Naming, Spec, WalkerSpec, live};
use crate::binary::Binary;
use crate::binary::lookup::Symbols;
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "python",
    command: "python",
    needs_jit_walker: false,
    kind: FrameKind::Python,
    marker_symbol: "PyEval_EvalFrameEx",
    marker_section: Some(".PyRuntime"),
    global_lock: "gil",
    describe,
    walker: Some(WalkerSpec { naming: Naming::Functions(function), walk: live::walk::<Walker> }),
};

fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let version = Version::of(binary, symbols)?;
    let build = || {
        let (layout, rich_compare) = version.layout(binary, symbols)?;
        let role = if version.is_free_threaded { roles::without_gil } else { roles::with_gil };
        Some(Build {
            layout: layout_words(&layout),
            // No embedding program takes this function's address, which would change it.
            signature: Signature {
                address: layout.text_type.checked_add(rich_compare)?,
                points_to: symbols.address("PyUnicode_RichCompare")?,
            },
            roles: Roles::of(binary, symbols, &["python", "libpython"], role),
            // The main interpreter's GIL is the only futex in there.
            global_lock: if version.is_free_threaded {
                0..0
            } else {
                symbols.find("_PyRuntime")?
            },
        })
    };
    build().ok_or_else(|| Unsupported(version.to_string()))
}

fn function(RawFunction { first_line, parts }: &RawFunction) -> Function {
    Function {
        name: text(parts[NAME]).unwrap_or_else(|| "[unnamed]".into()),
        file: text(parts[FILE]).unwrap_or_default(),
        first_line: *first_line,
        lines: lines::decode(parts[LINES].format, parts[LINES].bytes, *first_line),
    }
}

/// None for what is no name, and so may be any bytes of the heap.
fn text(RawPart { format: width, bytes }: RawPart) -> Option<Box<str>> {
    if ![1, 2, 4].contains(&width) || bytes.is_empty() {
        return None;
    }
    let character = |bytes: &[u8]| {
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        // A path that is not UTF-8 holds surrogates.
        let character = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
        (!character.is_control()).then_some(character)
    };
    bytes.chunks_exact(width as usize).map(character).collect()
}

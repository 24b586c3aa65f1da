//! `libjvm.so` as one process has loaded it.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::binary::lookup::Symbols;
use crate::binary::{Binary, ElfAddress};
use crate::unwind::LiveJvm;

/// No name of a type, a field or a stub is longer.
const MAX_TEXT_BYTES: usize = 128;

/// Addresses in the library.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exports {
    pub fields: Table<5>,
    pub types: Table<2>,
    /// These are not exported, and so are 0 in a stripped library.
    pub stub_list: u64,
    pub return_barrier: u64,
}

/// The variables that hold a table's address, the size of a row, and each column's offset.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Table<const COLUMNS: usize> {
    pub start: u64,
    pub stride: u64,
    pub columns: [u64; COLUMNS],
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    fn of(symbols: &Symbols, kind: &str, columns: [&str; COLUMNS]) -> Option<Self> {
        let address = |suffix: &str| symbols.address(&format!("gHotSpotVM{kind}{suffix}"));
        let columns = columns.iter().map(|column| address(&format!("Entry{column}Offset")));
        let columns = columns.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { start: address("s")?, stride: address("EntryArrayStride")?, columns })
    }
}

impl Exports {
    pub fn of(symbols: &Symbols) -> Option<Self> {
        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        Some(Self {
            fields: Table::of(symbols, "Struct", columns)?,
            types: Table::of(symbols, "Type", ["TypeName", "Size"])?,
            stub_list: symbols.address("_ZN12StubCodeDesc5_listE").unwrap_or(0),
            return_barrier: symbols.address("_ZN12StubRoutines19_cont_returnBarrierE").unwrap_or(0),
        })
    }
}

pub struct Library {
    pub binary: Arc<Binary>,
    pub bias: u64,
    pub exports: Exports,
}

impl Library {
    pub fn variable(&self, address: u64, vm: &mut LiveJvm) -> Option<u64> {
        (address != 0).then(|| vm.word(self.bias, address))?
    }

    /// A constant of the library. It comes from the file, since its page need not be resident.
    pub fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_TEXT_BYTES];
        c_string(self.binary.read(ElfAddress(address.wrapping_sub(self.bias)), &mut bytes))
    }

    /// For one that the JVM may have copied.
    pub fn any_text(&self, address: u64, vm: &mut LiveJvm) -> Option<String> {
        self.text(address).or_else(|| c_string(&vm.bytes(address, MAX_TEXT_BYTES)?))
    }
}

fn c_string(bytes: &[u8]) -> Option<String> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
    let is_plain = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    (is_plain && !text.is_empty()).then(|| text.into())
}

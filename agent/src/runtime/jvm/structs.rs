//! The layouts that HotSpot publishes for debuggers.

use foldhash::HashMap;

use super::library::{Library, Table};
use crate::limits::runtimes::MAX_JVM_TABLE_ROWS;
use crate::unwind::LiveJvm;

/// The types whose fields are read.
const TYPES: &[&str] = &[
    "AbstractInterpreter",
    "Abstract_VM_Version",
    "CodeBlob",
    "CodeCache",
    "CodeHeap",
    "CollectedHeap",
    "CompiledMethod",
    "ConstMethod",
    "ConstantPool",
    "GenericGrowableArray",
    "GrowableArray<int>",
    "GrowableArrayBase",
    "HeapBlock",
    "HeapBlock::Header",
    "InstanceKlass",
    "InterpreterCodelet",
    "Klass",
    "MetaspaceObj",
    "Method",
    "PcDesc",
    "PerfDataEntry",
    "PerfDataPrologue",
    "PerfMemory",
    "StubQueue",
    "StubRoutines",
    "Symbol",
    "Universe",
    "VirtualSpace",
    "nmethod",
];

/// By `Type::_field`, its offset or the address of a static one. By `Type`, its size.
pub struct Structs(pub(super) HashMap<String, u64>);

impl Structs {
    pub fn read(library: &Library, vm: &mut LiveJvm) -> Option<Self> {
        let (mut known, mut type_names) = (HashMap::default(), HashMap::default());
        for [of, name, is_static, offset, address] in rows(library.exports.fields, library, vm)? {
            let of = type_names.entry(of).or_insert_with(|| library.text(of));
            if let Some(of) = of.as_deref().filter(|of| TYPES.contains(of)) {
                let value = if is_static as u32 != 0 { address } else { offset };
                known.insert(format!("{of}::{}", library.text(name)?), value);
            }
        }
        for [name, size] in rows(library.exports.types, library, vm)? {
            known.extend(type_names.get(&name).cloned().flatten().map(|name| (name, size)));
        }
        Some(Self(known))
    }

    /// The first of the names, parted by spaces, that this version has.
    pub fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.0.get(name).copied())
    }

    pub fn static_word(&self, name: &str, vm: &mut LiveJvm) -> Option<u64> {
        vm.word(self.get(name)?, 0)
    }

    /// The JDK's. Up to 8, HotSpot had numbers of its own.
    pub fn version(&self, vm: &mut LiveJvm) -> Option<u64> {
        let major = vm.number(self.get("Abstract_VM_Version::_vm_major_version")?, 0, 4)?;
        match self.get("CodeCache::_heap") {
            Some(_) => major.checked_sub(17),
            None => Some(major),
        }
    }
}

/// A row without a type ends the table.
fn rows<const COLUMNS: usize>(
    Table { start, stride, columns }: Table<COLUMNS>,
    library: &Library,
    vm: &mut LiveJvm,
) -> Option<Vec<[u64; COLUMNS]>> {
    let (start, stride) = (library.variable(start, vm)?, library.variable(stride, vm)?);
    let offsets = columns.iter().map(|&column| library.variable(column, vm));
    let (offsets, mut rows) = (offsets.collect::<Option<Vec<_>>>()?, Vec::new());
    for index in 0..MAX_JVM_TABLE_ROWS {
        let (place, mut row) = (start.wrapping_add(index.wrapping_mul(stride)), [0; COLUMNS]);
        for (value, &offset) in row.iter_mut().zip(&offsets) {
            *value = vm.word(place, offset)?;
        }
        if row[0] == 0 {
            return Some(rows);
        }
        rows.push(row);
    }
    None
}

//! How a binary reaches its thread-local variables.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use object::elf;
use rootward_ebpf::runtime::thread_local::ThreadLocal;

use crate::binary::Binary;
use crate::binary::lookup::{Dynamic, Symbols, relocations, word_at};

/// The variable `name`, by its symbol.
pub fn named(binary: &Binary, symbols: &Symbols, name: &str) -> Option<ThreadLocal> {
    let place = symbols.address(name)?;
    let dynamic = Dynamic::of(binary);
    let Some(dynamic) = dynamic.filter(|it| it.loader_list().is_none()) else {
        let offset = place.wrapping_sub(binary.static_tls_bytes()?);
        return Some(ThreadLocal { model: ThreadLocal::FIXED, slot: 0, offset });
    };
    // Any of the library's own variables leads to its block.
    relocations(binary).find_map(|it| {
        let (model, slot) = match it.kind {
            elf::R_X86_64_DTPMOD64 => (module_model(binary), it.address),
            elf::R_X86_64_TPOFF64 => (ThreadLocal::DISTANCE, it.address),
            elf::R_X86_64_TLSDESC => (ThreadLocal::DISTANCE, it.address.wrapping_add(8)),
            _ => return None,
        };
        let known = dynamic.own_symbol(it.symbol)?.wrapping_add(it.addend);
        let offset = place.wrapping_sub(if model == ThreadLocal::DISTANCE { known } else { 0 });
        Some(ThreadLocal { model, slot, offset })
    })
}

/// The first variable that a function reads, for one that has no symbol.
pub fn read_by(binary: &Binary, function: &[Instruction]) -> Option<ThreadLocal> {
    let (mut slot, mut is_called) = (None, false);
    for it in function {
        let is_load = it.mnemonic() == Mnemonic::Mov && it.op1_kind() == OpKind::Memory;
        let (base, offset) = (it.memory_base(), it.memory_displacement64());
        let is_from_thread = is_load && it.segment_prefix() == Register::FS;
        match slot {
            // What lies above the thread pointer is the C library's.
            _ if is_from_thread && base == Register::None && (offset as i64) < 0 => {
                return Some(ThreadLocal { model: ThreadLocal::FIXED, slot: 0, offset });
            }
            Some(slot) if is_from_thread && base != Register::None && !is_called => {
                return Some(ThreadLocal { model: ThreadLocal::DISTANCE, slot, offset });
            }
            Some(slot) if is_load && base == Register::RAX && is_called => {
                relocations(binary)
                    .find(|it| it.address == slot && it.kind == elf::R_X86_64_DTPMOD64)?;
                let offset = offset.wrapping_add(word_at(binary, slot.wrapping_add(8))?);
                return Some(ThreadLocal { model: module_model(binary), slot, offset });
            }
            _ if it.mnemonic() == Mnemonic::Call => is_called = true,
            _ if it.is_ip_rel_memory_operand() => (slot, is_called) = (Some(offset), false),
            _ => {}
        }
    }
    None
}

/// The value for the `pthread_key_t` at the address `slot`.
pub fn by_key(binary: &Binary, slot: u64) -> Option<ThreadLocal> {
    is_for_glibc(binary).then_some(ThreadLocal { model: ThreadLocal::GLIBC_KEY, slot, offset: 0 })
}

fn module_model(binary: &Binary) -> u64 {
    if is_for_glibc(binary) { ThreadLocal::GLIBC_MODULE } else { ThreadLocal::MUSL_MODULE }
}

fn is_for_glibc(binary: &Binary) -> bool {
    Dynamic::of(binary).is_some_and(|it| it.needs(b"libc.so.6\0"))
}

//! Finding the thread-local variable through which OpenTelemetry's SDKs publish a thread's context.

use std::io::{BufReader, Read};

use object::elf;
use rootward_ebpf::span::{SpanSource, ThreadLocal, format, model};

use crate::binary::Binary;
use crate::binary::lookup::{Dynamic, Symbols, word_at};

const VARIABLE: &str = "otel_thread_ctx_v1";
const MAX_RELOCATIONS: usize = 2 << 20;
/// Each of these costs a read of its symbol.
const MAX_TLS_RELOCATIONS: usize = 4096;

pub fn is_exported(binary: &Binary) -> bool {
    binary.static_tls_bytes().is_some()
        && Dynamic::of(binary).is_some_and(|dynamic| dynamic.may_export(VARIABLE))
}

/// Its slot is an address in the file.
pub fn source(binary: &Binary, is_executable: bool) -> Option<SpanSource> {
    let block_bytes = binary.static_tls_bytes()?;
    let offset = Symbols::of(binary).address(VARIABLE)?;
    let variable = match is_executable {
        true => {
            let offset = offset.wrapping_sub(block_bytes);
            ThreadLocal { model: model::LOCAL_EXEC, offset, ..Default::default() }
        }
        false => in_library(binary, offset)?,
    };
    Some(SpanSource { variable, format: format::THREAD_CONTEXT, ..Default::default() })
}

/// Only the loader knows where a library's block is. It leaves that in the slots of the library's
/// relocations: one for the variable itself, or else for any other place in the block.
fn in_library(binary: &Binary, offset: u64) -> Option<ThreadLocal> {
    let symbols = binary.section_addresses(".dynsym")?.start;
    let mut by_block = None;
    for (slot, model, symbol, addend) in tls_relocations(binary).take(MAX_TLS_RELOCATIONS) {
        let variable = ThreadLocal { model, slot, ..Default::default() };
        let entry = symbols.wrapping_add(24 * symbol);
        let is_defined = || word_at(binary, entry).is_some_and(|head| head >> 48 != 0);
        if symbol == 0 {
            let stored = || word_at(binary, slot.wrapping_add(8)).unwrap_or(0);
            let place = if model == model::DYNAMIC { stored() } else { addend };
            by_block = Some(ThreadLocal { offset: offset.wrapping_sub(place), ..variable });
        } else if word_at(binary, entry.wrapping_add(8)) == Some(offset) && is_defined() {
            return Some(ThreadLocal { offset: addend.wrapping_neg(), ..variable });
        }
    }
    by_block
}

/// Each with its slot, model, symbol and addend.
fn tls_relocations(binary: &Binary) -> impl Iterator<Item = (u64, u32, u64, u64)> {
    let tables = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| binary.stream(name));
    let entries = tables.map(BufReader::new).flat_map(|mut table| {
        std::iter::from_fn(move || {
            let mut entry = [0u64; 3];
            table.read_exact(bytemuck::bytes_of_mut(&mut entry)).ok().map(|()| entry)
        })
    });
    entries.take(MAX_RELOCATIONS).filter_map(|[slot, info, addend]| {
        let model = match elf::RelocationType(info as u32) {
            elf::R_X86_64_TPOFF64 => model::INITIAL_EXEC,
            elf::R_X86_64_DTPMOD64 => model::DYNAMIC,
            elf::R_X86_64_TLSDESC => model::DESCRIPTOR,
            _ => return None,
        };
        Some((slot, model, info >> 32, addend))
    })
}

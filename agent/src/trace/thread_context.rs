//! Finding the thread-local variable through which OpenTelemetry's SDKs publish a thread's context.

use object::elf;
use rootward_ebpf::span::{SpanSource, ThreadLocal, format, model};

use crate::binary::Binary;
use crate::binary::lookup::{Dynamic, Symbols, relocations, word_at};
use crate::limits::sampling::MAX_TLS_RELOCATIONS;

const VARIABLE: &str = "otel_thread_ctx_v1";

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
    let (dynamic, mut by_block) = (Dynamic::of(binary)?, None);
    let of_tls = relocations(binary).filter_map(|it| Some((model_of(it.kind)?, it)));
    for (model, relocation) in of_tls.take(MAX_TLS_RELOCATIONS) {
        let variable = ThreadLocal { model, slot: relocation.address, ..Default::default() };
        if relocation.symbol == 0 {
            let stored = || word_at(binary, relocation.address.wrapping_add(8)).unwrap_or(0);
            let place = if model == model::DYNAMIC { stored() } else { relocation.addend };
            by_block = Some(ThreadLocal { offset: offset.wrapping_sub(place), ..variable });
        } else if dynamic.own_symbol(relocation.symbol) == Some(offset) {
            return Some(ThreadLocal { offset: relocation.addend.wrapping_neg(), ..variable });
        }
    }
    by_block
}

fn model_of(kind: elf::RelocationType) -> Option<u32> {
    match kind {
        elf::R_X86_64_TPOFF64 => Some(model::INITIAL_EXEC),
        elf::R_X86_64_DTPMOD64 => Some(model::DYNAMIC),
        elf::R_X86_64_TLSDESC => Some(model::DESCRIPTOR),
        _ => None,
    }
}

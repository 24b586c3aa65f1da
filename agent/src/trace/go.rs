//! Finding where a Go program keeps a goroutine's pprof labels. A stripped program has no types, and
//! the offsets differ between versions, so they are read from the runtime's own machine code.

use iced_x86::{Code, Instruction, Mnemonic, Register};
use rootward_ebpf::span::{SpanSource, ThreadLocal, format, model};

use crate::arch::CodeSource;
use crate::binary::{Binary, ElfAddress, GoTable};
use crate::limits::binaries::MAX_GO_RUNTIME_FUNCTIONS;

/// What is looked for lies at the start of its function.
const DECODED_BYTES: u64 = 256;
/// The linker leaves it out of a program that never sets a label.
const SETTER: &str = "runtime/pprof.runtime_setProfLabel";
const SYSTEM_STACK: &str = "runtime.systemstack";

/// Its slot is an address in the file.
pub fn source(mut binary: &Binary) -> Option<SpanSource> {
    let table = GoTable::of(binary)?;
    let (mut g_labels, mut thread) = (None, None);
    // Wrappers have the same names, and none of what is looked for.
    for function in table.functions_in(0..u64::MAX / 2).take(MAX_GO_RUNTIME_FUNCTIONS) {
        let mut code = || binary.instructions(&function.addresses, DECODED_BYTES);
        match &*table.name(&function) {
            SETTER => g_labels = g_labels.or(labels_offset(&code())),
            SYSTEM_STACK => thread = thread.or(g_and_curg(&code())),
            _ => continue,
        }
        if let Some((g_labels, (variable, m_curg))) = g_labels.zip(thread) {
            let has_list = minor_version(binary).is_some_and(|minor| minor >= 24);
            let format = if has_list { format::GO_LABEL_LIST } else { format::GO_LABEL_MAP };
            return Some(SpanSource { variable, format, serial: 0, m_curg, g_labels });
        }
    }
    None
}

/// The offset of a field of one of the runtime's structures, if the instruction names one.
fn field(instruction: &Instruction) -> Option<u32> {
    let base = instruction.memory_base();
    let is_field = base.is_gpr64() && base != Register::RSP && !instruction.has_segment_prefix();
    u32::try_from(instruction.memory_displacement64()).ok().filter(|&at| is_field && at < 4096)
}

/// The setter stores to one field, far into `g`.
fn labels_offset(code: &[Instruction]) -> Option<u32> {
    let stores = code.iter().filter(|it| it.code() == Code::Mov_rm64_r64);
    stores.filter_map(field).find(|&offset| offset >= 256)
}

/// `systemstack` loads `g`, and compares it with `m.gsignal`, `m.g0` and last `m.curg`.
fn g_and_curg(code: &[Instruction]) -> Option<(ThreadLocal, u32)> {
    let load = code.iter().position(|it| it.segment_prefix() == Register::FS)?;
    let direct = |offset| ThreadLocal { model: model::LOCAL_EXEC, offset, ..Default::default() };
    let variable = match code[load].memory_base() {
        Register::None => direct(code[load].memory_displacement64()),
        base => match code[..load].iter().rfind(|it| it.op0_register() == base)? {
            set if set.is_ip_rel_memory_operand() => {
                let slot = set.ip_rel_memory_address();
                ThreadLocal { model: model::INITIAL_EXEC, slot, ..Default::default() }
            }
            set => direct(set.try_immediate(1).ok()?),
        },
    };
    let checks = code[load..].iter().take_while(|it| it.mnemonic() != Mnemonic::Call);
    let m_curg = checks.filter(|it| it.mnemonic() == Mnemonic::Cmp).filter_map(field).last()?;
    Some((variable, m_curg))
}

/// None before Go 1.18, whose header only points to the text.
fn minor_version(binary: &Binary) -> Option<u32> {
    let (start, mut bytes) = (binary.section_addresses(".go.buildinfo")?.start, [0; 96]);
    let bytes = binary.read(ElfAddress(start), &mut bytes);
    let digits = &bytes[memchr::memmem::find(bytes, b"go1.")? + 4..];
    str::from_utf8(digits.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}

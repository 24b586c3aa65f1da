//! Code that is known by its bytes, since libraries ship it without unwind information.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

use super::CodeSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// The return from a signal handler.
    Sigreturn,
    /// What a thread's or a fiber's first function returns to.
    Root,
    /// A gap in the unwind information. What holds at this address holds in the gap.
    Like(u64),
}

/// As DWARF expressions: the CFA of the kernel's signal frame is the `rsp` that is saved in it.
pub const SIGNAL_FRAME_CFA: &[u8] = b"\x77\xa0\x01\x06";

pub fn recognize(source: &mut impl CodeSource, ip: u64) -> Option<Signature> {
    const SIGRETURN: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    /// glibc's `__start_context`: `mov %rbx,%rsp; mov (%rsp),%rdi`, maybe after `endbr64`.
    const FIBER_ENTRY: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24";
    const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
    /// musl's `__clone`, once the thread's function has returned: `exit(result)`.
    const THREAD_EXIT: &[u8] = b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05";
    /// `syscall; test %rax,%rax`, then two short branches, where glibc's `clone` has a gap.
    const CLONE: &[u8] = b"\x0f\x05\x48\x85\xc0\x7c";

    let mut buffer = [0; 16];
    let code = source.read(ip, &mut buffer);
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    let mut began = |bytes_ago: u64, wanted: &[u8]| {
        source.read(ip.wrapping_sub(bytes_ago), &mut [0; 16]).starts_with(wanted)
    };
    let is_in_sigreturn = |wanted: &&[u8]| {
        [0, wanted.len() - 2, wanted.len()].iter().any(|&length| began(length as u64, wanted))
    };
    if SIGRETURN.iter().any(is_in_sigreturn) {
        Some(Signature::Sigreturn)
    } else if code.starts_with(FIBER_ENTRY) || code.starts_with(THREAD_EXIT) {
        Some(Signature::Root)
    } else {
        let into = [0, 2, 5, 7, 9].into_iter().find(|&into| began(into, CLONE))?;
        ip.checked_sub(into + 1).map(Signature::Like)
    }
}

/// The code at a program's entry point, which has no caller and often no unwind information. It is
/// known by handing the initial stack pointer on: a library's entry point is just some function.
pub fn entry_code(source: &mut impl CodeSource, entry: u64) -> Range<u64> {
    let mut buffer = [0; 128];
    let mut decoder =
        Decoder::with_ip(64, source.read(entry, &mut buffer), entry, DecoderOptions::NONE);
    let (mut end, mut reads_sp) = (entry, false);
    for instruction in &mut decoder {
        end = instruction.next_ip();
        reads_sp |=
            instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register() == Register::RSP;
        let goes_on = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall
        );
        if !goes_on || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Nop) {
            break;
        }
    }
    entry..if reads_sp { end } else { entry }
}

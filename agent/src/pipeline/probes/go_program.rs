//! Finding the variables of Go's runtime that its samples of the heap hang on.

use std::sync::Arc;

use iced_x86::{Code, Instruction};

use crate::arch::CodeSource;
use crate::binary::{Binary, GoTable};
use crate::limits::binaries::MAX_GO_RUNTIME_FUNCTIONS;

/// What is looked for lies at the start of its function.
const DECODED_BYTES: u64 = 4096;

/// Where a Go program has the runtime's variables.
pub struct GoProgram {
    pub binary: Arc<Binary>,
    pub buckets: u64,
    pub rate: u64,
    /// The linker sets it if nothing in the program reads the profile.
    pub is_disabled: u64,
}

impl GoProgram {
    /// By the code that uses them, since a stripped program has names only for its functions.
    pub fn of(binary: &Arc<Binary>, table: &GoTable) -> Option<Self> {
        const USERS: [&str; 5] = [
            "runtime.mProf_FlushLocked",
            "runtime.profilealloc",
            "runtime.nextSample",
            "runtime.schedinit",
            "runtime.init",
        ];
        let mut code: [Vec<Instruction>; 5] = Default::default();
        let mut file = &**binary;
        for function in table.functions_in(0..u64::MAX / 2).take(MAX_GO_RUNTIME_FUNCTIONS) {
            let Some(user) = USERS.iter().position(|&name| name == table.name(&function)) else {
                continue;
            };
            // A wrapper of the same name comes later.
            if !code[user].is_empty() {
                continue;
            }
            let all = file.instructions(&function.addresses, DECODED_BYTES).into_iter();
            code[user] = all.filter(Instruction::is_ip_rel_memory_operand).collect();
        }
        let [flush, sample, next_sample, start, older_start] = &code;
        let address = Instruction::ip_rel_memory_address;
        let is_rate = |it: &Instruction| {
            sample.iter().chain(next_sample).any(|read| address(read) == address(it))
        };
        // It reads the linker's flag, and then sets the rate.
        let turns_off = start.windows(2).chain(older_start.windows(2)).find(|pair| {
            matches!(pair[0].code(), Code::Cmp_rm8_imm8 | Code::Movzx_r32_rm8)
                && matches!(pair[1].code(), Code::Mov_rm64_imm32 | Code::Mov_rm64_r64)
                && is_rate(&pair[1])
        })?;
        Some(Self {
            binary: binary.clone(),
            buckets: address(flush.iter().find(|it| it.code() == Code::Mov_r64_rm64)?),
            rate: address(&turns_off[1]),
            is_disabled: address(&turns_off[0]),
        })
    }
}

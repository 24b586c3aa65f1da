//! One new address in a compressed debug file costs inflating most of it. Later samples mostly fall
//! in the same functions, so a service names all of their instructions while it is there.

use iced_x86::FlowControl;

use crate::arch::CodeSource;
use crate::binary::{Binary, ElfAddress};
use crate::limits::binaries::{READ_AHEAD_ADDRESSES, READ_AHEAD_FUNCTION_BYTES};
use crate::unwind_info::FunctionBounds;

/// `addresses`, and those that a frame in one of their functions can have. Sorted, and each once.
pub fn with_neighbours(mut binary: &Binary, addresses: &[u64]) -> Vec<u64> {
    let (bounds, mut all, mut done_until) = (FunctionBounds::of(binary), addresses.to_vec(), 0);
    for &address in addresses {
        let is_wanted = address >= done_until && all.len() < addresses.len() + READ_AHEAD_ADDRESSES;
        let Some(function) = is_wanted.then(|| bounds.around(ElfAddress(address))).flatten() else {
            continue;
        };
        for instruction in binary.instructions(&function, READ_AHEAD_FUNCTION_BYTES) {
            let is_call =
                matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            all.push(instruction.ip());
            // A caller's address is the last byte of its call.
            all.extend(is_call.then(|| instruction.next_ip().wrapping_sub(1)));
        }
        done_until = function.end;
    }
    all.sort_unstable();
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use object::{Object, ObjectSymbol};

    use super::*;
    use crate::binary::Fixture;

    #[test]
    fn a_function_comes_with_its_instructions_and_calls_and_no_other() {
        let source = r#"
            __asm__(".text; f: .cfi_startproc; nop; call main; ret; .cfi_endproc");
            int main(void) { return 0; }"#;
        let bytes = Fixture::from_c(source, "-O1").bytes();
        let f = object::File::parse(&*bytes).unwrap().symbol_by_name("f").unwrap().address();
        let binary = Binary::in_memory("app", |file| file.write_all(&bytes)).unwrap();
        assert_eq!(with_neighbours(&binary, &[f + 3]), [f, f + 1, f + 3, f + 5, f + 6]);
    }
}

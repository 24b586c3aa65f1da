//! What Ruby does not export, found through the code that it does.

use std::ops::Range;

use crate::binary::lookup::Symbols;
use crate::runtime::code::Code;

/// In `ruby_global_symbols`, from the count of symbols to their names.
const SYMBOL_NAMES: u64 = 16;
/// `vm_exec_core` has the code of every instruction.
const MIN_CORE_BYTES: u64 = 12 << 10;

/// The address of `ruby_global_symbols.ids`. `rb_id2str` checks the count, and then reads that.
pub fn symbol_names(code: &Code, symbols: &Symbols) -> Option<u64> {
    if let Some(address) = symbols.address("ruby_global_symbols") {
        return address.checked_add(SYMBOL_NAMES);
    }
    let in_function = |function: &Range<u64>| {
        let accesses =
            code.instructions(function).into_iter().filter(|it| it.is_ip_rel_memory_operand());
        let accesses: Vec<_> =
            accesses.map(|it| (it.ip_rel_memory_address(), it.memory_size().size())).collect();
        let counts = accesses.iter().filter(|&&(_, bytes)| bytes == 4).take(8);
        counts
            .map(|(count, _)| count.wrapping_add(SYMBOL_NAMES))
            .find(|&it| accesses.contains(&(it, 8)))
    };
    let entry = symbols.find("rb_id2str")?;
    in_function(&entry).or_else(|| code.callees(&entry).iter().find_map(in_function))
}

/// `rb_vm_exec`, which `rb_iseq_eval` calls, and `vm_exec_core`, which that calls.
pub fn interpreter(code: &Code, symbols: &Symbols) -> Option<(Range<u64>, Range<u64>)> {
    let candidates = match symbols.find("rb_vm_exec") {
        Some(known) => vec![known],
        None => code.callees(&symbols.find("rb_iseq_eval")?),
    };
    let size = |function: &Range<u64>| function.end - function.start;
    let with_core = |outer: Range<u64>| {
        Some((outer.clone(), code.callees(&outer).into_iter().max_by_key(size)?))
    };
    let found =
        candidates.into_iter().take(8).filter_map(with_core).max_by_key(|(_, core)| size(core));
    found.filter(|(_, core)| size(core) >= MIN_CORE_BYTES)
}

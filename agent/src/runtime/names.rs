//! Functions whose walker has left their texts to `Naming`, and finds their lines itself.

use rootward_ebpf::runtime::naming::FILE;

use super::function::{Function, RawFunction};

/// Bytes that are not UTF-8 are taken for Latin-1. None for what is no name, and so may be any bytes
/// of the heap.
pub fn text(bytes: &[u8]) -> Option<String> {
    let latin = |_| bytes.iter().map(|&byte| char::from(byte)).collect();
    let text: String = str::from_utf8(bytes).map_or_else(latin, str::to_owned);
    (!text.is_empty() && !text.contains(char::is_control)).then_some(text)
}

pub fn function(raw: &RawFunction, name: Option<String>) -> Function {
    Function {
        name: name.map_or("[unnamed]".into(), Into::into),
        file: text(raw.parts[FILE].bytes).unwrap_or_default().into(),
        first_line: raw.first_line,
        ..Function::default()
    }
}

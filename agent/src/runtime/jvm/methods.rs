//! A method's name, file and lines.

use rootward_ebpf::runtime::jvm::MethodIdentity;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::runtime::message::{MAX_PART_BYTES, MAX_TEXT_BYTES};

use super::compressed::Stream;
use super::structs::Structs;
use crate::runtime::Function;
use crate::unwind::LiveJvm;

const HAS_LINE_TABLE: u8 = 1;
/// The tag of a text in a constant pool.
const UTF8: u64 = 1;
/// In an array of metadata, the length comes first.
const ARRAY_HEADER_BYTES: u64 = 4;

pub struct MethodReader {
    flags: u64,
    size_in_words: u64,
    pool_bytes: u64,
    pool_tags: u64,
    source_file: SourceFile,
    symbol_length: u64,
    symbol_body: u64,
    excludes_zero: bool,
}

/// Where the index of the file's name is.
enum SourceFile {
    InPool(u64),
    InClass(u64),
}

impl MethodReader {
    pub fn new(structs: &Structs, version: u64) -> Option<Self> {
        let in_class = || structs.get("InstanceKlass::_source_file_name_index");
        let in_pool = structs.get("ConstantPool::_source_file_name_index");
        Some(Self {
            flags: structs.get("ConstMethod::_flags ConstMethod::_flags._flags")?,
            size_in_words: structs.get("ConstMethod::_constMethod_size")?,
            pool_bytes: structs.get("ConstantPool")?,
            pool_tags: structs.get("ConstantPool::_tags")?,
            source_file: (in_pool.map(SourceFile::InPool))
                .or_else(|| in_class().map(SourceFile::InClass))?,
            symbol_length: structs.get("Symbol::_length")?,
            symbol_body: structs.get("Symbol::_body")?,
            excludes_zero: version >= 20,
        })
    }

    pub fn function(
        &self,
        layout: &Layout,
        method: &MethodIdentity,
        vm: &mut LiveJvm,
    ) -> Option<Function> {
        let name_index = method.const_method.int(layout.name_index.into()) as u16;
        let name = self.constant(method.constants, name_index.into(), vm)?;
        let class = self.symbol(method.class_name, vm)?;
        let file_index = match self.source_file {
            SourceFile::InPool(offset) => vm.number(method.constants, offset, 2)?,
            SourceFile::InClass(offset) => vm.number(method.class, offset, 2)?,
        };
        let file = match file_index {
            0 => None,
            index => self.constant(method.constants, index, vm)?,
        };
        let lines = self.lines(layout, method, vm)?;
        let (name, file) = match class.zip(name) {
            Some((class, name)) => (qualified(&class, &name), file.map(|it| path(&class, &it))),
            None => ("[unnamed]".into(), None),
        };
        Some(Function {
            name: name.into(),
            file: file.unwrap_or_default().into(),
            first_line: lines.iter().map(|&(_, line)| line).min().unwrap_or(0),
            lines: lines.into(),
        })
    }

    /// The table follows the bytecode.
    fn lines(
        &self,
        layout: &Layout,
        method: &MethodIdentity,
        vm: &mut LiveJvm,
    ) -> Option<Vec<(u32, u32)>> {
        if method.const_method.byte(self.flags) & HAS_LINE_TABLE == 0 {
            return Some(Vec::new());
        }
        let all = 8 * u64::from(method.const_method.int(self.size_in_words) as u32);
        let rest = all.saturating_sub(u64::from(layout.const_method_bytes) + method.code_bytes);
        let start = method.code.wrapping_add(method.code_bytes);
        let bytes = vm.bytes(start, rest.min(MAX_PART_BYTES) as usize)?;
        Some(Stream { bytes: &bytes, excludes_zero: self.excludes_zero }.line_table())
    }

    /// As [`Self::symbol`].
    fn constant(&self, pool: u64, index: u64, vm: &mut LiveJvm) -> Option<Option<String>> {
        let tags = vm.word(pool, self.pool_tags)?;
        (index < vm.number(tags, 0, 4)?).then_some(())?;
        (vm.number(tags, ARRAY_HEADER_BYTES + index, 1)? == UTF8).then_some(())?;
        let symbol = vm.word(pool.wrapping_add(self.pool_bytes), 8 * index)?;
        self.symbol(symbol & !1, vm)
    }

    /// None if it cannot be read, and an inner None if it is not to be shown.
    fn symbol(&self, symbol: u64, vm: &mut LiveJvm) -> Option<Option<String>> {
        let length = vm.number(symbol, self.symbol_length, 2)?;
        if !(1..=MAX_TEXT_BYTES).contains(&length) {
            return Some(None);
        }
        vm.bytes(symbol.wrapping_add(self.symbol_body), length as usize).map(|bytes| text(&bytes))
    }
}

/// Java's UTF-8 encodes each half of a surrogate pair by itself.
fn text(mut bytes: &[u8]) -> Option<String> {
    let mut units = Vec::with_capacity(bytes.len());
    while let Some(&first) = bytes.split_off_first() {
        let (bits, more) = match first.leading_ones() {
            0 => (first, 0),
            ones @ (2 | 3) => (first & (0x7f >> ones), ones as usize - 1),
            _ => return None,
        };
        let add =
            |unit: u16, &byte: &u8| (byte >> 6 == 2).then(|| unit << 6 | u16::from(byte & 63));
        units.push(bytes.split_off(..more)?.iter().try_fold(bits.into(), add)?);
    }
    String::from_utf16(&units).ok().filter(|text| !text.contains(char::is_control))
}

/// Without the address or the count in the name of a class that the JVM has made.
fn qualified(class: &str, method: &str) -> String {
    const LAMBDA: &str = "$$Lambda";
    let class = class.split_once("+0x").map_or(class, |(name, _)| name);
    let is_count = |rest: &str| rest.bytes().all(|byte| matches!(byte, b'$' | b'0'..=b'9'));
    let class = match class.rsplit_once(LAMBDA) {
        Some((host, rest)) if is_count(rest) => &class[..host.len() + LAMBDA.len()],
        _ => class,
    };
    format!("{}.{method}", class.replace('/', "."))
}

/// A class file has only the file's name, and sources lie in their package's folder.
fn path(class: &str, file: &str) -> String {
    match class.rsplit_once('/') {
        Some((package, _)) if !file.contains('/') => format!("{package}/{file}"),
        _ => file.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_equal_from_run_to_run() {
        for (class, name) in [
            ("java/util/HashMap$Node", "java.util.HashMap$Node.run"),
            ("a/Main$$Lambda$14", "a.Main$$Lambda.run"),
            ("a/Main$$Lambda$14+0x0000000800c03000", "a.Main$$Lambda.run"),
            ("a/Main$$Lambda+0x00007f0c3c000a00", "a.Main$$Lambda.run"),
            ("a/Main$$LambdaTools", "a.Main$$LambdaTools.run"),
            ("java/lang/invoke/LambdaForm$MH+0x0000000800c0", "java.lang.invoke.LambdaForm$MH.run"),
        ] {
            assert_eq!(qualified(class, "run"), name);
        }
    }

    #[test]
    fn only_text_is_a_name() {
        assert_eq!(text("größe数".as_bytes()).as_deref(), Some("größe数"));
        assert_eq!(text(b"\xed\xa0\xb5\xed\xb1\xa5").as_deref(), Some("𝑥"));
        for bytes in [&b"a\n"[..], b"\xc0\x80", b"\xed\xa0\xb5", b"\xe4\xb8", b"\x80", b"\xc3a"] {
            assert_eq!(text(bytes), None, "{bytes:?}");
        }
    }
}

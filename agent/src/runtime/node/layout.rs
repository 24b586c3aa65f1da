//! A build's layout: what its `v8dbg_` symbols publish, and the rest by V8's version.

use foldhash::HashMap;
use rootward_ebpf::runtime::node::Layout;
use rootward_ebpf::runtime::node::layout::field::ARRAY_DATA;
use rootward_ebpf::runtime::tables::Signature;

use crate::binary::Binary;
use crate::binary::lookup::{Symbols, half_at, pointer_at};
use crate::runtime::build::{Build, Roles, Unsupported, layout_words};

/// Those of Node 20, 22, 24, 25 and 26. Node keeps one for all of a major release.
const VERSIONS: [(u64, u64); 5] = [(11, 3), (12, 4), (13, 6), (14, 1), (14, 6)];

pub fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let internal: HashMap<_, _> = symbols
        .starting_with("_ZN2v88internal")
        .filter(|it| it.name.starts_with("7Version") || it.name.ends_with("kBytecodeSizesE"))
        .map(|it| (it.name, it.addresses))
        .collect();
    let number = |name| half_at(binary, internal.get(name)?.start);
    let version = number("7Version6major_E").zip(number("7Version6minor_E"));
    let version = version.ok_or_else(|| Unsupported("of an unknown version".into()))?;
    // One whose value is 0 has no bytes in the file.
    let value = |address| half_at(binary, address).unwrap_or(0);
    let published = symbols.starting_with("v8dbg_").map(|it| (it.name, value(it.addresses.start)));
    let published = Published(published.collect());
    let unsupported = |more| Unsupported(format!("with V8 {}.{}{more}", version.0, version.1));
    if published.0.get("TaggedSize") == Some(&4) {
        return Err(unsupported(" and compressed pointers"));
    }
    let build = || {
        let mut layout = published.layout(version.0).filter(|_| VERSIONS.contains(&version))?;
        // V8 does not publish it, and has put another kind before it.
        layout.regexp_kind = if version >= (14, 6) { 4 } else { 3 };
        layout.text_start = binary.code().map(|it| it.address).min()?;
        let end = binary.code().map(|it| it.address.saturating_add(it.size)).max()?;
        layout.text_bytes = end - layout.text_start;
        if let Some(sizes) = internal.get("11interpreter9Bytecodes14kBytecodeSizesE") {
            (layout.bytecode_sizes, layout.bytecode_count) =
                (sizes.start, (sizes.end - sizes.start) / 3);
        }
        let address = internal.get("7Version15version_string_E")?.start;
        Some(Build {
            layout: layout_words(&layout),
            signature: Signature { address, points_to: pointer_at(binary, address)? },
            roles: Roles::new(layout.text_start..end, Vec::new(), false),
            global_lock: 0..0,
        })
    };
    build().ok_or_else(|| unsupported(""))
}

struct Published<'a>(HashMap<&'a str, u64>);

impl Published<'_> {
    /// A name ends in the field's type, which changes from one version to the next.
    fn get(&self, start: &str) -> Option<u64> {
        self.0.iter().filter(|(name, _)| name.starts_with(start)).map(|(_, &value)| value).min()
    }

    fn frames(&self, is_wanted: fn(&str) -> bool) -> u64 {
        let types = self
            .0
            .iter()
            .filter(|(name, _)| name.strip_prefix("frametype_").is_some_and(is_wanted));
        types.fold(0, |bits, (_, number)| bits | 1 << (number % 64))
    }

    fn layout(&self, major: u64) -> Option<Layout> {
        let deopt = |name| Some(ARRAY_DATA + 8 * self.get(&format!("DeoptimizationData{name}"))?);
        let function_type = self.get("type_JSFunction__")?;
        let byte_array_type = self.get("type_ByteArray__")?;
        // V8 12 moved a code's and a bytecode's tables, and V8 13 a scope's position.
        let is_11 = major == 11;
        Some(Layout {
            exit_frames: self
                .frames(|name| name.ends_with("ExitFrame") && !name.starts_with("Wasm")),
            wasm_frames: self.frames(|name| name == "WasmFrame" || name == "WasmSegmentStartFrame"),
            first_context_type: self.get("FirstContextType")?,
            last_context_type: self.get("LastContextType")?,
            // Classes and the library's constructors have types of their own.
            first_function_type: function_type,
            last_function_type: self.get("LastJSFunctionType").unwrap_or(function_type + 16),
            shared_type: self.get("type_SharedFunctionInfo__")?,
            scope_type: self.get("type_ScopeInfo__")?,
            script_type: self.get("type_Script__")?,
            debug_info_type: self.get("type_DebugInfo__")?,
            bytecode_type: self.get("type_BytecodeArray__")?,
            interpreter_data_type: self.get("type_InterpreterData__")?,
            code_type: self.get("type_Code__")?,
            byte_array_type,
            trusted_byte_array_type: self.get("type_TrustedByteArray__").unwrap_or(byte_array_type),
            function_shared: self.get("class_JSFunction__shared__")?,
            shared_scope: self.get("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: self.get("class_SharedFunctionInfo__script")?,
            shared_flags: self.get("class_SharedFunctionInfo__flags__")?,
            scope_locals: 8 + 8 * self.get("scopeinfo_idx_first_vars")?,
            scope_position: if major >= 13 { 32 } else { 0 },
            bytecode_positions: if is_11 { 32 } else { 24 },
            bytecode_data: self.get("class_BytecodeArray__data__")?,
            stream_header: self.get("class_InstructionStream__instruction_start__")?,
            code_deopt_data: if is_11 { 16 } else { 8 },
            code_positions: if is_11 { 24 } else { 16 },
            code_flags: if is_11 { 48 } else { self.get("class_Code__flags__")? },
            code_size: if is_11 { 56 } else { self.get("class_Code__instruction_size__")? },
            baseline_kind: self.get("CodeKindBaseline")?,
            maglev_kind: if major >= 13 { self.get("CodeKindBaseline")? + 1 } else { 0 },
            deopt_literals: deopt("LiteralArrayIndex")?,
            deopt_optimization_id: deopt("OptimizationIdIndex")?,
            deopt_shared: deopt("SharedFunctionInfoIndex")
                .or(deopt("WrappedSharedFunctionInfoIndex"))?,
            deopt_inlinings: deopt("InliningPositionsIndex")?,
            major,
            ..Layout::default()
        })
    }
}

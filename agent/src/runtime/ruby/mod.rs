//! Ruby's own interpreter, CRuby.

mod stripped;

use rootward_ebpf::runtime::ABSENT;
use rootward_ebpf::runtime::naming::{NAME, OWNER};
use rootward_ebpf::runtime::ruby::{Layout, MAIN, Offsets, REQUIRED, SINGLETON, Walker};

use super::build::{Build, Generated, Role, Roles, Unsupported, layout_words, signature};
use super::code::Code;
use super::function::{Function, RawFunction};
use super::table::Row;
use super::{Naming, Spec, WalkerSpec, live, names, thread_local};
use crate::binary::Binary;
use crate::binary::lookup::{Symbols, bytes_at};
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "ruby",
    command: "ruby",
    needs_jit_walker: false,
    kind: FrameKind::Ruby,
    marker_symbol: "rb_id2str",
    marker_section: None,
    global_lock: "gil",
    describe,
    walker: Some(WalkerSpec { naming: Naming::Functions(function), walk: live::walk::<Walker> }),
};

const TABLE: &str = include_str!("offsets.txt");

/// How the names start of the functions that dispatch, or pass a call on.
const DISPATCH: &[&str] = &[
    "invoke_block",
    "invoke_iseq_block",
    "jit_exec",
    "rb_call0",
    "rb_funcall",
    "rb_vm_call",
    "rb_vm_invoke",
    "rb_vm_opt_send",
    "rb_vm_send",
    "rb_yield",
    "vm_call",
    "vm_exec",
    "vm_invoke",
    "vm_pop_frame",
    "vm_push_frame",
    "vm_sendish",
    "vm_yield",
];

fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let unknown = || Unsupported("of an unknown version".into());
    let [major, minor, patch] = version(binary, symbols).ok_or_else(unknown)?;
    let is_early =
        symbols.address("ruby_patchlevel").and_then(|at| bytes_at(binary, at)) == Some([0xff; 4]);
    let series = format!("{major}.{minor}{}", if is_early { " before its release" } else { "" });
    let row = Row::for_release(TABLE, &series, patch).ok_or_else(|| Unsupported(series.clone()))?;
    build(binary, symbols, row).ok_or_else(|| Unsupported(format!("{series} as it was built here")))
}

fn version(binary: &Binary, symbols: &Symbols) -> Option<[u32; 3]> {
    let bytes: [u8; 12] = bytes_at(binary, symbols.address("ruby_version")?)?;
    let text = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
    text.split('.').map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn build(binary: &Binary, symbols: &Symbols, row: Row) -> Option<Build> {
    let (at, code) = (Offsets::by_name(|field| row.fixed(field)), Code::of(binary));
    let context = thread_local::named(binary, symbols, "ruby_current_ec").or_else(|| {
        thread_local::read_by(binary, &code.instructions(&symbols.find("rb_current_receiver")?))
    })?;
    let layout = Layout {
        at,
        context,
        symbols: stripped::symbol_names(&code, symbols)?,
        object_class: symbols.address("rb_cObject")?,
        vm: if at.vm_shapes == ABSENT { 0 } else { symbols.address("ruby_current_vm_ptr")? },
    };
    let mut roles = Roles::of(binary, symbols, &["ruby", "libruby"], role);
    roles.generated = Some(Generated::Called);
    if symbols.find("vm_exec_core").is_none() {
        let (outer, core) = stripped::interpreter(&code, symbols)?;
        roles = roles.with([(outer, Role::Loop), (core, Role::Dispatch)]);
    }
    Some(Build {
        layout: layout_words(&layout),
        signature: signature(binary)?,
        roles,
        global_lock: 0..0,
    })
}

fn role(name: &str) -> Role {
    match name {
        "rb_vm_exec" => Role::Loop,
        _ if DISPATCH.iter().any(|start| name.starts_with(start)) => Role::Dispatch,
        _ => Role::Other,
    }
}

/// As Ruby's own backtraces have it from 3.4: `Class#method`, `Class.method`, `block in Class#method`.
fn function(raw: &RawFunction) -> Function {
    let owner = raw.parts[OWNER];
    // A class in an anonymous module has a name with an address in it.
    let class = names::text(owner.bytes).filter(|class| !class.starts_with('#'));
    let qualify = |label: String| {
        let Some(class) = class else { return label };
        let (around, method) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
        format!("{around}{class}{}{method}", if owner.format == SINGLETON { '.' } else { '#' })
    };
    let name = match raw.parts[NAME].format {
        MAIN => Some("<main>".into()),
        REQUIRED => Some("<top (required)>".into()),
        _ => names::text(raw.parts[NAME].bytes).map(qualify),
    };
    names::function(raw, name)
}

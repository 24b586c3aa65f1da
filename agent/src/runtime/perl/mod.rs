//! Perl 5.

use std::ops::Range;

use rootward_ebpf::runtime::naming::{NAME, OWNER};
use rootward_ebpf::runtime::perl::{EVAL, Layout, MAIN, Offsets, REQUIRE, SORT, Walker};

use super::build::{Build, Role, Roles, Unsupported, layout_words, signature};
use super::code::Code;
use super::function::{Function, RawFunction};
use super::table::Row;
use super::{Naming, Spec, WalkerSpec, live, names, thread_local};
use crate::binary::Binary;
use crate::binary::lookup::{Symbols, bytes_at, pointer_at};
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "perl",
    command: "perl",
    needs_jit_walker: false,
    kind: FrameKind::Perl,
    marker_symbol: "Perl_runops_standard",
    marker_section: None,
    global_lock: "lock",
    describe,
    walker: Some(WalkerSpec { naming: Naming::Functions(function), walk: live::walk::<Walker> }),
};

const TABLE: &str = include_str!("offsets.txt");

fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let number = symbols.address("PL_version").and_then(|at| bytes_at(binary, at));
    let [minor] = number.ok_or_else(|| Unsupported("of an unknown version".into()))?;
    let has_threads = symbols.find("PL_curstackinfo").is_none();
    let row = Row::find(TABLE, &format!("5.{minor}{}", if has_threads { "t" } else { "" }));
    let row = row.ok_or_else(|| Unsupported(format!("5.{minor}")))?;
    build(binary, symbols, row, has_threads)
        .ok_or_else(|| Unsupported(format!("5.{minor} as it was built here")))
}

fn build(binary: &Binary, symbols: &Symbols, row: Row, has_threads: bool) -> Option<Build> {
    let mut layout = Layout { at: Offsets::by_name(|field| row.fixed(field)), ..Layout::default() };
    if has_threads {
        layout.interpreter = thread_local::named(binary, symbols, "PL_current_context")
            .or_else(|| thread_local::by_key(binary, symbols.address("PL_thr_key")?))?;
    } else {
        layout.at.current_statement = symbols.address("PL_curcop")?;
        layout.at.current_stack = symbols.address("PL_curstackinfo")?;
        layout.at.current_op = symbols.address("PL_op")?;
    }
    let roles = Roles::of(binary, symbols, &["perl", "libperl"], role);
    let roles = roles.with(catcher(binary, symbols, row).map(|it| (it, Role::Reentry)));
    Some(Build {
        layout: layout_words(&layout),
        signature: signature(binary)?,
        roles,
        global_lock: 0..0,
    })
}

/// `S_docatch`, which runs the rest of a callback from its first `eval` on. Of the functions that
/// the op for `eval` calls, only it calls through a pointer.
fn catcher(binary: &Binary, symbols: &Symbols, row: Row) -> Option<Range<u64>> {
    let code = Code::of(binary);
    let enter = symbols.find("Perl_pp_entertry").or_else(|| {
        let slot = symbols.address("PL_ppaddr")?.checked_add(8 * row.fixed("enter_try")?)?;
        code.function_at(pointer_at(binary, slot)?)
    })?;
    // Without threads the pointer is a global, as the slot of an imported function is.
    let global = symbols.address("PL_runops");
    code.callees(&enter).into_iter().find(|callee| {
        code.instructions(callee).iter().any(|it| {
            it.is_call_near_indirect()
                && (!it.is_ip_rel_memory_operand() || Some(it.ip_rel_memory_address()) == global)
        })
    })
}

fn role(name: &str) -> Role {
    match name {
        "Perl_runops_standard" | "Perl_runops_debug" => Role::Loop,
        "Perl_call_sv" | "Perl_pp_entersub" | "Perl_pp_leavesub" | "Perl_pp_nextstate"
        | "Perl_pp_entertry" | "Perl_pp_return" => Role::Dispatch,
        _ => Role::Other,
    }
}

fn function(raw: &RawFunction) -> Function {
    let qualify = |name| match names::text(raw.parts[OWNER].bytes) {
        Some(package) => format!("{package}::{name}"),
        None => name,
    };
    let name = match raw.parts[NAME].format {
        MAIN => Some("<main>".into()),
        EVAL => Some("(eval)".into()),
        REQUIRE => Some("(require)".into()),
        SORT => Some("(sort)".into()),
        _ => names::text(raw.parts[NAME].bytes).map(qualify),
    };
    names::function(raw, name)
}

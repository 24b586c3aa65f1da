//! PHP's Zend Engine.

use std::io::Read;

use iced_x86::Instruction;
use rootward_ebpf::runtime::naming::{NAME, OWNER};
use rootward_ebpf::runtime::php::{Layout, Offsets, TOP_LEVEL, Walker};
use rootward_ebpf::runtime::thread_local::ThreadLocal;

use super::build::{Build, Generated, Role, Roles, Unsupported, layout_words, signature};
use super::function::{Function, RawFunction};
use super::table::Row;
use super::{Naming, Spec, WalkerSpec, code, live, names, thread_local};
use crate::binary::Binary;
use crate::binary::lookup::Symbols;
use crate::limits::runtimes::MAX_SEARCHED_BYTES;
use crate::profile::FrameKind;

pub const SPEC: Spec = Spec {
    name: "php",
    command: "php",
    needs_jit_walker: false,
    kind: FrameKind::Php,
    marker_symbol: "zend_call_function",
    marker_section: None,
    global_lock: "lock",
    describe,
    walker: Some(WalkerSpec { naming: Naming::Functions(function), walk: live::walk::<Walker> }),
};

const TABLE: &str = include_str!("offsets.txt");
/// No symbol holds the version, but this header does.
const VERSION_HEADER: &[u8] = b"X-Powered-By: PHP/";
const PIECE_BYTES: u64 = 64 << 10;

fn describe(binary: &Binary, symbols: &Symbols) -> Result<Build, Unsupported> {
    let version = version(binary).ok_or_else(|| Unsupported("of an unknown version".into()))?;
    let row = Row::find(TABLE, &version).ok_or_else(|| Unsupported(version.clone()))?;
    build(binary, symbols, row)
        .ok_or_else(|| Unsupported(format!("{version} as it was built here")))
}

/// Such as `8.2`.
fn version(binary: &Binary) -> Option<String> {
    let (mut constants, mut bytes) =
        (binary.stream(".rodata")?.take(MAX_SEARCHED_BYTES), Vec::new());
    let wanted = VERSION_HEADER.len() + "10.10.".len();
    while constants.by_ref().take(PIECE_BYTES).read_to_end(&mut bytes).ok()? > 0 {
        let found = memchr::memmem::find(&bytes, VERSION_HEADER);
        if let Some(text) = found.and_then(|at| bytes.get(at + VERSION_HEADER.len()..at + wanted)) {
            let mut numbers = text
                .split(|&byte| byte == b'.')
                .map(|it| str::from_utf8(it).ok()?.parse::<u8>().ok());
            return Some(format!("{}.{}", numbers.next()??, numbers.next()??));
        }
        bytes.drain(..bytes.len().saturating_sub(wanted));
    }
    None
}

fn build(binary: &Binary, symbols: &Symbols, row: Row) -> Option<Build> {
    let (globals, resources) = match symbols.address("executor_globals") {
        Some(address) => (address, ThreadLocal::default()),
        None => {
            // This passes a key to `pthread_getspecific`.
            let getter = code::instructions(binary, &symbols.find("tsrm_get_ls_cache")?);
            let key = getter
                .iter()
                .find(|it| it.is_ip_rel_memory_operand() && it.memory_size().size() == 4)?;
            (
                symbols.address("executor_globals_offset")?,
                thread_local::by_key(binary, key.ip_rel_memory_address())?,
            )
        }
    };
    let layout = Layout { at: Offsets::by_name(|field| row.fixed(field)), globals, resources };
    let mut roles = Roles::of(binary, symbols, &["php", "libphp"], role);
    let dispatch = code::instructions(binary, &symbols.find("execute_ex")?)
        .into_iter()
        .find(Instruction::is_jmp_near_indirect);
    roles.generated = dispatch.map(|jump| Generated::InLoop(jump.ip()));
    Some(Build {
        layout: layout_words(&layout),
        signature: signature(binary)?,
        roles,
        global_lock: 0..0,
    })
}

fn role(name: &str) -> Role {
    const DISPATCH: &[&str] = &[
        "ZEND_DO_",
        "zend_call_",
        "zend_execute",
        "zend_leave_helper",
        "zend_init_func_execute_data",
    ];
    match name {
        "execute_ex" => Role::Loop,
        "zend_fiber_switch_context" | "zend_generator_resume" => Role::Switch,
        "zend_gc_collect_cycles" => Role::Work,
        _ if DISPATCH.iter().any(|start| name.starts_with(start)) => Role::Dispatch,
        _ => Role::Other,
    }
}

fn function(raw: &RawFunction) -> Function {
    if raw.parts[NAME].format == TOP_LEVEL {
        return names::function(raw, Some("{main}".into()));
    }
    // An anonymous class's name goes on with its file, after a zero byte.
    let class = raw.parts[OWNER].bytes.split(|&byte| byte == 0).next().and_then(names::text);
    // From 8.4 a closure's name tells where it is written, which may be in such a class.
    let name = raw.parts[NAME].bytes.split(|&byte| byte == 0).next().and_then(names::text);
    let qualify = |name: String| match class {
        Some(class) if !name.starts_with("{closure:") => format!("{class}::{name}"),
        _ => name,
    };
    names::function(raw, name.map(qualify))
}

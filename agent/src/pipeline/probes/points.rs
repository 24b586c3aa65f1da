//! Which uprobes a file gets, for `alloc` and for counted events.

use anyhow::{Context, Result, bail, ensure};
use rootward_ebpf::arch::saved;
use rootward_ebpf::probe::{Argument, signature};

use crate::binary::{Binary, ElfAddress, SymbolKind, UsdtPoint};
use crate::limits::memory::MAX_PROBE_POINTS;
use crate::profile::counted::Hook;
use crate::sampler::{Handler, Uprobe};
use crate::symbolize::demangle;

const MEMORY_PROVIDER: &str = "otel_memory";

/// `free` is attached before the others, and `malloc` is the one that a file must have.
const ALLOCATOR: [(&str, u64); 10] = [
    ("free", signature::FREE),
    ("sdallocx", signature::FREE),
    ("malloc", signature::MALLOC),
    ("mallocx", signature::MALLOC),
    ("calloc", signature::CALLOC),
    ("realloc", signature::REALLOC),
    ("rallocx", signature::REALLOC),
    ("aligned_alloc", signature::MEMALIGN),
    ("memalign", signature::MEMALIGN),
    ("posix_memalign", signature::POSIX_MEMALIGN),
];
/// Those with which programs build jemalloc in.
const PREFIXES: [&str; 3] = ["", "je_", "_rjem_"];

fn at(binary: &Binary, address: ElfAddress, handler: Handler, cookie: u64) -> Option<Uprobe> {
    let offset = binary.offset_of(address).filter(|_| binary.is_code(address.0))?;
    Some(Uprobe { handler, offset, semaphore: None, cookie })
}

fn at_point(binary: &Binary, point: &UsdtPoint, handler: Handler, cookie: u64) -> Option<Uprobe> {
    let semaphore = point.semaphore.and_then(|address| binary.offset_of(address));
    Some(Uprobe { semaphore, ..at(binary, point.address, handler, cookie)? })
}

/// Those at the points `otel_memory`, the frees first.
pub fn of_sampled_blocks(binary: &Binary, attachment: u64) -> Result<Vec<Uprobe>> {
    let (points, mut probes) = (binary.usdt_points(), Vec::new());
    for (name, handler, count) in
        [("free", Handler::SampledFree, 1), ("alloc", Handler::SampledAlloc, 3)]
    {
        for point in points.iter().filter(|it| it.provider == MEMORY_PROVIDER && it.name == name) {
            let arguments: Option<Vec<_>> =
                point.arguments.split(' ').take(count).map(argument).collect();
            let cookie = arguments
                .filter(|it| it.len() == count)
                .and_then(|it| Argument::pack(&it, attachment));
            let cookie = cookie.with_context(|| {
                format!("cannot read the arguments of {MEMORY_PROVIDER}:{name}")
            })?;
            probes.extend(at_point(binary, point, handler, cookie));
        }
    }
    ensure!(
        probes.len() <= MAX_PROBE_POINTS,
        "it has over {MAX_PROBE_POINTS} USDT points of memory"
    );
    Ok(probes)
}

/// Such as `8@%rdi`, `4@%r8d`, `8@-16(%rbp)` or `-4@$32`.
fn argument(text: &str) -> Option<Argument> {
    let (size, place) = text.split_once('@')?;
    let register = |name: &str| {
        let name = name.strip_prefix('%')?.strip_prefix(['r', 'e'])?;
        let name = name.strip_suffix('d').unwrap_or(name);
        saved::NAMES
            .iter()
            .position(|known| !known.is_empty() && *known == name)
            .map(|it| it as u64)
    };
    let (mode, register, value) = match (size.trim_start_matches('-'), place.split_once('(')) {
        _ if place.starts_with('$') => (Argument::CONSTANT, 0, &place[1..]),
        ("8", Some((offset, base))) => {
            (Argument::MEMORY, register(base.strip_suffix(')')?)?, offset)
        }
        ("8", None) => (Argument::REGISTER, register(place)?, ""),
        ("4", None) => (Argument::HALF_REGISTER, register(place)?, ""),
        _ => return None,
    };
    Some(Argument { mode, register, value: if value.is_empty() { 0 } else { value.parse().ok()? } })
}

/// Those on the functions of an allocator, each return before its call. Empty if the file has none.
pub fn of_allocator(binary: &Binary) -> Vec<Uprobe> {
    let names =
        ALLOCATOR.iter().flat_map(|(name, _)| PREFIXES.map(|prefix| format!("{prefix}{name}")));
    let names: Vec<_> = names.collect();
    let mut symbols =
        binary.symbols_named(&Vec::from_iter(names.iter().map(String::as_str)), |_| false);
    symbols.retain(|symbol| symbol.kind == SymbolKind::Function);
    let signature_of = |name: usize| ALLOCATOR[name / PREFIXES.len()].1;
    if ![signature::MALLOC, signature::FREE]
        .iter()
        .all(|&it| symbols.iter().any(|s| signature_of(s.name) == it))
    {
        return Vec::new();
    }
    let mut probes = Vec::new();
    for symbol in symbols {
        let cookie = signature_of(symbol.name);
        let handlers = [Handler::AllocatorReturn, Handler::AllocatorCall];
        let handlers = &handlers[usize::from(cookie == signature::FREE)..];
        probes.extend(
            handlers.iter().filter_map(|&handler| at(binary, symbol.address, handler, cookie)),
        );
    }
    probes
}

/// The file of a counted event and its uprobes, if it has any. Fails if there is no such place.
pub fn of_counted(hook: &Hook, slot: u64) -> Result<Option<(Binary, Vec<Uprobe>)>> {
    let (Hook::Uprobe { file, .. } | Hook::Usdt { file, .. }) = hook else { return Ok(None) };
    let (binary, shown) = (Binary::open_on_host(file)?, file.display());
    let probes: Vec<_> = match hook {
        Hook::Uprobe { function, .. } => {
            let symbols =
                binary.symbols_named(&[function], |symbol| is_mangled_form(symbol, function));
            let has = |kind| symbols.iter().any(|symbol| symbol.kind == kind);
            if !has(SymbolKind::Function) && has(SymbolKind::IndirectFunction) {
                bail!(
                    "{shown} chooses among several versions of {function} as it loads: name one of those"
                );
            }
            ensure!(
                has(SymbolKind::Function),
                "the symbols of {shown} have no function {function}"
            );
            let functions = symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function);
            functions.filter_map(|it| at(&binary, it.address, Handler::Count, slot)).collect()
        }
        Hook::Usdt { provider, name, .. } => {
            let points = binary.usdt_points();
            let named = points.iter().filter(|it| (&it.provider, &it.name) == (provider, name));
            let probes: Vec<_> =
                named.filter_map(|it| at_point(&binary, it, Handler::Count, slot)).collect();
            ensure!(
                !probes.is_empty(),
                "{shown} has no USDT point {provider}:{name}; `readelf -n` lists those that it has"
            );
            probes
        }
        _ => Vec::new(),
    };
    ensure!(probes.len() <= MAX_PROBE_POINTS, "{shown} has it in over {MAX_PROBE_POINTS} places");
    Ok(Some((binary, probes)))
}

/// Whether it is C++'s or Rust's symbol for `function`, which may lack the parameters.
fn is_mangled_form(symbol: &[u8], function: &str) -> bool {
    // Demangling every symbol would take seconds.
    let last =
        function.split('(').next().and_then(|name| name.rsplit("::").next()).unwrap_or(function);
    let symbol = str::from_utf8(symbol).unwrap_or_default();
    (symbol.starts_with("_Z") || symbol.starts_with("_R"))
        && symbol.contains(last)
        // That is no entry of the function, but a piece of it.
        && !symbol.contains(".cold")
        && !symbol.contains(".part")
        && demangle(symbol).strip_prefix(function).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_survive_their_cookie() {
        let arguments = ["8@%rdi", "-4@%r8d", "8@-2048(%rbp)"].map(|text| argument(text).unwrap());
        let cookie = Argument::pack(&arguments, 127).unwrap();
        let found = [0, 1, 2]
            .map(|at| Argument::unpack(cookie, at))
            .map(|it| (it.mode, it.register, it.value));
        assert_eq!(
            found,
            [
                (Argument::REGISTER, 14, 0),
                (Argument::HALF_REGISTER, 9, 0),
                (Argument::MEMORY, 4, -2048)
            ]
        );
        assert_eq!(Argument::attachment(cookie), 127);
        assert_eq!(Argument::pack(&[argument("8@4096(%rsp)").unwrap()], 0), None);
        assert_eq!(
            ["8@(%rax,%rbx,8)", "8@limit(%rip)", "8@%xmm0", "8@%r", ""].map(argument),
            [None; 5]
        );
    }

    #[test]
    fn a_function_is_found_under_its_name_in_the_source() {
        assert!(is_mangled_form(b"_ZN3net6Server6acceptEi", "net::Server::accept"));
        assert!(!is_mangled_form(b"_ZN3net6Server6acceptEi.cold", "net::Server::accept"));
        assert!(!is_mangled_form(b"_ZN3net6Server10accept_allEi", "net::Server::accept"));
    }
}

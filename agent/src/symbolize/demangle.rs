//! From a linker's name to the one in the source.

use std::borrow::Cow;
use std::fmt::{self, Write};

use crate::limits::binaries::MAX_NAME_BYTES;

/// What optimizers append to their copies of a function. DWARF gives them all the plain name.
const COPY_SUFFIXES: [&str; 11] = [
    "isra",
    "constprop",
    "part",
    "cold",
    "lto_priv",
    "llvm",
    "__uniq",
    "__part",
    "localalias",
    "specialized",
    "argprom",
];

pub fn demangle(symbol: &str) -> Cow<'_, str> {
    // glibc calls its own functions by such aliases.
    let symbol = without_suffixes(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    let mut name = Capped(String::new());
    let outcome = if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return symbol.into();
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(name, "{rust:#}")
    } else if let Ok(cpp) = cpp_demangle::Symbol::new(symbol) {
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        cpp.structured_demangle(&mut name, &options).map(|()| name.0 = without_empty_packs(&name.0))
    } else {
        return symbol.into();
    };
    match outcome {
        Ok(()) => name.0.into(),
        Err(_) if name.is_full() => (name.0 + "…").into(),
        Err(_) => symbol.into(),
    }
}

/// For a pack of no arguments, the demangler leaves its comma, and the `&&` of `Args&&...`.
fn without_empty_packs(name: &str) -> String {
    let (mut tidy, mut rest) = (String::with_capacity(name.len()), name);
    while let Some(at) = rest.find(['<', '(', ',']) {
        let (head, opener) = (&rest[..at], rest.as_bytes()[at]);
        tidy.push_str(&rest[..=at]);
        rest = &rest[at + 1..];
        if opener != b'(' && (head.ends_with("operator") || tidy.ends_with("operator<<")) {
            continue;
        }
        while let Some(next) = after_qualifiers(rest).strip_prefix(',') {
            rest = if opener == b',' { next } else { next.trim_start() };
        }
        let end = after_qualifiers(rest);
        // As in `void (*)(int)` and `char (&) [4]`.
        let is_declarator = opener == b'(' && (end.starts_with(")(") || end.starts_with(") ["));
        if end.starts_with(['>', ')']) && !is_declarator {
            rest = end;
            if opener == b',' {
                tidy.pop();
                tidy.extend((tidy.ends_with('>') && end.starts_with('>')).then_some(' '));
            }
        }
    }
    tidy + rest
}

fn after_qualifiers(text: &str) -> &str {
    let rest = |text| {
        [" const", " volatile", " ", "&", "*"].iter().find_map(|it| str::strip_prefix(text, it))
    };
    std::iter::successors(Some(text), |&text| rest(text)).last().unwrap_or(text)
}

fn without_suffixes(symbol: &str) -> &str {
    let symbol =
        symbol.split_once('@').filter(|(name, _)| !name.is_empty()).map_or(symbol, |s| s.0);
    let is_suffix = |&dot: &usize| {
        dot > 0 && symbol[dot + 1..].split('.').next().is_some_and(|s| COPY_SUFFIXES.contains(&s))
    };
    // Legacy Rust names spell `::` as `..`.
    let mut dots = memchr::memchr_iter(b'.', symbol.as_bytes());
    dots.find(|dot| is_suffix(dot) && !symbol[..*dot].ends_with('.'))
        .map_or(symbol, |at| &symbol[..at])
}

/// Refuses more once it is full, which stops a template that expands exponentially.
struct Capped(String);

impl Capped {
    fn is_full(&self) -> bool {
        self.0.len() + char::MAX.len_utf8() > MAX_NAME_BYTES
    }
}

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(MAX_NAME_BYTES - self.0.len());
        self.0.push_str(&text[..fitting]);
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("main", "main"),
            ("parse.isra.0.cold", "parse"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("_ZN2ns5parseEi", "ns::parse(int)"),
            ("_ZN2ns5parseEi.constprop.0", "ns::parse(int)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN3app5parse17h0123456789abcdefE", "app::parse"),
            ("_ZN3app5parse17h0123456789abcdefE.llvm.8812", "app::parse"),
            ("_ZN13a..part..Wing3fly17h0123456789abcdefE", "a::part::Wing::fly"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example.llvm.1", "mycrate::example"),
            ("_Z1fIiJEEvT_DpOT0_", "f<int>(int)"),
            ("_Z1fIJEiEvDpRKT_T0_", "f<int>(int)"),
            ("_Z1fIJEEvDpOT_", "f<>()"),
            ("_Z1fI1AIiEJEJEEvv", "f<A<int> >()"),
            ("_Z1fPFviERA4_c", "f(void (*)(int), char (&) [4])"),
            ("_Zcm1AS_", "operator,(A, A)"),
            ("_ZlsIJEEv1AS0_", "operator<< <>(A, A)"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn a_template_that_doubles_at_each_level_is_cut() {
        let levels = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars();
        let pairs: String = levels.map(|last| format!("S_IS{last}_S{last}_E")).collect();
        let symbol = format!("_Z1f1PIiiE{pairs}");
        let name = demangle(&symbol);
        assert!(name.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >, "), "{name}");
        assert!(name.ends_with('…') && name.len() < MAX_NAME_BYTES + 4);
    }
}

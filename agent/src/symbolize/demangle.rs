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
        cpp.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new().no_return_type())
    } else {
        return symbol.into();
    };
    match outcome {
        Ok(()) => name.0.into(),
        Err(_) if name.is_full() => (name.0 + "…").into(),
        Err(_) => symbol.into(),
    }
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

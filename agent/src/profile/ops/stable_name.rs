//! Function names that stay the same from one build to the next.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::profile::{FunctionId, Id, Profile};

/// What GCC, LLVM and rustc add to a name: copies made by optimizers, and hashes.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    let suffix = r"\.(?:(?:isra|constprop|part|cold|lto_priv|llvm|__uniq|clone|specialized|__part|_omp_fn)\.[0-9A-F]+|cold|localalias(?:\.[0-9]+)?|argprom|argelim)";
    let hash = "::h[0-9a-f]{16}";
    let ending = format!(r"(?:{hash}|{suffix}| \[clone (?:{suffix})+\]| \((?:{suffix})+\))+$");
    Regex::new(&format!(r"{ending}|\[[0-9a-f]{{12,16}}\](::)| at [0-9]+:[0-9]+(\}})"))
        .expect("the pattern is valid")
});

fn stable_name(name: &str) -> Cow<'_, str> {
    // Code without a symbol is named by its offset, which any change to the binary moves.
    if let Some((binary, offset)) = name.rsplit_once("+0x")
        && offset.bytes().all(|digit| digit.is_ascii_hexdigit())
    {
        return format!("[{}]", binary.trim_matches(['[', ']'])).into();
    }
    DECORATION.replace_all(name, "$1$2")
}

impl Profile {
    pub fn use_stable_names(&mut self) {
        for id in (0..self.functions.len()).map(FunctionId::at) {
            let function = self.functions[id];
            // In Go, Python or JavaScript, `main.cold` is a function called `cold`.
            if [".go", ".py", ".js", ".cjs", ".mjs", ".ts"]
                .iter()
                .any(|end| self.strings[function.file].ends_with(end))
            {
                continue;
            }
            if let Cow::Owned(name) = stable_name(&self.strings[function.name]) {
                self.functions[id].name = self.strings.intern(&name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_and_compiler_suffixes_go() {
        for (built, stable) in [
            ("parse.isra.0.constprop.12", "parse"),
            ("parse.part.0.cold", "parse"),
            ("parse.__uniq.1234.llvm.987", "parse"),
            ("ns::parse(int) [clone .isra.0] [clone .cold]", "ns::parse(int)"),
            ("ns::parse(int) (.llvm.55)", "ns::parse(int)"),
            ("app::parse::h0123456789abcdef.llvm.1A", "app::parse"),
            ("<app[3c1c0ba7fe4d21aa]::T as core[8b6a5f1e2d3c4b]::D>::f", "<app::T as core::D>::f"),
            ("f()::{lambda at 5:32}::operator()()", "f()::{lambda}::operator()()"),
            ("libz.so.1+0x1a2b", "[libz.so.1]"),
        ] {
            assert_eq!(stable_name(built), stable);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in ["main.part", "main.run.func1.2", "app::hash", "a.cold.b", "operator[](int)"] {
            assert_eq!(stable_name(name), name);
        }
    }
}

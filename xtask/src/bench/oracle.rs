//! Real programs under the oracle.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::measure::table;
use crate::oracle::{self, Counts};
use crate::setup;
use crate::workspace::{as_root, root};

const PACKAGES: &[&str] = &[
    "default-jdk-headless",
    "g++",
    "gawk",
    "git",
    "libperl5.36",
    "lua5.4",
    "luajit",
    "openssl",
    "php-cli",
    "python3",
    "ripgrep",
    "ruby",
    "shellcheck",
    "sqlite3",
    "tcl",
    "xz-utils",
    "zstd",
];

/// Makes the programs' input.
const PREPARE: &str = r#"
g++ -E "$WORKLOADS/regex.cc" -o regex.ii
for n in $(seq 40); do cat regex.ii; done > text
go build -o gofmt cmd/gofmt
git init -q .; git add text; git -c user.name=a -c user.email=a@localhost commit -qm text; sed -i 's/_M_/_N_/' text
for n in $(seq 300); do echo "f$n() { for x in \$(ls \$1); do [ \$x = a ] && echo \$x; done; }"; done > script.sh
for n in $(seq 200); do echo "let f$n l = List.map (fun x -> (x + $n, string_of_int x)) l |> List.sort compare"; done > long.ml
(echo 'class Long {'; for n in $(seq 3000); do echo "int f$n(java.util.List<Integer> l) { return l.stream().mapToInt(x -> x + $n).sum(); }"; done; echo '}') > Long.java
echo 'local t = {} for n = 1, 1e9 do t[n % 1000 + 1] = ("%d"):format(n * 7919 % 1e6):gsub("1", "x"); if n % 1e3 == 0 then table.sort(t) end end' > sort.lua
echo 'while 1 { lsort -dictionary [regexp -all -inline {\w+} [string repeat "a1 b22 c " 500]] }' > sort.tcl
"#;

/// The name, the language or runtime, and the command. It is started again whenever it ends.
const PROGRAMS: &[(&str, &str, &str)] = &[
    ("g++ compiling", "C++", "$(g++ -print-prog-name=cc1plus) -quiet -O2 -w regex.ii -o regex.s"),
    ("xz", "C", "xz -T2 -c text"),
    ("zstd", "C, assembly", "zstd -q -b3 -e9 text"),
    (
        "`openssl speed`",
        "C, assembly",
        "openssl speed -seconds 1 sha256 sha512 aes-128-cbc rsa2048 ecdsap256 2> log",
    ),
    (
        "SQLite",
        "C",
        "sqlite3 :memory: 'with recursive n(i) as (select 1 union select i + 1 from n limit 3e6) select count(distinct hex(i * i)) from n'",
    ),
    ("`git diff`", "C", "git --no-pager diff --word-diff"),
    ("`grep -P`", "PCRE2's JIT", "grep -cP '(\\w+)\\s+\\w*\\W+\\1\\d' text > log"),
    ("ripgrep", "Rust", "rg -j1 -c '(\\w+\\s+){3}\\w+\\d' text text text text text text text text"),
    ("gofmt", "Go", "./gofmt -l $(go env GOROOT)/src/cmd/compile/internal/ssa"),
    (
        "ocamlopt 5",
        "OCaml",
        "$OCAML/bin/ocamlopt.opt -nostdlib -I $OCAML/lib/ocaml -S -c -stop-after scheduling long.ml",
    ),
    ("ShellCheck", "Haskell", "shellcheck -s sh script.sh"),
    (
        "Python",
        "CPython",
        "/usr/bin/python3 -c 'import json, re, zlib\nwhile 1: zlib.compress(json.dumps(re.findall(r\"\\w+\", open(\"regex.ii\").read())).encode())'",
    ),
    ("Perl", "Perl", "perl -ne '$h{$_}++ for sort split /\\W+/' text"),
    (
        "Ruby",
        "Ruby",
        "ruby -e 'File.foreach(\"text\") { |line| line.scan(/\\w+/).sort_by(&:size).tally }'",
    ),
    (
        "PHP",
        "PHP",
        "php -r 'for (;;) { $w = preg_split(\"/\\W+/\", file_get_contents(\"regex.ii\")); usort($w, \"strcmp\"); json_encode($w); }'",
    ),
    ("Lua", "Lua", "lua5.4 sort.lua"),
    ("LuaJIT", "LuaJIT", "luajit sort.lua"),
    ("Tcl", "Tcl", "tclsh sort.tcl"),
    ("gawk", "awk", "gawk '{ for (i = 1; i <= NF; i++) n[toupper($i)]++ }' text"),
    (
        "Node",
        "V8",
        "node -e 'for (;;) JSON.stringify(fs.readFileSync(\"regex.ii\", \"utf8\").split(/\\W+/).sort((a, b) => a.length - b.length))'",
    ),
    ("javac", "HotSpot", "javac Long.java"),
];

pub fn run(_: &Path) -> Result<String> {
    setup::debian_packages(PACKAGES)?;
    let (oracle, shell) = (oracle::build()?, Shell::new()?);
    let folder = shell.create_temp_dir()?;
    shell.change_dir(folder.path());
    shell.set_var("OCAML", setup::conda_package("ocaml", "5.3")?);
    shell.set_var("WORKLOADS", root().join("tests/workloads"));
    cmd!(shell, "sh -ec {PREPARE}").quiet().run()?;
    let mut rows = Vec::new();
    for (name, language, command) in PROGRAMS {
        let printed = as_root(&shell, [&oracle])
            .args(["--", "sh", "-c", &format!("exec {command}")])
            .quiet()
            .read()?;
        eprintln!("{name}: {printed}");
        let Counts { stacks, whole, completed_by_gdb, agreed, differing } =
            serde_json::from_str(&printed)?;
        let share = |part: usize, all: usize| match all {
            0 => String::new(),
            _ => format!("{:.1}%", 100.0 * part as f64 / all as f64),
        };
        let figures = [
            stacks.to_string(),
            share(whole, stacks),
            completed_by_gdb.to_string(),
            share(agreed, completed_by_gdb),
            differing.to_string(),
        ];
        rows.push([name, language].map(|it| it.to_string()).into_iter().chain(figures).collect());
    }
    let header = [
        "Program",
        "Language or runtime",
        "Stacks",
        "Whole",
        "gdb completes",
        "Of those, whole and equal",
        "Differ",
    ];
    Ok(format!(
        "## Stacks beside gdb's

Each program is stopped 300 times at random, and every thread is unwound by gdb and by both of our walkers.
A stack differs if it has a frame or a root that gdb's complete one lacks, or if our walkers disagree.
Where gdb does not complete a stack, as in most generated code, it says nothing of ours.

{}",
        table(&header, rows)
    ))
}

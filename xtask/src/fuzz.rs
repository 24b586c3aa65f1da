//! `cargo xtask fuzz`: libFuzzer on each parser in `agent/src/fuzz.rs`, with a cap on memory and time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use rootward_tests::cut::{cut, whole_go_heap, write_plain};
use rootward_tests::{Workload, data, xray};
use xshell::cmd;

use crate::bench::measure::measure;
use crate::setup;
use crate::workspace::{root, shell, target_dir};

/// Puts the first inputs in a target's corpus.
type Seed = fn(&Path) -> Result<()>;

const TARGETS: &[(&str, Seed)] = &[
    ("pprof", pprof),
    ("folded", |corpus| {
        text(corpus, "# note\nmain;parse;read 12\r\nmain;a b 0.5\n[no stack] -1\n")
    }),
    ("xray", xray_log),
    ("perf-data", perf_data),
    ("perf-script", |corpus| {
        text(corpus, "a b 1/2 [003] 4.5: 6 cycles:P:\n\t1a f+0x1 (/a)\n\n  c 7 8.9: e:f: x=1\n")
    }),
    ("perf-map", |corpus| text(corpus, "1000 20 JS:*f a.js:1\n0x1010 0x8 void A.b()\n")),
    ("jitdump", jit_dump),
    ("pclntab", pclntab),
    ("go-heap", go_heap),
    ("probes", |corpus| libraries(corpus, "probes.c")),
    ("spool", spool),
    ("source-map", |corpus| {
        text(
            corpus,
            r#"{"sourceRoot":"..","sources":["a.ts"],"names":["f"],"mappings":"AAAA,SAgBAA;;IADA"}"#,
        )
    }),
    ("v8-tables", |corpus| Ok(fs::write(corpus.join("seed"), [1, 0, 0, 0xa1, 0, 14].repeat(40))?)),
    ("cfi", cfi),
    ("dwarf", dwarf),
    ("jvm", |corpus| text(corpus, &("\x78".repeat(64) + &"\x78\x01\x01\0\x01\0\0\0".repeat(504)))),
    ("interpreter", |corpus| libraries(corpus, "interpreters.c")),
    ("interpreter-heap", interpreter_heap),
];

/// They reach only our own crate, so the dependencies of a debug build serve as they are.
const INSTRUMENTATION: &[&str] = &[
    "--cfg=fuzzing",
    "-Copt-level=2",
    "-Cdebug-assertions",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

const CAPS: [&str; 4] =
    ["-max_len=16384", "-timeout=20", "-rss_limit_mb=512", "-malloc_limit_mb=256"];

#[derive(clap::Args)]
pub struct Args {
    /// The parsers to fuzz [default: all]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.iter().map(|(name, _)| name)))]
    targets: Vec<String>,
    /// How long to fuzz each
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(args: Args) -> Result<()> {
    setup::debian_packages(&["clang-22", "g++", "libclang-rt-22-dev"])?;
    let fuzzer = build()?;
    for (name, seed) in TARGETS {
        if !args.targets.is_empty() && !args.targets.iter().any(|chosen| chosen == name) {
            continue;
        }
        let corpus = fuzzer.with_file_name(name);
        fs::create_dir_all(&corpus)?;
        seed(&corpus)?;
        eprintln!("Fuzzing {name} for {} s", args.seconds);
        let (mut command, scratch) = (Command::new(&fuzzer), tempfile::tempdir()?);
        command.env_remove("DEBUGINFOD_URLS").env("TMPDIR", scratch.path());
        command.env("ROOTWARD_FUZZ", name).args(CAPS).arg("-verbosity=0").arg(&corpus);
        command.arg(format!("-max_total_time={}", args.seconds));
        command.arg(format!("-artifact_prefix={}-", corpus.display()));
        let cost = measure(&command).with_context(|| {
            format!("to replay a finding: ROOTWARD_FUZZ={name} {} FILE", fuzzer.display())
        })?;
        println!(
            "{name}: no finding in {:.0} s of CPU time and {:.0} MiB; the corpus has {} inputs",
            cost.cpu_seconds,
            cost.peak_mib,
            fs::read_dir(&corpus)?.count()
        );
    }
    Ok(())
}

fn build() -> Result<PathBuf> {
    let shell = shell()?;
    let fuzzer = shell.create_dir(target_dir().join("fuzz"))?.join("fuzzer");
    let library = target_dir().join("debug/librootward.a");
    cmd!(
        shell,
        "cargo rustc --package rootward --lib --crate-type staticlib -- {INSTRUMENTATION...}"
    )
    .run()?;
    // The leak sanitizer's allocator is what enforces the cap on a single allocation.
    cmd!(shell, "clang-22 -fsanitize=fuzzer,leak {library} -Wl,--gc-sections -o {fuzzer}").run()?;
    Ok(fuzzer)
}

fn text(corpus: &Path, text: &str) -> Result<()> {
    Ok(fs::write(corpus.join("seed"), text)?)
}

/// A few real samples, some of them cut, and only what they refer to.
fn pprof(corpus: &Path) -> Result<()> {
    let mut profile = cut(&whole_go_heap(), 32);
    profile.sample.truncate(12);
    profile.location.retain(|row| profile.sample.iter().any(|it| it.location_id.contains(&row.id)));
    let lines: Vec<_> = profile.location.iter().flat_map(|location| &location.line).collect();
    profile.function.retain(|function| lines.iter().any(|line| line.function_id == function.id));
    let names = profile.function.iter().flat_map(|it| [it.name, it.system_name, it.filename]);
    profile.string_table.truncate(names.max().unwrap_or(0) as usize + 1);
    profile.mapping.iter_mut().for_each(|mapping| (mapping.filename, mapping.build_id) = (1, 2));
    profile.string_table.iter_mut().for_each(|text| *text = text.chars().rev().take(6).collect());
    write_plain(&profile, &corpus.join("seed"));
    Ok(())
}

fn spool(corpus: &Path) -> Result<()> {
    fs::copy(data("promises/state/spool/pyroscope/000000000000.window"), corpus.join("window"))?;
    pprof(corpus)
}

fn xray_log(corpus: &Path) -> Result<()> {
    let (program, folder) = (xray::instrumented("calls.c").build(), tempfile::tempdir()?);
    fs::copy(xray::basic_log(&program, 1, 2, folder.path()), corpus.join("seed"))?;
    Ok(())
}

/// Small, and without the kernel's frames, whose names take long to read.
fn perf_data(corpus: &Path) -> Result<()> {
    setup::debian_packages(&["linux-perf"])?;
    let shell = shell()?;
    for (name, flags) in [
        ("dwarf", "-e cpu-clock:u --call-graph dwarf,64"),
        ("group", "-e {cpu-clock,page-faults}:uS -g -z"),
    ] {
        let record = || {
            let flags = flags.split(' ');
            cmd!(shell, "perf record -q -N -F 200 --no-bpf-event {flags...}")
        };
        let program = Workload::new("deep.c").flags(["-static", "-s"]).build();
        let piped = record().args(["-o", "-"]).arg(&program).args(["2", "0.02"]).output()?.stdout;
        fs::write(corpus.join(format!("{name}-pipe")), piped)?;
        record().arg("-o").arg(corpus.join(name)).arg(&program).args(["2", "0.02"]).run()?;
    }
    Ok(())
}

fn pclntab(corpus: &Path) -> Result<()> {
    let source = Workload::new(root().join("tests/fuzz/pclntab.S"));
    fs::copy(source.flags(["-nostdlib", "-static", "-s", "-Wl,-n"]).build(), corpus.join("seed"))?;
    Ok(())
}

/// A header, an unwind record, a load and a move.
fn jit_dump(corpus: &Path) -> Result<()> {
    let words: [&[u64]; 4] = [
        &[0x4a69_5444, 40, 0, 0, 0],
        &[48 << 32 | 4, 1, 8, 0, 8, 0],
        &[64 << 32, 2, 0, 0, 0x1000, 32, 1, b'f'.into()],
        &[64 << 32 | 1, 3, 0, 0, 0x1000, 0x1010, 32, 1],
    ];
    let bytes = words.concat().into_iter().flat_map(u64::to_le_bytes);
    Ok(fs::write(corpus.join("seed"), Vec::from_iter(bytes))?)
}

/// A program, and after it a bucket that leads to itself. The padding of ELF's header points to that.
fn go_heap(corpus: &Path) -> Result<()> {
    pclntab(corpus)?;
    let mut bytes = fs::read(corpus.join("seed"))?;
    let (head, entry) =
        (bytes.len().next_multiple_of(8), u64::from_le_bytes(bytes[24..32].try_into()?));
    bytes.resize(head, 0);
    bytes[9..13].copy_from_slice(&(head as u32).to_le_bytes());
    bytes
        .extend([0, head as u64, 1, 0, 64, 2, entry + 1, entry + 5].map(u64::to_le_bytes).concat());
    Ok(fs::write(corpus.join("seed"), bytes)?)
}

fn cfi(corpus: &Path) -> Result<()> {
    for (name, flags) in [
        ("eh-frame", ["-s", "-Wl,--eh-frame-hdr"]),
        ("no-header", ["-s", "-Wl,--no-eh-frame-hdr"]),
        ("debug-frame", ["-g1", "-fno-asynchronous-unwind-tables"]),
    ] {
        let program = Workload::new("handler.c").flags(["-Wl,-z,noseparate-code,-z,norelro"]);
        fs::copy(program.flags(flags).build(), corpus.join(name))?;
    }
    Ok(())
}

fn dwarf(corpus: &Path) -> Result<()> {
    for (name, compiler, flag) in [
        ("gcc-4", "g++", "-gdwarf-4"),
        ("gcc-lto", "g++", "-flto"),
        ("gcc-zlib", "g++", "-gz"),
        ("clang", "clang++-22", "-gdwarf-5"),
    ] {
        let program = Workload::new("local_names.cc").compiler(compiler);
        let small = ["-nostdlib", "-static", "-Wl,-n,--entry=main,--build-id=none", flag];
        fs::copy(program.flags(small).build(), corpus.join(name))?;
    }
    Ok(())
}

fn libraries(corpus: &Path, source: &str) -> Result<()> {
    for (name, flag) in [("dynamic", "-s"), ("static-tls", "-ftls-model=initial-exec")] {
        let source = Workload::new(root().join("tests/fuzz").join(source));
        let small = ["-g0", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"];
        fs::copy(source.flags(small).flags([flag]).build(), corpus.join(name))?;
    }
    Ok(())
}

/// Pages of pointers into themselves, among the small numbers of types, counts and flags.
fn interpreter_heap(corpus: &Path) -> Result<()> {
    let mut state = 1u64;
    for seed in 0..64 {
        let word = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (kind, value) = (state >> 62, state >> 32);
            [0, value & 0xf | (value >> 8 & 0xf) << 32, 4096 + value % 512 * 8]
                [kind.min(2) as usize]
        };
        let page: Vec<_> = (0..512).map(word).flat_map(u64::to_le_bytes).collect();
        fs::write(corpus.join(format!("seed-{seed}")), page)?;
    }
    Ok(())
}

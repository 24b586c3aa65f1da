//! What `cargo xtask fuzz` feeds to each parser that we wrote, and what must hold of the result.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use crate::binary::{Binary, DebugFiles, ElfAddress, GoLines, Root};
use crate::format::{self, folded, perf, pprof, xray};
use crate::pipeline::{fuzz_go_heap, read_perf_data};
use crate::process::{JitDump, JitDumpIndex, MapVersion, PerfMapFile, PerfMaps};
use crate::profile::{Location, LocationId, Mapping, Profile};
use crate::repair::repair;
use crate::runtime::{self, v8_fuzz};
use crate::ship::SpoolFile;
use crate::symbolize::{Options, Source, Symbolizer};
use crate::unwind_info::UnwindInfo;

/// Says whether the parser made anything of the input.
type Target = fn(&[u8]) -> bool;

fn target(name: &str) -> Target {
    match name {
        "pprof" => |input| pprof::decode(input).map(exercise).is_ok(),
        "folded" => |input| format::decode(input).map(exercise).is_ok(),
        "xray" => |input| xray::read(input, None).map(|(profile, _)| exercise(profile)).is_ok(),
        "perf-data" => perf_data,
        "perf-script" => |input| perf::script::read(input).map(exercise).is_ok(),
        "perf-map" => |input| generated_names(input, Vec::new()),
        "jitdump" => jit_dump,
        "probes" => |input| elf(input).is_some_and(probe_points),
        "go-heap" => |input| elf(input).is_some_and(|file| fuzz_go_heap(file, input)),
        "pclntab" => |input| elf(input).is_some_and(|file| go_names(&file) & frame_rules(file)),
        "dwarf" => |input| elf(input).is_some_and(names),
        "spool" => spool,
        "jvm" => crate::runtime::fuzz_jvm,
        "source-map" => v8_fuzz::source_map,
        "v8-tables" => v8_fuzz::tables,
        "cfi" => |input| elf(input).is_some_and(frame_rules),
        "interpreter" => |input| elf(input).is_some_and(runtime::fuzz::describe),
        "interpreter-heap" => runtime::fuzz::walk,
        _ => panic!("there is no fuzz target {name}"),
    }
}

#[cfg(fuzzing)]
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(input: *const u8, length: usize) -> i32 {
    static CHOSEN: std::sync::LazyLock<Target> = std::sync::LazyLock::new(|| {
        // A panic that the product would catch is a finding too.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        target(&std::env::var("ROOTWARD_FUZZ").expect("ROOTWARD_FUZZ names the target"))
    });
    // SAFETY: libFuzzer lends us `length` bytes for the call.
    CHOSEN(unsafe { std::slice::from_raw_parts(input, length) });
    0
}

/// Whatever was read can be written, read again and repaired.
fn exercise(mut profile: Profile) {
    let bytes = pprof::encode(&profile);
    assert!(pprof::encode(&pprof::decode(&bytes).expect("we read what we write")) == bytes);
    if !profile.sample_types.is_empty() {
        folded::write(&profile, 0, &mut io::sink()).expect("a sink takes every write");
    }
    let before = profile.clone();
    if repair(&mut profile, None).is_ok() {
        assert!(profile.values == before.values);
        for (old, new) in before.samples.iter().zip(&profile.samples) {
            // The last frame may be a marker, which moves or goes.
            let (_, kept) = before.stacks[old.stack].split_last().unzip();
            assert!(profile.stacks[new.stack].starts_with(kept.unwrap_or_default()));
        }
    }
}

/// A file as it is, and then behind a right checksum.
fn spool(input: &[u8]) -> bool {
    [SpoolFile(input.to_vec().into()), SpoolFile::new(&crate::format::gzip::deflate(input), &[])]
        .iter()
        .any(|it| it.open().is_ok())
}

fn perf_data(input: &[u8]) -> bool {
    let reader = perf::Reader::of_stream(io::Cursor::new(input.to_vec()));
    let replayed = reader.and_then(|reader| read_perf_data(reader, None, Options::default()));
    replayed.map(|replayed| exercise(replayed.profile)).is_ok()
}

fn jit_dump(input: &[u8]) -> bool {
    let mut file = tempfile::tempfile().expect("a file can be made");
    file.write_all(input).expect("the dump is written");
    let dump = Arc::new(JitDump::new(file.into(), 0));
    let mut index = JitDumpIndex::default();
    for address in [0, 0x1000, 0x1010, u64::MAX] {
        index.unwind_record(&dump, u64::MAX, address);
    }
    generated_names(b"", vec![(dump, u64::MAX)])
}

fn probe_points(binary: Binary) -> bool {
    let symbols = binary.symbols_named(&["malloc", "free"], |name| name.ends_with(b"alloc"));
    !symbols.is_empty() & !binary.usdt_points().is_empty() & crate::trace::fuzz(&binary)
}

fn generated_names(input: &[u8], dumps: Vec<(Arc<JitDump>, u64)>) -> bool {
    thread_local! {
        static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a folder can be made");
        static SYMBOLIZER: RefCell<Symbolizer> =
            Symbolizer::new(Options::new(Vec::new(), Duration::ZERO)).into();
    }
    let root = FOLDER.with(|folder| {
        fs::create_dir_all(folder.path().join("tmp"))?;
        fs::write(folder.path().join("tmp/perf-1.map"), input)?;
        Root::at(folder.path())
    });
    let own = PerfMapFile { root: root.expect("the map is written").into(), pid: 1, user: None };
    let maps = PerfMaps { inherited: vec![(own.clone(), MapVersion::default())], own, dumps };
    let addresses = [0, 1, 0x1000, 0x1010, 0x101f, 1 << 47, u64::MAX].into_iter().zip(0..);
    let version = MapVersion { perhaps_written: input.len() as u64 / 2, ..MapVersion::default() };
    let batch = addresses.map(|(address, id)| (LocationId(id), address, version)).collect();
    !SYMBOLIZER.with_borrow(|it| it.name_generated([(&maps, batch)].into_iter(), drop)).is_empty()
}

fn elf(input: &[u8]) -> Option<Binary> {
    Binary::in_memory("fuzz", |file| file.write_all(input)).ok()
}

/// The code after the entry point, which is all that a seed has.
fn code(binary: &Binary) -> std::ops::Range<u64> {
    let entry = binary.entry().0.min(1 << 47);
    entry.saturating_sub(256)..entry + 768
}

fn go_names(binary: &Binary) -> bool {
    let Some(table) = GoLines::of(binary) else { return false };
    code(binary).skip(252).take(20).flat_map(|at| table.frames_at(ElfAddress(at))).count() > 0
}

/// Says whether any address got a line.
fn names(binary: Binary) -> bool {
    let mut profile = Profile::default();
    let mapping = Some(profile.mappings.push(Mapping::default()));
    for address in code(&binary).step_by(3) {
        profile.locations.push(Location { mapping, address, ..Location::default() });
    }
    let sources = [Source::DebugFile { file: Arc::new(binary), start: 0 }];
    Symbolizer::new(Options::default()).name_locations(&mut profile, &sources, &|_, _| {});
    assert!(profile.locations.iter().all(|(id, _)| !profile.lines_of(id).is_empty()));
    profile.lines.iter().flat_map(|(_, lines)| lines).any(|line| line.line != 0)
}

fn frame_rules(binary: Binary) -> bool {
    let (addresses, files) = (code(&binary), DebugFiles::new(&[]).expect("the root opens"));
    let mut index = UnwindInfo::new(Arc::new(binary), &files);
    for address in addresses.clone().step_by(131) {
        index.describe(ElfAddress(address), address % 2 == 0);
    }
    let Some(rules) = index.rules(addresses.clone(), &mut Default::default()) else { return false };
    assert_eq!(rules[0].0, addresses.start);
    assert!(rules.is_sorted_by(|one, next| one.0 < next.0), "{rules:?}");
    rules.len() > 1
}

#[test]
fn targets_tell_real_input_from_noise() {
    let text = b"main;work 3\n";
    let profile = pprof::encode(&folded::read(text).unwrap());
    let mut log = [0; 64];
    (log[0], log[36]) = (3, 1);
    let program = fs::read("/bin/sh").unwrap();
    let with_dwarf = crate::binary::Fixture::from_c("int main(void) { return 0; }", "-g").bytes();
    let interpreter = include_str!("../../tests/fuzz/interpreters.c");
    let interpreter = crate::binary::Fixture::from_c(interpreter, "-shared -fPIC").bytes();
    // PHP's globals lead to a frame that C called, that to a function, and that to its file's name.
    let mut heap = [0u64; 512];
    heap[5] = 1 << 17;
    (heap[61], heap[3], heap[100], heap[119], heap[200]) =
        (4096, 4096 + 800, 2, 4096 + 1600, 6 << 32);
    let probes = include_str!("../../tests/fuzz/probes.c");
    let probes = crate::binary::Fixture::from_c(probes, "-shared -fPIC").bytes();
    // A header, and the load of `f` at 0x1000.
    let dump: [u64; 13] = [0x4a69_5444, 40, 0, 0, 1, 64 << 32, 0, 0, 0, 0x1000, 32, 1, b'f'.into()];
    let mut go = crate::binary::Fixture::like_go(&[]).bytes();
    go.resize(go.len().next_multiple_of(8), 0);
    let head = go.len() as u32;
    go[9..13].copy_from_slice(&head.to_le_bytes());
    go.extend_from_slice(bytemuck::cast_slice(&[0u64, 0, 1, 0, 64, 1, 0x1000]));
    for (name, input) in [
        ("pprof", &profile[..]),
        ("folded", text),
        ("xray", &log),
        ("perf-data", &perf::tests::tiny_recording()),
        ("perf-script", b"app 1 2.5: 9 cycles:\n\t10 main (/app)\n"),
        ("perf-map", b"1000 20 f\n"),
        ("jitdump", bytemuck::bytes_of(&dump)),
        ("probes", &probes),
        ("go-heap", &go),
        ("spool", &profile),
        ("source-map", br#"{"sources":["a.ts"],"mappings":"AAAA"}"#),
        ("v8-tables", &[2, 4, 2, 4, 2, 4]),
        ("cfi", &program),
        ("dwarf", &with_dwarf),
        ("interpreter", &interpreter),
        ("interpreter-heap", bytemuck::bytes_of(&heap)),
    ] {
        assert!(target(name)(input) && !target(name)(b"noise"), "{name}");
    }
}

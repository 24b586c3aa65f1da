//! Naming a small real program, whole and damaged.

use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object::{Object, ObjectSection};
use proptest::prelude::*;

use super::budgets::{Budgets, Stop};
use super::cache::BinaryCache;
use super::resolve::DebugInfo;
use super::symbol_cache::{Detail, Mangling, SymbolCache};
use super::{Naming, Options, Source, Symbolizer};
use crate::binary::{Binary, Fixture};
use crate::limits::binaries::{MAX_INLINE_DEPTH, MAX_KNOWN_BINARIES, MAX_NAME_BYTES};
use crate::profile::{Location, Mapping, Profile};

const SOURCE: &str = "
    int puts(const char *);
    static inline __attribute__((always_inline)) void inner(void) { puts(\"inner\"); }
    int main(void) { inner(); return 0; }";

fn built(flags: &str) -> Vec<u8> {
    Fixture::from_c(SOURCE, flags).bytes()
}

static PROGRAMS: LazyLock<[Vec<u8>; 3]> =
    LazyLock::new(|| ["-g", "-gdwarf-4", "-g -gz"].map(built));

fn open(bytes: &[u8]) -> Option<Arc<Binary>> {
    Binary::in_memory("app", |file| file.write_all(bytes)).ok().map(Arc::new)
}

/// Names every byte of code, and gives the distinct stacks of names, innermost first.
fn name_all(symbolizer: &mut Symbolizer, binary: &Arc<Binary>) -> (Vec<String>, Naming) {
    let mut profile = Profile::default();
    let mapping = Some(profile.mappings.push(Mapping::default()));
    for address in binary.code().flat_map(|code| code.offset..code.offset + code.size) {
        profile.locations.push(Location { mapping, address, ..Location::default() });
    }
    let naming =
        symbolizer.name_locations(&mut profile, &[Source::Binary(binary.clone())], &|_, _| {});
    let names = profile.lines.iter().map(|(_, lines)| {
        let names =
            lines.iter().map(|line| &profile.strings[profile.functions[line.function].name]);
        names.collect::<Vec<_>>().join(" in ")
    });
    (names.collect(), naming)
}

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|known| known == name)
}

#[test]
fn stubs_have_the_name_of_what_they_lead_to() {
    for flags in ["-Wl,-z,lazy", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=gold"] {
        let (names, _) =
            name_all(&mut Symbolizer::new(Options::default()), &open(&built(flags)).unwrap());
        assert!(has(&names, "puts@plt"), "{flags}: {names:?}");
    }
}

#[test]
fn dwarf_over_the_budget_leaves_symbols_and_a_count() {
    for program in &*PROGRAMS {
        let binary = open(program).unwrap();
        let (names, naming) = name_all(&mut Symbolizer::new(Options::default()), &binary);
        assert!(has(&names, "inner in main") && naming.incidents.is_empty());

        let mut symbolizer = Symbolizer::new(Options::default());
        symbolizer.budget = 20_000;
        let (names, naming) = name_all(&mut symbolizer, &binary);
        assert!(has(&names, "main") && !has(&names, "inner in main"), "{names:?}");
        assert_eq!(naming.incidents["DWARF over the memory budget"], 1);
        assert!(naming.advice(&Profile::default()).unwrap().contains("app lacks lines"));
    }
}

#[test]
fn a_service_keeps_its_names_when_the_file_shrinks() {
    let fixture = Fixture::from_c(SOURCE, "-g");
    let binary = fixture.open();
    let options =
        Options::new(Vec::new(), Duration::ZERO).for_service(&fixture.path(""), Some(Vec::new()));
    let mut service = Symbolizer::new(options);
    let (before, _) = name_all(&mut service, &binary);
    fixture.shell("truncate --size=100 app");
    assert!(has(&before, "inner in main"));
    assert_eq!(name_all(&mut service, &binary).0, before);
    assert!(!has(&name_all(&mut Symbolizer::new(Options::default()), &binary).0, "main"));
}

#[test]
fn dwarf_that_takes_too_long_leaves_symbols() {
    let fixture = Fixture::from_c(SOURCE, "-g");
    let (main, budgets) = (fixture.address_of("main"), Budgets::new(1 << 30, Duration::ZERO));
    let mut cache = SymbolCache::default();
    DebugInfo::find(&fixture.open(), None).resolve(&[main], Some(&budgets), 1 << 20, &mut cache);
    assert!(cache.has(main) && budgets.outcome() == Err(Stop::Time));
}

#[test]
fn a_profile_that_is_out_of_time_or_memory_gets_offsets_and_a_count() {
    let binary = open(&PROGRAMS[0]).unwrap();
    let [mut late, mut full] = [(); 2].map(|()| Symbolizer::new(Options::default()));
    (late.time, full.profile_budget) = (Some(Duration::ZERO), 1);
    for (mut symbolizer, why) in [(late, "naming put off"), (full, "names over the memory budget")]
    {
        let (names, naming) = name_all(&mut symbolizer, &binary);
        assert!(!has(&names, "main") && names.iter().any(|name| name.starts_with("+0x")));
        assert_eq!(naming.incidents[why], 1);
    }
}

#[test]
fn long_symbols_are_cut_and_many_of_them_stop_at_the_budget() {
    let long = "x".repeat(MAX_NAME_BYTES);
    let function = |number| format!(".globl f{number}{long}; f{number}{long}: ret\n");
    let binary = Fixture::from_assembly(&(0..400).map(function).collect::<String>()).open();
    let mut symbolizer = Symbolizer::new(Options::default());
    symbolizer.budget = 0;
    let (names, naming) = name_all(&mut symbolizer, &binary);
    let cut = names.iter().filter(|name| name.len() == MAX_NAME_BYTES).count();
    assert!((100..=256).contains(&cut), "{cut}");
    assert_eq!(naming.incidents["names over the memory budget"], 1);
}

#[test]
fn inlining_is_followed_up_to_the_limit() {
    let inline = "static inline __attribute__((always_inline)) void";
    let depth = MAX_INLINE_DEPTH + 10;
    let chain = (1..depth).map(|n| format!("{inline} f{n}(void) {{ f{}(); }}\n", n - 1));
    let chain: String = chain.collect();
    let source = format!("void f0(void) {{}} {chain} int main(void) {{ f{}(); }}", depth - 1);
    let binary = Fixture::from_c(&source, "-O0 -g").open();
    let (names, _) = name_all(&mut Symbolizer::new(Options::default()), &binary);
    assert_eq!(names.iter().map(|name| name.split(" in ").count()).max(), Some(MAX_INLINE_DEPTH));
}

#[test]
fn the_cache_forgets_what_was_used_longest_ago() {
    let (program, mut cache) = (built("-Wl,--build-id=none"), BinaryCache::new(1000));
    let [old, new] = [(); 2].map(|()| open(&program).unwrap());
    for binary in [&old, &new] {
        cache.of(binary).symbols.add_name(1, &"x".repeat(400), Mangling::Plain, Detail::Name);
    }
    cache.trim();
    assert!(!cache.of(&old).symbols.has(1) && cache.of(&new).symbols.has(1));
    for _ in 0..MAX_KNOWN_BINARIES {
        cache.of(&open(&program).unwrap());
    }
    assert!(!cache.of(&new).symbols.has(1));
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    /// Calls past the symbolizer's guard against panics.
    #[test]
    fn no_damage_leaves_an_address_unnamed(
        program in 0..3usize,
        part: prop::sample::Index,
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()], 1..9usize), 1..6),
    ) {
        let mut bytes = PROGRAMS[program].clone();
        let file = object::File::parse(&*PROGRAMS[program]).unwrap();
        let text = file.section_by_name(".text").unwrap();
        let addresses: Vec<u64> = (text.address() - 64..text.address() + text.size()).step_by(5).collect();
        let headers = [(0, 800), (bytes.len() as u64 - 2400, 2400)];
        let sections = file.sections().filter_map(|section| section.file_range());
        let parts: Vec<_> = sections.filter(|&(_, size)| size > 0).chain(headers).collect();
        let (start, size) = *part.get(&parts);
        let part = &mut bytes[start as usize..][..size as usize];
        for (at, byte, count) in changes {
            let at = at.index(part.len());
            part[at..].iter_mut().take(count).for_each(|old| *old = byte);
        }
        if let Some(binary) = open(&bytes) {
            let mut cache = SymbolCache::default();
            DebugInfo::find(&binary, None).resolve(&addresses, Some(&Budgets::new(16 << 20, Duration::MAX)), 1 << 20, &mut cache);
            prop_assert!(cache.lacking(&addresses).is_empty());
        }
    }
}

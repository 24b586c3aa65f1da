//! Naming a small real program, whole and damaged.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object::{Object, ObjectSection};
use proptest::prelude::*;

use super::answers::Answers;
use super::resolve::Described;
use super::{Naming, Options, Source, Symbolizer};
use crate::binary::Binary;
use crate::profile::{Location, Mapping, Profile};

const SOURCE: &str = "
    int puts(const char *);
    static inline __attribute__((always_inline)) void inner(void) { puts(\"inner\"); }
    int main(void) { inner(); return 0; }";

fn build(folder: &Path, script: &str) {
    fs::write(folder.join("app.c"), SOURCE).unwrap();
    let status = Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap();
    assert!(status.success(), "{script}");
}

fn built(flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    build(folder.path(), &format!("gcc -O2 {flags} app.c -o app"));
    fs::read(folder.path().join("app")).unwrap()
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
fn a_service_keeps_its_answers_when_the_file_shrinks() {
    let folder = tempfile::tempdir().unwrap();
    build(folder.path(), "gcc -O2 -g app.c -o app");
    let binary = Arc::new(Binary::open_on_host(&folder.path().join("app")).unwrap());
    let options =
        Options::new(Vec::new(), Duration::ZERO).for_service(folder.path(), Some(Vec::new()));
    let mut service = Symbolizer::new(options);
    let (before, _) = name_all(&mut service, &binary);
    build(folder.path(), "truncate --size=100 app");
    assert!(has(&before, "inner in main"));
    assert_eq!(name_all(&mut service, &binary).0, before);
    assert!(!has(&name_all(&mut Symbolizer::new(Options::default()), &binary).0, "main"));
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    /// Calls past the symbolizer's guard against panics.
    #[test]
    fn no_damage_leaves_an_address_unanswered(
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
            let mut answers = Answers::default();
            Described::find(&binary, None).resolve(&addresses, Some(16 << 20), &mut answers);
            prop_assert!(answers.lacking(&addresses).is_empty());
        }
    }
}

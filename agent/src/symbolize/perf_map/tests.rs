use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::*;
use crate::binary::Root;
use crate::process::Prefix;

struct Maps(tempfile::TempDir);

impl Maps {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    fn file(&self, pid: u32) -> PerfMapFile {
        PerfMapFile { root: Arc::new(Root::at(self.0.path()).unwrap()), pid, user: None }
    }

    /// Replaces the map, and gives the version of a sample that is taken right after.
    fn write(&self, pid: u32, text: &str) -> MapVersion {
        std::fs::write(self.0.path().join(format!("tmp/perf-{pid}.map")), text).unwrap();
        let written = Prefix::of(&self.file(pid).open().unwrap(), text.len() as u64).unwrap();
        MapVersion { written, perhaps_written: written.len, ..MapVersion::default() }
    }

    fn names(&self, inherited: &[(u32, MapVersion)], wanted: &[(u64, MapVersion)]) -> Vec<String> {
        let inherited = inherited.iter().map(|&(pid, version)| (self.file(pid), version)).collect();
        let maps = PerfMaps { own: self.file(1), inherited, dumps: Vec::new() };
        let names = find(&maps, wanted, &MemoryBudget::new(1 << 16)).into_iter();
        names.map(|name| name.as_deref().unwrap_or("-").to_owned()).collect()
    }
}

fn names(text: &str, addresses: &[u64]) -> Vec<String> {
    let maps = Maps::new();
    let version = maps.write(1, text);
    maps.names(&[], &Vec::from_iter(addresses.iter().map(|&address| (address, version))))
}

#[test]
fn the_last_whole_line_that_holds_an_address_names_it() {
    let map = "1000 20 old\n2000 10 JS:*f /app/a b.js:1\n1010 10 new\n1000 8 half writt";
    assert_eq!(
        names(map, &[0xfff, 0x1000, 0x101f, 0x1020, 0x2000]),
        ["-", "old", "new", "-", "JS:*f /app/a b.js:1"]
    );
}

#[test]
fn an_address_has_the_name_of_its_time_or_all_that_it_may_have_had() {
    let maps = Maps::new();
    let first = maps.write(1, "1000 8 first\n");
    let second = maps.write(1, "1000 8 first\n1000 8 second\n2000 8 late\n");
    let between = MapVersion { perhaps_written: second.written.len, ..first };
    let before_any = MapVersion::default();
    let wanted = [first, second, between, before_any].map(|version| (0x1000, version));
    let both = "[jit: first or second]";
    assert_eq!(maps.names(&[], &wanted), ["first", "second", both, both]);
    assert_eq!(maps.names(&[], &[(0x2000, first), (0x2000, before_any)]), ["late", "late"]);
}

#[test]
fn a_map_that_was_written_anew_cannot_vouch_for_earlier_samples() {
    let maps = Maps::new();
    let wanted = ["1000 8 first\n", "1000 8 second\n"].map(|text| (0x1000, maps.write(1, text)));
    assert_eq!(maps.names(&[], &wanted), ["[jit: second or another]", "second"]);
}

#[test]
fn what_an_earlier_process_left_names_nothing() {
    let maps = Maps::new();
    let stale = maps.write(1, "1000 8 dead\n2000 8 dead\n").written;
    let appended =
        MapVersion { stale, ..maps.write(1, "1000 8 dead\n2000 8 dead\n2000 8 alive\n") };
    let untouched = MapVersion { stale, written: stale, perhaps_written: stale.len, ..appended };
    let wanted = [(0x1000, appended), (0x2000, appended), (0x1000, untouched), (0x2000, untouched)];
    assert_eq!(maps.names(&[], &wanted), ["-", "alive", "-", "alive"]);
    let replaced = MapVersion { stale, ..maps.write(1, "1000 8 the next process's own\n") };
    let wanted = [(0x1000, replaced), (0x1000, untouched)];
    assert_eq!(maps.names(&[], &wanted), ["the next process's own"; 2]);
}

#[test]
fn a_child_has_the_names_that_its_parent_had_when_it_forked() {
    let maps = Maps::new();
    let at_fork = maps.write(2, "1000 8 shared\n2000 8 replaced\n");
    maps.write(2, "1000 8 shared\n2000 8 replaced\n1000 8 parent's next\n");
    let own = maps.write(1, "2000 8 child's\n");
    let wanted = [(0x1000, own), (0x2000, own), (0x2000, MapVersion::default())];
    assert_eq!(maps.names(&[(2, at_fork)], &wanted), ["shared", "child's", "replaced"]);
}

#[test]
fn only_the_end_of_a_huge_map_is_read() {
    let maps = Maps::new();
    maps.write(1, "1000 1 early\n");
    let map =
        File::options().write(true).read(true).open(maps.0.path().join("tmp/perf-1.map")).unwrap();
    map.write_all_at(b"\n2000 1 late\n", 1 << 40).unwrap();
    let written = Prefix::of(&map, map.metadata().unwrap().len()).unwrap();
    let version = MapVersion { written, perhaps_written: written.len, ..MapVersion::default() };
    assert_eq!(maps.names(&[], &[(0x1000, version), (0x2000, version)]), ["-", "late"]);
}

#[test]
fn a_map_past_the_memory_budget_gives_no_outdated_name_alone() {
    let text: String = (0..100).map(|line| format!("1000 8 {line:x<1000}\n")).collect();
    assert!(names(&text, &[0x1000])[0].ends_with(" or another]"));
}

#[test]
fn every_runtimes_spelling_is_read_and_nonsense_is_passed_over() {
    let long = "x".repeat(3 * MAX_NAME_BYTES);
    let map = format!(
        "\u{feff}0x0000000000001000 0x10 void A.run()\r\n\nno entry\n5000 1 {long}\n\
         2A00\t 0X10  b\nffffffffffffffff ffffffffffffffff edge\n"
    );
    assert_eq!(names(&map, &[0x1000, 0x2a0f, 0x3000]), ["void A.run()", "b", "-"]);
    assert_eq!(names(&map, &[0x5000])[0].len(), MAX_NAME_BYTES - "5000 1 ".len());
}

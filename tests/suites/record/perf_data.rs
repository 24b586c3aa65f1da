//! Reading what the real `perf` records and prints.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{CommandExt, Finished, Profile, Truth, Workload, rootward_path, scratch};
use tempfile::TempDir;

/// A folder that holds `app`, and is the home in which perf keeps its copies of binaries.
struct Folder(TempDir);

impl Folder {
    fn with(workload: Workload) -> Self {
        let folder = Self(scratch());
        fs::copy(workload.build(), folder.path("app")).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, script: &str) -> Finished {
        let mut shell = Command::new("bash");
        shell
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(&self.0)
            .env("HOME", self.0.path());
        shell.env("R", rootward_path()).env_remove("DEBUGINFOD_URLS").succeeds()
    }

    /// `script` ends in the INPUT of `$R convert`.
    fn convert(&self, script: &str) -> (Profile, String) {
        let notes = self.run(&format!("{script} -o out.pb.gz")).stderr;
        (Profile::read(self.path("out.pb.gz")), notes)
    }
}

/// The buffer holds all records, even if perf gets no CPU meanwhile. The file leaves out the BPF
/// programs of other tests.
const RECORD: &str = "perf record -q --no-bpf-event -m 16M -e cpu-clock -F 500";

fn in_worker() -> Truth {
    Truth::thread().then(["work", "burn"])
}

#[track_caller]
fn assert_whole(profile: &Profile, truth: &Truth) {
    let burning = profile.count(|sample| sample.has("burn"));
    let right = profile.count(|sample| truth.matches(sample));
    assert!(burning > 30 && right == burning, "{}", profile.describe());
}

#[test]
fn host_totals_are_perfs_own_and_its_text_gives_the_same() {
    let folder = Folder::with(Workload::new("threads.c"));
    let record = format!("{RECORD} -e page-faults/period=1/ --call-graph dwarf ./app 2 0.4");
    let (ours, _) = folder.convert(&format!("{record}; $R convert perf.data"));
    let (text, _) = folder.convert("perf script -F +pid | gzip | $R convert -");
    assert_whole(&ours, &in_worker());
    for sample_type in ["samples", "cpu", "page_faults"] {
        let [ours, text] = [&ours, &text].map(|profile| {
            let of_worker = profile.sum(sample_type, |it| it.label("thread") == "worker-1");
            [
                profile.sum(sample_type, |_| true),
                of_worker,
                profile.sum(sample_type, |it| it.has("burn")),
            ]
        });
        assert!(ours[0] > 0 && ours == text, "{sample_type}: {ours:?}, {text:?}");
    }
    let report =
        "perf report --stdio -q --no-children -g none -F sample,sym --symbols burn | grep -v '#'";
    let own: i64 = folder.run(report).stdout.split_whitespace().next().unwrap().parse().unwrap();
    let is_in_burn = |it: &rootward_tests::Sample| {
        it.frames.iter().rfind(|frame| !frame.inlined).is_some_and(|frame| frame.name == "burn")
    };
    assert_eq!(ours.count(is_in_burn), own);
    assert!(
        ours.sum("page_faults", |it| it.has("exc_page_fault") || it.has("load_elf_binary")) > 0
    );

    let half = |input: &str| {
        let script = format!("$R convert {input} --range 0s..0.1s");
        folder.convert(&script).0.count(|_| true)
    };
    assert!((1..ours.count(|_| true)).contains(&half("perf.data")));
}

#[test]
fn host_compressed_piped_and_attached_recordings_are_read() {
    let folder = Folder::with(Workload::new("threads.c"));
    let dwarf = format!("{RECORD} --call-graph dwarf");
    for script in [
        format!("{dwarf} -z ./app 2 0.3; $R convert perf.data"),
        format!("{dwarf} -o - ./app 2 0.3 | $R convert -"),
        format!("{dwarf} -z -o - ./app 2 0.3 > piped; $R convert piped"),
        format!("{dwarf} --buildid-mmap ./app 2 0.3; gzip < perf.data | $R convert -"),
        format!("./app 2 3 & sleep 0.2; {dwarf} -p $! sleep 0.8; kill $!; $R convert perf.data"),
    ] {
        let (profile, notes) = folder.convert(&script);
        assert!(!notes.contains("It is"), "{script}: {notes}");
        assert_whole(&profile, &in_worker());
        assert!(profile.samples.iter().any(|it| it.label("exe") == "app"), "{script}");
    }
}

#[test]
fn host_frame_pointer_stacks_stay_as_perf_walked_them() {
    let folder = Folder::with(Workload::new("threads.c").flags(["-O0", "-fno-omit-frame-pointer"]));
    let (profile, _) = folder.convert(&format!("{RECORD} -g ./app 2 0.3; $R convert perf.data"));
    assert!(profile.count(|it| it.user_names().ends_with(&["work", "burn"])) > 30);
    assert_eq!(profile.count(|it| !it.label("stack").is_empty()), 0);
}

#[test]
fn host_a_stack_that_perf_copied_in_part_is_cut_and_never_false() {
    let folder = Folder::with(Workload::new("deep.c"));
    let record = format!("{RECORD} --call-graph dwarf,1024 ./app 500 0.3");
    let (profile, _) = folder.convert(&format!("{record}; $R convert perf.data"));
    let is_cut = |it: &rootward_tests::Sample| it.truncation() == Some("copy budget");
    assert!(profile.count(|it| it.has("burn") && is_cut(it)) > 30, "{}", profile.describe());
    assert_eq!(profile.count(|it| it.has("burn") && it.is_whole()), 0);
}

#[test]
fn host_a_rebuilt_program_lends_no_names_and_a_cut_file_gives_its_start() {
    let folder = Folder::with(Workload::new("threads.c"));
    let (whole, _) =
        folder.convert(&format!("{RECORD} --call-graph dwarf ./app 2 0.4; $R convert perf.data"));
    let (part, notes) = folder.convert("head -c -400000 perf.data > cut; $R convert cut");
    assert!(notes.contains("cut short") && part.count(|_| true) < whole.count(|_| true), "{notes}");
    assert_whole(&part, &in_worker());

    replace(&Workload::new("deep.c").build(), &folder.path("app"));
    assert_whole(&folder.convert("$R convert perf.data").0, &in_worker());
    let (nameless, notes) = folder.convert("rm -r .debug; $R convert perf.data");
    assert!(nameless.count(|it| it.has("burn")) == 0 && notes.contains("build id"), "{notes}");
}

fn replace(from: &Path, to: &Path) {
    fs::remove_file(to).unwrap();
    fs::copy(from, to).unwrap();
}

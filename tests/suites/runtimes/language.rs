//! What the tests of Ruby, PHP and Perl share. Each has a script with scenes of the same names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_tests::{
    CommandExt, Frame, Record, Recording, Sample, assert_within, interpreters, repository,
    rootward, scratch,
};

use crate::oracle::{Oracle, describe};

pub struct Language {
    pub name: &'static str,
    pub mapping: &'static str,
    pub script: &'static str,
    /// Is only in the line of `burn` that spins.
    pub spinning: &'static str,
    /// Makes our stack and the script's alike, where they are meant to differ.
    pub normalize: fn(&str) -> String,
}

impl Language {
    pub fn interpreters(&self) -> impl Iterator<Item = PathBuf> {
        interpreters(self.name, &format!("/usr/bin/{}", self.name))
    }

    pub fn scenes(&self) -> String {
        repository().join("tests/workloads").join(self.script).display().to_string()
    }

    fn line_with(&self, text: &str) -> i64 {
        let source = std::fs::read_to_string(self.scenes()).unwrap();
        source.lines().position(|line| line.contains(text)).unwrap() as i64 + 1
    }

    fn oracle(&self) -> Oracle {
        Oracle { mapping: self.mapping, spinning_line: self.line_with(self.spinning) }
    }

    #[track_caller]
    pub fn assert_exact(&self, recording: &Recording, what: &str) {
        self.oracle().assert_exact_as(recording, what, self.normalize);
    }

    pub fn record(&self, interpreter: &Path, flags: &[&str], scene: &str) -> Recording {
        Record::new().command(interpreter, flags).args([&self.scenes(), scene, "0.6"]).run()
    }

    /// Records a scene under each version, and asserts that its stacks are exact.
    pub fn play(&self, scene: &str, check: impl Fn(&Recording)) {
        for interpreter in self.interpreters() {
            let recording = self.record(&interpreter, &[], scene);
            self.assert_exact(&recording, &format!("{} {scene}", interpreter.display()));
            check(&recording);
        }
    }

    /// The names of the runtime's frames, and of the files of the native ones between them, in each
    /// whole stack from the runtime's first frame to `burn`.
    pub fn outlines(&self, recording: &Recording) -> Vec<String> {
        let is_burn = |frame: &Frame| frame.binary == self.mapping && frame.name.ends_with("burn");
        let outline = |sample: &Sample| {
            assert_eq!(sample.label("runtime"), self.name);
            let frames = sample.frames.iter().skip_while(|it| it.binary != self.mapping);
            let name = |frame: &Frame| match frame.binary == self.mapping {
                true => frame.name.clone(),
                false => format!("[{}]", frame.binary.rsplit('/').next().unwrap()),
            };
            let mut names: Vec<_> =
                frames.take_while(|it| !is_burn(it)).map(|it| name(it)).collect();
            names.dedup();
            names.join(";")
        };
        let samples = recording.profile.samples.iter();
        let burning = samples.filter(|it| it.is_whole() && it.frames.iter().any(|it| is_burn(it)));
        let mut outlines: Vec<_> = burning.map(outline).collect();
        outlines.sort();
        outlines.dedup();
        outlines
    }

    pub fn short_processes(&self, flags: &str) {
        for interpreter in self.interpreters() {
            let command = format!("{} {flags} {} once 0.04", interpreter.display(), self.scenes());
            let script = format!("for i in $(seq 20); do {command}; done");
            self.assert_exact(&Record::new().command("sh", &["-c", &script]).run(), &script);
        }
    }

    /// Under a root and pids of its own, where the script is at another path than the host's.
    pub fn in_a_container(&self, flags: &str) {
        let folder = scratch();
        let (root, name, source) = (folder.path().display(), self.name, self.scenes());
        let script = format!(
            "mount -t tmpfs none {root}; cd {root}; mkdir usr dev old empty; cp {source} app
             mount -t overlay -o lowerdir=/usr:empty none usr; ln -s usr/lib usr/lib64 .
             mount --rbind /dev dev; pivot_root . old
             exec {} {flags} /app once 0.6",
            std::fs::canonicalize(format!("/usr/bin/{name}")).unwrap().display()
        );
        let words = ["--mount", "--pid", "--fork", "sh", "-ec", &script];
        let recording = Record::new().command("unshare", &words).run();
        self.assert_exact(&recording, &format!("{name} in a container"));
    }

    /// In the scene `busy`, each whole stack goes from `round` along the start of one of `paths`, in
    /// functions of one line each, and 95% are whole.
    pub fn busy(&self, interpreter: &Path, flags: &[&str], paths: &[&str]) {
        let (recording, oracle) = (self.record(interpreter, flags, "busy"), self.oracle());
        let what = || format!("{} {flags:?}\n{}", interpreter.display(), recording.describe());
        let is_under =
            |it: &Sample, name: &str| oracle.frames(it).iter().any(|it| it.name.contains(name));
        for sample in recording.profile.samples.iter().filter(|it| it.is_whole()) {
            let mut frames = oracle.frames(sample);
            frames.retain(|it| !it.file.starts_with("<internal:") && !it.file.is_empty());
            let Some(round) =
                frames.iter().position(|it| it.name.contains("round") && it.file == self.scenes())
            else {
                assert!(
                    !is_under(sample, "_leaf") || !is_under(sample, "busy"),
                    "{}",
                    sample.describe()
                );
                continue;
            };
            let names: Vec<_> = frames[round + 1..].iter().map(|it| &*it.name).collect();
            let is_true = |path: &&str| path.split(';').collect::<Vec<_>>().starts_with(&names);
            let is_in_place = |frame: &&Frame| {
                let name = frame.name.rsplit([':', '#']).next().unwrap();
                let heads =
                    [format!("def {name}("), format!("function {name}("), format!("sub {name} {{")];
                let source = std::fs::read_to_string(&frame.file).unwrap();
                let line = source.lines().nth((frame.line as usize).wrapping_sub(1));
                line.is_none_or(|line| heads.iter().any(|head| line.starts_with(head)))
            };
            assert!(
                frames[round - 1].name.ends_with("busy")
                    && paths.iter().any(is_true)
                    && frames[round..].iter().all(is_in_place),
                "{}\n{}",
                describe(&frames),
                what()
            );
        }
        let whole = recording.profile.count(|it| it.is_whole() && is_under(it, "busy"));
        // Like the whole ones, these leave out the interpreter's start, as far as they tell.
        let others = recording.profile.count(|it| {
            !it.is_whole()
                && it.truncation() != Some("runtime not ready")
                && (is_under(it, "busy") || oracle.frames(it).is_empty())
        });
        eprintln!("{} {flags:?}: {whole} whole, {others} not", interpreter.display());
        assert_within!(whole as f64 / (whole + others) as f64, 0.95.., "{}", what());
    }

    /// `stacks` and `annotate` take these frames too.
    pub fn hung_and_annotated(&self) {
        for interpreter in self.interpreters() {
            let words = [&self.scenes(), "hung", "30"];
            let target = Command::new(&interpreter).args(words.map(OsStr::new)).start();
            target.wait_for_output("stuck");
            target.wait_until_blocked();
            let place = format!("stuck  {}:{}", self.scenes(), self.line_with("stuck\\n"));
            let printed =
                rootward().args(["stacks", "-p", &target.pid().to_string()]).succeeds().stdout;
            assert!(
                printed.contains(&place)
                    && printed.contains("hung  ")
                    && !printed.contains("truncated"),
                "{printed}"
            );
        }
        let recording = self.record(&self.interpreters().next().unwrap(), &[], "once");
        let printed =
            rootward().arg("annotate").arg(recording.path()).arg("burn").succeeds().stdout;
        let line = printed.lines().find(|line| line.contains(self.spinning));
        assert!(line.is_some_and(|line| line.contains('%')), "{printed}");
    }
}

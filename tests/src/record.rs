//! Running `rootward record`, and judging what it wrote.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::measurement::{NEAR_MISS, is_near};
use crate::{
    CommandExt as _, Finished, Profile, Running, Sample, Truth, in_guest, rootward, scratch,
};

/// The share of the samples due that must be there.
const LEAST_SHARE: f64 = 0.97;
/// An emulated timer skips beats whenever the host is busy.
const LEAST_SHARE_IN_GUEST: f64 = 0.3;

const PROFILE: &str = "profile.pb.gz";
const SUMMARY: &str = "summary.json";

/// A `rootward record` to run. It names the output files itself.
pub struct Record {
    command: Command,
    frequency: u32,
    folder: TempDir,
}

impl Default for Record {
    fn default() -> Self {
        Self::new()
    }
}

impl Record {
    /// Samples at 997 Hz, or at the 97 Hz that an emulated CPU can bear.
    pub fn new() -> Self {
        Self::at(if in_guest() { 97 } else { 997 })
    }

    pub fn at(frequency: u32) -> Self {
        Self::through(rootward(), frequency)
    }

    /// Runs it through `command`, which ends in the path of the binary: `unshare … rootward`, say.
    pub fn through(mut command: Command, frequency: u32) -> Self {
        let folder = scratch();
        // Where a test plays sudo, the files are written as its user.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o733))
            .expect("cannot open the folder to others");
        command.args(["record", "-F", &frequency.to_string()]);
        command
            .arg("-o")
            .arg(folder.path().join(PROFILE))
            .arg("--summary-json")
            .arg(folder.path().join(SUMMARY));
        Self { command, frequency, folder }
    }

    /// Adds flags. They go before the target.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    /// The target `-- PROGRAM ARGS`.
    pub fn command(self, program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        self.args([OsStr::new("--"), program.as_ref()]).args(args)
    }

    /// The target `-p PID`.
    pub fn pid(self, pid: u32) -> Self {
        self.args(["-p", &pid.to_string()])
    }

    /// The target `--cgroup PATH`.
    pub fn cgroup(self, path: &Path) -> Self {
        self.args([OsStr::new("--cgroup"), path.as_os_str()])
    }

    /// Records to the end, and asserts success.
    #[track_caller]
    pub fn run(self) -> Recording {
        self.start().finish()
    }

    /// Records in the background.
    pub fn start(mut self) -> Recorder {
        Recorder { process: self.command.start(), frequency: self.frequency, folder: self.folder }
    }
}

/// A `rootward record` that is under way.
pub struct Recorder {
    pub process: Running,
    frequency: u32,
    folder: TempDir,
}

impl Recorder {
    /// Returns once samples are being taken.
    #[track_caller]
    pub fn sampling(self) -> Self {
        self.process.wait_for_output("Recording");
        self
    }

    /// Ends the recording as Ctrl-C would, and asserts success.
    #[track_caller]
    pub fn stop(self) -> Recording {
        self.process.signal(libc::SIGINT);
        self.finish()
    }

    /// Waits for its end, and asserts success.
    #[track_caller]
    pub fn finish(self) -> Recording {
        self.finish_with(0)
    }

    /// Waits for its end, and asserts the exit status.
    #[track_caller]
    pub fn finish_with(self, code: i32) -> Recording {
        let output = self.process.wait().expect_code(code);
        let summary = fs::read(self.folder.path().join(SUMMARY))
            .unwrap_or_else(|_| panic!("no summary from {output}"));
        Recording {
            profile: Profile::read(self.folder.path().join(PROFILE)),
            summary: serde_json::from_slice(&summary).expect("the summary is not JSON"),
            output,
            frequency: self.frequency,
            folder: self.folder,
        }
    }
}

/// What a `rootward record` left.
pub struct Recording {
    pub profile: Profile,
    /// What `--summary-json` wrote.
    pub summary: Value,
    pub output: Finished,
    pub frequency: u32,
    folder: TempDir,
}

impl Recording {
    /// The pprof file. It goes when `self` does.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(PROFILE)
    }

    /// What the fields that pprof does not define, mostly times, add to the gzipped file.
    pub fn bytes_of_our_fields(&self) -> i64 {
        use flate2::read::{GzDecoder, GzEncoder};
        let gzipped = |plain: &mut dyn std::io::Read| {
            let mut encoder = GzEncoder::new(plain, flate2::Compression::default());
            std::io::copy(&mut encoder, &mut std::io::sink()).unwrap() as i64
        };
        let standard = prost::Message::encode_to_vec(&self.profile.raw);
        gzipped(&mut GzDecoder::new(std::fs::File::open(self.path()).unwrap()))
            - gzipped(&mut &standard[..])
    }

    /// A count from the summary. One that is kept by reason, such as `lost`, is added up.
    #[track_caller]
    pub fn counted(&self, key: &str) -> i64 {
        match &self.summary[key] {
            Value::Object(by_reason) => by_reason.values().filter_map(Value::as_i64).sum(),
            count => count.as_i64().unwrap_or_else(|| panic!("no count {key} in {}", self.summary)),
        }
    }

    /// The samples that `cpu_seconds` of work should get.
    pub fn due(&self, cpu_seconds: f64) -> f64 {
        cpu_seconds * f64::from(self.frequency)
    }

    /// Asserts that no stack is wrong, and that few of the samples due for `cpu_seconds` are missing.
    #[track_caller]
    pub fn assert_exact(&self, truth: &Truth, cpu_seconds: f64) {
        self.assert_each_exact(&[truth], cpu_seconds);
    }

    /// The same for a workload that spends `cpu_seconds` under each of several stacks.
    #[track_caller]
    pub fn assert_each_exact(&self, truths: &[&Truth], cpu_seconds: f64) {
        self.assert_shares(&truths.iter().map(|&truth| (truth, cpu_seconds)).collect::<Vec<_>>());
    }

    /// The same, with the CPU seconds of each stack.
    #[track_caller]
    pub fn assert_shares(&self, shares: &[(&Truth, f64)]) {
        let truths: Vec<_> = shares.iter().map(|&(truth, _)| truth).collect();
        self.assert_never_wrong(&truths);
        let exact_and_due = |&(truth, seconds): &(&Truth, f64)| {
            (self.profile.count(|it| it.is_whole() && truth.matches(it)), self.due(seconds))
        };
        let counts: Vec<_> = shares.iter().map(exact_and_due).collect();
        let share = if in_guest() { LEAST_SHARE_IN_GUEST } else { LEAST_SHARE };
        self.assert_all_reach(&counts, share, &format!("{truths:?}"));
    }

    /// Asserts that `count` is at least this share of the samples due for `cpu_seconds`.
    #[track_caller]
    pub fn assert_share_of_due(&self, count: i64, share: f64, cpu_seconds: f64) {
        self.assert_all_reach(
            &[(count, self.due(cpu_seconds))],
            share,
            &format!("{share} of them"),
        );
    }

    #[track_caller]
    fn assert_all_reach(&self, counts: &[(i64, f64)], share: f64, wanted: &str) {
        let is_near = |&(exact, due): &(i64, f64)| exact > 0 && is_near(exact as f64, &(due..));
        let cause = if counts.iter().all(is_near) { NEAR_MISS } else { "" };
        assert!(
            counts.iter().all(|&(exact, due)| exact > 0 && exact as f64 >= share * due),
            "samples are missing: exact and due are {counts:.0?} for {wanted}{cause}\n{}",
            self.describe()
        );
    }

    /// Asserts that not one stack that is labelled whole or repaired contradicts `truths`.
    #[track_caller]
    pub fn assert_never_wrong(&self, truths: &[&Truth]) {
        let wrong = self.profile.samples.iter().filter(|it| Truth::is_contradicted(truths, it));
        let wrong: BTreeSet<_> = wrong.map(Sample::describe).collect();
        assert!(wrong.is_empty(), "wrong stacks: {wrong:#?}\nof {truths:?}\n{}", self.describe());
    }

    /// The heaviest stacks and the summary, for the message of a failed assertion.
    pub fn describe(&self) -> String {
        format!("{}{}\n{}", self.profile.describe(), self.summary, self.output.stderr)
    }
}

//! A private copy of `layers.c`, to strip and split as packagers do.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Object;
use rootward_tests::{CommandExt, Record, Recording, Truth, Workload, scratch};
use tempfile::TempDir;

pub const SECONDS: f64 = 0.4;
/// High, since on a busy machine chance decides about a sample at each context switch.
pub const FREQUENCY: u32 = 3989;

pub fn record() -> Record {
    Record::at(FREQUENCY)
}

pub fn layers() -> Workload {
    Workload::new("layers.c")
}

pub fn with_inlined_frames() -> Truth {
    Truth::main().then(["entry", "outer", "middle", "inner", "burn"])
}

pub fn with_symbols_only() -> Truth {
    Truth::main().then(["entry", "outer", "burn"])
}

pub fn run(record: Record, program: &Path) -> Recording {
    record.command(program, &[&SECONDS.to_string()]).run()
}

/// Asserts whole stacks on which nothing of `layers.c` has a name.
#[track_caller]
pub fn assert_nameless(recording: &Recording) {
    recording.assert_exact(&Truth::default().library(7..=12), SECONDS);
    let named = recording.profile.count(|sample| sample.has("outer") || sample.has("inner"));
    assert_eq!(named, 0, "{}", recording.describe());
}

pub fn build_id(file: &Path) -> String {
    let bytes = fs::read(file).unwrap();
    hex::encode(object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap())
}

pub struct Shipped {
    folder: TempDir,
}

impl Shipped {
    /// A folder that holds `app`.
    pub fn new(workload: &Workload) -> Self {
        let shipped = Self { folder: scratch() };
        fs::copy(workload.build(), shipped.path("app")).unwrap();
        shipped
    }

    /// A stripped `app`, and its debug file where `folder` would have it by build id.
    pub fn split_into(workload: &Workload, folder: &str) -> Self {
        let shipped = Self::new(workload);
        let debug = shipped.by_id(folder);
        shipped.shell(&format!("objcopy --only-keep-debug app {debug} && strip app"));
        shipped
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes the folders of `app`'s debug file below `folder`, and gives the file's path.
    pub fn by_id(&self, folder: &str) -> String {
        let id = build_id(&self.path("app"));
        let folder = format!("{folder}/.build-id/{}", &id[..2]);
        fs::create_dir_all(self.path(&folder)).unwrap();
        format!("{folder}/{}.debug", &id[2..])
    }

    /// A script to run in the folder.
    pub fn script(&self, script: &str) -> String {
        format!("set -e; cd {}; {script}", self.folder.path().display())
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> &Self {
        Command::new("sh").arg("-c").arg(self.script(script)).succeeds();
        self
    }

    #[track_caller]
    pub fn record(&self) -> Recording {
        run(record(), &self.path("app"))
    }

    #[track_caller]
    pub fn record_with(&self, debug_dir: &str) -> Recording {
        run(record().args(["--debug-dir"]).args([self.path(debug_dir)]), &self.path("app"))
    }
}

//! Building the programs that tests profile, once for each source and set of flags.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::paths::{built_workloads, repository};
use crate::{Running, in_guest};

/// A program or library to build. The source's extension picks the compiler and its usual flags:
///
/// | Source | Command |
/// |---|---|
/// | `.c`, `.S` | `gcc -O2 -g -fomit-frame-pointer -pthread` |
/// | `.cc`, `.cpp` | `g++` with the same |
/// | `.rs` | `rustc --edition=2024 -O -g` |
/// | `.go`, or a folder with a `go.mod` | `go build` |
#[derive(Clone, Debug, Hash)]
pub struct Workload {
    source: PathBuf,
    name: OsString,
    compiler: OsString,
    usual_flags: &'static [&'static str],
    flags: Vec<OsString>,
    more_sources: Vec<PathBuf>,
    environment: Vec<(OsString, OsString)>,
}

impl Workload {
    /// `source` is relative to `tests/workloads`, or absolute.
    pub fn new(source: impl AsRef<Path>) -> Self {
        const C_FLAGS: &[&str] = &["-O2", "-g", "-fomit-frame-pointer", "-pthread"];
        let source = sources().join(source);
        let (compiler, usual_flags): (_, &[_]) = match source.extension().and_then(OsStr::to_str) {
            Some("c" | "S") => ("gcc", C_FLAGS),
            Some("cc" | "cpp") => ("g++", C_FLAGS),
            Some("rs") => ("rustc", &["--edition=2024", "-O", "-g"]),
            Some("go") | None => ("go", &["-buildvcs=false"]),
            Some(other) => panic!("no compiler for .{other} files"),
        };
        let name = source.file_stem().expect("a source has a name").to_owned();
        let (flags, more_sources, environment) = Default::default();
        Self {
            source,
            name,
            compiler: compiler.into(),
            usual_flags,
            flags,
            more_sources,
            environment,
        }
    }

    /// Adds flags. They follow the usual ones, so `-O0` or `-g0` overrides those.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Builds a shared library, `libNAME.so`, from C or C++.
    pub fn library(self, name: &str) -> Self {
        self.flags(["-shared", "-fPIC"]).named(format!("lib{name}.so"))
    }

    /// Compiles another C, C++ or assembly file into it.
    pub fn with_source(mut self, source: impl AsRef<Path>) -> Self {
        self.more_sources.push(sources().join(source));
        self
    }

    /// Another compiler that takes the same flags, such as `musl-gcc`.
    pub fn compiler(mut self, compiler: impl Into<OsString>) -> Self {
        self.compiler = compiler.into();
        self
    }

    /// The output's file name, which is the process's name too. The default is the source's stem.
    pub fn named(mut self, name: impl Into<OsString>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets a variable for the compiler, such as `CGO_ENABLED`.
    pub fn env(mut self, key: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((key.into(), value.into()));
        self
    }

    /// Gives the built file, in a folder of its own. Other tests share it: change only a copy.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        let folder = built_workloads().join(format!("{:016x}", self.fingerprint()));
        let output = folder.join(&self.name);
        fs::create_dir_all(&folder).expect("cannot make the workload's folder");
        let lock = File::create(folder.join(".lock")).expect("cannot make the workload's lock");
        lock.lock().expect("cannot lock the workload");
        let done = folder.join(".done");
        if !done.exists() {
            assert!(
                !in_guest(),
                "{self:?} was not built on the host: build workloads first thing in a test"
            );
            Running::spawn(&mut self.command(&output)).wait().expect_code(0);
            File::create(done).expect("cannot mark the workload as built");
        }
        output
    }

    fn command(&self, output: &Path) -> Command {
        let mut command = Command::new(&self.compiler);
        command.envs(self.environment.iter().cloned());
        if self.compiler == "go" {
            command.arg("build").args(self.usual_flags).args(&self.flags).arg("-o").arg(output);
            if self.source.is_dir() {
                command.current_dir(&self.source)
            } else {
                command.arg(&self.source)
            };
        } else {
            // Sources come before the flags, since a linker takes `-l` only after what needs it.
            command
                .args(self.usual_flags)
                .arg(&self.source)
                .args(&self.more_sources)
                .args(&self.flags);
            command.arg("-o").arg(output).env("CPATH", sources());
        }
        command
    }

    /// Covers the recipe, the sources, and the headers that they could include.
    fn fingerprint(&self) -> u64 {
        let mut inputs =
            if self.source.is_dir() { files_in(&self.source) } else { vec![self.source.clone()] };
        inputs.extend_from_slice(&self.more_sources);
        let neighbours =
            [&sources(), self.source.parent().expect("a source lies in a folder")].map(files_in);
        inputs.extend(
            neighbours
                .into_iter()
                .flatten()
                .filter(|file| file.extension().is_some_and(|end| end == "h")),
        );

        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for input in inputs {
            fs::read(&input)
                .unwrap_or_else(|error| panic!("cannot read {}: {error}", input.display()))
                .hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn sources() -> PathBuf {
    repository().join("tests/workloads")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    let mut files: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

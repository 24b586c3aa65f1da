//! A cgroup of a test's own, so that it never samples a stranger.

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

/// A cgroup v2 folder. On drop its processes are killed, and it is removed.
pub struct Cgroup {
    path: PathBuf,
}

impl Cgroup {
    pub fn create() -> Self {
        crate::guest::stop_if_preparing();
        let mounts = fs::read_to_string("/proc/self/mounts").expect("cannot list the mounts");
        let top = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup2", ..] => Some(Path::new(folder)),
            _ => None,
        });
        Self::at(
            top.expect("cgroup v2 is not mounted")
                .join(format!("rootward-test-{:016x}", fastrand::u64(..))),
        )
    }

    /// A cgroup below this one, such as `web.service`. Drop it first.
    pub fn child(&self, name: &str) -> Self {
        Self::at(self.path.join(name))
    }

    fn at(path: PathBuf) -> Self {
        fs::create_dir(&path)
            .unwrap_or_else(|error| panic!("cannot make {}: {error}", path.display()));
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command that joins this cgroup before its first instruction.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let members = File::options()
            .write(true)
            .open(self.path.join("cgroup.procs"))
            .expect("cannot open the cgroup");
        let mut command = Command::new(program.as_ref());
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        command
    }

    /// Moves a running process in.
    pub fn add(&self, pid: u32) {
        fs::write(self.path.join("cgroup.procs"), pid.to_string())
            .expect("cannot move a process to the cgroup");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
        // It is busy until the last of the killed has gone.
        for _ in 0..500 {
            if fs::remove_dir(&self.path).is_ok() || !self.path.exists() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

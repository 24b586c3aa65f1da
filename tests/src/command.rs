//! Running a program to its end, and waiting for things.

use std::fmt;
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use crate::Running;

/// Long enough for a loaded machine. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `condition` holds. `what` completes the sentence "timed out waiting for …".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Finished {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit status.
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}\n{}\n--- stdout\n{}--- stderr\n{}",
            self.command, self.status, self.stdout, self.stderr
        )
    }
}

/// Ways to run a [`Command`] that capture its output and leave no process behind.
pub trait CommandExt {
    /// Starts it in the background.
    fn start(&mut self) -> Running;

    /// Runs it to its end, whatever its status.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().wait()
    }

    /// Runs it, and asserts that it succeeds.
    #[track_caller]
    fn succeeds(&mut self) -> Finished {
        self.finish().expect_code(0)
    }

    /// Runs it, asserts that it exits with `code`, and gives its standard error.
    #[track_caller]
    fn fails(&mut self, code: i32) -> String {
        self.finish().expect_code(code).stderr
    }
}

impl CommandExt for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        crate::guest::stop_if_preparing();
        Running::spawn(self)
    }
}

//! A background process that cannot outlive its test.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tempfile::TempDir;

use crate::{Finished, scratch, wait_until};

/// Leads a process group of its own, which is killed on drop. Its output goes to files, so it never
/// blocks on a pipe.
pub struct Running {
    child: Child,
    command: String,
    output: TempDir,
}

impl Running {
    #[track_caller]
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let output = scratch();
        let file = |name| {
            File::create(output.path().join(name)).expect("cannot make a file for the output")
        };
        command.process_group(0).stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        match command.spawn() {
            Ok(child) => Self { child, command: format!("{command:?}"), output },
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, such as `libc::SIGTERM`, to the process alone.
    pub fn signal(&self, number: i32) {
        kill_process(Pid::from_child(&self.child), named(number))
            .expect("cannot signal our own child");
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.printed("stdout")
    }

    pub fn stderr(&self) -> String {
        self.printed("stderr")
    }

    /// Waits until it has printed `text` on either stream. Fails if it ends without.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        let printed = || self.stdout().contains(text) || self.stderr().contains(text);
        wait_until(&format!("{text:?} from {}", self.command), || {
            self.status().is_some() || printed()
        });
        assert!(printed(), "it ended without printing {text:?}: {}", self.wait());
    }

    /// Waits until all its threads sleep. One that has printed that it will block has yet to do so.
    #[track_caller]
    pub fn wait_until_blocked(&self) {
        wait_until(&format!("all threads of {} to block", self.command), || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
            threads.all(|it| {
                fs::read_to_string(it.path().join("stat")).is_ok_and(|it| it.contains(") S "))
            })
        });
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        // It stays a zombie until we are dropped, so that its id cannot pass to a stranger.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options)
            .expect("cannot wait for our child")?;
        status
            .exit_status()
            .map(|code| code << 8)
            .or(status.terminating_signal())
            .map(ExitStatus::from_raw)
    }

    #[track_caller]
    pub fn wait(&self) -> Finished {
        wait_until(&format!("the end of {}", self.command), || self.status().is_some());
        let status = self.status().expect("it has ended");
        Finished {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn printed(&self, stream: &str) -> String {
        let bytes = fs::read(self.output.path().join(stream)).expect("cannot read the output back");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn named(number: i32) -> Signal {
    Signal::from_named_raw(number).expect("not a signal")
}

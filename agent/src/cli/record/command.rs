//! The end of a recorded command, which must be what it would be without us.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{self, Pid, Signal};

use super::note;
use super::signals::{Received, StopSignals};

/// How long a command may take to end before we act, or say that we wait.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(10);

/// Why a recording ended.
#[derive(Clone, Copy)]
pub enum Stop {
    TargetEnded,
    TimeUp,
    Signal(Received),
}

pub struct RecordedCommand {
    child: Child,
    stop: Stop,
    stopped_at: Instant,
    /// By us, so that its status is none of its own.
    is_terminated: bool,
}

impl RecordedCommand {
    /// Tells the command to end, unless it has been told.
    pub fn stop(child: Child, stop: Stop) -> Self {
        let mut command = Self { child, stop, stopped_at: Instant::now(), is_terminated: false };
        match stop {
            Stop::TimeUp | Stop::Signal(Received { number: libc::SIGTERM, .. }) => {
                command.terminate()
            }
            Stop::Signal(signal) if signal.is_from_keyboard => command.share_key(signal),
            // `kill` may have signalled our whole group, and then the command is cleaning up.
            Stop::Signal(_) | Stop::TargetEnded => {}
        }
        command
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn terminate(&mut self) {
        self.is_terminated = true;
        let _ = process::kill_process(Pid::from_child(&self.child), Signal::TERM);
    }

    /// Without us, a command that makes a group of its own, as `timeout` does, would lead the
    /// foreground group already, and get the key's signal.
    fn share_key(&self, signal: Received) {
        let pid = Pid::from_child(&self.child);
        if let Some(signal) = Signal::from_named_raw(signal.number)
            && process::getpgid(Some(pid)) == Ok(pid)
        {
            let _ = process::kill_process_group(pid, signal);
        }
    }

    /// Gives it a moment to end, so that the summary comes after what it prints.
    pub fn wait_briefly(&mut self) -> Result<()> {
        while self.child.try_wait()?.is_none() && self.stopped_at.elapsed() < GRACE {
            std::thread::sleep(TICK);
        }
        let may_be_untold = matches!(self.stop, Stop::Signal(signal) if !signal.is_from_keyboard);
        if may_be_untold && !self.is_terminated && self.child.try_wait()?.is_none() {
            self.terminate();
            self.stopped_at = Instant::now();
            return self.wait_briefly();
        }
        Ok(())
    }

    /// Waits for its end, and gives its status if that is its own.
    pub fn wait(mut self, signals: &mut StopSignals) -> Result<Option<ExitStatus>> {
        let pid = self.pid();
        if self.child.try_wait()?.is_none() {
            if matches!(self.stop, Stop::TimeUp) {
                note(&format!("The command has not ended on SIGTERM, and runs on as pid {pid}."));
                return Ok(None);
            }
            // If we left, a shell would take its terminal away, and a container would be killed.
            note(&format!("Waiting for the command, pid {pid}, to end."));
        }
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok((!self.is_terminated).then_some(status));
            }
            match signals.take() {
                Some(signal) if !self.is_terminated && signal.is_from_keyboard => {
                    self.share_key(signal)
                }
                Some(_) if !self.is_terminated => self.terminate(),
                Some(_) => {
                    note(&format!(
                        "The command has not ended on SIGTERM, and runs on as pid {pid}."
                    ));
                    return Ok(None);
                }
                None => std::thread::sleep(TICK),
            }
        }
    }
}

/// Ends us as the command ended.
pub fn pass_on(status: ExitStatus, stop: Stop) -> ExitCode {
    // A shell stops its script at Ctrl-C only if the command has died of it.
    if matches!(stop, Stop::Signal(signal) if signal.is_from_keyboard)
        && status.signal() == Some(libc::SIGINT)
    {
        let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
    }
    ExitCode::from(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
}

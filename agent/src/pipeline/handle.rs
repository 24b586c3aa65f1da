//! The pipeline as its users hold it. The work is done on a thread of its own.

use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::filter::Filter;
use super::options::Options;
use super::sampling_thread::{Request, SamplingThread};
use super::targets::Started;
use super::window::RawWindow;
use crate::budget::return_freed_memory;

pub struct Pipeline {
    requests: Sender<Request>,
    /// Wakes the thread to read a request.
    wakeup: Arc<OwnedFd>,
    windows: std::sync::Mutex<Receiver<Result<RawWindow>>>,
    thread: Option<JoinHandle<()>>,
    target: Started,
}

impl Pipeline {
    /// Returns once samples are being taken. A failure that will recur downcasts to [`super::UnsupportedHost`].
    pub fn start(options: Options) -> Result<Self> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((requests, asked), (answers, windows)) = (mpsc::channel(), mpsc::channel());
        let (announce, started) = mpsc::channel();
        let woken = wakeup.clone();
        let run = move || match SamplingThread::start(options) {
            Err(error) => drop(announce.send(Err(error))),
            Ok((sampling, target)) => {
                let _ = announce.send(Ok(target));
                sampling.run(&woken, &asked, &answers);
            }
        };
        let thread = Some(thread::Builder::new().name("sampler".into()).spawn(run)?);
        let target = started.recv().context("the sampler failed to start")??;
        Ok(Self { requests, wakeup, windows: windows.into(), thread, target })
    }

    /// Closes the window and opens the next, without a gap.
    pub fn close_window(&self) -> Result<RawWindow> {
        self.ask(Request::CloseWindow)
    }

    /// It applies to all of the open window.
    pub fn set_filter(&self, filter: Filter) {
        self.send(Request::SetFilter(filter));
    }

    /// A copy of what the open window has gained since it opened, or since the last call.
    pub fn checkpoint(&self) -> Result<RawWindow> {
        self.ask(Request::Checkpoint)
    }

    /// Closes the last window. Nothing of ours is left in the kernel afterwards.
    pub fn stop(self) -> Result<RawWindow> {
        self.ask(Request::Stop)
    }

    fn ask(&self, request: Request) -> Result<RawWindow> {
        let windows = self.windows.lock().map_err(|_| anyhow!("the sampler has failed"))?;
        self.send(request);
        windows.recv().context("the sampler has failed")?
    }

    fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    /// The command that was started, if that is the target.
    pub fn take_child(&mut self) -> Option<Child> {
        self.target.child.take()
    }

    pub fn processes_of_command(&self) -> Vec<u32> {
        self.target.processes_of_command()
    }

    pub fn has_target_ended(&self) -> bool {
        self.wait_for_target(Duration::ZERO)
    }

    /// Returns whether the target has ended: at once if so, else after `timeout` or a signal.
    pub fn wait_for_target(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        let wait = |exits: &mut [PollFd]| {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
            poll(exits, left.ok().as_ref()) == Ok(1)
        };
        match &self.target.exits[..] {
            [] => wait(&mut []),
            exits => exits.iter().all(|exit| wait(&mut [PollFd::new(exit, PollFlags::IN)])),
        }
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.send(Request::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        return_freed_memory();
    }
}

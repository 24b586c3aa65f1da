//! What signals and HTTP requests ask of the running agent.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::profile::Profile;

/// Receives each window of a capture. It is dropped after the last.
pub type CaptureSender = UnboundedSender<Arc<Profile>>;

pub enum Control {
    Reload,
    Stop,
    /// Answer, to show that windows are still being cut.
    Ping(oneshot::Sender<()>),
    /// Show `capture` the windows that make up exactly the next `span`.
    Capture {
        span: Duration,
        capture: CaptureSender,
    },
}

pub fn forward_signals(controls: mpsc::Sender<Control>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let forward = move || {
        for signal in &mut signals {
            // Nobody listens once the agent is stopping.
            let _ = controls.send(if signal == SIGHUP { Control::Reload } else { Control::Stop });
        }
    };
    thread::Builder::new().name("signals".into()).spawn(forward).map(drop)
}

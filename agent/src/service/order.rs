//! What signals and HTTP requests ask of the running agent.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::profile::Profile;

/// Receives each window of a capture. It is dropped after the last.
pub type Viewer = UnboundedSender<Arc<Profile>>;

pub enum Order {
    Reload,
    Stop,
    /// Answer, to show that windows are still being cut.
    Ping(oneshot::Sender<()>),
    /// Show `viewer` the windows that make up exactly the next `span`.
    Capture {
        span: Duration,
        viewer: Viewer,
    },
}

pub fn forward_signals(orders: mpsc::Sender<Order>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let forward = move || {
        for signal in &mut signals {
            // Nobody listens once the agent is stopping.
            let _ = orders.send(if signal == SIGHUP { Order::Reload } else { Order::Stop });
        }
    };
    thread::Builder::new().name("signals".into()).spawn(forward).map(drop)
}

//! The signals that end a recording, and who sent them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::inherited;

#[derive(Clone, Copy)]
pub struct Received {
    pub number: c_int,
    /// A key such as Ctrl-C, which signals the terminal's whole foreground group.
    pub is_from_keyboard: bool,
}

pub struct StopSignals {
    signals: SignalsInfo<WithRawSiginfo>,
    are_fatal: Arc<AtomicBool>,
}

impl StopSignals {
    pub fn catch() -> Result<Self> {
        // Past `ulimit -f`, a write must fail rather than end us.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let are_fatal = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, are_fatal.clone())?;
        }
        // `nohup` is honoured. A script's background job ignores SIGINT too, yet is stopped by it.
        let hangup = (!inherited::was_ignored(SIGHUP)).then_some(SIGHUP);
        let signals = SignalsInfo::new([SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup))?;
        Ok(Self { signals, are_fatal })
    }

    /// One of those that came since the last call.
    pub fn take(&mut self) -> Option<Received> {
        self.signals.pending().last().map(|info| Received {
            number: info.si_signo,
            is_from_keyboard: info.si_code == libc::SI_KERNEL && info.si_signo != SIGHUP,
        })
    }

    /// Lets SIGINT and SIGTERM end us at once during `work`.
    pub fn fatal_during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.are_fatal.store(true, Ordering::SeqCst);
        let outcome = work();
        self.are_fatal.store(false, Ordering::SeqCst);
        outcome
    }
}

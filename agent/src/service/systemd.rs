//! Living under systemd. Without it, what the agent tells it goes nowhere.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::binary::Root;

pub fn is_supervising() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Under such a filter sampling goes on, and only the names that are missing would tell.
pub fn warn_of_tight_sandbox() {
    if let Err(cause) = Root::host().and_then(|root| root.locate("/".as_ref())) {
        tracing::warn!(
            "openat2 is blocked, so no debug file or perf map can be opened: {cause}. \
             Under systemd, set neither DynamicUser nor RestrictSUIDSGID"
        );
    }
}

/// How often [`alive`] is due: often enough that one late call does no harm.
pub fn watchdog_period() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
}

/// `status` is the line that `systemctl status` shows.
pub fn ready(status: &str) {
    tell(&[NotifyState::Ready, NotifyState::Status(&status.replace('\n', " "))]);
}

pub fn reloading() {
    match NotifyState::monotonic_usec_now() {
        Ok(now) => tell(&[NotifyState::Reloading, now]),
        Err(cause) => tracing::warn!("cannot read the clock: {cause}"),
    }
}

pub fn alive() {
    tell(&[NotifyState::Watchdog]);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

fn tell(states: &[NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {cause}");
    }
}

//! The state that we were started with, which a command that we run must get in turn.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::OnceLock;

use libc::{SIG_DFL, SIG_IGN, c_int, sigset_t};

const LAST_SIGNAL: c_int = 64;

#[derive(Clone, Copy)]
struct Inherited {
    /// Signal `n` is bit `n - 1`.
    ignored_signals: u64,
    blocked_signals: sigset_t,
    /// Of standard input, output and error.
    is_closed: [bool; 3],
}

static AT_START: OnceLock<Inherited> = OnceLock::new();

/// By `main`, Rust's runtime has ignored SIGPIPE and opened the closed standard streams.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = capture;

extern "C" fn capture() {
    let is_ignored = |&signal: &c_int| {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: the call only fills `action`, for which zeroes are valid too.
        unsafe {
            libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction == SIG_IGN
        }
    };
    let ignored_signals = (1..=LAST_SIGNAL).filter(is_ignored).map(bit).sum();
    let mut blocked = MaybeUninit::<sigset_t>::zeroed();
    // SAFETY: as above.
    let blocked_signals = unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), blocked.as_mut_ptr());
        blocked.assume_init()
    };
    // SAFETY: this only reads a descriptor's flags.
    let is_closed = [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0);
    let _ = AT_START.set(Inherited { ignored_signals, blocked_signals, is_closed });
    // While SIGCHLD is ignored, the kernel discards the exit status of our children.
    // SAFETY: no handler is replaced, since none has been set yet.
    unsafe { libc::signal(libc::SIGCHLD, SIG_DFL) };
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn at_start() -> Inherited {
    *AT_START.get().expect("it is captured before main")
}

pub fn was_ignored(signal: c_int) -> bool {
    at_start().ignored_signals & bit(signal) != 0
}

pub fn pass_on_to(command: &mut Command) {
    let Inherited { ignored_signals, blocked_signals, is_closed } = at_start();
    // SAFETY: these calls are safe between `fork` and `exec`, and the child has one thread.
    unsafe {
        command.pre_exec(move || {
            for signal in 1..=LAST_SIGNAL {
                let is_ignored = ignored_signals & bit(signal) != 0;
                libc::signal(signal, if is_ignored { SIG_IGN } else { SIG_DFL });
            }
            libc::sigprocmask(libc::SIG_SETMASK, &blocked_signals, ptr::null_mut());
            for fd in (0..3).filter(|&fd| is_closed[fd as usize]) {
                libc::close(fd);
            }
            Ok(())
        });
    }
}

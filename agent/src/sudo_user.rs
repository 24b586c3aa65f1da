//! The user behind `sudo`, to whom a command and its profile belong.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{panic, thread};

use rustix::process::{Gid, Uid};

pub struct SudoUser {
    uid: u32,
    gid: u32,
}

/// Does `work` with the rights of the user who called sudo, or with our own if there is none.
pub fn with_user_rights<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let Some(user) = SudoUser::find() else { return Ok(work()) };
    let groups = user.groups();
    // Rights belong to a thread, and this one ends with the work.
    let as_user = || {
        rustix::thread::set_thread_groups(groups)?;
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(user.gid), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(user.uid), None)?;
        Ok(work())
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, as_user)?;
        worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

impl SudoUser {
    pub fn find() -> Option<Self> {
        let number = |key| std::env::var(key).ok()?.parse().ok();
        let (uid, gid) = (number("SUDO_UID")?, number("SUDO_GID")?);
        (rustix::process::geteuid().is_root() && uid != 0).then_some(Self { uid, gid })
    }

    pub fn run_as(&self, command: &mut Command) {
        let entry = self.look_up("getent", "passwd");
        if let [name, _, _, _, _, home, _] = entry.split(':').collect::<Vec<_>>()[..] {
            command.env("USER", name).env("LOGNAME", name).env("HOME", home);
        }
        let groups = self.groups();
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        // SAFETY: these are bare system calls, and the child has one thread.
        unsafe {
            command.pre_exec(move || {
                rustix::thread::set_thread_groups(groups)?;
                rustix::thread::set_thread_gid(gid)?;
                Ok(rustix::thread::set_thread_uid(uid)?)
            });
        }
    }

    fn groups(&self) -> &'static [Gid] {
        static GROUPS: OnceLock<Vec<Gid>> = OnceLock::new();
        GROUPS.get_or_init(|| {
            let listed = self.look_up("id", "-G");
            let numbers = listed.split_whitespace().filter_map(|group| group.parse().ok());
            numbers.map(Gid::from_raw).collect()
        })
    }

    /// Asks the host's own programs, since a static binary cannot load its LDAP or systemd modules.
    /// Gives nothing for a user that the host does not know.
    fn look_up(&self, program: &str, argument: &str) -> String {
        let mut command = Command::new(program);
        command.env("PATH", "/usr/bin:/bin").args([argument, &self.uid.to_string()]);
        let printed = command.output().map(|output| output.stdout).unwrap_or_default();
        String::from_utf8_lossy(&printed).into_owned()
    }
}

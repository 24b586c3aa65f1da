//! The user behind `sudo`, to whom a command and its profile belong.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Gid, Uid};

pub struct SudoUser {
    uid: u32,
    gid: u32,
}

pub struct Ids {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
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
        let Ids { uid, gid, groups } = self.ids();
        // SAFETY: these are bare system calls, and the child has one thread.
        unsafe {
            command.pre_exec(move || {
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_gid(gid)?;
                Ok(rustix::thread::set_thread_uid(uid)?)
            });
        }
    }

    pub fn ids(&self) -> Ids {
        let listed = self.look_up("id", "-G");
        let numbers = listed.split_whitespace().filter_map(|group| group.parse().ok());
        let groups = numbers.map(Gid::from_raw).collect();
        Ids { uid: Uid::from_raw(self.uid), gid: Gid::from_raw(self.gid), groups }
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
